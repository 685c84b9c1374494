//! How a store is opened.

use std::sync::Arc;
use std::time::Duration;

use super::cleaner::CleanerOptions;
use super::scrub::ScrubOptions;
use crate::Error;
use crate::env::FailureListener;
use crate::meters::Meters;
use crate::segment::STRIDE;

/// How a [`Store`](crate::Store) is opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoreOptions {
    /// How many segment files stay open. By default half of the process's limit, and at most 16,384.
    pub max_open_files: usize,
    /// How many indexes stay mapped.
    pub max_maps: usize,
    /// How often the logs that have changed are flushed, and Kafka's checkpoints are written.
    pub checkpoint_interval: Duration,
    /// How much all logs together may have beyond their flushed ends, which is what recovery
    /// reads. Appends do not wait for the flushes, so a disk that is too slow lets it grow.
    pub max_unflushed_bytes: u64,
    /// The size of the journal's two files together. They take no more than a 16th of the disk.
    pub journal_bytes: u64,
    /// The most that one log puts into the journal in one commit. With more, it syncs its own segment.
    pub(crate) journaled_bytes: usize,
    /// The room that is set aside for a full disk, but no more than a 16th of that. Enough to
    /// replay the journal and to flush each log is set aside besides.
    pub reserve_bytes: u64,
    /// Appends are refused when they would leave less free than this, or than half of the reserve.
    pub min_free_bytes: u64,
    /// How retention and compaction run.
    pub cleaner: CleanerOptions,
    /// How what is stored is checked in the background.
    pub scrub: ScrubOptions,
    /// What only chiplog's broker sets. Its fields may change in any release.
    pub internal: BrokerOptions,
    pub(super) on_failure: Option<FailureListener>,
    /// Tests make it smaller.
    pub(crate) stride: usize,
}

/// The part of [`StoreOptions`] that only the broker sets.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BrokerOptions {
    /// The node that the directory must belong to. If this is not set, a new one gets node 1.
    pub node_id: Option<i32>,
    /// How long a silent idempotent producer is remembered.
    pub producer_expiry: Duration,
    /// How many producers all logs together remember. Beyond it, a log with more than its share
    /// forgets some at once, and each checkpoint those that have been silent longest. None that
    /// has a transaction open is forgotten.
    pub max_producers: usize,
    /// If the wall clock is further than this beyond the store's last run, that counts as a jump.
    pub longest_stop: Option<Duration>,
    /// If set, the directory of a removed log stays for the log's `file.delete.delay.ms`, also if
    /// the store is closed meanwhile. It then stays for this long after the next start.
    pub removal_delay: Option<Duration>,
    /// For a directory that is thrown away: nothing is synced, and no room is set aside.
    pub is_temporary: bool,
    /// The stores of one node count together.
    pub(crate) meters: Option<Arc<Meters>>,
    /// The store's place among the directories of its node, if that has several.
    pub(crate) place: Option<usize>,
    /// In such a store, it runs whatever may wait for the disk on a caller's thread. That lets the
    /// caller pass the thread's other work on.
    pub step_aside: Option<fn(&mut dyn FnMut())>,
}

impl StoreOptions {
    /// Has `listener` called for each failure in the background: of a sync, a flush, retention or
    /// compaction, for damage, and when the disk becomes full. It runs on the thread that failed, so it should pass the error on and return.
    pub fn on_failure(&mut self, listener: impl Fn(&Error) + Send + Sync + 'static) -> &mut Self {
        self.on_failure = Some(FailureListener(Arc::new(listener)));
        self
    }
}

impl Default for StoreOptions {
    fn default() -> Self {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        Self {
            max_open_files: (limit.unwrap_or(u64::MAX) / 2).min(16_384) as usize,
            max_maps: 4096,
            checkpoint_interval: Duration::from_secs(60),
            max_unflushed_bytes: 256 << 20,
            journal_bytes: 64 << 20,
            journaled_bytes: 768 << 10,
            reserve_bytes: 32 << 20,
            min_free_bytes: 0,
            cleaner: CleanerOptions::default(),
            scrub: ScrubOptions::default(),
            internal: BrokerOptions {
                node_id: None,
                producer_expiry: Duration::from_hours(24),
                max_producers: 400_000,
                longest_stop: None,
                removal_delay: None,
                is_temporary: false,
                meters: None,
                place: None,
                step_aside: None,
            },
            on_failure: None,
            stride: STRIDE,
        }
    }
}
