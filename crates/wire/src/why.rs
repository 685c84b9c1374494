//! Asking what keeps a partition's segments. Kafka has no such request, so the question and its
//! answer are tagged fields of a DescribeConfigs about the topic. Kafka passes over them.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::fields::{Fields, Unreadable, Writer};

/// Far beyond those that Kafka counts up from 0.
const TAG: i32 = 27_001;

type Tags = BTreeMap<i32, Bytes>;

/// About one partition of the request's first resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question {
    /// Its number.
    pub partition: i32,
    /// The answer begins with the segment that has this offset.
    pub from: i64,
}

/// A page of segments.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    /// One of Kafka's codes, or 0.
    pub error: i16,
    /// Oldest first.
    pub segments: Vec<Kept>,
    /// Where the next page begins, or -1.
    pub next: i64,
}

/// One segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kept {
    /// The offset that its files are named after.
    pub base: i64,
    /// Where the next begins.
    pub end: i64,
    /// The size of its `.log` file.
    pub bytes: i64,
    /// What keeps it, and until when.
    pub why: String,
}

impl Question {
    /// As a request's tagged fields.
    pub fn to_tags(self) -> Tags {
        [(TAG, Writer::tagged().put(self.partition).put(self.from).finish().into())].into()
    }

    /// The one in these, if there is one that can be read.
    pub fn among(tags: &Tags) -> Option<Self> {
        let mut fields = Fields::compact(tags.get(&TAG)?);
        Some(Self { partition: fields.get().ok()?, from: fields.get().ok()? })
    }
}

impl Answer {
    /// As a response's tagged fields.
    pub fn to_tags(&self) -> Tags {
        let segment = |out: Writer, s: &Kept| out.put(s.base).put(s.end).put(s.bytes).text(&s.why);
        let out = Writer::tagged().put(self.error).array(&self.segments, segment).put(self.next);
        [(TAG, out.finish().into())].into()
    }

    /// The one in these, if there is one that can be read.
    pub fn among(tags: &Tags) -> Option<Self> {
        let segment = |f: &mut Fields<'_>| -> Result<_, Unreadable> {
            Ok(Kept { base: f.get()?, end: f.get()?, bytes: f.get()?, why: f.text()? })
        };
        let mut fields = Fields::compact(tags.get(&TAG)?);
        let (error, segments) = (fields.get().ok()?, fields.array(segment).ok()?);
        Some(Self { error, segments, next: fields.get().ok()? })
    }
}
