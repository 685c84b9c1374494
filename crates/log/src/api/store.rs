//! The handle on a data directory.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::store::{Engine, OpenStore};
use crate::{Cleaned, DeletionWait, Error, LogName, Result, StoreOptions};

/// A directory of logs, which only one store at a time can have open.
///
/// Clones share the store. It closes when [`close`](Self::close) is called, or when the last
/// clone of it and of its [`Log`](crate::Log)s is dropped.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<OpenStore>);

impl Store {
    /// Opens the store in `dir`, creating it if need be.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(dir, StoreOptions::default())
    }

    /// Like [`open`](Self::open), with options.
    pub fn open_with(dir: impl AsRef<Path>, options: StoreOptions) -> Result<Self> {
        OpenStore::open(dir.as_ref(), options).map(Arc::new).map(Self)
    }

    /// The directory.
    pub fn dir(&self) -> &Path {
        &self.engine().env.dir
    }

    /// Whether the last run closed the store. False for a new directory.
    pub fn was_closed_cleanly(&self) -> bool {
        self.engine().was_clean
    }

    /// The logs that are in the store, open or not.
    pub fn log_names(&self) -> Vec<LogName> {
        self.engine().logs.names()
    }

    /// Closes a log and deletes it. It is gone for good when this returns; its space is freed in
    /// the background.
    pub fn remove(&self, name: &LogName) -> Result<()> {
        self.0.remove(name)
    }

    /// Runs retention, and then compaction where it is due, on every open log. Returns when both are done.
    pub fn clean(&self) -> Cleaned {
        self.engine().cleaner.clean()
    }

    /// Checks the store's own files and those of every open log now, at full speed. Returns what
    /// was at fault. A derived file is written again, and a log with damaged records stops taking writes.
    pub fn scrub(&self) -> Vec<Error> {
        self.engine().scrubber.scrub()
    }

    /// Why deletion by age waits. Usually there is no reason. Deletion by size never waits.
    pub fn deletion_waits(&self) -> Vec<DeletionWait> {
        self.engine().env.clock.waits()
    }

    /// Confirms that the wall clock is right, and that whatever is too old by it may be deleted.
    /// The next pass of retention does that.
    pub fn resume_deletion(&self) -> Result<()> {
        self.engine().clock_watch.resume_deletion()
    }

    /// Syncs and closes every log, for all clones, and frees the directory. Dropping the last
    /// handle does the same, but cannot report a failure.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.dir()).finish()
    }
}
