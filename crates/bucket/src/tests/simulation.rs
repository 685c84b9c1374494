//! Writes, uploads, elections, trims and sweeps at random, while the store has every fault.
//!
//! `CHIPLOG_BUCKETS=2000` runs more seeds.

use std::collections::BTreeMap;

use chiplog_log::Offset;
use chiplog_log::internal::SnapshotEntry;
use chiplog_record::Batches;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::*;

struct World {
    cluster: Arc<Cluster>,
    rng: Rng,
    leader: Replica,
    /// It may be far behind, but has nothing that the leader lacks.
    follower: Replica,
    /// All that the leader has ever had. It is never trimmed.
    whole: Replica,
    /// The uploaders of all leaders so far, and the sweeper.
    tasks: JoinSet<()>,
    /// How often each thing has happened.
    seen: BTreeMap<&'static str, usize>,
}

#[test]
fn every_record_from_the_log_start_on_is_in_one_tier_or_the_other() {
    let seeds = std::env::var("CHIPLOG_BUCKETS").map_or(24, |count| count.parse().unwrap());
    let mut seen = BTreeMap::<_, usize>::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        for (what, count) in runtime.block_on(run(seed)) {
            *seen.entry(what).or_default() += count;
        }
    }
    println!("{seen:?}");
    let expected = ["failed read", "new replica", "page", "read", "retention", "unclean loss"];
    assert_eq!(Vec::from_iter(seen.into_keys()), expected);
}

async fn run(seed: u64) -> BTreeMap<&'static str, usize> {
    let (cluster, rng) = (Arc::new(Cluster::new(seed).await), Rng::with_seed(seed));
    let (leader, follower, whole) = (Replica::with_batches(0), Replica::new(), Replica::new());
    let (tasks, seen) = Default::default();
    let mut world = World { cluster, rng, leader, follower, whole, tasks, seen };
    world.start_uploader();
    world.tasks.spawn(keep_sweeping(world.cluster.clone()));
    for _ in 0..400 {
        world.step().await;
        while let Some(ended) = world.tasks.try_join_next() {
            ended.unwrap();
        }
    }
    world.finish().await;
    world.seen
}

async fn keep_sweeping(cluster: Arc<Cluster>) {
    loop {
        sleep(WINDOW / 8).await;
        if let Err(error) = cluster.sweep().await {
            assert!(matches!(error, Error::Unavailable { .. } | Error::Damaged(_)), "{error}");
        }
    }
}

/// It goes on for a while after its leader was deposed. Its changes arrive late, twice or never.
async fn keep_uploading(
    cluster: Arc<Cluster>,
    mut uploader: Uploader,
    epoch: LeaderEpoch,
    mut rng: Rng,
) {
    while cluster.committed.lock().leader_epoch == epoch || rng.u32(..5) > 0 {
        sleep(Duration::from_secs(rng.u64(1..8))).await;
        let Ok(Some(Upload { change, .. })) = cluster.upload_next(&mut uploader).await else {
            continue;
        };
        if rng.u32(..8) > 0 {
            let _ = cluster.record(change, epoch);
        }
        let (cluster, delay) = (cluster.clone(), WINDOW * rng.u32(..16) / 4);
        tokio::spawn(async move {
            sleep(delay).await;
            let _ = cluster.record(change, epoch);
        });
    }
}

