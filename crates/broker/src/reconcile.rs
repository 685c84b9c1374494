//! Bringing the replicas, the directories and what requests see in line with the metadata.
//!
//! Giving replicas their roles is quick, and a failover waits for it. Making and removing
//! directories is slow, so it is done a little at a time, with a look at the metadata in between.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_cluster::{Applied, Command, Metadata, PartitionId, Replica};
use chiplog_log::{Error, Id, LeaderEpoch, Log, LogConfig, LogName};
use chiplog_wire::{Code, text};
use tokio::runtime::Handle;
use tokio::sync::watch;
use uuid::Uuid;

use crate::failure::Failure;
use crate::node::Node;
use crate::topics::{INTERNAL, Local, Opened, Partition, Topic};

/// How long the slow work goes on before the metadata is looked at again.
const SLICE: Duration = Duration::from_millis(100);
const OPENED_TOGETHER: usize = 128;
/// Finished deletions are mere bookkeeping, and each report is a write on every node.
const REPORTED_TOGETHER: usize = 32;

struct Reconciler {
    node: Arc<Node>,
    runtime: Handle,
    applied: Applied,
    locals: BTreeMap<PartitionId, Arc<Local>>,
    /// The topics whose logs have changed since the last snapshot.
    stale: BTreeSet<Id>,
    unwanted: Vec<LogName>,
    /// Each with whether it has a log that must make way for an empty one.
    unopened: VecDeque<(PartitionId, bool)>,
    /// Whether a directory that may be a deleted topic's is still there.
    has_leftovers: bool,
    has_lost: bool,
}

/// Runs until `stop` closes.
pub(crate) fn run(node: Arc<Node>, runtime: Handle, mut stop: watch::Receiver<()>) {
    let source = runtime.block_on(async {
        tokio::select! {
            source = node.member.metadata() => source.ok(),
            _ = stop.changed() => None,
        }
    });
    let Some(mut source) = source else { return };
    let (applied, locals, stale, unwanted, unopened) = Default::default();
    let (has_leftovers, has_lost) = (false, false);
    let mut reconciler = Reconciler {
        node,
        runtime,
        applied,
        locals,
        stale,
        unwanted,
        unopened,
        has_leftovers,
        has_lost,
    };
    while stop.has_changed().is_ok() {
        let applied = source.borrow_and_update().clone();
        if reconciler.step(applied) {
            reconciler.runtime.block_on(async {
                tokio::select! {
                    _ = source.changed() => {}
                    _ = stop.changed() => {}
                }
            });
        }
    }
}

impl Reconciler {
    /// Returns whether all is done.
    fn step(&mut self, applied: Applied) -> bool {
        let before = std::mem::replace(&mut self.applied, applied).metadata;
        let (metadata, index) = (self.applied.metadata.clone(), self.applied.index);
        let is_news = !Arc::ptr_eq(&before, &metadata);
        if is_news {
            self.assume_roles(&before, &metadata);
            self.plan(&metadata);
            // A new topic that is small appears with its logs.
            if self.stale.iter().any(|id| before.topics.contains_key(id))
                || before.nodes != metadata.nodes
            {
                self.publish(&metadata);
            }
        }
        self.node.member.progress().send_modify(|progress| progress.followed = index);

        let began = Instant::now();
        while began.elapsed() < SLICE && self.work(&metadata) {}
        if is_news || !self.stale.is_empty() {
            self.publish(&metadata);
        }
        let is_done = self.unwanted.is_empty() && self.unopened.is_empty();
        if is_done {
            let has_lost = self.has_lost;
            self.node
                .member
                .progress()
                .send_modify(|p| (p.settled, p.has_lost) = (index, has_lost));
            self.report_deletions(&metadata);
        }
        is_done
    }

    fn assume_roles(&mut self, before: &Metadata, metadata: &Metadata) {
        let has_regrouped = (&before.nodes, before.defaults, &before.configs)
            != (&metadata.nodes, metadata.defaults, &metadata.configs);
        let is_same = |id, topic| before.topics.get(id).is_some_and(|old| Arc::ptr_eq(old, topic));
        let changed =
            metadata.topics.iter().filter(|(id, topic)| has_regrouped || !is_same(id, topic));
        self.stale.extend(changed.map(|(&id, _)| id));

        let (node, now, mut configs) = (&self.node, Instant::now(), BTreeMap::new());
        self.locals.retain(|&id, local| {
            let found = metadata.partition(id).filter(|(_, p)| p.replicas.contains(&node.id));
            if found.is_some() && !self.stale.contains(&id.topic) {
                return true;
            }
            *local.is_sealed.lock() = true;
            if let Some(Ok(replica)) = local.opened.get().cloned() {
                let configured = found.map_or(Ok(()), |(topic, placed)| {
                    let config =
                        configs.entry(id.topic).or_insert_with(|| config_of(node, metadata, topic));
                    replica.log().configure(for_partition(config.clone()?, placed))
                });
                if let Err(error) = replica.assume(metadata, now).and(configured) {
                    *local = Arc::default();
                    local.opened.get_or_init(|| Err(offline(replica.log().name(), error)));
                }
            }
            found.is_some() && local.opened.get().is_some()
        });
    }

