//! Reading a restore point's records, and working out what they come to.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error as AnyError;
use std::sync::Arc;

use chiplog_bucket::{
    Catalog, Contents, Error, PartitionCopy, PointId, REQUESTED_TOGETHER, RemoteReader, Result,
};
use chiplog_coordinator::share::{ShareKey, ShareStates, Snapshot};
use chiplog_coordinator::{
    Groups, INTERNAL, OFFSETS, SHARE_STATES, Shard, StoredOffset, TRANSACTIONS, TransactionRecord,
    TxnPartition,
};
use chiplog_log::internal::{Id, ProducerId, ProducerTrail};
use chiplog_log::{Offset, Timestamp};
use chiplog_record::{Batch, Batches, OffsetExt};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::choice::{alternatives, show_time, usable};
use super::decisions::Decisions;
use super::findings::Findings;
use crate::PartitionId;
use crate::points::PointState;

pub(super) struct PointReader {
    catalog: Arc<Catalog>,
    pub id: PointId,
    pub state: PointState,
    /// Loaded only if a transaction is open, or the point is partial.
    decisions: OnceCell<Decisions>,
    split: Mutex<BTreeSet<String>>,
    /// Those that were accepted.
    losses: BTreeMap<PartitionId, Error>,
}

impl PointReader {
    pub async fn open(catalog: &Arc<Catalog>, id: PointId) -> Result<Self> {
        let (state, catalog) = (PointState::load(catalog.objects(), id).await?, catalog.clone());
        let (decisions, split, losses) = Default::default();
        Ok(Self { catalog, id, state, decisions, split, losses })
    }

    /// The partitions of the topic with this name, or of all topics.
    pub fn partitions(&self, topic: Option<&str>) -> Vec<PartitionId> {
        let all = self.state.metadata.partitions();
        all.filter(|(_, it, _)| topic.is_none_or(|name| it.name == name))
            .map(|(id, ..)| id)
            .collect()
    }

    /// Fails unless every object exists that these partitions need.
    pub async fn check_presence(&self, partitions: &[PartitionId]) -> Result<()> {
        let losses = self.state.losses(&self.catalog, partitions).await?;
        losses.into_values().next().map_or(Ok(()), Err)
    }

    /// Makes the point usable although objects are lost. A partition keeps a history that has holes.
    /// If what a restore downloads of it is lost, it goes back to its recorded history, or to nothing.
    pub async fn accept_losses(&mut self) -> Result<()> {
        let all = self.partitions(None);
        self.losses = self.state.losses(&self.catalog, &all).await?;
        for (id, loss) in self.unreadable(all).await? {
            let (copy, placed) = (self.state.copies[&id], self.state.metadata.partition(id));
            let recorded = placed.map(|(_, it)| it.remote_log()).unwrap_or_default();
            let nothing = PartitionCopy::empty(copy.end(), copy.contents);
            let history = PartitionCopy::of_history(&recorded, copy.contents);
            self.state.copies.insert(id, history.unwrap_or(nothing));
            if !self.unreadable(vec![id]).await?.is_empty() {
                self.state.copies.insert(id, nothing);
            }
            self.state.offline.insert(id, Timestamp(0));
            self.losses.insert(id, loss);
        }
        Ok(())
    }

    async fn unreadable(&self, partitions: Vec<PartitionId>) -> Result<Vec<(PartitionId, Error)>> {
        let scan = |id| async move {
            match self.scan(id, |_| Ok(())).await {
                Err(loss) if loss.is_loss() => Ok(Some((id, loss))),
                scanned => scanned.map(|_| None),
            }
        };
        let scans = stream::iter(partitions).map(scan).buffered(REQUESTED_TOGETHER);
        scans.try_filter_map(async |found| Ok(found)).try_collect().await
    }

    /// The same, and it checks what a restore downloads of them. Returns each one's open writers.
    pub async fn check(&self, partitions: &[PartitionId]) -> Result<Vec<Vec<ProducerId>>> {
        self.check_presence(partitions).await?;
        let scans = stream::iter(partitions.to_vec()).map(|id| self.scan(id, |_| Ok(())));
        scans.buffered(REQUESTED_TOGETHER).try_collect().await
    }

