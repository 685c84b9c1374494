//! Resuming deletion by age. Kafka has no such request, so it is a tagged field of an
//! IncrementalAlterConfigs that names no resource, and so is the answer. Kafka ignores it.

use bytes::Bytes;

use crate::fields::{FieldWriter, Fields, UnknownTags};

/// Far beyond those that Kafka counts up from 0.
const TAG: i32 = 27_002;

/// A request's tagged fields. With its `validate_only`, nothing changes.
pub fn request() -> UnknownTags {
    [(TAG, Bytes::new())].into()
}

/// Whether a request with these tagged fields asks for it.
pub fn is_requested(tags: &UnknownTags) -> bool {
    tags.contains_key(&TAG)
}

/// The response.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResumeResponse {
    /// One of Kafka's codes, or 0.
    pub error: i16,
    /// What went wrong.
    pub message: Option<String>,
    /// The broker's date, in milliseconds since 1970.
    pub time: i64,
    /// Why deletion by age had been waiting, each as a sentence.
    pub waits: Vec<String>,
}

impl ResumeResponse {
    /// As a response's tagged fields.
    pub fn to_tags(&self) -> UnknownTags {
        let out = FieldWriter::tagged().put(self.error).nullable_text(self.message.as_deref());
        let out = out.put(self.time).array(&self.waits, |out, wait| out.text(wait));
        [(TAG, out.finish().into())].into()
    }

    /// Reads it from tagged fields. `None` if it is absent or unreadable.
    pub fn among(tags: &UnknownTags) -> Option<Self> {
        let mut fields = Fields::compact(tags.get(&TAG)?);
        let (error, message) = (fields.get().ok()?, fields.nullable_text().ok()?);
        Some(Self {
            error,
            message,
            time: fields.get().ok()?,
            waits: fields.array(Fields::text).ok()?,
        })
    }
}
