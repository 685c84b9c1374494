//! A log as one of several replicas: leading, following, and the bounds that its caller sets.

use chiplog_record::{Batch, Batches};

use super::{Core, Log, Ticket};
use crate::{BatchError, Error, LeaderEpoch, Offset, Result};

#[doc(hidden)]
impl Log {
    /// Appends batches from a leader, as a follower does: byte for byte, with their offsets and
    /// epochs, gaps included. Only their CRCs and their order are checked, before any is stored.
    pub fn append_replicated(&self, batches: &[u8]) -> Result<Ticket> {
        let core = &self.core;
        let (config, now) = (core.home.config.load(), core.env().clock.time());
        let check = |batch: Batch<'_>| batch.verify().and_then(|()| batch.marker());
        let batches: Vec<_> = Batches(batches).collect::<Result<_, _>>()?;
        let markers: Vec<_> = batches.iter().copied().map(check).collect::<Result<_, _>>()?;

        let mut writer = core.writer.lock();
        let (ends, mut epoch) = {
            let view = core.view.lock();
            view.check_writable()?;
            (view.ends(), view.epochs.latest())
        };
        let (mut end, mut has_gap) = (ends.end, false);
        for Batch { header, .. } in &batches {
            if header.base_offset < end {
                return Err(
                    BatchError::Invalid("the batch starts before the end of the log").into()
                );
            }
            has_gap |= header.base_offset > end && header.magic == 2;
            if has_gap && !config.replicated {
                return Err(BatchError::Invalid(
                    "only a replicated log takes batches with a gap before them",
                )
                .into());
            }
            if let Some((got, current)) = header.leader_epoch.zip(epoch).filter(|(a, b)| a < b) {
                return Err(Error::StaleLeader { got, current });
            }
            (end, epoch) = (header.next_offset(), header.leader_epoch.or(epoch));
        }
        if has_gap {
            core.expect_gaps()?;
        }
        for (batch, marker) in batches.iter().zip(markers) {
            if core.write(&mut writer, &config, now, &batch.header, marker, [batch.bytes(), &[]])? {
                core.request_commit();
            }
        }
        Ok(core.ticket(ends.end..end, None, ends.generation))
    }

    /// For a caller that knows that no leader came after `latest`: derives the log's epochs afresh
    /// from its batches, and fails with the place of any batch that claims a later one.
    pub fn rebuild_epochs(&self, latest: LeaderEpoch) -> Result<()> {
        let _held = (self.core.upkeep.lock(), self.core.writer.lock());
        self.core.rebuild_epochs(latest)
    }

    /// Stamps appends with `epoch` from now on. A log that is never told uses its latest, or 0.
    pub fn lead(&self, epoch: LeaderEpoch) -> Result<()> {
        let _writer = self.core.writer.lock();
        let mut view = self.core.view.lock();
        let current = view.epochs.latest().unwrap_or_default();
        if epoch < current {
            return Err(Error::StaleLeader { got: epoch, current });
        }
        let end = view.end.offset;
        (view.is_following, view.has_led) = (false, true);
        view.epochs.observe(Some(epoch), end);
        Ok(())
    }

    /// Until the next [`lead`](Self::lead), takes only [a leader's batches](Self::append_replicated).
    /// Other appends, and waits for the high watermark, fail with [`Error::NotLeader`].
    pub fn follow(&self) {
        let _writer = self.core.writer.lock();
        self.set_alone(false);
        self.core.update(|view| {
            view.is_following = true;
            // An epoch that it led without writing is no part of its history.
            view.epochs.truncate(view.end.offset);
        });
        self.core.settled.notify(usize::MAX);
    }

    /// While a log is sealed, appends fail with [`Error::NotLeader`], but what it has is still
    /// committed and read. Once this has returned, its end stays where it is.
    pub fn seal(&self, is_sealed: bool) {
        let _writer = self.core.writer.lock();
        self.core.view.lock().is_sealed = is_sealed;
    }

    /// The leader epochs that its records have, oldest first, each with its first offset.
    pub fn epochs(&self) -> Vec<(LeaderEpoch, Offset)> {
        let view = self.core.view.lock();
        view.epochs.before(view.end.offset).to_vec()
    }

    /// Has a replicated log that has never had a record start at `offset`, durably.
    pub fn skip_to(&self, offset: Offset) -> Result<()> {
        let mut writer = self.core.writer.lock();
        if self.ends().end > Offset(0) || !self.config().replicated {
            return Err(BatchError::Invalid("only a new, replicated log can skip offsets").into());
        } else if offset == Offset(0) {
            return Ok(());
        }
        self.core.leap(&mut writer, offset)?;
        drop(writer);
        self.core.sync_to_end()?;
        self.set_high_watermark(offset);
        self.trim(offset).map(drop)
    }

    /// Lets the high watermark of a [replicated](crate::LogConfig::replicated) log rise to `offset`.
    /// It never passes what is committed here, and never falls.
    pub fn set_high_watermark(&self, offset: Offset) {
        self.core.update(|view| view.replicated = offset.min(view.end.offset).max(view.replicated));
    }

    /// While a replicated log is alone, its high watermark follows what is committed here.
    pub fn set_alone(&self, is_alone: bool) {
        self.core.update(|view| view.is_alone = is_alone);
    }

    /// Keeps the compaction of a replicated log below `offset`, which is 0 when it is opened. Once
    /// this has returned, a pass that was going further changes nothing more.
    pub fn limit_compaction(&self, offset: Offset) {
        let is_lower = std::mem::replace(&mut self.core.view.lock().compactable, offset) > offset;
        if is_lower && self.config().cleanup.compact {
            // A swap that has checked the old limit holds this.
            drop(self.core.upkeep.lock());
        }
    }
}

impl Core {
    /// The caller holds both the upkeep lock and the writer's.
    pub(super) fn rebuild_epochs(&self, latest: LeaderEpoch) -> Result<()> {
        let view = self.view.lock();
        let (segments, start) = (view.segments.clone(), view.start);
        drop(view);
        let mut epochs = super::replay::derive_epochs(&segments, start, latest)?;
        self.update(|view| {
            epochs.trim(view.start);
            view.epochs = epochs;
        });
        Ok(())
    }

    /// Hands a replicated log's ends to the checkpoints, if its high watermark has moved since they
    /// last had them. Returns whether it is replicated.
    pub(crate) fn note_high_watermark(&self) -> bool {
        let is_replicated = self.home.config.load().replicated;
        // Whoever holds the lock may take long, and notes the ends too.
        if let Some(_upkeep) = is_replicated.then(|| self.upkeep.try_lock()).flatten() {
            let noted = self.env().checkpoints.get(&self.home.name);
            let view = self.view.lock();
            let has_moved = Some(view.high_watermark) != noted.and_then(|log| log.high_watermark);
            let is_due = has_moved && view.stopped.is_none();
            drop(view);
            if is_due {
                self.note_ends();
            }
        }
        is_replicated
    }

    /// Records, durably, that the log counts as compacted. Until then a gap in it is damage.
    fn expect_gaps(&self) -> Result<()> {
        if self.view.lock().cleaned.is_none() {
            let checkpoints = &self.env().checkpoints;
            checkpoints.change(&self.home.name, |log| _ = log.cleaned.get_or_insert_default());
            checkpoints.save()?;
            self.view.lock().cleaned.get_or_insert_default();
        }
        Ok(())
    }
}
