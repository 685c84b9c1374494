//! Appending a batch at the end of a log.

use std::sync::Arc;

use chiplog_record::{BatchBuilder, Header, Marker};

use super::flush::Snapshots;
use super::view::Mark;
use super::{Appends, Core, Guard, Log, Ticket};
use crate::census::Tally;
use crate::config::FOREVER;
use crate::fs::Draw;
use crate::producers::Producers;
use crate::segment::Segment;
use crate::{
    Durability, Error, LeaderEpoch, LogConfig, Offset, Record, Result, Timestamp, TimestampType,
};

/// What only the appender touches.
pub(super) struct Writer {
    pub active: Arc<Segment>,
    /// When the active segment was created or opened. It stands in for a first batch without a time.
    pub active_since: Timestamp,
    pub producers: Producers,
    pub tally: Tally,
    /// Producer state as of the latest rolls, until a flush writes it.
    pub snapshots: Snapshots,
}

impl Log {
    /// Appends `records` as one batch: after a crash, all of them are there or none is. Together
    /// they must fit in [`LogConfig::max_batch_bytes`].
    pub fn append(&self, records: impl IntoIterator<Item = impl Into<Record>>) -> Result<Ticket> {
        let (now, mut batch) = (self.core.env().clock.time(), BatchBuilder::default());
        for record in records {
            let Record { timestamp, key, value, headers } = record.into();
            let headers = headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref()));
            batch.push(timestamp.unwrap_or(now), key.as_deref(), value.as_deref(), headers);
        }
        if batch.count() == 0 {
            let ends = self.ends();
            return Ok(self.core.ticket(ends.end..ends.end, None, ends.generation));
        }
        let config = self.config();
        self.append_batch(
            &batch.finish(config.compression_with(config.compression.unwrap_or_default()))?,
        )
    }

    /// Appends one v2 batch from a producer, as a leader does: checks it, gives it offsets and the
    /// leader's epoch, and otherwise stores it as sent. An idempotent producer's retry is not
    /// stored again.
    #[doc(hidden)]
    pub fn append_batch(&self, batch: &[u8]) -> Result<Ticket> {
        Appends::default().append_batch(self, batch, None)
    }
}

impl Core {
    /// Checks and writes a producer's batch. Also returns whether the caller must ask for a commit.
    pub(super) fn append(
        self: &Arc<Self>,
        batch: &[u8],
        guard: Option<Guard>,
        max_expanded: usize,
    ) -> Result<(Ticket, bool)> {
        let (config, now) = (self.home.config.load(), self.env().clock.time());
        let mut batch = chiplog_record::validate(batch, &config.rules(max_expanded), now)?;
        let size = batch.header().size;
        if size > config.segment_bytes as usize {
            return Err(Error::ExceedsSegment { size, limit: config.segment_bytes });
        }
        let stamped =
            |time| (config.timestamp_type == TimestampType::LogAppendTime).then_some(time);

        let mut writer = self.writer.lock();
        let (end, epoch, generation) = self.next_place()?;
        let checked = writer.producers.check(batch.header(), guard).map_err(|error| match error {
            // The batch before it was refused, and its producer is to try both again.
            Error::OutOfSequence { .. } if self.env().is_full() => {
                self.env().look_for_room(0).err().unwrap_or(error)
            }
            error => error,
        });
        if let Some(original) = checked? {
            let ticket = self.ticket(original.offsets(), stamped(original.timestamp), generation);
            return Ok((ticket, false));
        }
        batch.place(end, epoch);
        let must_commit =
            self.write(&mut writer, &config, now, batch.header(), None, batch.parts())?;
        Ok((self.ticket(end..batch.header().next_offset(), stamped(now), generation), must_commit))
    }

    /// The next batch's offset and leader epoch, and the generation. The caller is the writer.
    pub(super) fn next_place(&self) -> Result<(Offset, LeaderEpoch, u64)> {
        let view = self.view.lock();
        view.check_writable()?;
        if view.is_following || view.is_sealed {
            return Err(Error::NotLeader(self.home.name.clone()));
        }
        Ok((view.end.offset, view.epochs.latest().unwrap_or_default(), view.generation))
    }

    /// Writes one batch at the end of the log, and publishes it. Returns true if the caller must ask for a commit.
    pub(super) fn write(
        self: &Arc<Self>,
        writer: &mut Writer,
        config: &LogConfig,
        now: Timestamp,
        batch: &Header,
        marker: Option<Marker>,
        parts: [&[u8]; 2],
    ) -> Result<bool> {
        let env = self.env();
        if let Some(cause) =
            env.journal.failure().filter(|_| config.durability == Durability::Synced)
        {
            return Err(self.fail(cause.clone()));
        }
        let draw = match config.essential || marker.is_some() {
            true => env.space.essential_draw(),
            false => env.admit(batch.size).map(|()| Draw::Never)?,
        };
        self.roll_for(writer, config, now, batch)?;

        let (segment, position) = (&writer.active, writer.active.size());
        let file = segment.data.get()?;
        if let Err(error) = segment.write(&file, parts, draw) {
            // Part of the batch may be there. With that gone, the log is as it was.
            return Err(match segment.data.truncate(&file, position) {
                Ok(()) => env.note_refusal(error),
                Err(_) => self.fail(error),
            });
        }
        if segment.extend(batch, config.index_interval).map_err(|error| self.fail(error))? {
            self.request_flush();
        }
        env.count_appended(batch.size);
        let transaction = writer.producers.record(batch, marker, Some(now));
        if let Some(abort) = transaction.and_then(|ended| ended.aborted) {
            segment.note_abort(abort);
        }
        writer.tally.count(&mut writer.producers);
        writer.tally.report(&self.home.name, now);

        let end = Mark::end_of(segment, batch.next_offset());
        let must_sync = self.update(|view| {
            view.extend_to(end);
            view.epochs.observe(batch.leader_epoch, batch.base_offset);
            view.transactions.extend(transaction.map(|t| (t.first, t.marker)));
            let must_sync = config.durability == Durability::Synced
                || batch.transactional
                || end.offset.0 - view.durable.offset.max(view.must_sync).0
                    >= config.flush_messages;
            if must_sync {
                view.must_sync = end.offset;
            }
            must_sync
        });
        if !must_sync && config.flush_interval < FOREVER {
            self.schedule_commit(config.flush_interval);
        }
        Ok(must_sync)
    }
}
