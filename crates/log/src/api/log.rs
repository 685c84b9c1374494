//! The handle on one log.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use chiplog_record::BatchBuilder;

use super::store::Store;
use crate::log::{OpenLog, surveying};
use crate::{
    Cut, End, Ends, Error, LogConfig, LogName, Offset, Record, Result, SegmentStatus, Ticket, Wait,
};

/// An append-only sequence of records: one partition of one topic.
///
/// Clones share the log, and keep its [`Store`] open.
#[derive(Clone)]
pub struct Log {
    pub(crate) parts: Arc<OpenLog>,
    store: Store,
}

impl Store {
    /// Opens a log with the default settings, creating it if need be. One that is already open
    /// keeps its settings.
    pub fn log(&self, topic: &str, partition: u32) -> Result<Log> {
        self.0.log(&LogName::new(topic, partition)?).map(|parts| Log::new(parts, self))
    }

    /// Opens a log with these settings, creating it if need be. The store does not remember them.
    pub fn log_with(&self, topic: &str, partition: u32, config: LogConfig) -> Result<Log> {
        let name = LogName::new(topic, partition)?;
        self.0.open_log(&name, None, config).map(|parts| Log::new(parts, self))
    }
}

impl Log {
    pub(crate) fn new(parts: Arc<OpenLog>, store: &Store) -> Self {
        Self { parts, store: store.clone() }
    }

    /// Its topic and partition.
    pub fn name(&self) -> &LogName {
        &self.parts.state.home.name
    }

    /// The store that it lives in.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Its settings.
    pub fn config(&self) -> Arc<LogConfig> {
        self.parts.state.home.config.load_full()
    }

    /// Changes its settings, from the next append on. The store does not remember them.
    pub fn configure(&self, config: LogConfig) -> Result<()> {
        self.parts.configure(config)
    }

    /// Appends `records` as one batch: after a crash, all of them are there or none is. Together
    /// they must fit in [`LogConfig::max_batch_bytes`].
    pub fn append(&self, records: impl IntoIterator<Item = impl Into<Record>>) -> Result<Ticket> {
        let OpenLog { state, appender, committer, .. } = &*self.parts;
        let (now, mut batch) = (state.env().clock.time(), BatchBuilder::default());
        for record in records {
            let Record { timestamp, key, value, headers } = record.into();
            let headers = headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref()));
            batch.push(timestamp.unwrap_or(now), key.as_deref(), value.as_deref(), headers);
        }
        if batch.count() == 0 {
            let ends = self.ends();
            return Ok(Ticket::new(state, ends.end..ends.end, None, ends.generation));
        }
        let config = state.home.config.load();
        let batch =
            batch.finish(config.compression_with(config.compression.unwrap_or_default()))?;
        let (ticket, must_commit) = appender.append_at(now, &batch, None, usize::MAX)?;
        if must_commit {
            committer.request();
        }
        Ok(ticket)
    }

    /// Starts a sync of all that has been appended, whatever the log's durability. When the
    /// returned [`Wait`] completes, it is on stable storage and can be read.
    pub fn sync(&self) -> Wait {
        let ends = self.ends();
        self.parts.committer.request();
        Wait::new(&self.parts.state, End::Durable, ends.end, ends.generation)
    }

    /// Deletes the records before `offset`, which may be at most the high watermark, and returns
    /// the log's start. They are gone for good when this returns; their space is freed in the background.
    pub fn trim(&self, offset: Offset) -> Result<Offset> {
        self.parts.retainer.trim(offset)
    }

    /// Where it starts, and where it ends in each sense.
    pub fn ends(&self) -> Ends {
        self.parts.state.ends()
    }

    /// The bytes in its segments.
    pub fn size(&self) -> u64 {
        self.parts.state.view().segments.iter().map(|segment| segment.size().0).sum()
    }

    /// What keeps each segment on disk, and until when, oldest first.
    pub fn explain(&self) -> Result<Vec<SegmentStatus>> {
        surveying(&self.parts.state, |survey| {
            let compaction =
                survey.config.cleanup.compact.then(|| survey.compaction()).transpose()?;
            let status = |(place, retention): (usize, Result<_>)| {
                let compaction = compaction.as_ref().map(|verdicts| verdicts[place]);
                Ok(survey.status(place, retention?, compaction, self.parts.cleaning_failure()))
            };
            survey.retention().enumerate().map(status).collect()
        })
    }

    /// What recovery cut off when the log was opened.
    pub fn cuts(&self) -> &[Cut] {
        &self.parts.cuts
    }

    /// Offsets that had been durable, but could not be found at the log's end when it was opened.
    /// The log then has a [`failure`](Self::failure), unless only Kafka's recovery point spoke of
    /// them. In that case they will be used again.
    pub fn lost(&self) -> Option<Range<Offset>> {
        self.parts.fetcher.lost()
    }

    /// Why the log takes no writes, if it does not.
    pub fn failure(&self) -> Option<Error> {
        self.parts.state.view().stopped.clone()
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Log").field("name", self.name()).field("ends", &self.ends()).finish()
    }
}
