//! Restoring the cluster from its bucket beside the running one, and what must hold of the result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::faulty::FaultyStore;
use chiplog_bucket::{Error, Platform, PointId, Points};
use chiplog_coordinator::{Groups, Shard};
use chiplog_log::internal::simulation::{self, Machine};
use chiplog_log::internal::{Id, PartitionLog};
use chiplog_log::{LogName, Offset, Start, StoreOptions, Timestamp};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::time::sleep;

use super::history::{Entry, Flaw, entry};
use super::process::config;
use super::tiering::{URL, catalog_of};
use super::tiers::rejoin;
use super::world::{COMMITS, COMPACTED, ORDERS, PLAIN, STATES, World};
use crate::points::PointState;
use crate::restore::{ClusterRestore, Findings, LogOpener, usable};
use crate::{Metadata, NodeId, PartitionId};

/// The topic that is restored into the running cluster.
pub const RESTORED: Id = Id([9; 16]);

#[derive(Default)]
pub struct Restores {
    /// They are checked at the end, when all is known that clients were shown.
    pictures: BTreeMap<Option<PointId>, Picture>,
    /// Whether a restore of that topic has named split transactions.
    pub topic_may_split: Arc<Mutex<bool>>,
    /// The objects that audits have missed.
    pub audited: Arc<Mutex<Vec<Error>>>,
}

/// What a restore has given.
#[derive(Default)]
struct Picture {
    /// Each partition's committed records, and where it ended at the point.
    logs: Vec<(PartitionId, BTreeMap<Offset, Entry>, Offset)>,
    may_split: bool,
}

impl Picture {
    fn add(&mut self, source: PartitionId, log: &PartitionLog, end: Offset) {
        assert_eq!(
            log.ends().last_stable,
            log.ends().end,
            "{} has an open transaction",
            log.name()
        );
        let records = log.read(Start::Oldest).committed().map(|record| entry(record.unwrap()));
        self.logs.push((source, records.collect(), end));
    }

    fn of(&self, id: PartitionId) -> impl Iterator<Item = (&BTreeMap<Offset, Entry>, Offset)> {
        self.logs.iter().filter(move |log| log.0 == id).map(|(_, records, end)| (records, *end))
    }

    fn check(&self, world: &World) -> Result<(), &'static str> {
        for id in [PLAIN, COMPACTED] {
            let is_right =
                |(records, end)| world.histories[&id].is_shown_by(records, end, id == COMPACTED);
            self.of(id).all(is_right).then_some(()).ok_or("has other records than were shown")?;
        }
        let numbers = |(records, _): (&BTreeMap<_, Entry>, _)| {
            let number = |(key, _): &Entry| str::from_utf8(key).unwrap().parse::<usize>().unwrap();
            Vec::from_iter(records.values().map(number))
        };
        let orders =
            BTreeSet::from_iter(ORDERS.into_iter().flat_map(|id| self.of(id)).map(numbers));
        if orders.iter().flatten().any(|&number| world.transactor.has_aborted(number)) {
            return Err("shows an aborted transaction");
        } else if orders.len() > 1 && !self.may_split {
            return Err("has a part of a transaction, and does not say so");
        }
        let mut groups = Groups::default();
        for (key, value) in self.of(COMMITS).flat_map(|(records, _)| records.values()) {
            groups.replay(key, value.as_deref(), None, Timestamp(0)).unwrap();
        }
        let end = self.of(PLAIN).map(|(_, end)| end.0 as i64).next();
        let is_within = groups.stored_offsets().iter().all(|it| Some(it.position.offset) <= end);
        is_within.then_some(()).ok_or("has a committed offset beyond its data")
    }
}

impl Restores {
    /// For each replica at the end, with both of its tiers.
    pub fn add_topic(&mut self, id: PartitionId, log: &PartitionLog, metadata: &Metadata) {
        if let Some((topic, placed)) = metadata.partition(id).filter(|_| id.topic == RESTORED) {
            let picture = self.pictures.entry(None).or_default();
            picture.add(
                PartitionId { topic: topic.ancestors()[0], ..id },
                log,
                Offset(placed.inherited),
            );
            picture.may_split = *self.topic_may_split.lock();
        }
    }

