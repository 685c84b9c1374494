//! Asking why each segment of a partition is kept. Kafka has no such request, so the question and its
//! answer are tagged fields of a DescribeConfigs about the topic. Kafka ignores them.

use crate::fields::{FieldWriter, Fields, UnknownTags, UnreadableFields};

/// Far beyond those that Kafka counts up from 0.
const TAG: i32 = 27_001;

/// About one partition of the request's first resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentQuery {
    /// Its number.
    pub partition: i32,
    /// The answer begins with the segment that has this offset.
    pub from: i64,
}

/// A page of segments.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SegmentPage {
    /// One of Kafka's codes, or 0.
    pub error: i16,
    /// Oldest first.
    pub segments: Vec<KeptSegment>,
    /// Where the next page begins, or -1.
    pub next: i64,
}

/// One segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeptSegment {
    /// The offset that its files are named after.
    pub base: i64,
    /// Where the next begins.
    pub end: i64,
    /// The size of its `.log` file.
    pub bytes: i64,
    /// Why it is kept, and until when.
    pub why: String,
}

impl SegmentQuery {
    /// As a request's tagged fields.
    pub fn to_tags(self) -> UnknownTags {
        [(TAG, FieldWriter::tagged().put(self.partition).put(self.from).finish().into())].into()
    }

    /// Reads it from tagged fields. `None` if it is absent or unreadable.
    pub fn among(tags: &UnknownTags) -> Option<Self> {
        let mut fields = Fields::compact(tags.get(&TAG)?);
        Some(Self { partition: fields.get().ok()?, from: fields.get().ok()? })
    }
}

impl SegmentPage {
    /// As a response's tagged fields.
    pub fn to_tags(&self) -> UnknownTags {
        let segment = |out: FieldWriter, s: &KeptSegment| {
            out.put(s.base).put(s.end).put(s.bytes).text(&s.why)
        };
        let out =
            FieldWriter::tagged().put(self.error).array(&self.segments, segment).put(self.next);
        [(TAG, out.finish().into())].into()
    }

    /// Reads it from tagged fields. `None` if it is absent or unreadable.
    pub fn among(tags: &UnknownTags) -> Option<Self> {
        let segment = |f: &mut Fields<'_>| -> Result<_, UnreadableFields> {
            Ok(KeptSegment { base: f.get()?, end: f.get()?, bytes: f.get()?, why: f.text()? })
        };
        let mut fields = Fields::compact(tags.get(&TAG)?);
        let (error, segments) = (fields.get().ok()?, fields.array(segment).ok()?);
        Some(Self { error, segments, next: fields.get().ok()? })
    }
}
