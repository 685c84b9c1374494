//! Bringing the replicas, the directories and what requests see in line with the metadata.
//!
//! Giving replicas their roles is quick, and a failover waits for it. Making and removing
//! directories is slow, so it is done a little at a time, with a look at the metadata in between.

mod directories;
mod snapshot;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_cluster::{Applied, Metadata, PartitionId, Replica};
use chiplog_log::{Error, Id, Log, LogConfig, LogName};
use chiplog_wire::Code;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::failure::Failure;
use crate::node::Node;
use crate::topics::{INTERNAL, Local, Opened};

/// How long the slow work goes on before the metadata is looked at again.
const SLICE: Duration = Duration::from_millis(100);

struct Reconciler {
    node: Arc<Node>,
    runtime: Handle,
    applied: Applied,
    locals: BTreeMap<PartitionId, Arc<Local>>,
    /// The topics whose logs have changed since the last snapshot.
    stale: BTreeSet<Id>,
    /// The directories that no replica here is to have.
    unwanted: Vec<LogName>,
    /// Each with whether it has a log that must make way for an empty one.
    unopened: VecDeque<(PartitionId, bool)>,
    /// Whether a directory that may be a deleted topic's is still there.
    has_leftovers: bool,
    /// Whether any log was found to have lost records when it was opened.
    has_lost: bool,
    /// How many logs to open in one go.
    opened_together: usize,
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
    let mut reconciler = Reconciler {
        node,
        runtime,
        applied: Applied::default(),
        locals: BTreeMap::new(),
        stale: BTreeSet::new(),
        unwanted: Vec::new(),
        unopened: VecDeque::new(),
        has_leftovers: false,
        has_lost: false,
        opened_together: *directories::OPENED_TOGETHER.start(),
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
            crate::deletion::follow(&self.node, &metadata);
            let differences = |metadata| self.node.topic_defaults.differences(metadata);
            if let Some(news) =
                differences(&metadata).filter(|now| differences(&before).as_ref() != Some(now))
            {
                tracing::warn!("{news}");
            }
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
        let has_regrouped = (&before.nodes, &before.defaults, &before.configs)
            != (&metadata.nodes, &metadata.defaults, &metadata.configs);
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

/// The name and the settings that the log of a partition, which `topic` must have, is opened with.
fn log_of(
    node: &Node,
    metadata: &Metadata,
    topic: &chiplog_cluster::Topic,
    index: u32,
) -> Result<(LogName, LogConfig), Error> {
    let (name, config) = (LogName::new(&topic.name, index)?, config_of(node, metadata, topic)?);
    Ok((name, for_partition(config, &topic.partitions[index as usize])))
}

fn config_of(
    node: &Node,
    metadata: &Metadata,
    topic: &chiplog_cluster::Topic,
) -> Result<LogConfig, Error> {
    let mut config = node.topic_defaults.log_config(&node.settings, metadata, &topic.configs)?;
    // Consumers must be able to commit, and transactions to end, on a full disk.
    config.essential = INTERNAL.contains(&&*topic.name);
    Ok(config)
}

fn for_partition(mut config: LogConfig, placed: &chiplog_cluster::Partition) -> LogConfig {
    config.replicated = placed.shared;
    config
}