    /// Those of the `open` writers in a partition whose transactions commit.
    pub async fn commits(&self, id: PartitionId, open: Vec<ProducerId>) -> Result<Vec<ProducerId>> {
        if let Some(seed) = self.state.metadata.partition(id).and_then(|(_, it)| it.seed.as_ref()) {
            return Ok(seed.commits.clone());
        } else if open.is_empty() {
            return Ok(open);
        }
        let (decisions, place) = (self.decisions().await?, self.place(id));
        let commits = |&producer: &ProducerId| {
            let fate = decisions.fate(producer, &place);
            self.split.lock().extend(fate.may_split);
            fate.commits
        };
        Ok(open.into_iter().filter(commits).collect())
    }

    /// The committed offsets in one partition of `__consumer_offsets` that are about topics of the
    /// point. Each comes with its topic's id, and with whether it had to be moved back.
    pub async fn offsets(&self, id: PartitionId) -> Result<Vec<(Id, StoredOffset, bool)>> {
        let (mut groups, now) = (Groups::default(), self.id.time);
        let open = self.scan(id, |batch| groups.replay_batch(batch, now)).await?;
        self.commits(id, open)
            .await?
            .into_iter()
            .for_each(|writer| groups.replay_marker(writer, true));
        let topics = &self.state.metadata.topics;
        let clamp = |mut offset: StoredOffset| {
            let topic = match offset.topic_id {
                Some(id) => Id(id.into_bytes()),
                None => topics.values().find(|topic| topic.name == offset.topic)?.id,
            };
            let partition = PartitionId { topic, index: offset.partition.try_into().ok()? };
            let end = self.state.copies.get(&partition)?.end().raw();
            let is_beyond = offset.position.offset > end;
            if is_beyond {
                (offset.position.offset, offset.position.leader_epoch) = (end, -1);
            }
            Some((topic, offset, is_beyond))
        };
        Ok(groups.stored_offsets().into_iter().filter_map(clamp).collect())
    }

    /// The start offsets that share groups have in this topic, as far as the point has its records.
    pub async fn start_offsets(&self, topic: Id) -> Result<Vec<(ShareKey, u64)>> {
        let of_shard = |id| async move {
            let mut states = ShareStates::default();
            self.scan(id, |batch| states.replay_batch(batch, self.id.time)).await?;
            let within = |(key, snapshot): (&ShareKey, &Snapshot)| {
                let copy =
                    self.state.copies.get(&PartitionId { topic, index: key.partition as u32 })?;
                (*key.topic.as_bytes() == topic.0)
                    .then(|| (key.clone(), snapshot.start.min(copy.end().0)))
            };
            Ok(Vec::from_iter(states.snapshots().filter_map(within)))
        };
        let shards = stream::iter(self.partitions(Some(SHARE_STATES))).map(of_shard);
        shards.buffered(REQUESTED_TOGETHER).try_concat().await
    }

    /// For a restore of the topic with this name, or of all. Call it after [`commits`](Self::commits).
    pub async fn findings(&self, only: Option<&str>, points: &[PointId]) -> Result<Findings> {
        let (PointState { metadata, copies, offline, .. }, mut found) =
            (&self.state, Findings::default());
        let is_restored = |name: &str| only.is_none_or(|only| only == name);
        for topic in metadata.topics.values().filter(|topic| is_restored(&topic.name)) {
            match metadata.contents_of(&topic.configs) {
                Contents::Nothing => found.empty_topics.push(topic.name.clone()),
                Contents::History => found.history_only_topics.push(topic.name.clone()),
                Contents::All | Contents::Compacted => {}
            }
        }
        for (id, (topic, index)) in offline.keys().map(|&id| (id, self.place(id))) {
            if is_restored(&topic) || INTERNAL.contains(&&*topic) {
                found.offline_partitions.push((format!("{topic}-{index}"), copies[&id].end().0));
            }
        }
        for (&id, loss) in &self.losses {
            let (topic, index) = self.place(id);
            found.damaged_partitions.push((format!("{topic}-{index}"), loss.to_string()));
        }
        if !found.offline_partitions.is_empty() {
            found.split_transactions.extend(self.decisions().await?.split());
        }
        found.split_transactions.extend(self.split.lock().iter().cloned());
        found.last_whole =
            usable(points).iter().copied().rfind(|it| *it < self.id && !it.is_partial);
        found.empty_topics.sort();
        found.history_only_topics.sort();
        found.offline_partitions.sort();
        Ok(found)
    }

