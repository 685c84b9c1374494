//! One of a node's data directories, and whether its disk still works.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::lane::Lane;
use crate::error::{if_found, shown};
use crate::fs::{Disk, Mode};
use crate::internal::BrokerStore;
use crate::{Error, Id, LogName, Position, Result, layout};

/// A data directory. Once it is offline, it stays so until the next start.
pub struct LogDir {
    path: PathBuf,
    pub(super) id: Id,
    /// `None` if it was offline at the start.
    pub(super) opened: Option<BrokerStore>,
    failure: OnceLock<Error>,
    /// Why the last probe failed.
    suspicion: Arc<OnceLock<Error>>,
    pub(super) lane: Lane,
}

impl LogDir {
    pub(super) fn online(store: BrokerStore, id: Id, lane: Lane) -> Self {
        let (path, failure, suspicion) = (store.dir().into(), OnceLock::new(), Arc::default());
        Self { path, id, opened: Some(store), failure, suspicion, lane }
    }

    pub(super) fn offline(path: PathBuf, id: Id, cause: Error) -> Self {
        report_offline(&path, &cause);
        let (failure, suspicion) = (cause.into(), Arc::default());
        Self { path, id, opened: None, failure, suspicion, lane: Lane::inline() }
    }

    /// Where it is, or where it last was.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Why it is offline, if it is.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// Its store, unless it is offline.
    pub fn store(&self) -> Option<&BrokerStore> {
        self.opened.as_ref().filter(|_| self.failure().is_none())
    }

    /// The same, or why the log called `name` cannot be used in it.
    pub(super) fn working_store(&self, name: &LogName) -> Result<&BrokerStore> {
        self.store().ok_or_else(|| match self.failure() {
            Some(cause) => Error::Failed { log: name.clone(), cause: cause.clone().into() },
            None => Error::Closed(name.clone()),
        })
    }

    /// The bytes of its file system: in all, and those that can still be used.
    pub fn space(&self) -> Option<[u64; 2]> {
        let room = self.store()?.engine().env.disk.room(&self.path).ok()?;
        Some([room.total, room.free])
    }

    /// Starts a probe, unless the disk is still busy. Returns why the disk has failed, if it has.
    pub(super) fn probe(&self) -> Option<Error> {
        let store = self.store()?;
        if self.lane.is_idle() {
            let (disk, dir) = (store.engine().env.disk.clone(), self.path.clone());
            let suspicion = self.suspicion.clone();
            self.lane.run(move || {
                let is_passing = |e: &Error| e.is_lack_of_room() || e.is_out_of_descriptors();
                if let Some(error) = write_probe(&disk, &dir).err().filter(|e| !is_passing(e)) {
                    suspicion.get_or_init(|| error);
                }
            });
        }
        self.suspicion.get().cloned().or_else(|| store.failure())
    }

    /// Stops its logs.
    pub(super) fn take_offline(&self, cause: Error) {
        report_offline(&self.path, &cause);
        let cause = Arc::new(self.failure.get_or_init(|| cause).clone());
        for log in self.opened.iter().flat_map(|store| store.engine().logs.all_open()) {
            let error = Error::Failed { log: log.state.home.name.clone(), cause: cause.clone() };
            log.state.update(|view| _ = view.stopped.get_or_insert(error));
        }
    }
}

fn report_offline(path: &Path, cause: &Error) {
    tracing::error!(
        "the data directory {} is offline until the next start: {cause}; if its disk is lost for good, run `chiplog disk drop`",
        shown(path)
    );
}

/// Only a write that reaches the disk shows that it works. Reads may come from the page cache.
fn write_probe(disk: &Disk, dir: &Path) -> Result<()> {
    // Nothing is written to the directory that an unmounted disk leaves behind.
    disk.stat(&dir.join(layout::JOURNAL[0]))?;
    let path = dir.join(layout::PROBE);
    let file = if_found(disk.open(&path, Mode::Write))?;
    let file = file.map_or_else(|| disk.open(&path, Mode::Create), Ok)?;
    file.write_at(Position(0), [&[0], &[]]).and_then(|()| file.sync())
}
