//! Leading the rounds, and writing their restore points.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::{
    Claims, CopyJob, EncodedPoint, Error, Objects, OwnershipChange, PartitionCopy, Platform,
    PointId, PointKind, Points, Registry, Result,
};
use chiplog_log::Timestamp;
use chiplog_log::internal::LogDirs;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::changes::{has_same_leaders, touched};
use super::messages::{NotedPartition, PointTransport};
use super::round::Round;
use super::state::{Header, PointState, StoredPoint};
use crate::host::unblocked;
use crate::metadata::Record;
use crate::tiering::ClusterRegistry;
use crate::{Applied, Metadata, NodeId, PartitionId};

/// The first limit of a hold. It doubles with each round that fails, for nodes that are far apart.
const HOLD: Duration = Duration::from_millis(8);
const LONGEST_HOLD: Duration = Duration::from_secs(2);
const ATTEMPTS: usize = 10;
/// In so many attempts, a partition that is not ready gets a new round instead of a partial point.
const PATIENT_ATTEMPTS: usize = 3;
/// The transactions that waited go on between two attempts.
const PAUSE: Duration = Duration::from_millis(100);
/// A point builds on at most so many, which a restore downloads.
const MOST_PARTS: usize = 120;
/// In one round, a node moves at most so many quiet partitions out of their packs.
const MOST_DUE: usize = 64;
/// A cluster in which nothing changes writes a heartbeat after so many intervals.
const HEARTBEAT_INTERVALS: u32 = 3;
/// Encoding more partitions would delay the other tasks on the thread.
const MANY: usize = 200;

/// What a maker works with.
#[allow(missing_docs, reason = "the names say it")]
pub struct MakerOptions {
    pub registry: ClusterRegistry,
    pub objects: Objects,
    pub claims: Claims,
    pub platform: Arc<dyn Platform>,
    pub transport: Arc<dyn PointTransport>,
    /// Only for its clock.
    pub dirs: LogDirs,
    pub cluster_id: String,
    /// How often it is asked for a point.
    pub interval: Duration,
    /// How long records stay in packs.
    pub pack_life: Duration,
}

/// Any node may make the next point. If two try at once, the consensus records only one.
pub struct PointMaker {
    with: MakerOptions,
    /// The newest recorded point, as far as it knows.
    state: PointState,
    /// When that point was last known to lack nothing.
    current_at: Timestamp,
    /// Copies from rounds that have failed since. The next round builds on them.
    progress: BTreeMap<PartitionId, PartitionCopy>,
    /// The partitions whose next copies must not build on their last.
    spoiled: BTreeSet<PartitionId>,
    /// When it last wrote a point or a heartbeat.
    written_at: Option<Instant>,
    hold: Duration,
}

/// What a round has found.
#[derive(Default)]
struct Draft {
    metadata: Metadata,
    time: Timestamp,
    /// What each node is to copy.
    jobs: BTreeMap<NodeId, BTreeMap<PartitionId, CopyJob>>,
    copies: BTreeMap<PartitionId, PartitionCopy>,
    /// The partitions that have no leader.
    leaderless: BTreeSet<PartitionId>,
    /// Those that have one, and still cannot be copied, each with the reason.
    failed: BTreeMap<PartitionId, String>,
}

impl PointMaker {
    /// This sends no request.
    pub fn new(with: MakerOptions) -> Self {
        let (state, progress, spoiled) = Default::default();
        let current_at = Timestamp(0);
        Self { with, state, current_at, progress, spoiled, written_at: None, hold: HOLD }
    }

    /// For partitions whose copies have lost objects.
    pub fn copy_afresh(&mut self, partitions: impl IntoIterator<Item = PartitionId>) {
        for id in partitions {
            self.progress.remove(&id);
            self.spoiled.insert(id);
        }
    }

    /// Returns once the newest recorded point has all that was committed before this call. Also says
    /// why it is partial, if a leader could not copy a partition. The point `is_last` if the cluster
    /// stops after it.
    pub async fn make(&mut self, is_last: bool) -> Result<(Option<PointId>, Option<String>)> {
        if self.has_made_last().await? {
            return Ok((self.state.id(), None));
        }
        self.hold = HOLD.max(self.hold / 2);
        let mut attempts = 1..;
        loop {
            let (applied, attempt) = (self.with.registry.current().await?, attempts.next());
            self.follow(&applied.metadata).await?;
            let transport = self.with.transport.clone();
            let (id, nodes) =
                (self.with.platform.random(), applied.metadata.nodes.unfenced().collect());
            let round = Round { id, nodes, transport: &*transport };
            let made =
                self.lead(&round, &applied, attempt <= Some(PATIENT_ATTEMPTS), is_last).await;
            round.finish(made.is_ok()).await;
            match made {
                Err(Error::Refused(_)) if attempt < Some(ATTEMPTS) => sleep(PAUSE).await,
                made => return made.map(|trouble| (self.state.id(), trouble)),
            }
        }
    }

