//! One partition of a fetch.

use chiplog_wire::fetch::TopicKey;

use crate::api::PermittedTopics;
use crate::api_error::ApiError;
use crate::metadata::PartitionSnapshot;

/// What a fetcher wants of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct FetchTarget {
    pub topic: TopicKey,
    pub index: i32,
    pub offset: i64,
    pub max_bytes: i32,
    pub current_epoch: i32,
    pub last_epoch: i32,
}

impl FetchTarget {
    pub fn locate<'a>(
        &self,
        topics: &'a PermittedTopics,
    ) -> Result<&'a PartitionSnapshot, ApiError> {
        Ok(topics.with_key(&self.topic)?.partition(self.index)?)
    }
}
