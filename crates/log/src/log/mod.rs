//! One partition's log.
//!
//! Three locks guard it, taken in this order:
//!
//! | Lock | Held by | For |
//! |---|---|---|
//! | `upkeep` | flush, truncation, retention, a swap, closing | as long as the disk takes |
//! | `writer` | one append, or a cut | one write to the page cache |
//! | `view` | everyone | a few loads and stores, never I/O |

mod append;
mod appends;
mod checks;
mod commit;
mod compact;
pub mod explore;
mod flush;
mod inventory;
mod listing;
mod open;
mod pin;
mod presence;
mod read;
mod reader;
mod recovery;
mod replay;
mod replica;
mod retain;
mod rewrite;
mod roll;
mod scrub;
mod survey;
mod swap;
mod ticket;
mod times;
mod transactions;
mod truncate;
mod view;
mod wait;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};

use event_listener::Event;
use parking_lot::Mutex;

use append::Writer;
pub use appends::Appends;
pub(crate) use commit::Pending;
pub(crate) use compact::{Allowance, Compacted};
use flush::Upkeep;
pub(crate) use inventory::Inventory;
pub(crate) use pin::Pinned;
pub use read::{Fetch, Fetched};
pub use reader::{Reader, Start};
pub use recovery::Cut;
pub(crate) use scrub::Scrubbing;
pub(crate) use survey::Job;
use survey::Trouble;
pub use ticket::Ticket;
pub use times::Found;
pub use transactions::{Guard, Sequencing};
use view::View;
pub use view::{End, Ends};
pub use wait::Wait;

use crate::env::Env;
use crate::segment::Home;
use crate::{Error, Id, LeaderEpoch, LogConfig, LogName, Offset, Result, Store};

/// An append-only sequence of records: one partition of one topic.
///
/// Clones share the log, and keep its [`Store`] open.
#[derive(Clone)]
pub struct Log {
    pub(crate) core: Arc<Core>,
    pub(crate) store: Store,
}

/// The log itself. Background steps hold this, because holding a [`Log`] would keep the store open.
pub(crate) struct Core {
    pub home: Arc<Home>,
    pub topic_id: Id,
    cuts: Vec<Cut>,
    lost: Option<Range<Offset>>,
    /// Transactions that began before this offset may have been aborted by markers that are lost.
    lost_aborts: Option<Offset>,
    /// Held, before any other lock, while a reader audits a segment.
    examination: Mutex<()>,
    upkeep: Mutex<Upkeep>,
    writer: Mutex<Writer>,
    view: Mutex<View>,
    /// Held while segments in the view have no files, so that their readers have something to wait for.
    swapping: Mutex<()>,
    /// For each [`Job`].
    trouble: Mutex<[Option<Trouble>; 2]>,
    /// The log end moved, or the log stopped.
    appended: Event,
    /// Any other end moved, or the log stopped.
    settled: Event,
    /// How many backups need its segments to stay.
    pins: AtomicUsize,
    /// The second in which a commit last looked for its files.
    present_in: AtomicI64,
    commit_requested: AtomicBool,
    commit_scheduled: AtomicBool,
    flush_requested: AtomicBool,
}

impl Log {
    /// Its topic and partition.
    pub fn name(&self) -> &LogName {
        &self.core.home.name
    }

    /// What tells its topic from an earlier or later one of the same name.
    #[doc(hidden)]
    pub fn topic_id(&self) -> Id {
        self.core.topic_id
    }

    /// The store that it lives in.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Its settings.
    pub fn config(&self) -> Arc<LogConfig> {
        self.core.home.config.load_full()
    }

    /// Changes its settings, from the next append on. The store does not remember them.
    pub fn configure(&self, config: LogConfig) -> Result<()> {
        config.check()?;
        if **self.core.home.config.load() != config {
            // Under this lock, so that nothing is deleted by the old settings once this returns.
            let _upkeep = self.core.upkeep.lock();
            self.core.home.config.store(Arc::new(config));
            // What was written under the old settings must not wait for a timer that no longer runs.
            self.core.request_commit();
            self.core.update(|_| ());
        }
        Ok(())
    }

    /// Where it starts, and where it ends in each sense.
    pub fn ends(&self) -> Ends {
        self.core.view.lock().ends()
    }

    /// The bytes in its segments.
    pub fn size(&self) -> u64 {
        self.core.view.lock().segments.iter().map(|segment| segment.size().0).sum()
    }

    /// What recovery cut off when the log was opened.
    pub fn cuts(&self) -> &[Cut] {
        &self.core.cuts
    }

    /// Offsets that had been durable, but could not be found at the log's end when it was opened.
    /// The log then has a [`failure`](Self::failure), unless only Kafka's recovery point spoke of
    /// them. In that case they will be used again.
    pub fn lost(&self) -> Option<Range<Offset>> {
        self.core.lost.clone()
    }

    /// Why the log takes no writes, if it does not.
    pub fn failure(&self) -> Option<Error> {
        self.core.view.lock().stopped.clone()
    }

    /// The epoch of the leader that wrote `offset`, or that will.
    #[doc(hidden)]
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.core.view.lock().epochs.at(offset)
    }

    /// The latest epoch in this log that is not after `epoch`, and the offset where it ends.
    /// `None` if the log has not come as far as `epoch`.
    #[doc(hidden)]
    pub fn epoch_end(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let view = self.core.view.lock();
        view.epochs.end_of(epoch, view.end.offset)
    }
}

impl Core {
    fn env(&self) -> &Env {
        &self.home.env
    }

    /// Whether it has failed or is closed.
    fn is_stopped(&self) -> bool {
        self.view.lock().stopped.is_some()
    }

    /// Changes the view, moves the ends that follow from the change, and wakes who waits for them.
    fn update<T>(&self, change: impl FnOnce(&mut View) -> T) -> T {
        let mut view = self.view.lock();
        let before = view.ends();
        let result = change(&mut view);
        view.settle(self.home.config.load().replicated);
        let (after, stopped) = (view.ends(), view.stopped.is_some());
        if after.last_stable == after.high_watermark {
            view.held_since = None;
        } else if view.held_since.is_none() || before.last_stable != after.last_stable {
            view.held_since = Some(self.env().now());
        }
        drop(view);
        let broken = stopped || before.generation != after.generation;
        if broken || before.end != after.end {
            self.appended.notify(usize::MAX);
        }
        if broken || (Ends { end: after.end, ..before }) != after {
            self.settled.notify(usize::MAX);
        }
        result
    }

    /// Stops writes for good, because the files may not hold what was written to them.
    pub(crate) fn fail(&self, cause: Error) -> Error {
        let error = Error::Failed { log: self.home.name.clone(), cause: Arc::new(cause) };
        if !self.is_stopped() {
            self.env().report(&error);
        }
        self.update(|view| view.stopped.get_or_insert(error).clone())
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Log").field("name", self.name()).field("ends", &self.ends()).finish()
    }
}