    /// After the last point of a cluster that stops, another would only lack the nodes that have left.
    /// This needs no majority.
    async fn has_made_last(&mut self) -> Result<bool> {
        let known = self.with.registry.member.applied_metadata();
        if !known.nodes.is_cluster_stopping() {
            return Ok(false);
        }
        self.follow(&known).await?;
        let PointState { header, metadata, offline, .. } = &self.state;
        let mut lacking = offline.keys().filter_map(|&id| metadata.partition(id));
        let may_gain = lacking.any(|(_, it)| it.unfenced_leader(&metadata.nodes).is_some());
        Ok(header.is_last && !may_gain && known.nodes.is_still_stopping(&metadata.nodes))
    }

    /// Loads the newest point, unless it has that already.
    async fn follow(&mut self, metadata: &Metadata) -> Result<()> {
        let newest = metadata.ownership_of(&self.with.registry.url).newest_point();
        if let Some(newest) = newest.filter(|&newest| Some(newest) != self.state.id()) {
            self.state = match PointState::load(&self.with.objects, newest).await {
                Err(loss) if loss.is_loss() => {
                    tracing::error!("{loss}. The next restore point is made afresh");
                    PointState::default()
                }
                loaded => loaded?,
            };
            (self.current_at, self.progress) = (newest.time, BTreeMap::new());
        }
        Ok(())
    }

    async fn lead(
        &mut self,
        round: &Round<'_>,
        applied: &Applied,
        is_patient: bool,
        is_last: bool,
    ) -> Result<Option<String>> {
        let check = |draft: &Draft, state: &PointState| {
            let mut new = draft.failed.iter().filter(|(id, _)| !state.offline.contains_key(id));
            match new.next().filter(|_| is_patient) {
                Some((_, reason)) => Err(Error::Refused(reason.clone())),
                None => Ok(()),
            }
        };
        let due_by = self.with.dirs.time().minus(self.with.pack_life);
        let mut draft = self.note(round, applied, due_by).await?;
        check(&draft, &self.state)?;
        let is_heartbeat_due = self
            .written_at
            .is_none_or(|at| at.elapsed() >= HEARTBEAT_INTERVALS * self.with.interval);
        if !draft.jobs.is_empty() || self.differs(&draft, is_last) || is_heartbeat_due {
            self.with.claims.check(&self.with.registry).await?;
        }
        self.copy(round, &mut draft, due_by).await?;
        check(&draft, &self.state)?;

        let name = |id: &PartitionId| {
            Some(format!("{}-{}", draft.metadata.topics.get(&id.topic)?.name, id.index))
        };
        let trouble =
            draft.failed.iter().find_map(|(id, reason)| Some(format!("{}: {reason}", name(id)?)));
        let (time, offline) = (draft.time, self.offline(&draft));
        if self.differs(&draft, is_last) {
            self.write(draft, is_last).await?;
            self.written_at = Some(Instant::now());
        } else if is_heartbeat_due {
            Points(&self.with.objects).write_heartbeat(time, self.with.platform.random()).await?;
            self.written_at = Some(Instant::now());
        }
        (self.current_at, self.progress) = (time, BTreeMap::new());
        self.spoiled.retain(|id| offline.contains_key(id));
        Ok(trouble)
    }