    pub fn tally(&self) -> [u64; 2] {
        [false, true].map(|kind| {
            self.pictures.keys().flatten().filter(|it| it.is_partial == kind).count() as u64
        })
    }
}

impl World {
    pub fn restore_now_and_then(&mut self) -> Result<(), Flaw> {
        if !self.setup.has_bucket || !self.once_in(60) {
            return Ok(());
        }
        let points = self.points_in_window();
        let point = if self.rng.bool() { points.last() } else { self.rng.choice(&points) };
        match point {
            Some(&point) if self.once_in(4) => self.restore_without_an_object(point),
            Some(&point) => self.restore(point).map(drop),
            None => Ok(()),
        }
    }

    /// The last point must come to have everything, and every point in the window must be right.
    pub fn conclude_restores(&mut self) -> Result<(), Flaw> {
        let has_everything = |world: &mut Self| {
            let Some(&newest) = world.points_in_window().last() else { return Ok(false) };
            let (restored, read_to) = (world.restore(newest)?, world.histories[&PLAIN].read_to);
            let picture = &world.restores.pictures[&Some(restored)];
            Ok(!restored.is_partial && picture.of(PLAIN).any(|(_, end)| end == read_to))
        };
        if let Some(loss) = self.restores.audited.lock().first() {
            return Err(Flaw::Record(format!("an audit has found that {loss}")));
        }
        let is_purging =
            |world: &Self| world.latest.metadata.restorable.values().any(|it| it.is_purging);
        for _ in 0..100 {
            if !self.setup.has_bucket || (!is_purging(self) && has_everything(self)?) {
                self.check_purge()?;
                self.points_in_window()
                    .into_iter()
                    .try_for_each(|it| self.restore(it).map(drop))?;
                return self.restores.pictures.iter().try_for_each(|(point, picture)| {
                    picture
                        .check(self)
                        .map_err(|flaw| Flaw::Record(format!("the restore of {point:?} {flaw}")))
                });
            }
            self.wait(Duration::from_secs(3))?;
        }
        Err(Flaw::Stuck("never: a restore point has everything".into()))
    }

    /// The bucket as it is now, without faults.
    fn bucket_now(&self) -> FaultyStore {
        FaultyStore { inner: self.bucket.inner.clone(), ..FaultyStore::new(0) }
    }

    fn points_in_window(&self) -> Vec<PointId> {
        let catalog = catalog_of(&self.bucket_now());
        let points = block_on(Points(catalog.objects()).list()).unwrap().points;
        // A sweep may have given up more than the nodes have learnt of.
        let processes = self.nodes.iter().filter_map(|node| node.process.as_ref());
        let known = processes
            .map(|it| it.broker.member.applied_metadata())
            .chain([self.latest.metadata.clone()]);
        let oldest = known.filter_map(|metadata| metadata.ownership_of(URL).oldest_point()).max();
        usable(&points).iter().copied().filter(|&point| Some(point) >= oldest).collect()
    }

    fn check_purge(&self) -> Result<(), Flaw> {
        let Metadata { deleted, restorable, .. } = &*self.latest.metadata;
        let catalog = catalog_of(&self.bucket_now());
        let is_purged = deleted.contains_key(&RESTORED) && !restorable.contains_key(&RESTORED);
        let has_it = |&point: &PointId| {
            let state = block_on(PointState::load(catalog.objects(), point)).unwrap();
            state.metadata.topics.contains_key(&RESTORED)
        };
        match self.points_in_window().into_iter().filter(|_| is_purged).find(has_it) {
            Some(point) => Err(Flaw::Record(format!("{point:?} has a topic that was purged"))),
            None => Ok(()),
        }
    }

