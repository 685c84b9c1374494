//! Deciding which batches a log takes, as a leader and as a follower.

use std::sync::Arc;
use std::time::Duration;

use chiplog_record::{Batch, Batches, HEADER_BYTES, Marker, ProducerEpoch, ProducerId};
use parking_lot::{Mutex, MutexGuard};

use super::commit::Committer;
use super::recorder::Recorder;
use super::snapshots::Snapshots;
use super::state::LogState;
use super::ticket::Ticket;
use super::writer::Writer;
use crate::config::PartitionConfig;
use crate::error::PartitionError;
use crate::producers::{Guard, Producers};
use crate::{BatchError, Error, LeaderEpoch, LogConfig, Offset, Result, Timestamp, TimestampType};

/// Checks batches, and gives them to the [`Writer`] one at a time. The log's role changes under the
/// same lock, so no batch is checked in one role and written in another.
pub(crate) struct LogAppender {
    state: Arc<LogState>,
    committer: Arc<Committer>,
    recorder: Recorder,
    writer: Mutex<Writer>,
}

impl LogAppender {
    pub fn new(
        state: Arc<LogState>,
        committer: Arc<Committer>,
        recorder: Recorder,
        writer: Writer,
    ) -> Self {
        Self { state, committer, recorder, writer: Mutex::new(writer) }
    }

