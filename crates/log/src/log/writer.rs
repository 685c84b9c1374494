//! The end of a log: its active segment and its producers, which one caller at a time may change.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use chiplog_record::{Header, Marker};

use super::commit::Committer;
use super::snapshots::{Snapshots, write_snapshot};
use super::state::LogState;
use super::watermarks::Mark;
use crate::census::Tally;
use crate::config::FOREVER;
use crate::fs::Draw;
use crate::producers::Producers;
use crate::segment::{AbortsDigest, FlushPoint, Segment};
use crate::task::FlushRequest;
use crate::{Durability, LogConfig, Offset, Result, Timestamp};

/// Moves the log end offset. Whoever holds it knows that the log does not grow or roll.
pub(crate) struct Writer {
    state: Arc<LogState>,
    committer: Arc<Committer>,
    flush: Arc<FlushRequest>,
    // Invariant: this is the view's last segment, and `producers` has seen every batch up to its end.
    active: Arc<Segment>,
    /// When the active segment was created or opened. It stands in for a first batch without a time.
    active_since: Timestamp,
    /// When the log was opened, on the steady clock.
    opened: Timestamp,
    producers: Producers,
    tally: Tally,
    /// Producer state as of the latest rolls, until a flush writes it.
    snapshots: Snapshots,
}

/// The log's end at one moment, and all that is derived from what lies before it.
pub(crate) struct FlushGoal {
    pub end: Offset,
    pub place: FlushPoint,
    /// Those of the segment that `place` is in.
    pub aborts: AbortsDigest,
    pub snapshots: Snapshots,
}

impl Writer {
    pub fn new(
        state: Arc<LogState>,
        committer: Arc<Committer>,
        flush: Arc<FlushRequest>,
        producers: Producers,
        tally: Tally,
        snapshots: Snapshots,
    ) -> Self {
        let active = state.view().segments.active().clone();
        let (active_since, opened) = (state.env().clock.time(), state.env().now());
        Self { state, committer, flush, active, active_since, opened, producers, tally, snapshots }
    }

    pub fn producers(&self) -> &Producers {
        &self.producers
    }

    /// Writes one batch at the end of the log, and publishes it. Returns true if the caller must ask for a commit.
    pub fn write(
        &mut self,
        config: &LogConfig,
        now: Timestamp,
        batch: &Header,
        marker: Option<Marker>,
        parts: [&[u8]; 2],
    ) -> Result<bool> {
        let needs_journal = config.durability == Durability::Synced;
        if let Some(cause) = self.committer.journal_failure().filter(|_| needs_journal) {
            return Err(self.state.fail(cause.clone()));
        }
        let space = &self.state.env().space;
        let draw = match config.internal.essential || marker.is_some() {
            true => space.essential_draw(),
            false => space.admit(batch.size).map(|()| Draw::Never)?,
        };
        self.roll_for(config, now, batch)?;
        let (state, segment, position) = (&*self.state, &self.active, self.active.size());
        let file = segment.data.get()?;
        if let Err(error) = segment.write(&file, parts, draw) {
            // Part of the batch may be there. With that gone, the log is as it was.
            return Err(match segment.data.truncate(&file, position) {
                Ok(()) => state.env().space.check_refusal(error),
                Err(_) => state.fail(error),
            });
        }
        if segment.extend(batch, config.index_interval).map_err(|error| state.fail(error))? {
            self.flush.send();
        }
        state.env().count_appended(batch.size);
        let transaction = self.producers.record(batch, marker, Some(now));
        self.producers.forget_if_before(batch, config.internal.inherited);
        if let Some(abort) = transaction.and_then(|ended| ended.aborted) {
            segment.add_abort(abort);
        }
        self.tally.count(&mut self.producers);
        self.tally.report(&state.home.name, now);
        let end = Mark::end_of(segment, batch.next_offset());
        let must_sync = state.update(|view| {
            view.epochs.observe(batch.leader_epoch, batch.base_offset);
            view.marks.track_transaction(transaction);
            view.marks.append(end, batch.transactional, config)
        });
        if !must_sync && config.flush_interval < FOREVER {
            self.committer.schedule(config.flush_interval);
        }
        Ok(must_sync)
    }

    /// Makes sure that the active segment is one that `batch` may go to.
    fn roll_for(&mut self, config: &LogConfig, now: Timestamp, batch: &Header) -> Result<()> {
        if self.must_roll(config, now, batch)? {
            self.roll(self.active.end()?)?;
        }
        if !fits(&self.active, batch) {
            // A follower met a gap too wide for one segment.
            self.leap(batch.base_offset)?;
        }
        Ok(())
    }

