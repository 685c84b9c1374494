//! Deciding what retention and compaction do. The same verdicts drive them and explain them.
//!
//! Nothing here changes a log: `log/retain.rs` and `log/compact.rs` act on what is decided.

mod bitmap;
mod keys;
mod outcomes;
mod plan;
mod retention;
mod runs;
mod sieve;
mod spill;
mod status;
mod throttle;

use std::sync::Arc;

pub(crate) use self::outcomes::TransactionOutcomes;
pub use self::plan::{Compaction, Trigger};
pub use self::retention::{Cause, Retention};
pub(crate) use self::sieve::{BatchEdit, Sieve};
pub(crate) use self::spill::Spill;
pub use self::status::SegmentStatus;
pub(crate) use self::status::Tier;
pub(crate) use self::throttle::Throttle;
use crate::segment::Segment;
use crate::{Ends, LogConfig, Offset, Timestamp};

/// A log at one moment. Segments' times are read only when a verdict needs them.
pub(crate) struct Survey {
    /// Oldest first. The last is the active segment.
    pub spans: Vec<Span>,
    pub ends: Ends,
    /// Below this offset, no key comes twice.
    pub cleaned: Offset,
    /// How far compaction may go: no transaction is open before it, and every replica has come that far.
    pub compactable: Offset,
    /// The records before this are kept elsewhere too.
    pub uploaded: Offset,
    pub config: Arc<LogConfig>,
    /// Whether retention is for another replica to decide.
    pub follows: bool,
    /// The time by which things are old. It can be far behind `time`.
    pub now: Timestamp,
    /// Tombstones and markers go if their horizon is no later than this. It is no later than `now`.
    pub horizon: Timestamp,
    /// The date.
    pub time: Timestamp,
}

/// A segment, and its extent when it was surveyed.
#[derive(Clone)]
pub(crate) struct Span {
    pub segment: Arc<Segment>,
    /// The next segment's base, or the end of the log.
    pub end: Offset,
    pub size: u64,
    pub active: bool,
}
