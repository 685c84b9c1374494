//! One node's part in the rounds.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::{Catalog, Contents, Copied, Copier, CopyJob, PartitionCopy, Platform, Sizes};
use chiplog_coordinator::{OFFSETS, SHARE_STATES};
use chiplog_log::Timestamp;
use chiplog_log::internal::{End, Id, LogDirs};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::messages::{PointReply, PointRequest, Step};
use super::noting::{Leaders, Noted};
use crate::PartitionId;
use crate::sabotage::{SafetyRule, is_broken};
use crate::tiering::ClusterRegistry;

/// A round holds cleaning back, so it ends if its maker is silent for so long.
const ABANDONED: Duration = Duration::from_mins(5);
/// How long the metadata, or a coordinator's last records, are waited for with quick disks.
const PATIENCE: Duration = Duration::from_secs(2);

/// Each call on a transaction coordinator's shard is made under a read lock of this.
pub type TransactionGate = Arc<RwLock<()>>;

/// Answers the maker.
pub struct Participant {
    registry: ClusterRegistry,
    dirs: LogDirs,
    leaders: Arc<dyn Leaders>,
    platform: Arc<dyn Platform>,
    gate: TransactionGate,
    copier: Copier,
    state: Mutex<State>,
}

struct State {
    /// The partitions that have changed since they were last noted, or since the last point.
    changed: BTreeSet<PartitionId>,
    round: Option<Round>,
    last_round: Id,
    /// When a round was last done, or else when the node started.
    done_at: Instant,
}

struct Round {
    id: Id,
    stage: Stage,
    noted: BTreeMap<PartitionId, Noted>,
    hold: Option<OwnedRwLockWriteGuard<()>>,
    asked_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Prepared,
    Held,
    OffsetsNoted,
    DataNoted,
    Released,
}

impl Participant {
    /// For the node that has `store`, and whose coordinator passes through `gate`.
    pub fn new(
        registry: ClusterRegistry,
        (dirs, leaders, gate): (LogDirs, Arc<dyn Leaders>, TransactionGate),
        shared: (Arc<Catalog>, Arc<dyn Platform>, Sizes),
    ) -> Self {
        let (changed, last_round, done_at) = (BTreeSet::new(), Id([0; 16]), Instant::now());
        let state = Mutex::new(State { changed, round: None, last_round, done_at });
        let (platform, copier) = (shared.1.clone(), Copier::new(shared));
        Self { registry, dirs, leaders, platform, gate, copier, state }
    }

    /// How long ago the bucket was last known to have everything. At most the time since this node's start.
    pub fn lag(&self) -> Duration {
        self.state.lock().done_at.elapsed()
    }

    /// Fails with the reason if the round cannot go on.
    pub async fn answer(self: Arc<Self>, request: PointRequest) -> Result<PointReply, String> {
        let (id, mut reply) = (request.round, PointReply::default());
        match request.step {
            Step::Prepare { index, wanted } => {
                reply.has_noted = self.prepare(id, index, wanted).await?
            }
            Step::Hold(limit) => self.hold(id, limit).await?,
            Step::NoteOffsets => self.note_changes(id, Stage::Held, Stage::OffsetsNoted)?,
            Step::NoteData => self.note_changes(id, Stage::OffsetsNoted, Stage::DataNoted)?,
            Step::Release => {
                let mut round = self.advance(id, Stage::DataNoted, Stage::Released)?;
                drop(round.hold.take().ok_or("the hold on transactions has run out")?);
                reply.noted = round.noted.iter().map(|(&id, noted)| noted.report(id)).collect();
            }
            Step::Copy { jobs, due_by } => reply.copied = self.copy(id, jobs, due_by).await?,
            Step::Finish { is_done } => self.state.lock().end_round(Some(id), is_done),
        }
        Ok(reply)
    }

    /// Notes all that has changed so far, so that little is left to note during the hold.
    async fn prepare(
        self: Arc<Self>,
        id: Id,
        index: u64,
        wanted: Vec<PartitionId>,
    ) -> Result<bool, String> {
        let member = &self.registry.member;
        let mut progress = member.progress().subscribe();
        let followed =
            member.pace().within(PATIENCE, progress.wait_for(|now| now.followed >= index));
        followed.await.map(drop).ok_or("its metadata is behind")?;
        let this = self.clone();
        let note = move || {
            // Noting clears a log's mark, so no two rounds may do it at once.
            let mut state = this.state.lock();
            if mem::replace(&mut state.last_round, id) == id {
                return Err("it has prepared this round before".into());
            }
            state.end_round(None, false);
            state.changed.extend(this.take_changed().chain(wanted));
            let note = |id| Some((id, Noted::of(this.leaders.find(id)?)));
            let noted =
                BTreeMap::from_iter(mem::take(&mut state.changed).into_iter().filter_map(note));
            let (has_noted, stage, asked_at) = (!noted.is_empty(), Stage::Prepared, Instant::now());
            state.round = Some(Round { id, stage, noted, hold: None, asked_at });
            Ok(has_noted)
        };
        tokio::spawn(self.clone().end_if_abandoned(id));
        self.platform.on_disk(note).await
    }