    /// In a copy of the bucket that has lost records, a restore is right or is refused. If it is
    /// refused, one that accepts losses succeeds, and names a partition.
    fn restore_without_an_object(&mut self, point: PointId) -> Result<(), Flaw> {
        let bucket = FaultyStore { inner: self.bucket.inner.fork().into(), ..FaultyStore::new(0) };
        let has_records =
            |path: &Path| ["packs", "topics"].iter().any(|it| path.as_ref().starts_with(it));
        let paths = Vec::from_iter(block_on(bucket.paths()).into_iter().filter(has_records));
        let Some(lost) = self.rng.choice(paths) else { return Ok(()) };
        block_on(bucket.inner.delete(&lost)).unwrap();
        let flaw = |what: String| Flaw::Record(format!("{point:?} without {lost} {what}"));
        let refusal = match self.plan(&bucket, point, false) {
            Ok(restore) => return self.carry_out(&restore, &bucket).map(drop),
            Err(refusal) => refusal,
        };
        let findings = self.plan(&bucket, point, true).and_then(|restore| {
            let metadata = restore.metadata_for(NodeId(0));
            make_logs(&restore, &metadata, self.clock().max(point.time))
                .map(|(findings, _)| findings)
        });
        match findings
            .map_err(|error| flaw(format!("is of no use: {error}")))?
            .damaged_partitions
            .len()
        {
            0 => Err(flaw(format!("names no loss, but was refused: {refusal}"))),
            _ => Ok(()),
        }
    }

    fn plan(
        &self,
        bucket: &FaultyStore,
        point: PointId,
        accepts_losses: bool,
    ) -> Result<ClusterRestore, Error> {
        let operator = Arc::new(Operator(self.clock().max(point.time)));
        block_on(ClusterRestore::plan(
            catalog_of(bucket),
            operator,
            Some(point.time),
            accepts_losses,
        ))
    }

    /// Restores to the time of `point`, and returns the point that this chooses.
    fn restore(&mut self, point: PointId) -> Result<PointId, Flaw> {
        let bucket = self.bucket_now();
        let restore =
            self.plan(&bucket, point, false).map_err(|error| unrestorable(point, error))?;
        self.carry_out(&restore, &bucket)
    }

    fn carry_out(
        &mut self,
        restore: &ClusterRestore,
        bucket: &FaultyStore,
    ) -> Result<PointId, Flaw> {
        let (point, now) = (restore.point(), self.clock().max(restore.point().time));
        let (metadata, mut picture) = (restore.metadata_for(NodeId(0)), Picture::default());
        let (findings, open) =
            make_logs(restore, &metadata, now).map_err(|error| unrestorable(point, error))?;
        picture.may_split = !findings.split_transactions.is_empty();
        assert!(point.is_partial || !picture.may_split);
        for (id, topic, placed) in metadata.partitions().filter(|(id, ..)| *id != STATES) {
            let log = rejoin(&open(topic, id.index).unwrap(), &placed.remote_log(), bucket, now)?;
            picture.add(id, &log, restore.state().copies[&id].end());
        }
        self.restores.pictures.insert(Some(point), picture);
        Ok(point)
    }
}

fn unrestorable(point: PointId, error: Error) -> Flaw {
    Flaw::Record(format!("{point:?} cannot be restored: {error}"))
}

/// Makes them on a new disk. Also returns the way to them.
fn make_logs(
    restore: &ClusterRestore,
    metadata: &Metadata,
    now: Timestamp,
) -> Result<(Findings, LogOpener), Error> {
    let store = Machine::new(now).open(StoreOptions::default()).unwrap();
    let open: LogOpener = {
        let (store, metadata) = (store.clone(), metadata.clone());
        Arc::new(move |topic, index| {
            let name = LogName::new(&topic.name, index)?;
            store.open_log(&name, Some(topic.id), config(&metadata, topic, false))
        })
    };
    let keep_committing = async {
        loop {
            simulation::commit(&store);
            sleep(Duration::from_millis(20)).await;
        }
    };
    let findings = block_on(async {
        tokio::select! {
            biased;
            made = restore.make_logs(metadata, open.clone(), || ()) => made,
            () = keep_committing => unreachable!(),
        }
    });
    Ok((findings?, open))
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(work)
}

/// The machine of whoever restores, with the time that it shows.
struct Operator(Timestamp);

impl Platform for Operator {
    fn run_on_disk(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        async { work() }.boxed()
    }

    fn time(&self) -> Timestamp {
        self.0
    }

    fn random(&self) -> Id {
        unreachable!("a restore that takes nothing over names nothing")
    }
}
