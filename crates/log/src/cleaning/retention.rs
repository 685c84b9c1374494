//! Which segments retention deletes, and what keeps the others.

use std::time::Duration;

use super::{Span, Survey};
use crate::config::Limits;
use crate::{Offset, Result, Timestamp};

/// What retention makes of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retention {
    /// The next pass deletes it.
    Due(Cause),
    /// It would be deleted, but not all of it is below the high watermark.
    Unreplicated,
    /// It would be deleted, but not all of it is in the bucket.
    NotUploaded,
    /// It is within the limits.
    #[non_exhaustive]
    Kept {
        /// The time of its newest record, or of its file if no record has one.
        newest: Timestamp,
        /// When `retention.ms` allows its deletion.
        until: Option<Timestamp>,
        /// How many more bytes must be appended before `retention.bytes` allows its deletion.
        bytes_to_come: Option<u64>,
    },
    /// Segments are deleted oldest first, and an earlier one has a later time than this one.
    #[non_exhaustive]
    Behind {
        /// That segment's base offset.
        base: Offset,
        /// The time of that segment's newest record.
        newest: Timestamp,
        /// When `retention.ms` allows the deletion of both.
        until: Timestamp,
        /// How many more bytes must be appended before `retention.bytes` allows the deletion of both.
        bytes_to_come: Option<u64>,
    },
    /// It is older than `retention.ms` by the wall clock, but deletion by age waits.
    Held,
    /// The log is a follower, and deletes only what its leader has deleted.
    Following,
    /// No limit applies to this log.
    Unlimited,
    /// It is the active segment, and has nothing in it.
    Empty,
}

/// Why a segment is due to be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// All of it lies before the log's start.
    Trimmed,
    /// The log has `retention.bytes` without it.
    Size,
    /// Its newest record is older than `retention.ms`.
    Age,
}

/// What the segments before one mean for it.
struct Before {
    /// The bytes in it and in all that come after it.
    remaining: u64,
    /// Of those that stay, the one with the latest time.
    blocker: Option<(Timestamp, Offset)>,
    all_due: bool,
}

impl Survey {
    /// Each segment's verdict, oldest first. Those that are due always form a prefix.
    pub fn retention(&self) -> impl Iterator<Item = Result<Retention>> {
        let remaining = self.spans.iter().map(|span| span.size).sum();
        let mut before = Before { remaining, blocker: None, all_due: true };
        self.spans.iter().map(move |span| {
            let verdict = self.judge(span, &before)?;
            before.remaining -= span.size;
            before.all_due &= matches!(verdict, Retention::Due(_));
            if let Retention::Kept { .. } | Retention::Held = verdict {
                let newest = span.segment.latest_time()?;
                before.blocker = before.blocker.max(Some((newest, span.segment.base)));
            }
            Ok(verdict)
        })
    }

    /// The closed segments that are uploaded, oldest first. Each comes with the latest time up to it.
    pub fn evictable(&self) -> Result<Vec<(Timestamp, &Span)>> {
        let limit = self.uploaded.min(self.ends.high_watermark);
        let (mut evictable, mut newest) = (Vec::new(), Timestamp(i64::MIN));
        for span in self.spans.iter().take_while(|span| !span.active && span.end <= limit) {
            newest = newest.max(span.segment.latest_time()?);
            evictable.push((newest, span));
        }
        Ok(evictable)
    }

    fn judge(&self, span: &Span, before: &Before) -> Result<Retention> {
        let internal = &self.config.internal;
        let Limits { age: max_age, bytes: floor } =
            internal.local_retention.unwrap_or(Limits::of_retention(&self.config));
        let is_only_copy = internal.local_retention.is_some() && span.end > self.uploaded;
        let due = |cause| match before.all_due && span.end <= self.ends.high_watermark {
            _ if is_only_copy && cause != Cause::Trimmed => Retention::NotUploaded,
            true => Retention::Due(cause),
            false => Retention::Unreplicated,
        };
        let bytes_to_come = floor.map(|floor| floor.saturating_sub(before.remaining - span.size));
        if span.active && span.size == 0 {
            return Ok(Retention::Empty);
        } else if span.end <= self.ends.start {
            return Ok(due(Cause::Trimmed));
        } else if max_age.is_none() && floor.is_none() {
            return Ok(Retention::Unlimited);
        } else if self.follows {
            return Ok(Retention::Following);
        } else if bytes_to_come == Some(0) {
            return Ok(due(Cause::Size));
        }

        let newest = span.segment.latest_time()?;
        let expiry = |newest: Timestamp, age| newest.plus(age).plus(Duration::from_millis(1));
        Ok(match (max_age, before.blocker) {
            (Some(age), Some((later, base))) if later > newest => {
                Retention::Behind { base, newest: later, until: expiry(later, age), bytes_to_come }
            }
            (Some(age), _) if expiry(newest, age) <= self.now => due(Cause::Age),
            (Some(age), _) if expiry(newest, age) <= self.time => Retention::Held,
            _ => Retention::Kept {
                newest,
                until: max_age.map(|age| expiry(newest, age)),
                bytes_to_come,
            },
        })
    }
}