    /// Takes the writer's lock.
    pub fn lock(&self) -> MutexGuard<'_, Writer> {
        self.writer.try_lock().unwrap_or_else(|| self.state.env().aside(|| self.writer.lock()))
    }

    /// The same, but it does not wait for a writer on a disk that has hung.
    pub fn lock_unless_offline(&self) -> Result<MutexGuard<'_, Writer>> {
        let wait = || self.state.env().lock_unless_offline(|time| self.writer.try_lock_for(time));
        self.writer.try_lock().or_else(wait).ok_or_else(|| {
            let stopped = self.state.check_writable().err();
            stopped.unwrap_or_else(|| Error::Closed(self.state.home.name.clone()))
        })
    }

    pub fn is_busy_for(&self, time: Duration) -> bool {
        self.writer.try_lock_for(time).is_none()
    }

    /// Checks and writes a producer's batch. Also returns whether the caller must ask for a commit.
    pub fn append(
        &self,
        batch: &[u8],
        guard: Option<Guard>,
        max_expanded: usize,
    ) -> Result<(Ticket, bool)> {
        let env = self.state.env();
        env.aside(|| self.append_at(env.clock.time(), batch, guard, max_expanded))
    }

    /// The same, for a caller that has just read the clock.
    pub fn append_at(
        &self,
        now: Timestamp,
        batch: &[u8],
        guard: Option<Guard>,
        max_expanded: usize,
    ) -> Result<(Ticket, bool)> {
        let config = self.state.home.config.load();
        let mut batch = chiplog_record::validate(batch, &config.rules(max_expanded), now)?;
        let size = batch.header().size;
        if size > config.segment_bytes as usize && !config.internal.essential {
            return Err(Error::ExceedsSegment { size, limit: config.segment_bytes });
        }
        let stamped =
            |time| (config.timestamp_type == TimestampType::LogAppendTime).then_some(time);

        let mut writer = self.lock_unless_offline()?;
        let (end, epoch, generation) = self.next_own_place(&config)?;
        let space = &self.state.env().space;
        let checked = writer
            .producers()
            .check(batch.header(), guard, config.internal.inherited)
            .map_err(|error| match error {
                // The batch before it was refused, and its producer is to try both again.
                Error::Partition(PartitionError::OutOfSequence { .. }) if space.is_full() => {
                    space.look_for_room(0).err().unwrap_or(error)
                }
                error => error,
            });
        if let Some(original) = checked? {
            let ticket = Ticket::new(
                &self.state,
                original.offsets(),
                stamped(original.timestamp),
                generation,
            );
            return Ok((ticket, false));
        }
        batch.place(end, epoch);
        let must_commit = writer.write(&config, now, batch.header(), None, batch.parts())?;
        let offsets = end..batch.header().next_offset();
        Ok((Ticket::new(&self.state, offsets, stamped(now), generation), must_commit))
    }

    /// As [`next_place`](Self::next_place), for a batch that is no copy.
    fn next_own_place(&self, config: &LogConfig) -> Result<(Offset, LeaderEpoch, u64)> {
        if config.internal.inherited == PartitionConfig::STILL_COPYING {
            return Err(PartitionError::NotLeader(self.state.home.name.clone()).into());
        }
        self.next_place()
    }

    /// The next batch's offset and leader epoch, and the generation. The caller is the writer.
    fn next_place(&self) -> Result<(Offset, LeaderEpoch, u64)> {
        let view = self.state.view();
        view.check_writable()?;
        if view.role.is_following || view.role.is_sealed {
            return Err(PartitionError::NotLeader(self.state.home.name.clone()).into());
        }
        Ok((
            view.marks.end().offset,
            view.epochs.latest().unwrap_or_default(),
            view.marks.generation(),
        ))
    }

    /// Appends a marker. If its epoch `is_bumped`, it ends a transaction of an earlier epoch.
    pub fn append_marker(
        &self,
        (producer, epoch): (ProducerId, ProducerEpoch),
        marker: Marker,
        is_bumped: bool,
    ) -> Result<Ticket> {
        let (config, now) = (self.state.home.config.load(), self.state.env().clock.time());
        let mut batch = chiplog_record::Accepted::own(marker.encode(producer, epoch, now)?)?;
        let mut writer = self.lock_unless_offline()?;
        let (end, leader, generation) = self.next_own_place(&config)?;
        writer.producers().check_marker((producer, epoch), marker, is_bumped)?;
        batch.place(end, leader);
        let header = batch.header();
        writer.write(&config, now, header, Some(marker), batch.parts())?;
        self.committer.request();
        Ok(Ticket::new(&self.state, end..header.next_offset(), None, generation))
    }

    /// Appends a leader's batches as they are, after checking their CRCs and their order.
    /// Sets `must_commit` if the caller must ask for a commit, which may be so after an error too.
    pub fn append_replicated(&self, batches: &[u8], must_commit: &mut bool) -> Result<Ticket> {
        let (config, now) = (self.state.home.config.load(), self.state.env().clock.time());
        let check = |batch: Batch<'_>| batch.verify().and_then(|()| batch.marker());
        let batches: Vec<_> = Batches(batches).collect::<Result<_, _>>()?;
        let markers: Vec<_> = batches.iter().copied().map(check).collect::<Result<_, _>>()?;

        let mut writer = self.lock_unless_offline()?;
        let (ends, mut epoch) = {
            let view = self.state.view();
            view.check_writable()?;
            (view.marks.ends(), view.epochs.latest())
        };
        let (mut end, mut has_gap) = (ends.end, false);
        for Batch { header, .. } in &batches {
            if header.base_offset < end {
                return Err(
                    BatchError::Invalid("the batch starts before the end of the log").into()
                );
            }
            has_gap |= header.base_offset > end && header.magic == 2;
            if has_gap && !config.internal.replicated {
                return Err(BatchError::Invalid(
                    "only a replicated log takes batches with a gap before them",
                )
                .into());
            }
            if let Some((got, current)) = header.leader_epoch.zip(epoch).filter(|(a, b)| a < b) {
                return Err(PartitionError::StaleLeader { got, current }.into());
            }
            (end, epoch) = (header.next_offset(), header.leader_epoch.or(epoch));
        }
        if has_gap {
            self.recorder.expect_gaps()?;
        }
        for (batch, marker) in batches.iter().zip(markers) {
            *must_commit |=
                writer.write(&config, now, &batch.header, marker, [batch.bytes(), &[]])?;
        }
        Ok(Ticket::new(&self.state, ends.end..end, None, ends.generation))
    }

    /// Appends another cluster's batches at their own offsets, in this leader's epoch. Sets
    /// `must_commit` as [`append_replicated`](Self::append_replicated) does.
    pub fn append_copied(&self, batches: &[Batch<'_>], must_commit: &mut bool) -> Result<()> {
        let (config, now) = (self.state.home.config.load(), self.state.env().clock.time());
        let check = |batch: &Batch<'_>| match batch.header.magic {
            2 => batch.verify().and_then(|()| batch.marker()),
            _ => Err(BatchError::Invalid("only a batch in format 2 can be copied")),
        };
        let markers: Vec<_> = batches.iter().map(check).collect::<Result<_, _>>()?;

        let mut writer = self.lock_unless_offline()?;
        let (mut end, epoch, _) = self.next_place()?;
        if config.internal.inherited != PartitionConfig::STILL_COPYING {
            return Err(PartitionError::NotLeader(self.state.home.name.clone()).into());
        }
        for (batch, marker) in batches.iter().zip(markers) {
            let (mut header, base) = (batch.header, batch.header.base_offset);
            let parts = batch.bytes().split_first_chunk::<HEADER_BYTES>().filter(|_| base >= end);
            let (&(mut head), payload) =
                parts.ok_or(BatchError::Invalid("the batch starts before the end of the log"))?;
            if base > end {
                self.recorder.expect_gaps()?;
            }
            header.place(&mut head, base, epoch);
            *must_commit |= writer.write(&config, now, &header, marker, [&head, payload])?;
            end = header.next_offset();
        }
        Ok(())
    }

    pub fn lead(&self, epoch: LeaderEpoch) -> Result<()> {
        let _writer = self.lock();
        let mut view = self.state.view();
        let current = view.epochs.latest().unwrap_or_default();
        if epoch < current {
            return Err(PartitionError::StaleLeader { got: epoch, current }.into());
        }
        let end = view.marks.end().offset;
        (view.role.is_following, view.role.has_led) = (false, true);
        view.epochs.observe(Some(epoch), end);
        self.state.activate(&mut view);
        Ok(())
    }

    pub fn follow(&self) {
        let _writer = self.lock();
        self.state.update(|view| view.marks.set_alone(false));
        self.state.update(|view| {
            view.role.is_following = true;
            // An epoch that it led without writing is not part of its history.
            view.epochs.truncate(view.marks.end().offset);
        });
        self.state.wake_readers();
    }

    pub fn seal(&self, is_sealed: bool) {
        let _writer = self.lock();
        self.state.view().role.is_sealed = is_sealed;
    }

    pub fn guard(&self, producer: ProducerId, epoch: ProducerEpoch) -> Guard {
        let writer = self.lock();
        writer.producers().guard(producer, epoch, self.state.ends().end)
    }

    /// Moves the end of a replicated log that has never had a record to `offset`, durably.
    pub fn skip_to(&self, offset: Offset, producers: Producers) -> Result<()> {
        let mut writer = self.lock();
        let config = &self.state.home.config.load().internal;
        if self.state.ends().end > Offset(0)
            || !(config.replicated || config.local_retention.is_some())
        {
            return Err(BatchError::Invalid("only a new, replicated log can skip offsets").into());
        }
        let active = self.state.view().segments.active().clone();
        writer.restart(active, producers, Snapshots::default());
        writer.leap(offset)?;
        drop(writer);
        self.committer.sync_to_end()
    }
}
