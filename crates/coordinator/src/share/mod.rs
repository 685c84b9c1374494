//! The delivery of records to share groups. Their members are in `groups/share/`.
//!
//! A *share-partition* is one partition as one group reads it. The partition's leader has its
//! [`Deliveries`], and saves a [`Snapshot`] of them in the shard of [`ShareStates`] that its
//! [`ShareKey`] belongs to.

mod deliveries;
mod rules;
mod runs;
mod snapshot;
mod states;

pub use self::deliveries::{Acknowledgement, Acquired, Claim, Deliveries, Verdict};
pub use self::rules::{OffsetReset, ShareConfig, ShareRules, names};
pub use self::runs::{Cause, Holder, RecordState, Run};
pub use self::snapshot::{ShareKey, Snapshot, UPDATE_KEYS};
pub use self::states::{ShareStates, Standing, StateRequest};
