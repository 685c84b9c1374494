//! Whether a log is compacted now and how far, and what each segment waits for otherwise.

use chiplog_record::TimestampExt;

use super::{Span, Survey};
use crate::config::FOREVER;
use crate::{Offset, Result, Timestamp};

/// What compaction makes of a segment.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Compaction {
    /// The next pass takes it in.
    Due(Trigger),
    /// It has been compacted.
    #[non_exhaustive]
    Clean {
        /// When the first of its tombstones is deleted, if it has any.
        tombstones_until: Option<Timestamp>,
    },
    /// Too little of the log is new for a pass to be worth its cost.
    #[non_exhaustive]
    BelowRatio {
        /// The share of the log that has not been compacted.
        ratio: f64,
        /// The share above which a pass starts.
        needed: f64,
        /// When `max.compaction.lag.ms` starts one regardless.
        until: Option<Timestamp>,
    },
    /// It, or a segment before it, has a record younger than `min.compaction.lag.ms`.
    #[non_exhaustive]
    TooYoung {
        /// When that record is old enough.
        until: Timestamp,
    },
    /// Not all of it is below the last stable offset.
    Unstable,
    /// Not every replica has all of it.
    Unreplicated,
    /// It is the active segment.
    #[non_exhaustive]
    Active {
        /// When it rolls so that it can be compacted, even if nothing more is written.
        until: Option<Timestamp>,
    },
}

/// Why a pass is due.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Trigger {
    /// This share of the log has not been compacted, which is above `min.cleanable.dirty.ratio`.
    Ratio(f64),
    /// A record has waited for `max.compaction.lag.ms`.
    Lag,
    /// A tombstone has been kept for `delete.retention.ms`.
    Tombstones,
    /// Nothing has been written for `delete.retention.ms`, and a tombstone has yet to be compacted.
    Idle,
}

pub(crate) struct CompactionPlan {
    /// Why a pass is due, if one is.
    pub trigger: Option<Trigger>,
    /// A pass covers the segments before this offset.
    pub end: Offset,
    pub ratio: f64,
    /// When the oldest record that could be compacted has waited as long as it may.
    deadline: Option<Timestamp>,
}

impl Survey {
    pub fn plan(&self) -> Result<CompactionPlan> {
        let (mut clean, mut dirty, mut end) = (0, 0, self.spans[0].segment.base);
        let (mut deadline, mut horizon, mut stranded) = (None, None, false);
        for span in &self.spans {
            if self.obstacle(span)?.is_some() {
                break;
            }
            end = span.end;
            if self.is_clean(span) {
                clean += span.size;
                horizon = Timestamp::earlier(horizon, span.segment.horizon()?);
            } else {
                dirty += span.size;
                stranded = stranded || self.strands_tombstones(span)?;
                deadline = Timestamp::earlier(deadline, self.deadline(span)?);
            }
        }
        let ratio = if dirty == 0 { 0.0 } else { dirty as f64 / (clean + dirty) as f64 };
        let has_come = |time: Option<Timestamp>| time.is_some_and(|time| time <= self.now);
        let triggers = [
            (ratio > self.config.min_dirty_ratio, Trigger::Ratio(ratio)),
            (has_come(deadline), Trigger::Lag),
            (horizon.is_some_and(|time| time <= self.horizon), Trigger::Tombstones),
            (stranded, Trigger::Idle),
        ];
        let trigger = triggers.into_iter().find_map(|(holds, trigger)| holds.then_some(trigger));
        Ok(CompactionPlan { trigger, end, ratio, deadline })
    }

    /// Each segment's part in the plan.
    pub fn compaction(&self) -> Result<Vec<Compaction>> {
        let (plan, mut youngest) = (self.plan()?, None);
        let judge = |span| {
            let obstacle = self.obstacle(span)?;
            if let Some(Compaction::TooYoung { until }) = obstacle {
                youngest = youngest.max(Some(until));
            }
            Ok(match (obstacle, youngest, plan.trigger) {
                (None | Some(Compaction::TooYoung { .. }), Some(until), _) => {
                    Compaction::TooYoung { until }
                }
                (Some(obstacle), ..) => obstacle,
                (.., Some(trigger)) => Compaction::Due(trigger),
                _ if self.is_clean(span) => {
                    Compaction::Clean { tombstones_until: span.segment.horizon()? }
                }
                _ => Compaction::BelowRatio {
                    ratio: plan.ratio,
                    needed: self.config.min_dirty_ratio,
                    until: plan.deadline,
                },
            })
        };
        self.spans.iter().map(judge).collect()
    }

    /// Whether the active segment must roll so that its records can be compacted in time.
    pub fn is_roll_overdue(&self) -> Result<bool> {
        let deadline = self.spans.last().map_or(Ok(None), |active| self.roll_deadline(active))?;
        Ok(deadline.is_some_and(|deadline| deadline <= self.now))
    }

    /// Where the part that has not been compacted begins.
    pub fn dirty_start(&self) -> Offset {
        self.cleaned.max(self.ends.start)
    }

    fn is_clean(&self, span: &Span) -> bool {
        span.end <= self.dirty_start()
    }

    /// What keeps a pass from taking in this segment, and so from going past it.
    fn obstacle(&self, span: &Span) -> Result<Option<Compaction>> {
        let lag = self.config.min_compaction_lag;
        Ok(if span.active {
            Some(Compaction::Active { until: self.roll_deadline(span)? })
        } else if span.end > self.ends.last_stable {
            Some(Compaction::Unstable)
        } else if span.end > self.compactable {
            Some(Compaction::Unreplicated)
        } else if lag.is_zero() || self.is_clean(span) {
            None
        } else {
            let until = span.segment.latest_time()?.plus(lag);
            (until > self.now).then_some(Compaction::TooYoung { until })
        })
    }

    fn roll_deadline(&self, active: &Span) -> Result<Option<Timestamp>> {
        Ok(Timestamp::earlier(
            self.deadline(active)?,
            self.strands_tombstones(active)?.then_some(self.now),
        ))
    }

    /// On an idle log the ratio never rises, so a tombstone in this dirty segment would stay for ever.
    fn strands_tombstones(&self, span: &Span) -> Result<bool> {
        let Some(last_written) = self.spans.iter().rfind(|span| span.size > 0) else {
            return Ok(false);
        };
        let idle = last_written.segment.written()?.plus(self.config.tombstone_retention) < self.now;
        Ok(idle && span.segment.has_tombstones()?)
    }

    fn deadline(&self, span: &Span) -> Result<Option<Timestamp>> {
        let lag = self.config.max_compaction_lag;
        (lag < FOREVER && span.size > 0)
            .then(|| Ok(span.segment.earliest_time()?.plus(lag)))
            .transpose()
    }
}