impl World {
    async fn step(&mut self) {
        sleep(Duration::from_secs(self.rng.u64(..10))).await;
        let (remote, log) = (self.cluster.remote(), self.leader.log.clone());
        match self.rng.u32(..100) {
            0..50 => {
                for _ in 0..self.rng.usize(1..5) {
                    self.leader.write_anything(self.cluster.platform.time(), &mut self.rng);
                }
                self.whole.follow(&self.leader);
            }
            50..58 => self.leader.evict(remote.uploaded_of(&log)),
            58..62 => self.follower.evict(remote.uploaded_of(&self.follower.log)),
            62..66 => _ = self.catch_up().await,
            66..68 => self.elect().await,
            68 => {
                let start = Offset(self.rng.u64(remote.start_in(&log).0..=log.ends().end.0));
                self.trim(start);
            }
            69..71 => self.retain().await,
            71..75 => {
                self.cluster.store.state.lock().rate = [0, 0, 5, 30, 100][self.rng.usize(..5)]
            }
            _ => {
                let Err(error) = self.check_anywhere().await else { return };
                assert!(matches!(error, Error::Unavailable { .. } | Error::Damaged(_)), "{error}");
                assert!(!error.to_string().contains(SECRET));
                self.note("failed read");
            }
        }
    }

    fn note(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }

    fn start_uploader(&mut self) {
        let uploader = self.cluster.uploader(&self.leader);
        let epoch = self.cluster.committed.lock().leader_epoch;
        self.tasks.spawn(keep_uploading(self.cluster.clone(), uploader, epoch, self.rng.fork()));
    }

    fn trim(&self, start: Offset) {
        let epoch = self.cluster.committed.lock().leader_epoch;
        self.cluster.record(self.cluster.remote().trim(&self.leader.log, start), epoch).unwrap();
        self.leader.evict(start);
    }

    /// The history, once the leader's log continues it.
    fn agreed_history(&self) -> Option<(RemoteReader, Offset)> {
        let head = *self.cluster.remote().head().filter(|h| h.is_continued_by(&self.leader.log))?;
        Some((self.cluster.reader()?, head.end()))
    }

    async fn retain(&mut self) {
        let Some((reader, end)) = self.agreed_history() else { return };
        let (whole_end, floor) = (self.whole.log.ends().end, self.rng.u64(5_000..40_000));
        let local_bytes = self.whole.batches(end, whole_end).len() as u64;
        let limits = RetentionLimits { age: None, bytes: Some(floor), local_bytes };
        let before = self.cluster.remote().start;
        if let Ok(start) = reader.start_after_retention(limits).await
            && start > before
        {
            assert!(self.whole.batches(start, whole_end).len() as u64 >= floor);
            self.trim(start);
            self.note("retention");
        }
    }

    /// A follower that the leader cannot serve is replaced by one that begins from the bucket.
    async fn catch_up(&mut self) -> Option<()> {
        if self.follower.log.ends().end < self.leader.log.ends().start {
            let follower = Replica::new();
            let (end, producers) = match self.agreed_history() {
                Some((reader, _)) => reader.producers_at_end().await.ok()?,
                None => {
                    let start = self.batch_boundary_from(self.leader.log.ends().start);
                    (start, self.whole.log.producers_before(start).unwrap())
                }
            };
            (end >= self.leader.log.ends().start).then_some(())?;
            follower.log.continue_from(end, producers).unwrap();
            follower.follow(&self.leader);
            assert_eq!(producers_of(&follower), producers_of(&self.whole));
            self.follower = follower;
            self.note("new replica");
        }
        self.follower.follow(&self.leader);
        Some(())
    }

    fn batch_boundary_from(&self, offset: Offset) -> Offset {
        let reaching = self.whole.batches(Offset(offset.0.saturating_sub(1)), offset);
        Batches(&reaching).last().map_or(offset, |batch| batch.unwrap().header.next_offset())
    }

    async fn elect(&mut self) {
        if self.rng.bool() && self.catch_up().await.is_none() {
            return;
        }
        let end = self.follower.log.ends().end;
        if self.cluster.remote().head().is_some_and(|head| head.end() > end) {
            self.note("unclean loss");
        }
        self.leader = std::mem::replace(&mut self.follower, Replica::new());
        self.whole.log.truncate(end).unwrap();
        self.cluster.committed.lock().leader_epoch.0 += 1;
        self.leader.log.lead(self.cluster.committed.lock().leader_epoch).unwrap();
        self.start_uploader();
    }

