//! When and how a log starts a new segment.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use chiplog_record::Header;

use super::Core;
use super::append::Writer;
use super::view::Mark;
use crate::cleaning::Survey;
use crate::segment::Segment;
use crate::{LogConfig, Offset, Result, Timestamp};

impl Core {
    /// Makes sure that the active segment is one that `batch` may go to.
    pub(super) fn roll_for(
        self: &Arc<Self>,
        writer: &mut Writer,
        config: &LogConfig,
        now: Timestamp,
        batch: &Header,
    ) -> Result<()> {
        if self.must_roll(writer, config, now, batch)? {
            self.roll(writer, writer.active.end()?)?;
        }
        if !fits(&writer.active, batch) {
            // A follower met a gap too wide for one segment.
            self.leap(writer, batch.base_offset)?;
        }
        Ok(())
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
        // Without its directory, nothing that the log writes would be found again.
        let segment = Segment::create(&self.home, base).map_err(|error| {
            if error.is_not_found() { self.check_presence().err().unwrap_or(error) } else { error }
        })?;
        writer.active.seal();
        writer.active = segment.clone();
        writer.active_since = self.env().clock.time();
        writer.snapshots.take(base, &writer.producers);
        self.update(|view| {
            view.end = Mark::start_of(&segment);
            view.segments.push_back(segment);
        });
        self.request_flush();
        Ok(())
    }

    /// Rolls the active segment, unless it has grown since `survey`.
    pub(super) fn roll_if_unchanged(self: &Arc<Self>, survey: &Survey) -> Result<bool> {
        let mut writer = self.writer.lock();
        let unchanged = self.view.lock().end.offset == survey.ends.end;
        if unchanged {
            self.roll(&mut writer, survey.ends.end)?;
        }
        Ok(unchanged)
    }

    /// Starts a segment at `base`, which lies beyond the log's end. Recovery takes a gap between
    /// segments for lost data, unless a snapshot vouches for it.
    pub(super) fn leap(self: &Arc<Self>, writer: &mut Writer, base: Offset) -> Result<()> {
        self.end_runways()?;
        writer.active.end_runway()?;
        self.sync_to_end()?;
        let vouched = self.write_snapshot(base, &writer.producers.snapshot());
        let rolled = vouched
            .and_then(|()| self.env().disk.sync_dir(&self.home.dir))
            .and_then(|()| self.roll(writer, base));
        // Otherwise other batches could come to lie before the snapshot.
        rolled.map_err(|error| self.fail(error))
    }
}

/// Whether the batch's offsets can be written in the segment's indexes.
fn fits(segment: &Segment, batch: &Header) -> bool {
    batch.last_offset.0 - segment.base.0 <= i32::MAX as u64
}