    /// Has the nodes note their ends, and works out what they are to copy.
    async fn note(
        &mut self,
        round: &Round<'_>,
        applied: &Applied,
        due_by: Timestamp,
    ) -> Result<Draft> {
        let mut draft = Draft { metadata: Metadata::clone(&applied.metadata), ..Draft::default() };
        draft.metadata.mirrors = applied.metadata.stopped_mirrors();
        let wanted = self.wanted(&mut draft, due_by);
        let mut noted = Vec::new();
        if round.prepare(applied.index, &wanted).await? {
            noted = round
                .note(self.hold)
                .await
                .inspect_err(|_| self.hold = LONGEST_HOLD.min(2 * self.hold))?;
        }
        draft.time = self.with.dirs.time();
        let after = self.with.registry.current().await?.metadata;
        let newest = |it: &Metadata| it.ownership_of(&self.with.registry.url).newest_point();
        let is_unknown = |it: &NotedPartition| {
            it.has_records
                && draft.metadata.partition(it.id).is_none()
                && after.partition(it.id).is_some()
        };
        if !has_same_leaders(&draft.metadata, &after)
            || newest(&draft.metadata) != newest(&after)
            || noted.iter().flat_map(|(_, noted)| noted).any(is_unknown)
        {
            return Err(Error::Refused("the cluster keeps changing its leaders".into()));
        }
        // What was deleted meanwhile may not have been noted.
        let deleted =
            after.topics.changes_since(&applied.metadata.topics).filter(|it| it.after.is_none());
        deleted.for_each(|change| _ = draft.metadata.topics.remove(change.id));
        draft.leaderless.retain(|&id| draft.metadata.partition(id).is_some());

        let unready = wanted
            .into_iter()
            .flat_map(|(node, ids)| ids.into_iter().map(move |id| (id, (node, None))));
        let mut epochs = BTreeMap::from_iter(unready);
        for (node, NotedPartition { id, leader_epoch, .. }) in
            noted.into_iter().flat_map(|(node, all)| all.into_iter().map(move |it| (node, it)))
        {
            if draft.metadata.partition(id).is_some_and(|(_, placed)| placed.leader == Some(node)) {
                epochs.insert(id, (node, leader_epoch));
            }
        }
        for (id, (node, epoch)) in epochs {
            let Some((topic, placed)) = draft.metadata.partition(id) else { continue };
            if epoch != Some(placed.leader_epoch) {
                draft.failed.insert(id, "its leader is not ready".into());
                continue;
            }
            let last = self.state.copies.get(&id).filter(|_| !self.spoiled.contains(&id));
            let job = CopyJob {
                contents: draft.metadata.contents_of(&topic.configs),
                recorded: placed.remote_log(),
                prior: self.progress.get(&id).or(last).copied(),
                current_at: Some(self.state.offline.get(&id).copied().unwrap_or(self.current_at)),
            };
            draft.jobs.entry(node).or_default().insert(id, job);
        }
        Ok(draft)
    }

    /// The partitions that each node must note, even if their logs have not changed.
    fn wanted(&self, draft: &mut Draft, due_by: Timestamp) -> BTreeMap<NodeId, Vec<PartitionId>> {
        let (state, metadata) = (&self.state, &draft.metadata);
        let leader = |id| Some(metadata.partition(id)?.1.unfenced_leader(&metadata.nodes));
        let mut wanted = BTreeMap::<_, Vec<_>>::new();
        let due = state.copies.iter().filter_map(|(&id, copy)| Some((copy.due_since()?, id)));
        for (_, id) in BTreeSet::from_iter(due.filter(|&(since, _)| since <= due_by)) {
            let ids = leader(id).flatten().map(|node| wanted.entry(node).or_default());
            ids.into_iter().for_each(|ids| ids.extend((ids.len() < MOST_DUE).then_some(id)));
        }
        let lacking = state.offline.keys().chain(&self.spoiled).copied();
        for id in touched(&state.metadata, metadata).into_iter().chain(lacking) {
            match leader(id) {
                Some(Some(node)) => wanted.entry(node).or_default().push(id),
                Some(None) => _ = draft.leaderless.insert(id),
                None => {}
            }
        }
        wanted
    }

    async fn copy(
        &mut self,
        round: &Round<'_>,
        draft: &mut Draft,
        due_by: Timestamp,
    ) -> Result<()> {
        let jobs = std::mem::take(&mut draft.jobs).into_iter();
        let mut failure = None;
        for copies in
            join_all(Vec::from_iter(jobs.map(|(node, jobs)| round.copy(node, jobs, due_by)))).await
        {
            self.progress.extend(&copies.made);
            draft.copies.extend(copies.made);
            draft.failed.extend(copies.failed);
            failure = failure.or(copies.failure);
        }
        for &id in draft.failed.keys().chain(&draft.leaderless) {
            draft.copies.insert(id, self.last_known(id, &draft.metadata));
        }
        draft.copies.retain(|id, copy| self.state.copies.get(id) != Some(copy));
        // The bucket may be at fault, so this is not worth another round at once.
        failure.map_or(Ok(()), |failure| Err(Error::Unfinished(failure.to_string())))
    }

