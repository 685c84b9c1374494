//! Giving the partitions that this node leads their turns to upload. An idle one gets none.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::{Error, Result};
use chiplog_cluster::PartitionId;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::upload::{Left, PartitionUploads};
use super::{FIRST_PAUSE, Led, Tiering, UPLOADS, Work};
use crate::metadata::Topics;

/// The memory of uploads is freed when no turn has ended for so long.
const BUFFERS_KEPT: Duration = Duration::from_secs(10);

/// A partition after its turn, whether it was overdue, and how the turn went.
type Turn = (PartitionUploads, bool, Result<Left>);

struct Schedule {
    tiering: Arc<Tiering>,
    /// Those that are to get a turn, and whether they are overdue.
    due: BTreeMap<PartitionId, bool>,
    /// The turns go round, so this had the last.
    last: Option<PartitionId>,
    /// Those that become overdue at `deadline`, or sooner if the disk runs low.
    waiting: BTreeSet<PartitionId>,
    deadline: Instant,
    running: JoinSet<Turn>,
    busy: BTreeSet<PartitionId>,
    /// Those that have uploaded, and so know their producers.
    resting: BTreeMap<PartitionId, PartitionUploads>,
    /// Those whose last turn has failed, and why.
    failed: BTreeMap<PartitionId, Error>,
    /// While the bucket fails, no turn begins before this.
    earliest: Instant,
    pause: Duration,
}

pub(super) async fn run(tiering: Arc<Tiering>) {
    let (mut feed, mut is_owner) = (tiering.metadata.feed(), tiering.is_owner.subscribe());
    let (mut schedule, mut next_look) = (Schedule::new(tiering.clone()), Instant::now());
    let mut release_at = None;
    loop {
        let is_paused = Instant::now() < schedule.earliest;
        if *is_owner.borrow_and_update() && !is_paused {
            schedule.begin_turns(&tiering.topics());
        }
        tokio::select! {
            () = feed.changed() => {
                feed.advance().into_iter().for_each(|id| schedule.follow(id, &feed.topics));
            }
            grown = tiering.dirs.next_grown() => {
                grown.into_iter().for_each(|(topic, index)| schedule.add(PartitionId { topic, index }, false));
            }
            Some(Ok(turn)) = schedule.running.join_next() => {
                release_at = Some(Instant::now() + BUFFERS_KEPT);
                schedule.finish(turn);
            }
            () = sleep_until(release_at.unwrap_or(next_look)), if release_at.is_some() => {
                release_at = None;
                tiering.catalog.buffers().release();
            }
            () = sleep_until(next_look.min(schedule.deadline)), if !schedule.waiting.is_empty() => {
                next_look = Instant::now() + FIRST_PAUSE;
                schedule.end_wait_if_due();
            }
            () = sleep_until(schedule.earliest), if is_paused => {}
            _ = is_owner.changed() => {}
        }
    }
}

impl Schedule {
    fn new(tiering: Arc<Tiering>) -> Self {
        let (due, last, waiting, running, busy, resting, failed, pause) = Default::default();
        let (deadline, earliest) = (Instant::now(), Instant::now());
        Self {
            tiering,
            due,
            last,
            waiting,
            deadline,
            running,
            busy,
            resting,
            failed,
            earliest,
            pause,
        }
    }

    fn add(&mut self, id: PartitionId, is_overdue: bool) {
        *self.due.entry(id).or_default() |= is_overdue;
    }

    fn follow(&mut self, id: PartitionId, topics: &Topics) {
        if Led::find(self.tiering.node.id, topics, id).is_some() {
            return self.add(id, false);
        }
        self.resting.remove(&id);
        self.note(id, None);
    }

    fn end_wait_if_due(&mut self) {
        if Instant::now() >= self.deadline || self.tiering.dirs.is_any_low() {
            mem::take(&mut self.waiting).into_iter().for_each(|id| self.add(id, true));
        }
    }

    fn begin_turns(&mut self, topics: &Topics) {
        while self.running.len() < UPLOADS
            && let Some((id, is_overdue)) = self.take_next()
        {
            let Some(led) = Led::find(self.tiering.node.id, topics, id) else { continue };
            let is_same = |known: &PartitionUploads| {
                (known.led.epoch, known.led.uploads) == (led.epoch, led.uploads)
                    && Arc::ptr_eq(&known.led.replica, &led.replica)
            };
            let (known, tiering) = (self.resting.remove(&id).filter(is_same), self.tiering.clone());
            let mut uploads = known.unwrap_or_else(|| PartitionUploads::new(&tiering, led));
            self.busy.insert(id);
            self.running.spawn(async move {
                let left = uploads.take_turn(&tiering, is_overdue).await;
                (uploads, is_overdue, left)
            });
        }
    }

    fn take_next(&mut self) -> Option<(PartitionId, bool)> {
        let later = self.due.range((self.last.map_or(Unbounded, Excluded), Unbounded));
        let id = *later.chain(&self.due).find(|(id, _)| !self.busy.contains(id))?.0;
        self.last = Some(id);
        self.due.remove_entry(&id)
    }

    fn finish(&mut self, (uploads, was_overdue, left): Turn) {
        let id = uploads.led.id;
        self.busy.remove(&id);
        if Led::find(self.tiering.node.id, &self.tiering.topics(), id).is_none() {
            return;
        } else if uploads.led.replica.remote_log().head().is_some() {
            self.resting.insert(id, uploads);
        }
        match left {
            Ok(Left::Nothing) => self.note(id, None),
            Ok(Left::Later) => self.wait(id),
            Ok(Left::More) => {
                self.pause = Duration::ZERO;
                self.note(id, None);
                self.add(id, was_overdue);
            }
            // The bucket or the controller is at fault, so the other partitions would fail too.
            Err(
                error @ (Error::Unavailable { .. } | Error::Unrecorded(_) | Error::Vanished(_)),
            ) => {
                self.pause = self.tiering.longer_pause(self.pause);
                self.earliest = Instant::now() + self.pause;
                self.add(id, was_overdue);
                self.note(id, Some(error));
            }
            Err(error) => {
                self.wait(id);
                self.note(id, Some(error));
            }
        }
    }

    fn wait(&mut self, id: PartitionId) {
        if self.waiting.is_empty() {
            self.deadline = Instant::now() + self.tiering.settings.bucket.upload_interval;
        }
        self.waiting.insert(id);
    }

    fn note(&mut self, id: PartitionId, failure: Option<Error>) {
        match failure {
            Some(error) => self.failed.insert(id, error),
            None => self.failed.remove(&id),
        };
        self.tiering.report(Work::Upload, self.failed.values().next());
    }
}
