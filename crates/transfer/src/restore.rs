//! The directory that `chiplog restore` makes.
//!
//! It has a marker until it is whole. No broker starts on it meanwhile, and the next restore empties it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chiplog_cluster::restore::LogOpener;
use chiplog_cluster::{Metadata, NodeId};
use chiplog_log::LogName;
use chiplog_log::internal::{BrokerStore, Id};

use crate::configs::{filling_config, filling_options};
use crate::{Error, Result, empty_out, failed};

const MARKER: &str = "unfinished-restore";
/// The root of a new file system has this.
const OF_FSCK: &str = "lost+found";

/// Fails if a restore into `dir` is under way, or was interrupted.
pub fn check_finished(dir: &Path) -> Result<()> {
    match dir.join(MARKER).exists() {
        true => Err(Error::Refused(format!(
            "the restore into {dir:?} has not finished; run `chiplog restore` again"
        ))),
        false => Ok(()),
    }
}

/// Fails if a restore would replace anything in `dir`, but what an interrupted one has left.
pub fn check_empty(dir: &Path) -> Result<()> {
    let entries = match dir.read_dir() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        entries => {
            entries.and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(failed("list", dir))?
        }
    };
    match dir.join(MARKER).exists() || entries.iter().all(|entry| entry.file_name() == OF_FSCK) {
        true => Ok(()),
        false => Err(Error::Refused(format!(
            "{dir:?} is not empty, and a restore replaces nothing; name a new or empty directory"
        ))),
    }
}

/// Unless it is [finished](Self::finish), dropping it leaves the directory empty.
pub struct RestoreDirectory {
    path: PathBuf,
    node: NodeId,
    is_new: bool,
    /// Locked. `None` once the directory is whole.
    marker: Option<File>,
    store: Option<BrokerStore>,
}

impl RestoreDirectory {
    /// Makes `path` an empty data directory of `node`.
    pub fn begin(path: &Path, node: NodeId) -> Result<Self> {
        check_empty(path)?;
        let is_new = !path.exists();
        let marker = fs::create_dir_all(path).and_then(|()| File::create(path.join(MARKER)));
        let marker = marker.map_err(failed("create", path))?;
        marker.try_lock().or(Err(chiplog_log::Error::Locked(path.into())))?;
        let mut directory =
            Self { path: path.into(), node, is_new, marker: Some(marker), store: None };
        directory.sync()?;
        directory.empty_out()?;
        let mut options = filling_options();
        options.internal.node_id = Some(node.0);
        directory.store = Some(BrokerStore::open_with(path, options)?);
        Ok(directory)
    }

    /// For the topics of `metadata`.
    pub fn opener(&self, metadata: &Metadata) -> LogOpener {
        let (store, metadata) = (self.store().clone(), metadata.clone());
        Arc::new(move |topic, index| {
            let config = filling_config(&metadata.configs_with(&topic.configs))?;
            store.open_log(&LogName::new(&topic.name, index)?, Some(topic.id), config)
        })
    }

    /// Makes the directory the only node of a cluster that has this id and this metadata.
    pub fn finish(mut self, cluster_id: &str, metadata: Metadata) -> Result<()> {
        let (store, directory) = (self.store(), Id::random());
        store.identity().set(cluster_id, directory)?;
        for (name, version, state) in chiplog_cluster::seed(metadata, self.node, directory) {
            store.states().write(name, version, &state)?;
        }
        store.close()?;
        fs::remove_file(self.path.join(MARKER)).map_err(failed("remove", &self.path))?;
        self.marker = None;
        self.sync()
    }

    fn store(&self) -> &BrokerStore {
        self.store.as_ref().expect("`begin` has opened it")
    }

    fn empty_out(&self) -> Result<()> {
        empty_out(&self.path, |name| name == MARKER || name == OF_FSCK)
    }

    fn sync(&self) -> Result<()> {
        Ok(File::open(&self.path)
            .and_then(|dir| dir.sync_all())
            .map_err(failed("sync", &self.path))?)
    }
}

impl Drop for RestoreDirectory {
    fn drop(&mut self) {
        if self.marker.is_some() {
            self.store.take().map(|store| store.close());
            // Whatever stays keeps its marker, and goes with the next restore.
            if self.empty_out().is_ok()
                && fs::remove_file(self.path.join(MARKER)).is_ok()
                && self.is_new
            {
                let _ = fs::remove_dir(&self.path);
            }
        }
    }
}
