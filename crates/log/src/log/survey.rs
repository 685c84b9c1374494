//! Looking a log over for retention and compaction, and remembering how they fared.

use std::time::Duration;

use super::{Core, Log};
use crate::cleaning::{SegmentStatus, Span, Survey};
use crate::clock::NEVER;
use crate::{Compaction, Error, Patience, Result, Retention, Timestamp};

/// However often a log has failed, it is tried again after this long.
const LONGEST_BACKOFF: Duration = Duration::from_mins(10);

/// The two kinds of cleaning, which fail apart from each other.
#[derive(Clone, Copy)]
pub(crate) enum Job {
    Retention,
    Compaction,
}

/// A job's latest failure, which stands until the job succeeds.
pub(super) struct Trouble {
    error: Error,
    backoff: Duration,
    retry_at: Timestamp,
}

impl Log {
    /// What keeps each segment on disk, and until when, oldest first.
    pub fn explain(&self) -> Result<Vec<SegmentStatus>> {
        self.core.surveying(|survey| {
            let compaction =
                survey.config.cleanup.compact.then(|| survey.compaction()).transpose()?;
            let status = |(place, retention): (usize, Result<_>)| {
                let compaction = compaction.as_ref().map(|verdicts| verdicts[place]);
                Ok(self.core.status(survey, &survey.spans[place], retention?, compaction))
            };
            survey.retention().enumerate().map(status).collect()
        })
    }

    /// Tells a following log by what time its leader judges age. It expires tombstones and markers
    /// by no later time than the last one given, and none before the first.
    #[doc(hidden)]
    pub fn limit_age(&self, leaders_time: Timestamp) {
        self.core.view.lock().leaders_time = Some(leaders_time);
    }
}

impl Core {
    pub(super) fn status(
        &self,
        survey: &Survey,
        span: &Span,
        retention: Retention,
        compaction: Option<Compaction>,
    ) -> SegmentStatus {
        SegmentStatus {
            base: span.segment.base,
            end: span.end,
            bytes: span.size,
            active: span.active,
            retention,
            compaction,
            failure: self.cleaning_failure(),
            as_of: survey.time,
        }
    }

    /// Why the latest retention or compaction failed, if it did.
    pub(super) fn cleaning_failure(&self) -> Option<Error> {
        self.trouble.lock().iter().flatten().next().map(|trouble| trouble.error.clone())
    }

    pub(super) fn survey(&self) -> Survey {
        let view = self.view.lock();
        let (segments, ends, cleaned, end) =
            (view.segments.clone(), view.ends(), view.cleaned.unwrap_or_default(), view.end);
        let (config, allowed) = (self.home.config.load_full(), view.compactable);
        let follows = view.is_following || (config.replicated && !view.has_led);
        let leaders_time = view.leaders_time;
        drop(view);
        let clock = &self.env().clock;
        // No time is earlier than any.
        let now = if follows { clock.age_time().min(leaders_time) } else { clock.age_time() };
        let (now, time) = (now.unwrap_or(NEVER), clock.date());
        let compactable =
            if config.replicated { allowed.min(ends.last_stable) } else { ends.last_stable };
        let spans =
            segments.iter().enumerate().map(|(index, segment)| match segments.get(index + 1) {
                Some(next) => Span {
                    segment: segment.clone(),
                    end: next.base,
                    size: segment.size().0,
                    active: false,
                },
                None => Span {
                    segment: segment.clone(),
                    end: end.offset,
                    size: end.position.0,
                    active: true,
                },
            });
        Survey { spans: spans.collect(), ends, cleaned, compactable, config, follows, now, time }
    }

    /// Runs `look` on a survey, and again on a new one if it fails because a segment left the log.
    pub(super) fn surveying<T>(&self, mut look: impl FnMut(&Survey) -> Result<T>) -> Result<T> {
        loop {
            let survey = self.survey();
            let result = look(&survey);
            match survey.spans.iter().find(|span| result.is_err() && span.segment.data.is_retired())
            {
                Some(gone) => self.await_replacement(&gone.segment, Patience::Wait)?,
                None => return result,
            }
        }
    }

    /// Whether `job` failed so lately that it is not worth trying again yet.
    pub(crate) fn is_backing_off(&self, job: Job) -> bool {
        self.trouble.lock()[job as usize]
            .as_ref()
            .is_some_and(|trouble| self.env().now() < trouble.retry_at)
    }

    /// Notes how `job` went. After a failure it waits for `interval`, and twice as long each time.
    pub(crate) fn conclude<T: Default>(
        &self,
        job: Job,
        interval: Duration,
        outcome: Result<T>,
    ) -> Result<T> {
        let outcome = outcome.map_err(|error| match &error {
            Error::Io { path, .. } if error.is_failed_sync() && *path == self.home.dir => {
                self.fail(error)
            }
            _ => error,
        });
        let mut troubles = self.trouble.lock();
        let before = troubles[job as usize].take();
        let cause = match outcome {
            // The log is gone, or has said itself why it stopped.
            Err(Error::Closed(_) | Error::Failed { .. }) => return Ok(T::default()),
            Err(cause) => cause.into(),
            done => return done,
        };
        self.env().meters.cleaning_failures.add(1);
        let job_name = ["retention", "compaction"][job as usize];
        let error = Error::Cleaning { log: self.home.name.clone(), job: job_name, cause };
        let backoff = before.map_or(interval, |before| 2 * before.backoff).min(LONGEST_BACKOFF);
        troubles[job as usize] = Some(Trouble {
            error: error.clone(),
            backoff,
            retry_at: self.env().now().plus(backoff),
        });
        Err(error)
    }
}
