//! Which cluster and which node a data directory belongs to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::checkpoint::Checkpoints;
use crate::fs::Disk;
use crate::identity::Meta;
use crate::{Error, Id, Result, layout};

/// What a data directory's `meta.properties` says. A node with several directories has one for each.
///
/// Clones share it. It does not keep its store open.
#[derive(Clone)]
pub struct DirectoryIdentity {
    disk: Disk,
    dir: PathBuf,
    checkpoints: Arc<Checkpoints>,
    /// Held while the file is written.
    meta: Arc<Mutex<Meta>>,
}

impl DirectoryIdentity {
    pub(super) fn new(disk: &Disk, dir: &Path, checkpoints: Arc<Checkpoints>, meta: Meta) -> Self {
        Self { disk: disk.clone(), dir: dir.into(), checkpoints, meta: Arc::new(Mutex::new(meta)) }
    }

    /// The cluster that the directory belongs to.
    pub fn cluster_id(&self) -> String {
        self.meta.lock().cluster_id.clone()
    }

    /// The node that the directory belongs to.
    pub fn node_id(&self) -> i32 {
        self.meta.lock().node_id
    }

    /// What tells the directory from another of the same node. If it has none, it is given one.
    pub fn directory_id(&self) -> Result<Id> {
        if let Some(known) = self.meta.lock().directory_id {
            return Ok(known);
        }
        let id = Id::random();
        self.set(&self.cluster_id(), id).map(|()| id)
    }

    /// Gives the directory to another cluster, or another id, durably.
    pub fn set(&self, cluster_id: &str, directory_id: Id) -> Result<()> {
        let (path, mut meta) = (self.dir.join(layout::META), self.meta.lock());
        if !cluster_id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err(Error::malformed(&path, "a cluster id has only letters, digits, - and _"));
        }
        let new = Meta::new(cluster_id.into(), meta.node_id, directory_id);
        // Nothing is recorded while the file changes, so no crash leaves the two in conflict.
        self.record(&[])?;
        self.disk.replace(&path, &new.bytes)?;
        *meta = new;
        self.record(&meta.bytes)
    }

    fn record(&self, bytes: &[u8]) -> Result<()> {
        self.checkpoints.change_table(|table| table.meta = bytes.into());
        self.checkpoints.save_table()
    }

    /// Writes the file again if it has changed, after telling `report` how.
    pub(super) fn scrub(&self, report: impl FnOnce(Error)) -> Result<()> {
        let meta = self.meta.lock();
        let Some(flaw) = meta.check(&self.disk, &self.dir)? else { return Ok(()) };
        report(flaw);
        self.disk.replace(&self.dir.join(layout::META), &meta.bytes)
    }
}

impl std::fmt::Debug for DirectoryIdentity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("DirectoryIdentity").field(&self.dir).finish()
    }
}
