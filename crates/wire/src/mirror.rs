//! Managing mirrors. Kafka has no such requests, so each is a tagged field of an
//! IncrementalAlterConfigs that names no resource, and so is its answer. Kafka ignores them.

use bytes::Bytes;

use crate::fields::UnknownTags;

/// Far beyond those that Kafka counts up from 0.
const TAG: i32 = 27_005;

/// The tagged fields that carry this JSON of a request or an answer.
pub fn to_tags(json: Vec<u8>) -> UnknownTags {
    [(TAG, json.into())].into()
}

/// The JSON in these tagged fields, if they have any.
pub fn among(tags: &UnknownTags) -> Option<Bytes> {
    tags.get(&TAG).cloned()
}
