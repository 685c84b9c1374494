//! Asking what a cluster's operator should know although nothing is wrong yet. Kafka has no such
//! request, so the question and its answer are tagged fields of a DescribeCluster. Kafka ignores them.

use bytes::Bytes;

use crate::fields::{FieldWriter, Fields, UnknownTags};

/// Far beyond those that Kafka counts up from 0.
const TAG: i32 = 27_004;

/// A request's tagged fields.
pub fn request() -> UnknownTags {
    [(TAG, Bytes::new())].into()
}

/// Whether a request with these tagged fields asks for it.
pub fn is_requested(tags: &UnknownTags) -> bool {
    tags.contains_key(&TAG)
}

/// A response's tagged fields, with these sentences.
pub fn response(warnings: &[String]) -> UnknownTags {
    let out = FieldWriter::tagged().array(warnings, |out, warning| out.text(warning));
    [(TAG, out.finish().into())].into()
}

/// The sentences in a response's tagged fields.
pub fn among(tags: &UnknownTags) -> Vec<String> {
    let read = |bytes: &Bytes| Fields::compact(bytes).array(Fields::text).ok();
    tags.get(&TAG).and_then(read).unwrap_or_default()
}
