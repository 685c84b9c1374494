//! Using restore points. Kafka has no such requests, so each is a tagged field of an
//! IncrementalAlterConfigs that names no resource, and so is its answer. Kafka ignores them.

use crate::fields::{FieldWriter, Fields, UnknownTags, UnreadableFields};

/// Far beyond those that Kafka counts up from 0.
const TAG: i32 = 27_003;

/// With the request's `validate_only`, nothing changes. Times are in milliseconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RestoreRequest {
    /// Asks for the newest restore point.
    Status,
    /// Makes a restore point, because records of this topic are about to be deleted.
    MakePoint(String),
    /// Restores a topic.
    #[allow(missing_docs, reason = "as in `chiplog topic restore`")]
    Restore { topic: String, at: Option<i64>, new_name: Option<String> },
    /// Takes the deleted topics of this name out of the bucket.
    Purge(String),
}

/// The answer to any of those.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RestoreResponse {
    /// One of Kafka's codes, or 0.
    pub error: i16,
    /// What went wrong.
    pub message: Option<String>,
    /// The broker's date.
    pub time: i64,
    /// How far back restore points reach. `None` if the cluster makes none, or none with this topic.
    pub window_ms: Option<i64>,
    /// The time of the point that was used or made, or else of the newest.
    pub point: Option<i64>,
    /// Whether that point is partial.
    pub is_partial: bool,
    /// The partitions of a restored topic.
    pub partitions: i32,
    /// The groups that have their offsets back.
    pub groups: i32,
    /// Each is a sentence.
    pub warnings: Vec<String>,
    /// False if a restore or a purge goes on in the background. A dry run asks again about a purge.
    pub is_done: bool,
}

impl RestoreRequest {
    /// As a request's tagged fields.
    pub fn to_tags(&self) -> UnknownTags {
        let (kind, topic, at, new_name) = match self {
            Self::Status => (0i8, "", None, None),
            Self::MakePoint(topic) => (1, &**topic, None, None),
            Self::Restore { topic, at, new_name } => (2, &**topic, *at, new_name.as_deref()),
            Self::Purge(topic) => (3, &**topic, None, None),
        };
        let out = put_optional(FieldWriter::tagged().put(kind).text(topic), at);
        [(TAG, out.nullable_text(new_name).finish().into())].into()
    }

    /// Reads it from tagged fields. `None` if it is absent or unreadable.
    pub fn among(tags: &UnknownTags) -> Option<Self> {
        let mut fields = Fields::compact(tags.get(&TAG)?);
        let (kind, topic): (i8, _) = (fields.get().ok()?, fields.text().ok()?);
        let (at, new_name) = (optional(&mut fields).ok()?, fields.nullable_text().ok()?);
        match kind {
            0 => Some(Self::Status),
            1 => Some(Self::MakePoint(topic)),
            2 => Some(Self::Restore { topic, at, new_name }),
            3 => Some(Self::Purge(topic)),
            _ => None,
        }
    }
}

impl RestoreResponse {
    /// As a response's tagged fields.
    pub fn to_tags(&self) -> UnknownTags {
        let out = FieldWriter::tagged().put(self.error).nullable_text(self.message.as_deref());
        let out = put_optional(put_optional(out.put(self.time), self.window_ms), self.point);
        let out = out.put(i8::from(self.is_partial)).put(self.partitions).put(self.groups);
        let out = out.array(&self.warnings, |out, warning| out.text(warning));
        [(TAG, out.put(i8::from(self.is_done)).finish().into())].into()
    }

    /// Reads it from tagged fields. `None` if it is absent or unreadable.
    pub fn among(tags: &UnknownTags) -> Option<Self> {
        let mut fields = Fields::compact(tags.get(&TAG)?);
        Some(Self {
            error: fields.get().ok()?,
            message: fields.nullable_text().ok()?,
            time: fields.get().ok()?,
            window_ms: optional(&mut fields).ok()?,
            point: optional(&mut fields).ok()?,
            is_partial: fields.get::<i8>().ok()? != 0,
            partitions: fields.get().ok()?,
            groups: fields.get().ok()?,
            warnings: fields.array(Fields::text).ok()?,
            is_done: fields.get::<i8>().ok()? != 0,
        })
    }
}

/// A time may be negative, so the least number stands for none.
fn put_optional(out: FieldWriter, number: Option<i64>) -> FieldWriter {
    out.put(number.unwrap_or(i64::MIN))
}

fn optional(fields: &mut Fields<'_>) -> Result<Option<i64>, UnreadableFields> {
    Ok(Some(fields.get()?).filter(|&number| number != i64::MIN))
}