    fn must_roll(&self, config: &LogConfig, now: Timestamp, batch: &Header) -> Result<bool> {
        let segment = &self.active;
        if segment.size().0 == 0 {
            return Ok(false);
        }
        let (first_time, index_is_full) = segment.first_time_and_fullness(config.index_bytes)?;
        let span = match first_time {
            Some(first) => batch.max_timestamp.unwrap_or(first).since(first),
            None => now.since(self.active_since),
        };
        Ok(index_is_full
            || (segment.size() + batch.size).0 > u64::from(config.segment_bytes)
            || span > config.longest_span() - self.jitter(segment, config)
            || !fits(segment, batch))
    }

    /// The same for one segment every time, and as good as random between segments.
    fn jitter(&self, segment: &Segment, config: &LogConfig) -> Duration {
        let most = config.segment_jitter.min(config.longest_span()).as_millis() as u64;
        let seed = (self.state.topic_id, self.state.home.name.partition(), segment.base);
        let random = || BuildHasherDefault::<DefaultHasher>::new().hash_one(seed);
        Duration::from_millis(if most == 0 { 0 } else { random() % most })
    }

    pub fn roll_unless_empty(&mut self) -> Result<()> {
        if self.active.size().0 > 0 { self.roll(self.active.end()?) } else { Ok(()) }
    }

    /// Starts a segment at `base`. This only creates a file: syncs and indexes are left to a flush.
    pub fn roll(&mut self, base: Offset) -> Result<()> {
        let state = &*self.state;
        // Without its directory, nothing that the log writes would be found again.
        let segment = Segment::create(&state.home, base).map_err(|error| {
            if error.is_not_found() { state.check_presence().err().unwrap_or(error) } else { error }
        })?;
        self.active.seal();
        self.active = segment.clone();
        self.active_since = state.env().clock.time();
        self.snapshots.take(base, &self.producers);
        state.update(|view| view.roll(segment));
        self.flush.send();
        Ok(())
    }

    /// Starts a segment at `base`, which lies beyond the log's end. Recovery takes a gap between
    /// segments for lost data, unless there is a snapshot at its end.
    pub fn leap(&mut self, base: Offset) -> Result<()> {
        self.committer.end_runways()?;
        self.active.end_runway()?;
        self.committer.sync_to_end()?;
        let home = &self.state.home;
        let rolled = write_snapshot(home, base, &self.producers.snapshot())
            .and_then(|()| home.env.disk.sync_dir(&home.dir))
            .and_then(|()| self.roll(base));
        // Otherwise other batches could come to lie before the snapshot.
        rolled.map_err(|error| self.state.fail(error))
    }

    /// What a flush must save for the log as it is now, if its newest snapshot on disk is at `saved`.
    pub fn flush_goal(&mut self, saved: Offset) -> Result<FlushGoal> {
        let end = self.state.view().marks.end().offset;
        self.snapshots.forget_through(saved);
        let mut snapshots = self.snapshots.clone();
        // Kafka takes a clean stop without a snapshot to mean that there are no producers.
        if snapshots.offsets().next_back().unwrap_or(saved) < end {
            snapshots.take(end, &self.producers);
        }
        Ok(FlushGoal {
            end,
            place: self.active.place()?,
            aborts: self.active.aborts_digest(),
            snapshots,
        })
    }

    /// Goes on from the end that a truncation has left, with the producer state of that end.
    pub fn restart(&mut self, active: Arc<Segment>, producers: Producers, snapshots: Snapshots) {
        self.state.update(|view| view.marks.reset_transactions(producers.open_transactions()));
        (self.active, self.producers, self.snapshots) = (active, producers, snapshots);
    }

    /// Leaves the active segment as a closed one would be.
    pub fn finish(&self) -> Result<()> {
        self.active.seal();
        self.active.end_runway().map(drop)
    }

    /// Gives back the room that lies ahead of the log's end, unless the log is still busy and the
    /// store is not `pressed` for room.
    pub fn release_runway(&self, pressed: bool) -> Result<()> {
        if self.state.is_stopped() { Ok(()) } else { self.active.release_runway(pressed) }
    }

    /// Forgets the producers that have been silent for `limit`. Returns how many are left.
    pub fn expire_producers(&mut self, limit: Duration) -> usize {
        let clock = &self.state.env().clock;
        let (opened, now) = (clock.date_of(self.opened), clock.age_time());
        self.producers.expire(now.unwrap_or(crate::clock::NEVER), opened, limit);
        self.tally.count(&mut self.producers);
        self.producers.count()
    }
}

/// Whether the batch's offsets can be written in the segment's indexes.
fn fits(segment: &Segment, batch: &Header) -> bool {
    batch.last_offset.0 - segment.base.0 <= i32::MAX as u64
}
