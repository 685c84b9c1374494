//! One of a node's data directories, and whether its disk still works.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use super::lane::{Lane, PATIENCE};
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

    /// Whether it is online, and a small write to it is overdue. Nobody knows yet whether that ends.
    pub fn is_held_up(&self) -> bool {
        self.failure().is_none() && self.lane.busy_for() > PATIENCE
    }

    /// Waits until its disk answers, or it is offline.
    pub(super) fn await_disk(&self) -> &Self {
        while self.is_held_up() {
            thread::sleep(PATIENCE / 10);
        }
        self
    }

    /// Starts a probe, unless the disk is still busy. Returns why the disk has failed, if it has.
    pub(super) fn probe(&self, timeout: Duration) -> Option<Error> {
        let store = self.store()?;
        if self.lane.busy_for() > timeout {
            let reason = format!("its disk has not answered for {} ms", timeout.as_millis());
            return Some(Error::io("write to", &self.path, io::Error::other(reason)));
        } else if self.lane.is_idle() {
            let (env, suspicion) = (store.engine().env.clone(), self.suspicion.clone());
            self.lane.run(move || {
                let _ = env.space.look_for_room(0);
                let is_lasting = |e: &Error| !e.is_lack_of_room() && !e.is_out_of_descriptors();
                if let Some(error) = write_probe(&env.disk, &env.dir).err().filter(is_lasting) {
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
        let Some(engine) = self.opened.as_ref().map(|store| store.engine()) else { return };
        for log in engine.logs.all_open() {
            let error = Error::Failed { log: log.state.home.name.clone(), cause: cause.clone() };
            log.state.update(|view| {
                view.stopped.get_or_insert(error);
                view.is_offline = true;
            });
        }
        engine.env.is_offline.store(true, SeqCst);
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