    /// The most that the bucket is known to have of a partition that cannot be copied.
    fn last_known(&self, id: PartitionId, metadata: &Metadata) -> PartitionCopy {
        let Some((topic, placed)) = metadata.partition(id) else { return PartitionCopy::default() };
        let contents = metadata.contents_of(&topic.configs);
        let known = [
            Some(PartitionCopy::empty(Default::default(), contents)),
            PartitionCopy::of_history(&placed.remote_log(), contents),
            self.state.copies.get(&id).copied(),
            placed.seed.as_ref().map(|seed| seed.copy),
        ];
        known.into_iter().flatten().max_by_key(PartitionCopy::end).unwrap_or_default()
    }

    fn offline(&self, draft: &Draft) -> BTreeMap<PartitionId, Timestamp> {
        let since = |id| self.state.offline.get(id).copied().unwrap_or(self.current_at);
        draft.failed.keys().chain(&draft.leaderless).map(|id| (*id, since(id))).collect()
    }

    /// Whether it is worth a point. Claims, and the record of the last point, are no change.
    fn differs(&self, draft: &Draft, is_last: bool) -> bool {
        let records = || draft.metadata.records_since(&self.state.metadata);
        is_last
            || !draft.copies.is_empty()
            || self.offline(draft) != self.state.offline
            || self.kind_needed(&draft.metadata).is_some()
            || records().iter().any(|record| !matches!(record, Record::Bucket(_)))
    }

    /// The kind of point that a sweep needs, unless any will do.
    fn kind_needed(&self, metadata: &Metadata) -> Option<PointKind> {
        let mut changes = metadata.topics.changes_since(&self.state.metadata.topics);
        let has_restored = changes
            .any(|it| it.before.is_none() && it.after.is_some_and(|new| new.restored.is_some()));
        if self.state.id().is_none() || has_restored {
            return Some(PointKind::Root);
        }
        let ownership = metadata.ownership_of(&self.with.registry.url);
        ownership.has_swept_since(&self.state.ownership()).then_some(PointKind::Full)
    }

    async fn write(&mut self, draft: Draft, is_last: bool) -> Result<()> {
        let MakerOptions { registry, objects, platform, cluster_id, interval, .. } = &self.with;
        let (offline, state) = (self.offline(&draft), &self.state);
        let Draft { metadata, time, copies, .. } = draft;
        // Deltas follow a full point until they have as many bytes.
        let bytes: usize = state.parts.iter().map(|&(_, size)| size).sum();
        let is_long = state.parts.len() >= MOST_PARTS
            || state.parts.first().is_some_and(|it| bytes > 2 * it.1);
        let kind = self.kind_needed(&metadata).unwrap_or(if is_long {
            PointKind::Full
        } else {
            PointKind::Delta
        });
        let ownership = metadata.ownership_of(&registry.url);
        let ((generation, number), is_partial) = (ownership.next_point(), !offline.is_empty());
        let id = PointId { generation, number, time, kind, is_partial, nonce: platform.random() };

        let header = Header { cluster_id: cluster_id.clone(), interval: *interval, is_last };
        let mut stored = StoredPoint {
            header: header.clone(),
            builds_on: Vec::new(),
            metadata: None,
            records: Vec::new(),
            copies: copies.clone().into_iter().collect(),
            offline: offline.clone().into_iter().collect(),
        };
        if kind == PointKind::Delta {
            stored.builds_on.extend(state.parts.iter().map(|&(id, _)| id));
            stored.records = metadata.records_since(&state.metadata);
        } else {
            let is_kept =
                |id: &PartitionId| !copies.contains_key(id) && metadata.partition(*id).is_some();
            stored.copies.extend(
                state.copies.iter().filter(|(id, _)| is_kept(id)).map(|(&id, &it)| (id, it)),
            );
            stored.metadata = Some(metadata.clone());
        }
        let (is_large, encode) = (stored.copies.len() > MANY, move || EncodedPoint::of(&stored));
        let encoded = if is_large { unblocked(encode).await } else { encode() };
        let size = encoded.size();
        Points(objects).write(id, encoded, &ownership).await?;
        registry.commit(OwnershipChange::AddPoint(id)).await?;

        let state = &mut self.state;
        if kind != PointKind::Delta {
            state.parts.clear();
        }
        if metadata.topics.changes_since(&state.metadata.topics).any(|it| it.after.is_none()) {
            state.copies.retain(|&id, _| metadata.partition(id).is_some());
        }
        state.parts.push((id, size));
        state.copies.extend(copies);
        (state.header, state.metadata, state.offline) = (header, Arc::new(metadata), offline);
        Ok(())
    }
}
