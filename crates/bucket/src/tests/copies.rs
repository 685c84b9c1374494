//! What restore points copy beyond the recorded history, and what that costs.

use std::collections::BTreeSet;

use chiplog_log::internal::ProducerTrail;
use chiplog_log::internal::simulation::Machine;
use chiplog_log::{Cleanup, Codec, LogConfig, Offset, Record};
use chiplog_record::Batches;
use object_store::ObjectStoreExt;
use tokio::time::sleep;

use super::*;
use crate::recorded::Home;

const PACK_LIFE: Duration = Duration::from_hours(6);
const INTERVAL: Duration = Duration::from_secs(10);

/// One node that copies its logs in rounds.
struct Node {
    cluster: Cluster,
    copier: Copier,
    current_at: Timestamp,
}

impl Node {
    async fn new(sizes: Sizes) -> Self {
        let cluster = Cluster::new(1).await;
        let copier = Copier::new((cluster.catalog.clone(), cluster.platform.clone(), sizes));
        Self { cluster, copier, current_at: Timestamp(0) }
    }

    fn job(
        &self,
        partition: PartitionKey,
        replica: &Replica,
        prior: Option<PartitionCopy>,
    ) -> (CopyJob, Source) {
        let (log, noted, recorded) =
            (replica.log.clone(), replica.log.note_ends(), self.cluster.remote());
        let contents =
            if log.config().cleanup.compact { Contents::Compacted } else { Contents::All };
        let (start, end) = (recorded.start_in(&log), noted.ends.high_watermark);
        let job = CopyJob { contents, recorded, prior, current_at: Some(self.current_at) };
        (job, Source { partition, log, leader_epoch: LeaderEpoch(0), noted, start, end })
    }

    async fn run(&mut self, mut jobs: Vec<(CopyJob, Source)>) -> Vec<PartitionCopy> {
        let (now, ownership) =
            (self.cluster.platform.time(), self.cluster.ownership().await.unwrap());
        let mut copies = Vec::new();
        while !jobs.is_empty() {
            for copied in
                self.copier.take_turn(&jobs, ownership, [now, now.minus(PACK_LIFE)]).await.unwrap()
            {
                match copied {
                    Copied::Complete(copy) => (copies.push(copy), jobs.remove(0)).0,
                    Copied::Begun(copy) => {
                        (jobs[0].0.prior, jobs[0].0.current_at) = (Some(copy), None)
                    }
                    Copied::Failed(reason) => panic!("{reason}"),
                }
            }
        }
        self.current_at = now;
        sleep(INTERVAL).await;
        copies
    }

    async fn copy(&mut self, replica: &Replica, prior: Option<PartitionCopy>) -> PartitionCopy {
        self.run(vec![self.job(PARTITION, replica, prior)]).await[0]
    }

    /// By a node that has nothing cached.
    async fn read(&self, partition: PartitionKey, copy: PartitionCopy) -> Vec<u8> {
        let (catalog, mut all) = (self.cluster.copy().catalog, Vec::new());
        for part in [copy.history(), copy.rest()] {
            if let Some(reader) = RemoteReader::new(&catalog, partition, &part) {
                all.extend(super::reading::replay(&reader).await);
            }
        }
        all
    }

    async fn homes(&self, copy: PartitionCopy) -> Vec<Home> {
        let mut homes = Vec::new();
        for part in [copy.history(), copy.rest()] {
            if let Some(reader) = RemoteReader::new(&self.cluster.catalog, PARTITION, &part) {
                reader.visit_spans(|span, _| homes.push(span.home)).await.unwrap();
            }
        }
        homes
    }

    fn written(&self) -> [u64; 2] {
        let meters = self.cluster.catalog.objects().meters(Action::Write);
        [meters.requests.get(), meters.bytes.get()]
    }
}