    fn plan(&mut self, metadata: &Metadata) {
        let (me, nodes, names) = (self.node.id, &metadata.nodes, self.node.store.log_names());
        let mut present: BTreeMap<_, _> =
            names.iter().map(|n| ((n.topic(), n.partition()), n)).collect();
        (self.unopened, self.has_leftovers) = (VecDeque::new(), false);
        for (id, topic, placed) in metadata.partitions().filter(|(.., p)| p.replicas.contains(&me))
        {
            let name = present.remove(&(&topic.name, id.index));
            match self.locals.get(&id).and_then(|local| local.opened.get()) {
                // Its first use makes its files. So fifty cost nothing when a group needs one.
                None if !(name.is_some() || placed.shared) && INTERNAL.contains(&&*topic.name) => {
                    _ = self.locals.entry(id).or_default()
                }
                None => self.unopened.push_back((id, false)),
                Some(Ok(replica)) if !replica.is_to_be_replaced(nodes) => {}
                // An earlier topic's directory could not be removed at the last try.
                Some(Err(_)) if name.is_some_and(|name| is_anothers(&self.node, name, id)) => {
                    self.unopened.push_back((id, false))
                }
                Some(Err(_)) if !Replica::may_be_replaced(me, placed, nodes) => {}
                Some(_) => self.unopened.push_back((id, true)),
            }
        }
        self.unwanted = present.into_values().cloned().collect();
    }

    /// Does the next of the slow things. Returns false if there is none.
    fn work(&mut self, metadata: &Metadata) -> bool {
        if let Some(name) = self.unwanted.pop() {
            let cleared = clear(&self.node, &name, metadata);
            self.has_leftovers |= cleared.inspect_err(|error| tracing::error!("{error}")).is_err();
            return true;
        }
        let (node, count) = (self.node.clone(), self.unopened.len().min(OPENED_TOGETHER));
        let (mut ids, mut wanted) = (Vec::new(), Vec::new());
        for (id, is_replaced) in Vec::from_iter(self.unopened.drain(..count)) {
            let Some((topic, placed)) = metadata.partition(id) else { continue };
            let planned = LogName::new(&topic.name, id.index).and_then(|name| {
                is_replaced.then(|| self.make_way(id, &name)).transpose()?;
                Ok((
                    name,
                    Some(id.topic),
                    for_partition(config_of(&node, metadata, topic)?, placed),
                ))
            });
            match planned {
                Ok(planned) => _ = (ids.push(id), wanted.push(planned)),
                Err(error) => {
                    self.enter(id, Err(offline(format!("{}-{}", topic.name, id.index), error)))
                }
            }
        }
        let logs = node.store.logs_with(&wanted);
        for ((id, (name, topic_id, config)), log) in ids.into_iter().zip(wanted).zip(logs) {
            let log = match log {
                Err(_) if is_anothers(&node, &name, id) => clear(&node, &name, metadata)
                    .inspect_err(|_| self.has_leftovers = true)
                    .and_then(|()| node.store.log_with(&name, topic_id, config)),
                log => log,
            };
            self.has_lost |= log.as_ref().is_ok_and(|log| log.lost().is_some());
            self.enter(id, begin(&node, id, &name, log, metadata));
        }
        count > 0
    }

    /// A damaged log is kept, since it may be all that is left of some records.
    fn make_way(&mut self, id: PartitionId, name: &LogName) -> Result<(), Error> {
        let local = self.locals.remove(&id);
        match local.as_ref().and_then(|local| local.opened.get()) {
            Some(Ok(replica)) if replica.log().failure().is_none() => {
                tracing::info!("{name} is too far behind its leader, and is copied afresh");
                self.node.store.remove(name)
            }
            _ => self.node.store.set_aside(name).map(|kept| {
                kept.inspect(|path| {
                    tracing::warn!("{name} is copied afresh; what it had is kept as {path:?}")
                });
            }),
        }
    }

    fn enter(&mut self, id: PartitionId, opened: Opened) {
        let local = Local::default();
        local.opened.get_or_init(|| opened);
        self.locals.insert(id, Arc::new(local));
        self.stale.insert(id.topic);
    }

