//! What is recorded about a cluster that began with data from Kafka or from a backup.

use chiplog_log::internal::Id;
use serde::{Deserialize, Serialize};

/// Where a cluster's first metadata came from. A cluster that was founded empty has no origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The directory id of the first node. It distinguishes two clusters with the same cluster id.
    /// A cluster that was adopted whole has a digest of Kafka's metadata instead.
    pub directory: Id,
    /// When the first metadata was written, in milliseconds since 1970.
    pub time: i64,
}

/// The stage of a cluster that was restored from a backup or from the bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Restore {
    /// No node deletes records because of their age.
    Waiting,
    /// The operator has allowed deletion by age again.
    Resumed,
}