/// The entries of a snapshot. Reading one back gives a producer's last batch the time of its marker.
fn without_times(producers: &ProducerTrail) -> Vec<Vec<u8>> {
    producers.encode()[10..].chunks(46).map(|entry| [&entry[..26], &entry[34..]].concat()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_the_log_through_uploads_transactions_trims_and_changes_of_leader() {
    for seed in 0..4 {
        let (mut node, mut rng) = (Node::new(SIZES).await, Rng::with_seed(seed));
        let (leader, mut copy) = (Replica::with_batches(0), None);
        for _ in 0..150 {
            let (remote, log) = (node.cluster.remote(), &leader.log);
            match rng.u8(..40) {
                0..3 => _ = node.cluster.upload_all(&leader).await,
                3 => node
                    .cluster
                    .record(remote.trim(log, Offset(rng.u64(..=log.ends().end.0))), LeaderEpoch(0))
                    .unwrap(),
                4 => {
                    node.copier = Copier::new((
                        node.cluster.copy().catalog,
                        node.cluster.platform.clone(),
                        SIZES,
                    ))
                }
                5 => sleep(PACK_LIFE).await,
                _ => leader.write_anything(Timestamp(0), &mut rng),
            }
            let new = *copy.insert(node.copy(&leader, copy).await);
            assert_eq!(node.read(PARTITION, new).await, leader.batches(new.start, log.ends().end));
            let Some(history) = RemoteReader::new(&node.cluster.catalog, PARTITION, &new.history())
            else {
                continue;
            };
            let (end, producers) = history.producers_at_end().await.unwrap();
            assert_eq!(
                (end, without_times(&producers)),
                (log.ends().last_stable, without_times(&log.producers_before(end).unwrap()))
            );
            let from = Offset(rng.u64(new.start.0..end.0));
            let read = history.read(from, 1).await.unwrap().unwrap();
            let aborted =
                BTreeSet::from_iter(read.aborted.iter().map(|it| (it.producer, it.first)));
            assert_eq!(Vec::from_iter(aborted), leader.aborts(from, read.end));
            // Retention by size must never take the history for larger than it is.
            let floor = rng.u64(1..3000);
            let limits = RetentionLimits { age: None, bytes: Some(floor), local_bytes: 0 };
            let kept = history.start_after_retention(limits).await.unwrap();
            assert!(kept == new.start || leader.batches(kept, end).len() as u64 >= floor);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_requests_of_a_round_do_not_grow_with_the_partitions() {
    for count in [1, 500] {
        let (mut node, leader) = (Node::new(Sizes::default()).await, Replica::with_batches(0));
        let (mut copies, before) = (vec![None; count], node.written()[0]);
        for _ in 0..3 {
            leader.write(&[1], None, Codec::None);
            let jobs = (0..)
                .zip(copies)
                .map(|(index, it)| node.job(PartitionKey { index, ..PARTITION }, &leader, it));
            copies = node.run(jobs.collect()).await.into_iter().map(Some).collect();
        }
        assert_eq!((node.written()[0] - before, node.cluster.store.state.lock().reads), (3, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_trickle_stays_in_few_spans_is_uploaded_a_few_times_and_leaves_its_packs() {
    let (mut node, leader) = (Node::new(Sizes::default()).await, Replica::with_batches(0));
    let mut copy = None;
    for _ in 0..500 {
        leader.write(&[1; 40], None, Codec::None);
        let new = *copy.insert(node.copy(&leader, copy).await);
        assert!(node.homes(new).await.len() <= 24);
    }
    assert!(
        node.written()[1] < 6 * leader.log.size(),
        "{:?} for {}",
        node.written(),
        leader.log.size()
    );
    let quiet = node.written();
    assert_eq!((Some(node.copy(&leader, copy).await), node.written()), (copy, quiet));

    sleep(PACK_LIFE).await;
    let copy = node.copy(&leader, copy).await;
    assert!(!node.homes(copy).await.contains(&Home::Pack) && copy.due_since().is_none());
    assert_eq!(node.read(PARTITION, copy).await, leader.batches(Offset(0), leader.log.ends().end));
}

#[tokio::test(start_paused = true)]
async fn a_compacted_copy_has_every_keys_value_and_follows_compaction() {
    let table_of = |bytes: &[u8]| {
        let mut table = BTreeMap::new();
        for batch in Batches(bytes) {
            for record in batch.unwrap().records(&mut Vec::new()).unwrap().map(Result::unwrap) {
                table.insert(record.key.unwrap().to_vec(), record.value.map(<[u8]>::to_vec));
            }
        }
        table.retain(|_, value| value.is_some());
        table
    };
    for (seed, retention) in (0..).zip([0, 30, 200, 100_000].map(Duration::from_secs)) {
        let (mut node, mut rng) = (Node::new(SIZES).await, Rng::with_seed(seed));
        let (machine, mut config) = (Machine::new(Timestamp(0)), LogConfig::default());
        (config.cleanup, config.tombstone_retention, config.min_dirty_ratio) =
            (Cleanup::COMPACT, retention, 0.2);
        let (leader, mut copy, mut table) = (Replica::on(&machine, config), None, BTreeMap::new());
        leader.log.lead(LeaderEpoch(0)).unwrap();
        leader.log.limit_compaction(Offset(u64::MAX));
        let mut write_and_clean = |table: &mut BTreeMap<_, _>, now: Timestamp| {
            for _ in 0..rng.usize(..30) {
                let (key, value) = (vec![rng.u8(..120)], rng.u64(..).to_be_bytes().to_vec());
                let record = match rng.u8(..3) {
                    0 => (table.remove(&key), Record::tombstone([])).1,
                    _ => (table.insert(key.clone(), Some(value.clone())), Record::new(value)).1,
                };
                drop(leader.log.append([record.key(key).timestamp(now)]).unwrap());
            }
            machine.set_time(now);
            leader.commit();
            leader.log.store().clean();
        };
        for round in 0..100 {
            // The bucket is down for some rounds.
            for _ in 0..if round % 25 == 24 { 30 } else { 1 } {
                sleep(INTERVAL).await;
                write_and_clean(&mut table, node.cluster.platform.time());
            }
            let (job, expected) = (node.job(PARTITION, &leader, copy), table.clone());
            (0..round % 3).for_each(|_| write_and_clean(&mut table, node.cluster.platform.time()));
            let new = *copy.insert(node.run(vec![job]).await[0]);
            assert!(
                table_of(&node.read(PARTITION, new).await) == expected,
                "{retention:?}, round {round}"
            );
        }
        while copy.is_some_and(|copy| {
            copy.renewal.is_some() || copy.cleaned < leader.log.note_ends().cleaned
        }) {
            copy = Some(node.copy(&leader, copy).await);
        }
        let size = node.read(PARTITION, copy.unwrap()).await.len() as u64;
        assert!(size < 2 * leader.log.size(), "{size} for {}", leader.log.size());
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_leaves_no_byte_of_its_topic_and_all_of_the_others() {
    let mut node = Node::new(Sizes { span: 5000, ..SIZES }).await;
    let keys = [3, 4, 5].map(|id| PartitionKey { topic: Id([id; 16]), index: 0 });
    let leaders = [1, 0, 1].map(|epoch| {
        let leader = Replica::new();
        leader.log.lead(LeaderEpoch(7 + epoch)).unwrap();
        (0..70).for_each(|_| leader.write(&[1], None, Codec::None));
        leader
    });
    let copies = node
        .run(keys.iter().zip(&leaders).map(|(&key, it)| node.job(key, it, None)).collect())
        .await;
    let store = &node.cluster.store;
    let holders = async || {
        let mut found = BTreeSet::new();
        for path in store.paths().await {
            let bytes = store.inner.get(&path).await.unwrap().bytes().await.unwrap();
            let has_it = String::from_utf8_lossy(&bytes).contains("LeaderEpoch(7)");
            found.extend(has_it.then(|| path.parts().next().unwrap().as_ref().to_string()));
        }
        Vec::from_iter(found)
    };
    assert_eq!(holders().await, ["packs", "topics"]);
    store.state.lock().rate = 30;
    while purge_records(&node.cluster.catalog, &[keys[1].topic].into()).await.is_err() {}
    store.state.lock().rate = 0;
    sleep(WINDOW).await;
    assert_eq!(holders().await, [""; 0]);
    for at in [0, 2] {
        assert_eq!(
            node.read(keys[at], copies[at]).await,
            leaders[at].batches(Offset(0), Offset(70))
        );
    }
}