    fn publish(&mut self, metadata: &Arc<Metadata>) {
        let (before, stale) = (self.node.topics.load_full(), std::mem::take(&mut self.stale));
        let topics = metadata.topics.values().map(|topic| {
            let served = before.with_id(Uuid::from_bytes(topic.id.0)).ok();
            let served = served.filter(|_| !stale.contains(&topic.id)).cloned();
            served.unwrap_or_else(|| Arc::new(self.serve(topic, metadata)))
        });
        self.node.publish(before.succeeded_by(metadata.clone(), topics.collect()));
    }

    fn serve(&self, topic: &Arc<chiplog_cluster::Topic>, metadata: &Arc<Metadata>) -> Topic {
        let partitions = (0..).zip(&topic.partitions).map(|(index, placed)| {
            let (id, leader) =
                (PartitionId { topic: topic.id, index }, placed.live_leader(&metadata.nodes));
            let local = self.locals.get(&id).cloned();
            let is_dormant = local.as_ref().is_some_and(|local| local.opened.get().is_none());
            Arc::new(Partition {
                epoch: LeaderEpoch(placed.epoch),
                leader,
                lease: (leader == Some(self.node.id)).then(|| self.node.member.lease().clone()),
                is_shared: placed.replicas.len() > 1,
                has_enough: placed.in_sync.len() >= metadata.min_in_sync(topic, placed),
                local,
                open: (is_dormant && !placed.shared).then(|| self.waker(id, topic, metadata)),
            })
        });
        Topic {
            name: text(&topic.name).into(),
            id: Uuid::from_bytes(topic.id.0),
            metadata: topic.clone(),
            partitions: partitions.collect(),
        }
    }

    fn waker(
        &self,
        id: PartitionId,
        topic: &Arc<chiplog_cluster::Topic>,
        metadata: &Arc<Metadata>,
    ) -> Box<dyn Fn() -> Opened + Send + Sync> {
        let (node, topic, metadata) = (Arc::downgrade(&self.node), topic.clone(), metadata.clone());
        Box::new(move || {
            let node = node.upgrade().ok_or(Code::NotLeaderOrFollower)?;
            let name = LogName::new(&topic.name, id.index)?;
            let log =
                node.store.log_with(&name, Some(id.topic), config_of(&node, &metadata, &topic)?);
            begin(&node, id, &name, log, &metadata)
        })
    }

    fn report_deletions(&self, metadata: &Metadata) {
        let ours = metadata.deleted.iter().filter(|(_, nodes)| nodes.contains(&self.node.id));
        let (topics, node): (BTreeSet<_>, _) =
            (ours.map(|(&id, _)| id).collect(), self.node.clone());
        if topics.len() >= REPORTED_TOGETHER && !self.has_leftovers {
            let finish = Command::FinishDeletions { node: node.id, topics };
            // If it is lost, the next change reports it again.
            self.runtime.spawn(async move { node.member.propose(vec![finish]).await.ok() });
        }
    }
}

fn begin(
    node: &Node,
    id: PartitionId,
    name: &LogName,
    log: Result<Log, Error>,
    metadata: &Metadata,
) -> Opened {
    let replica = log.map(|log| Replica::new(id, node.id, log));
    let replica = replica.and_then(|r| r.assume(metadata, Instant::now()).map(|()| Arc::new(r)));
    replica.map_err(|error| offline(name, error))
}

fn offline(name: impl std::fmt::Display, error: Error) -> Failure {
    tracing::error!("{name} is offline: {error}");
    Failure::new(Code::KafkaStorageError, error)
}

fn is_anothers(node: &Node, name: &LogName, id: PartitionId) -> bool {
    node.store.topic_id(name).is_ok_and(|found| found.is_some_and(|found| found != id.topic))
}

/// Gets a directory out of the way. It is removed only if its topic is known to be deleted, or
/// its partition to live on other nodes.
fn clear(node: &Node, name: &LogName, metadata: &Metadata) -> Result<(), Error> {
    let is_over = |topic| {
        metadata.deleted.contains_key(&topic)
            || metadata
                .partition(PartitionId { topic, index: name.partition() })
                .is_some_and(|(topic, placed)| topic.name == name.topic() && placed.shared)
    };
    if node.store.topic_id(name).is_ok_and(|id| id.is_some_and(is_over)) {
        return node.store.remove(name);
    }
    if let Some(path) = node.store.set_aside(name)? {
        tracing::warn!("{name} belongs to no topic of this broker; it is kept as {path:?}");
    }
    Ok(())
}

fn config_of(
    node: &Node,
    metadata: &Metadata,
    topic: &chiplog_cluster::Topic,
) -> Result<LogConfig, Error> {
    let mut config = node.settings.log_config(&metadata.configs_with(&topic.configs))?;
    // Consumers must be able to commit, and transactions to end, on a full disk.
    config.essential = INTERNAL.contains(&&*topic.name);
    Ok(config)
}

fn for_partition(mut config: LogConfig, placed: &chiplog_cluster::Partition) -> LogConfig {
    config.replicated = placed.shared;
    config
}
