//! All of a node's data directories, each with a store of its own.
//!
//! A node that has only ever had one directory has none of the files that these parts keep.
//!
//! | Part | Owns |
//! |---|---|
//! | `Lane` | A thread that waits for one disk |
//! | `LogDir` | One directory, and whether it is offline |
//! | `Roster`, `Homes` | Which directories there are, and which of them has each log |
//! | `StateCopies` | The copies of the node's state files |
//! | `Spread` | Choosing and saving homes |
//! | `LogCopy`, `Mover` | Moving a log to another directory |

mod copies;
mod copy;
mod dir;
mod fanout;
pub(crate) mod homes;
mod lane;
mod logs;
mod mounts;
mod moves;
pub(crate) mod open;
pub(crate) mod roster;
mod spread;
mod states;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use self::dir::LogDir;
use self::lane::Lane;
use self::moves::Mover;
pub use self::moves::{FutureLog, MoveRefusal, MoveStep};
use self::open::{Listed, Opening};
use self::spread::Spread;
use super::BrokerStore;
use crate::fs::Disk;
use crate::{Error, Id, Result, StoreOptions};

/// A node's data directories. Clones share them.
#[derive(Clone)]
pub struct LogDirs(Arc<Parts>);

struct Parts {
    mover: Mover,
    spread: Option<Spread>,
    /// At least one is online.
    dirs: Vec<Arc<LogDir>>,
    /// Whether an operator has had the node go on with an older copy of one of them.
    has_old_copy: bool,
    /// One that is missing, and may have logs that the others do not know.
    unknown: Option<PathBuf>,
}

impl From<BrokerStore> for LogDirs {
    fn from(store: BrokerStore) -> Self {
        Self::new(
            vec![Arc::new(LogDir::online(store, Id([0; 16]), Lane::inline()))],
            None,
            false,
            None,
        )
    }
}

impl LogDirs {
    /// Opens one directory or more. Each gets a copy of the state files that are `copied`.
    pub fn open(paths: &[PathBuf], options: StoreOptions, copied: &[&'static str]) -> Result<Self> {
        let listed = |path: &PathBuf| {
            let path = std::path::absolute(path).map_err(|error| Error::io("find", path, error))?;
            Ok(Listed { disk: Disk::os(), path })
        };
        let open = &|one: &Listed, options| {
            mounts::check_if_new(&one.path)?;
            BrokerStore::open_with(&one.path, options)
        };
        let listed = paths.iter().map(listed).collect::<Result<Vec<_>>>()?;
        Opening { options, copied, open, has_threads: true }.run(&listed)
    }

    fn new(
        dirs: Vec<Arc<LogDir>>,
        spread: Option<Spread>,
        has_old_copy: bool,
        unknown: Option<PathBuf>,
    ) -> Self {
        Self(Arc::new(Parts { mover: Mover::default(), spread, dirs, has_old_copy, unknown }))
    }

    /// Fails if a directory went missing while the node was stopped. The node may have run with only
    /// that directory, so a log that seems new may exist there. Only other nodes could tell.
    pub fn check_knows_all_logs(&self) -> Result<()> {
        let reason = "it has been missing since the start, and may have topics that the other directories do not know, so no partition is created; mount it and restart, or give it up with `chiplog disk drop`";
        self.0.unknown.as_ref().map_or(Ok(()), |path| Err(Error::malformed(path, reason)))
    }

    /// Those that were given, in their order, and then those that were left out.
    pub fn all(&self) -> impl Iterator<Item = &LogDir> {
        self.0.dirs.iter().map(Arc::as_ref)
    }

    /// The stores of those that are online.
    pub fn stores(&self) -> impl Iterator<Item = &BrokerStore> {
        self.all().filter_map(LogDir::store)
    }

    fn quick_stores(&self) -> impl Iterator<Item = &BrokerStore> {
        self.all().filter(|dir| !dir.lane.is_slow()).filter_map(LogDir::store)
    }

    fn first(&self) -> &BrokerStore {
        self.stores().next().expect("the last directory never goes offline")
    }

    /// One that is online.
    pub fn dir(&self) -> &Path {
        self.first().dir()
    }

    /// Whether there is anything to [`watch`](Self::watch) or to move.
    pub fn are_several(&self) -> bool {
        self.0.dirs.len() > 1
    }

    /// Takes the directories offline whose disks have failed, and brings the copies of the node's
    /// state up to date. One caller calls this about once a second. It waits for no slow disk. One
    /// that takes longer than `timeout` for a small write has failed.
    pub fn watch(&self, timeout: Duration) -> Result<()> {
        let Some(spread) = &self.0.spread else { return Ok(()) };
        // Before the probes, which make the lanes look busy.
        let mended = spread.copies.lock().mend();
        for (dir, cause) in self.all().filter_map(|dir| Some((dir, dir.probe(timeout)?))) {
            // The last one fails as the directory of a node with one disk does.
            if self.stores().nth(1).is_some() {
                dir.take_offline(cause);
            }
        }
        mended.and_then(|()| spread.save())
    }

    /// Closes every store. One that is offline cannot make this fail.
    pub fn close(&self) -> Result<()> {
        self.0.mover.close();
        self.all().for_each(|dir| dir.lane.close());
        let close = |dir: &LogDir| {
            let closed = dir.opened.as_ref().map_or(Ok(()), |store| store.close());
            if dir.failure().is_some() { Ok(()) } else { closed }
        };
        Vec::from_iter(self.all().map(close)).into_iter().collect()
    }
}

impl fmt::Debug for LogDirs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.all().map(LogDir::path)).finish()
    }
}
