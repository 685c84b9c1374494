//! The verdicts on a segment, in words.

use std::fmt::{self, Display, Formatter};
use std::time::{Duration, UNIX_EPOCH};

use super::{Cause, Compaction, Retention, Survey, Trigger};
use crate::clock::rough;
use crate::{Error, Offset, Timestamp};

/// What keeps a segment on disk, and until when. It prints as a sentence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SegmentStatus {
    /// The offset that its files are named after.
    pub base: Offset,
    /// Where the next segment begins, or the log ends.
    pub end: Offset,
    /// The size of its `.log` file.
    pub bytes: u64,
    /// Whether appends go to it.
    pub active: bool,
    /// What retention makes of it.
    pub retention: Retention,
    /// What compaction makes of it, if the log is compacted.
    pub compaction: Option<Compaction>,
    /// Why the log's latest retention or compaction pass failed, if it did.
    pub failure: Option<Error>,
    /// When this was judged.
    pub as_of: Timestamp,
    pub(crate) tier: Option<Tier>,
}

/// Where the records of a tiered log's segment are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    /// The bucket is not known to have them all.
    Disk,
    Both,
    Bucket,
}

impl Survey {
    /// The status of the segment at `index`, which has had these verdicts.
    pub fn status(
        &self,
        index: usize,
        retention: Retention,
        compaction: Option<Compaction>,
        failure: Option<Error>,
    ) -> SegmentStatus {
        let span = &self.spans[index];
        SegmentStatus {
            base: span.segment.base,
            end: span.end,
            bytes: span.size,
            active: span.active,
            retention,
            compaction,
            failure,
            as_of: self.time,
            tier: (self.config.internal.local_retention.filter(|_| span.size > 0))
                .map(|_| if span.end <= self.uploaded { Tier::Both } else { Tier::Disk }),
        }
    }
}

impl Display for SegmentStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let clauses = [
            self.active.then(|| "active segment".into()),
            self.tier.map(|tier| match tier {
                Tier::Disk => "not confirmed in the bucket yet".into(),
                Tier::Both => "also in the bucket".into(),
                Tier::Bucket => "only in the bucket".into(),
            }),
            // On a compacted log, the lack of limits is nothing to remark on.
            self.describe_retention()
                .filter(|_| self.retention != Retention::Unlimited || self.compaction.is_none()),
            self.compaction.and_then(describe_compaction),
            self.failure.as_ref().map(|failure| format!("{failure}; this will be tried again")),
        ];
        f.write_str(&clauses.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}

impl SegmentStatus {
    fn describe_retention(&self) -> Option<String> {
        let (goes, limit) = match self.tier {
            Some(Tier::Disk | Tier::Both) => ("leaves the disk", "local.retention"),
            _ => ("is deleted", "retention"),
        };
        let deletion = |until: Option<Timestamp>, bytes: Option<u64>| {
            let ways = [
                until.map(|until| format!("on {}", date(until))),
                bytes.map(|n| format!("after {n} more bytes are written")),
            ];
            format!("{goes} {}", ways.into_iter().flatten().collect::<Vec<_>>().join(", or "))
        };
        Some(match self.retention {
            Retention::Due(Cause::Trimmed) => {
                "is deleted at the next pass: it lies before the log's start".into()
            }
            Retention::Due(Cause::Size) => {
                format!("{goes} at the next pass: the log has {limit}.bytes without it")
            }
            Retention::Due(Cause::Age) => {
                format!("{goes} at the next pass: it is older than {limit}.ms")
            }
            Retention::Unreplicated => "waits for the high watermark to pass it".into(),
            Retention::NotUploaded => "waits for its upload".into(),
            Retention::Kept { newest, until, bytes_to_come } if newest > self.as_of => {
                format!(
                    "newest record is dated {}, in the future; {}",
                    date(newest),
                    deletion(until, bytes_to_come)
                )
            }
            Retention::Kept { newest, until, bytes_to_come } => {
                format!(
                    "newest record is {} old; {}",
                    rough(self.as_of.since(newest)),
                    deletion(until, bytes_to_come)
                )
            }
            Retention::Behind { base, newest, until, bytes_to_come } => {
                format!(
                    "waits behind segment {base}, which has a timestamp of {}; {}",
                    date(newest),
                    deletion(Some(until), bytes_to_come)
                )
            }
            Retention::Held => format!("is older than {limit}.ms, but deletion by age waits"),
            Retention::Following => "is deleted when the leader deletes it".into(),
            Retention::Unlimited => "no retention limit applies".into(),
            Retention::Empty => return None,
        })
    }
}

fn describe_compaction(compaction: Compaction) -> Option<String> {
    let then = |what: &str, time: Option<Timestamp>| {
        time.map_or(String::new(), |time| format!("; {what} on {}", date(time)))
    };
    Some(match compaction {
        Compaction::Due(Trigger::Ratio(ratio)) => {
            format!("compacted at the next pass: dirty ratio {ratio:.2}")
        }
        Compaction::Due(Trigger::Lag) => {
            "compacted at the next pass: max.compaction.lag.ms is up".into()
        }
        Compaction::Due(Trigger::Tombstones) => {
            "compacted at the next pass: tombstones have expired".into()
        }
        Compaction::Due(Trigger::Idle) => {
            "compacted at the next pass: the log is idle, and has new tombstones".into()
        }
        Compaction::Clean { tombstones_until: None } => {
            "compacted; compaction keeps a record until its key comes again".into()
        }
        Compaction::Clean { tombstones_until } => {
            format!("compacted{}", then("tombstones are deleted", tombstones_until))
        }
        Compaction::BelowRatio { ratio, needed, until } => {
            // Rounded up, it could seem to be enough.
            let ratio = (100.0 * ratio).floor() / 100.0;
            format!("dirty ratio {ratio:.2} of {needed}{}", then("compacted regardless", until))
        }
        Compaction::TooYoung { until } => {
            format!("min.compaction.lag.ms keeps it from compaction until {}", date(until))
        }
        Compaction::Unstable => "compaction waits for the last stable offset to pass it".into(),
        Compaction::Unreplicated => "compaction waits for every replica to have it".into(),
        Compaction::Active { until } => format!("rolls for compaction on {}", date(until?)),
    })
}

fn date(time: Timestamp) -> String {
    const YEAR_10000: i64 = 253_402_300_800_000;
    match time.0 {
        millis @ 0..YEAR_10000 => {
            humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(millis as u64))
                .to_string()
        }
        millis => format!("timestamp {millis}"),
    }
}
