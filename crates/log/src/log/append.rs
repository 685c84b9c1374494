//! Appending, and rolling to a new segment.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use chiplog_record::{BatchBuilder, Header, Marker};

use super::flush::Snapshots;
use super::view::Mark;
use super::{Appends, Core, End, Guard, Log, Wait};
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

/// The receipt for an append. The records are written, and are committed once it completes.
///
/// [`wait`](Self::wait) for it, or `.await` it under any runtime. Dropping it cancels nothing.
#[derive(Debug)]
pub struct Ticket {
    offsets: Range<Offset>,
    append_time: Option<Timestamp>,
    commit: Wait,
}

impl Ticket {
    /// The records' offsets. For a producer's retry, those of the original.
    pub fn offsets(&self) -> Range<Offset> {
        self.offsets.clone()
    }

    /// The time that the log gave the records, if it dates them itself.
    pub fn append_time(&self) -> Option<Timestamp> {
        self.append_time
    }

    /// Blocks the thread until the records are committed, and returns their offsets.
    pub fn wait(self) -> Result<Range<Offset>> {
        pollster::block_on(self)
    }

    /// Waits until `end` has passed the records.
    pub fn until(self, end: End) -> Wait {
        self.commit.for_end(end)
    }
}

impl Future for Ticket {
    type Output = Result<Range<Offset>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.commit).poll(context).map_ok(|()| self.offsets())
    }
}

impl Log {
    /// Appends `records` as one batch: after a crash, all of them are there or none is. Together
    /// they must fit in [`LogConfig::max_batch_bytes`].
    pub fn append(&self, records: impl IntoIterator<Item = impl Into<Record>>) -> Result<Ticket> {
        let (now, mut batch) = (self.core.env().now(), BatchBuilder::default());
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
    pub fn append_batch(&self, batch: &[u8]) -> Result<Ticket> {
        Appends::default().append_batch(self, batch, None)
    }

    pub(super) fn append_checked(
        &self,
        batch: &[u8],
        guard: Option<Guard>,
        together: &mut Appends,
    ) -> Result<Ticket> {
        let core = &self.core;
        let (config, now) = (core.home.config.load(), core.env().now());
        let rules = config.rules(together.max_expanded.unwrap_or(usize::MAX));
        let mut batch = chiplog_record::validate(batch, &rules, now)?;
        let size = batch.header().size;
        if size > config.segment_bytes as usize {
            return Err(Error::ExceedsSegment { size, limit: config.segment_bytes });
        }
        let stamped =
            |time| (config.timestamp_type == TimestampType::LogAppendTime).then_some(time);

        let mut writer = core.writer.lock();
        let (end, epoch, generation) = core.next_place()?;
        let checked =
            writer.producers.check(batch.header(), end, guard).map_err(|error| match error {
                // The batch before it was refused, and its producer is to try both again.
                Error::OutOfSequence { .. } if core.env().is_full() => {
                    core.env().look_for_room(0).err().unwrap_or(error)
                }
                error => error,
            });
        if let Some(original) = checked? {
            return Ok(core.ticket(original.offsets(), stamped(original.timestamp), generation));
        }
        batch.place(end, epoch);
        if core.write(&mut writer, &config, now, batch.header(), None, batch.parts())? {
            together.add(core);
        }
        Ok(core.ticket(end..batch.header().next_offset(), stamped(now), generation))
    }
}

impl Core {
    /// The next batch's offset and leader epoch, and the generation. The caller is the writer.
    pub(super) fn next_place(&self) -> Result<(Offset, LeaderEpoch, u64)> {
        let view = self.view.lock();
        view.check_writable()?;
        if view.is_following {
            return Err(Error::NotLeader(self.home.name.clone()));
        }
        Ok((view.end.offset, view.epochs.latest().unwrap_or_default(), view.generation))
    }

    pub(super) fn ticket(
        self: &Arc<Self>,
        offsets: Range<Offset>,
        time: Option<Timestamp>,
        generation: u64,
    ) -> Ticket {
        let commit = Wait::new(self, End::Committed, offsets.end, generation);
        Ticket { offsets, append_time: time, commit }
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
        if self.must_roll(writer, config, now, batch)? {
            self.roll(writer, writer.active.end()?)?;
        }
        if !fits(&writer.active, batch) {
            // A follower met a gap too wide for one segment.
            self.leap(writer, batch.base_offset)?;
        }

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

    fn must_roll(
        &self,
        writer: &Writer,
        config: &LogConfig,
        now: Timestamp,
        batch: &Header,
    ) -> Result<bool> {
        let segment = &writer.active;
        if segment.size().0 == 0 {
            return Ok(false);
        }
        let (first_time, index_is_full) = segment.first_time_and_fullness(config.index_bytes)?;
        let span = match first_time {
            Some(first) => batch.max_timestamp.unwrap_or(first).since(first),
            None => now.since(writer.active_since),
        };
        Ok(index_is_full
            || (segment.size() + batch.size).0 > u64::from(config.segment_bytes)
            || span > config.longest_span() - self.jitter(segment, config)
            || !fits(segment, batch))
    }

    /// The same for one segment every time, and as good as random between segments.
    fn jitter(&self, segment: &Segment, config: &LogConfig) -> Duration {
        let most = config.segment_jitter.min(config.longest_span()).as_millis() as u64;
        let seed = (self.topic_id, self.home.name.partition(), segment.base);
        let random = || BuildHasherDefault::<DefaultHasher>::new().hash_one(seed);
        Duration::from_millis(if most == 0 { 0 } else { random() % most })
    }

    /// Starts a segment at `base`. This only creates a file: syncs and indexes are left to a flush.
    pub(super) fn roll(self: &Arc<Self>, writer: &mut Writer, base: Offset) -> Result<()> {
        let segment = Segment::create(&self.home, base)?;
        writer.active.seal();
        writer.active = segment.clone();
        writer.active_since = self.env().now();
        writer.snapshots.take(base, &writer.producers);
        self.update(|view| {
            view.end = Mark::start_of(&segment);
            view.segments.push_back(segment);
        });
        self.request_flush();
        Ok(())
    }
}

/// Whether the batch's offsets can be written in the segment's indexes.
fn fits(segment: &Segment, batch: &Header) -> bool {
    batch.last_offset.0 - segment.base.0 <= i32::MAX as u64
}
