//! What the consensus records about the bucket, and the rules by which that changes. None of it
//! grows with the history. Any change may arrive late, or twice.

mod ownership;
mod remote_log;

pub(crate) use self::ownership::Claim;
pub use self::ownership::{Ownership, OwnershipChange};
pub use self::remote_log::{Head, PartitionKey, RemoteLog, RemoteLogChange};
pub(crate) use self::remote_log::{Piece, SpanId, Witness};

/// A change was made for a state that has changed since. It had no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the change is out of date")]
pub struct Outdated;