    fn place(&self, id: PartitionId) -> TxnPartition {
        let name = self.state.metadata.topics.get(&id.topic).map(|topic| topic.name.clone());
        (name.unwrap_or_default(), id.index as i32)
    }

    async fn decisions(&self) -> Result<&Decisions> {
        let load = async {
            let (offline, shards) = (&self.state.offline, self.partitions(Some(TRANSACTIONS)));
            let is_online = |id| {
                !offline.contains_key(&id) && self.state.copies[&id].contents == Contents::Compacted
            };
            let places = offline.iter().map(|(&id, &since)| (self.place(id), since)).collect();
            let decisions =
                Mutex::new(Decisions::new(places, !shards.iter().all(|&id| is_online(id))));
            let add = |batch: Batch<'_>, is_online| {
                for record in batch.records(&mut Vec::new())? {
                    let record = record?;
                    let record =
                        TransactionRecord::parse(record.key.unwrap_or_default(), record.value)?;
                    record.into_iter().for_each(|record| decisions.lock().add(record, is_online));
                }
                Ok(())
            };
            let scans = stream::iter(shards).map(|id| {
                let is_online = is_online(id);
                self.scan(id, move |batch| add(batch, is_online))
            });
            scans.buffer_unordered(REQUESTED_TOGETHER).try_collect::<Vec<_>>().await?;
            Ok(decisions.into_inner())
        };
        self.decisions.get_or_try_init(|| load).await
    }

    /// Shows `visit` the batches that a restore downloads. Returns the writers that are open after them.
    async fn scan(
        &self,
        id: PartitionId,
        mut visit: impl FnMut(Batch<'_>) -> Result<(), Box<dyn AnyError>>,
    ) -> Result<Vec<ProducerId>> {
        let (copy, mut next) = (self.state.copies[&id], Offset(0));
        let [history, rest] = [copy.history(), copy.rest()]
            .map(|part| RemoteReader::new(&self.catalog, id.into(), &part));
        let mut producers = match history {
            Some(history) => history.producers_at_end().await?.1,
            None => ProducerTrail::default(),
        };
        while let Some(rest) = &rest
            && let Some(read) = rest.read(next, usize::MAX).await?
        {
            let mut follow =
                |batch| producers.follow(&batch).map_err(Into::into).and_then(|()| visit(batch));
            Batches(&read.bytes).try_for_each(|batch| follow(batch?)).map_err(
                |fault: Box<dyn AnyError>| {
                    let (topic, index) = self.place(id);
                    Error::Refused(format!(
                        "{topic}-{index} cannot be read from offset {next} on: {fault}"
                    ))
                },
            )?;
            next = read.end;
        }
        Ok(producers.open_writers().collect())
    }
}

/// If `error` is about a lost object, adds the nearest of the `points` that can be used instead of
/// `bad`, for the topic with this name or for all.
pub(super) async fn with_nearest_good_point(
    error: Error,
    catalog: &Arc<Catalog>,
    (points, bad): (&[PointId], PointId),
    topic: Option<&str>,
) -> Error {
    if !error.is_loss() {
        return error;
    }
    let mut advice = String::from("No other restore point was found that does without it");
    for point in alternatives(points, bad) {
        let checked = async {
            let reader = PointReader::open(catalog, point).await?;
            let wanted = reader.partitions(topic);
            let internal =
                [OFFSETS, TRANSACTIONS].map(|name| reader.partitions(topic.map(|_| name)));
            let all = BTreeSet::from_iter(wanted.iter().chain(internal.iter().flatten()).copied());
            reader.check(&Vec::from_iter(all)).await.map(|_| topic.is_none() || !wanted.is_empty())
        };
        if let Ok(true) = checked.await {
            advice = format!("The nearest good restore point is --at {}", show_time(point.time));
            break;
        }
    }
    if topic.is_none() && PointState::load(catalog.objects(), bad).await.is_ok() {
        advice += ". To restore all that is left of this one, give --accept-losses";
    }
    Error::Refused(format!(
        "the restore point of {} cannot be used: {error}. {advice}",
        show_time(bad.time)
    ))
}
