//! Making restore points: consistent pictures of the whole cluster, in the bucket.
//!
//! One node is the *maker*, and every unfenced node is a *participant*. They go through a *round*:
//!
//! 1. Each node notes the ends of the partitions that it leads, and that have changed.
//! 2. Each node holds its transaction coordinator. No transaction now begins, grows or is decided.
//! 3. Each node notes what has changed since, and then does that again, but for `__consumer_offsets`.
//! 4. Each node lets go. If any hold has run out before, or a leader has changed, the round is given up.
//! 5. Each node copies its partitions up to those ends, and the maker writes and records the point.
//!
//! So the point has all records of each transaction that it has a decision for, no marker without its
//! decision, and no committed offset beyond its data.

mod audit;
mod changes;
mod maker;
mod messages;
mod noting;
mod participant;
mod round;
mod state;

pub use self::audit::audit;
pub use self::maker::{MakerOptions, PointMaker};
#[cfg(test)]
pub(crate) use self::messages::Step;
pub use self::messages::{PointReply, PointRequest, PointTransport};
pub use self::noting::{Leaders, Leadership, LedLog};
pub use self::participant::{Participant, TransactionGate};
pub use self::state::PointState;
pub(crate) use self::state::StoredPoint;
