//! What the consensus and the restore points record about the bucket, and the rules by which that
//! changes. None of it grows with the history. Any change may arrive late, or twice.

mod ownership;
mod partition_copy;
mod point_id;
mod remote_log;

pub(crate) use self::ownership::Claim;
pub use self::ownership::{Ownership, OwnershipChange};
pub(crate) use self::partition_copy::{Chain, Renewal};
pub use self::partition_copy::{Contents, PartitionCopy};
pub use self::point_id::{PointId, PointKind};
pub use self::remote_log::{Head, PartitionKey, RemoteLog, RemoteLogChange};
pub(crate) use self::remote_log::{Home, Piece, SpanId, Witness};

/// A change was made for a state that has changed since. It had no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the change is out of date")]
pub struct Outdated;
