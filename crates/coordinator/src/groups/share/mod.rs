//! The members of share groups, and the topics that each group has read.
//!
//! No member owns a partition, so a new assignment holds at once, and nothing is revoked.

mod format;
mod group;
mod requests;

pub(super) use self::format::ShareRecordKey;
pub use self::format::translate_share_topics;
pub(super) use self::group::ShareGroup;
pub use self::group::SharedTopic;
