//! Which spans retention deletes.

use std::time::Duration;

use chiplog_log::{Offset, Timestamp};

use super::RemoteReader;
use crate::Result;

/// A topic's limits, and what they are held against.
#[derive(Clone, Copy, Debug)]
pub struct RetentionLimits {
    /// `retention.ms`, and the time by which things are old. `None` if nothing is deleted for its age.
    pub age: Option<(Duration, Timestamp)>,
    /// `retention.bytes`.
    pub bytes: Option<u64>,
    /// The bytes of the leader's log that come after the history. Its copies of uploaded bytes
    /// must not count.
    pub local_bytes: u64,
}

impl RemoteReader {
    /// The log start offset that retention leaves. Spans are deleted whole, oldest first.
    pub async fn start_after_retention(&self, limits: RetentionLimits) -> Result<Offset> {
        let (size, mut start) = (self.manifest().await?.size + limits.local_bytes, self.start);
        while let Some(span) = self.span_from(start).await? {
            let newest = span.newest.unwrap_or(span.uploaded);
            let is_old = limits.age.is_some_and(|(age, now)| newest.plus(age) < now);
            let is_surplus = limits.bytes.is_some_and(|floor| size - span.size_through >= floor);
            if !is_old && !is_surplus {
                break;
            }
            start = span.end;
        }
        Ok(start)
    }
}
