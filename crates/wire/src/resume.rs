//! Letting deletion by age go on. Kafka has no such request, so it is a tagged field of an
//! IncrementalAlterConfigs that names no resource, and so is the answer. Kafka passes over it.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::fields::{Fields, Writer};

/// Far beyond those that Kafka counts up from 0.
const TAG: i32 = 27_002;

type Tags = BTreeMap<i32, Bytes>;

/// A request's tagged fields. With its `validate_only`, nothing changes.
pub fn request() -> Tags {
    [(TAG, Bytes::new())].into()
}

/// Whether a request with these tagged fields asks for it.
pub fn is_requested(tags: &Tags) -> bool {
    tags.contains_key(&TAG)
}

/// What came of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resumed {
    /// One of Kafka's codes, or 0.
    pub error: i16,
    /// What went wrong.
    pub message: Option<String>,
    /// The broker's date, in milliseconds since 1970.
    pub time: i64,
    /// Why deletion by age had been waiting, each as a sentence.
    pub waits: Vec<String>,
}

impl Resumed {
    /// As a response's tagged fields.
    pub fn to_tags(&self) -> Tags {
        let out = Writer::tagged().put(self.error).nullable_text(self.message.as_deref());
        let out = out.put(self.time).array(&self.waits, |out, wait| out.text(wait));
        [(TAG, out.finish().into())].into()
    }

    /// The one in these, if there is one that can be read.
    pub fn among(tags: &Tags) -> Option<Self> {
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