    async fn hold(self: Arc<Self>, id: Id, limit: Duration) -> Result<(), String> {
        self.advance(id, Stage::Prepared, Stage::Held).map(drop)?;
        let deadline = Instant::now() + limit;
        let gate = match is_broken(SafetyRule::HoldTransactionsForPoints) {
            true => TransactionGate::default(),
            false => self.gate.clone(),
        };
        let hold = timeout_at(deadline, gate.write_owned()).await;
        self.advance(id, Stage::Held, Stage::Held)?.hold =
            Some(hold.or(Err("its coordinator is busy"))?);
        tokio::spawn(async move {
            sleep_until(deadline).await;
            self.state
                .lock()
                .round
                .iter_mut()
                .filter(|it| it.id == id)
                .for_each(|it| it.hold = None);
        });
        Ok(())
    }

    fn note_changes(&self, id: Id, from: Stage, to: Stage) -> Result<(), String> {
        self.advance(id, from, to).map(drop)?;
        let State { changed, round: Some(round), .. } = &mut *self.state.lock() else {
            return Ok(());
        };
        let metadata = self.registry.member.applied_metadata();
        let skips_offsets = to == Stage::DataNoted && !is_broken(SafetyRule::NoteOffsetsBeforeData);
        let is_skipped = |id: &PartitionId| {
            skips_offsets
                && metadata
                    .topics
                    .get(&id.topic)
                    .is_some_and(|it| [OFFSETS, SHARE_STATES].contains(&&*it.name))
        };
        changed.extend(self.take_changed());
        for id in changed.extract_if(.., |id| !is_skipped(id)) {
            round.noted.extend(self.leaders.find(id).map(|led| (id, Noted::of(led))));
        }
        Ok(())
    }

    async fn copy(
        &self,
        id: Id,
        jobs: Vec<(PartitionId, CopyJob)>,
        due_by: Timestamp,
    ) -> Result<Vec<(PartitionId, Copied)>, String> {
        let noted = {
            let round = self.advance(id, Stage::Released, Stage::Released)?;
            Vec::from_iter(jobs.iter().map(|(id, _)| round.noted.get(id).cloned()))
        };
        let deadline = Instant::now() + self.registry.member.pace().stretch(PATIENCE);
        let (mut outcomes, mut ids, mut work) = (Vec::new(), Vec::new(), Vec::new());
        for ((id, job), noted) in jobs.into_iter().zip(noted) {
            let is_wanted = matches!(job.contents, Contents::All | Contents::Compacted);
            let outcome = match noted {
                Some(Noted::Open(source)) => {
                    let commit = source.log.reach(End::HighWatermark, source.end);
                    let is_late = source.end > source.noted.ends.high_watermark
                        && !matches!(timeout_at(deadline, commit).await, Ok(Ok(())));
                    if !is_late {
                        ids.push(id);
                        work.push((job, *source));
                        continue;
                    }
                    Copied::Failed("its last records are not committed".into())
                }
                Some(Noted::Closed(_, offsets)) if offsets.is_empty() || !is_wanted => {
                    Copied::Complete(PartitionCopy::empty(offsets.end, job.contents))
                }
                _ => Copied::Failed("its log is not open".into()),
            };
            outcomes.push((id, outcome));
        }
        let ownership = self.registry.member.applied_metadata().ownership_of(&self.registry.url);
        let copied = self.copier.take_turn(&work, ownership, [self.dirs.time(), due_by]).await;
        outcomes.extend(ids.into_iter().zip(copied.map_err(|error| error.to_string())?));
        // Another round would have moved the bounds of cleaning.
        self.advance(id, Stage::Released, Stage::Released).map(|_| outcomes)
    }

    fn take_changed(&self) -> impl Iterator<Item = PartitionId> {
        self.dirs.take_changed().into_iter().map(|(topic, index)| PartitionId { topic, index })
    }

    /// Fails unless the round `id` is under way, at the stage `from`.
    fn advance(
        &self,
        id: Id,
        from: Stage,
        to: Stage,
    ) -> Result<MappedMutexGuard<'_, Round>, String> {
        let round = MutexGuard::try_map(self.state.lock(), |state| {
            state.round.as_mut().filter(|round| (round.id, round.stage) == (id, from))
        });
        let mut round = round.or(Err("it has begun another round, or has restarted"))?;
        (round.stage, round.asked_at) = (to, Instant::now());
        Ok(round)
    }

    async fn end_if_abandoned(self: Arc<Self>, id: Id) {
        loop {
            sleep(ABANDONED / 10).await;
            let mut state = self.state.lock();
            match state.round.as_ref().filter(|round| round.id == id) {
                Some(round) if round.asked_at.elapsed() < ABANDONED => {}
                _ => return state.end_round(Some(id), false),
            }
        }
    }
}

impl State {
    /// Ends the round `id`, or any. Unless it `is_done`, the next round notes its partitions again.
    fn end_round(&mut self, id: Option<Id>, is_done: bool) {
        match self.round.take_if(|round| id.is_none_or(|id| id == round.id)) {
            Some(_) if is_done => self.done_at = Instant::now(),
            Some(round) => self.changed.extend(round.noted.into_keys()),
            None => {}
        }
    }
}