    async fn check_anywhere(&mut self) -> Result<()> {
        let (remote, local_start) = (self.cluster.remote(), self.leader.log.ends().start);
        let start = remote.start_in(&self.leader.log);
        if start < local_start {
            let from = Offset(self.rng.u64(start.0..local_start.0));
            let max_bytes = self.rng.usize(..600);
            self.check_read(&self.cluster.reader().unwrap(), from, max_bytes).await?;
            self.note("read");
        }
        if let Some((reader, end)) = self.agreed_history() {
            self.check_times(&reader, remote.start, end).await?;
            if !reader.manifest().await?.pages.is_empty() {
                self.note("page");
            }
        }
        Ok(())
    }

    /// Returns the offset after what it has read.
    async fn check_read(
        &self,
        reader: &RemoteReader,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Offset> {
        let read = reader.read(from, max_bytes).await?.expect("the history has the offset");
        assert_eq!(read.bytes, self.whole.batches(from, read.end), "from {from}");
        assert!(read.bytes.len() <= max_bytes || Batches(&read.bytes).count() == 1);
        assert_eq!(reader.epoch_at(from).await?, self.whole.log.epoch_at(from), "at {from}");
        let is_decided = read.end <= self.whole.log.ends().last_stable;
        if is_decided && self.agreed_history().is_some() {
            let mut aborted = Vec::from_iter(read.aborted.iter().map(|a| (a.producer, a.first)));
            aborted.sort();
            assert_eq!(aborted, self.whole.aborts(from, read.end), "from {from}");
        }
        Ok(read.end)
    }

    async fn check_times(
        &mut self,
        reader: &RemoteReader,
        start: Offset,
        end: Offset,
    ) -> Result<()> {
        let mut records = Vec::new();
        for batch in Batches(&self.whole.batches(start, end)) {
            let buffer = &mut Vec::new();
            let all = batch.unwrap().records(buffer).unwrap().map(Result::unwrap);
            records.extend(all.map(|r| (r.offset, r.timestamp.unwrap())).filter(|r| r.0 >= start));
        }
        assert_eq!(reader.latest_time().await?, records.iter().map(|record| record.1).max());
        let time = self.rng.choice(&records).map_or(Timestamp(0), |record| record.1);
        let found = reader
            .find_time(time, Offset(u64::MAX))
            .await?
            .map(|found| (found.offset, found.timestamp));
        assert_eq!(found, records.into_iter().find(|record| record.1 >= time));
        Ok(())
    }

    /// Without faults, all is uploaded, every orphan goes, and a node without a cache reads it all.
    async fn finish(&mut self) {
        self.tasks.shutdown().await;
        self.cluster.store.state.lock().rate = 0;
        (1..3).for_each(|producer| self.leader.end_transaction(producer, false));
        self.whole.follow(&self.leader);
        sleep(4 * WINDOW).await;
        self.cluster.upload_all(&self.leader).await;
        self.cluster.sweep_thoroughly().await;

        let (cold, end) = (self.cluster.copy(), self.leader.log.ends().end);
        let (reader, mut from) = (cold.reader().unwrap(), cold.remote().start);
        assert_eq!(cold.remote().uploaded_of(&self.leader.log), end);
        while from < end {
            from = self.check_read(&reader, from, usize::MAX).await.unwrap();
        }
        let mut named = Vec::new();
        reader.visit_spans(|span, _| named.push(span.nonce)).await.unwrap();
        for path in cold.store.paths().await {
            let is_named =
                crate::names::parse_upload(&path).is_some_and(|it| named.contains(&it.nonce));
            let is_upkeep = ["claims/", "points/"].iter().any(|it| path.as_ref().starts_with(it));
            assert!(is_named || is_upkeep, "{path} is an orphan");
        }
    }
}

fn producers_of(replica: &Replica) -> Vec<SnapshotEntry> {
    replica.log.producers()
}
