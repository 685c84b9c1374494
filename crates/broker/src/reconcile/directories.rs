//! The slow work: opening the logs that this node is to have, and clearing away the others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use chiplog_cluster::{Command, Metadata, PartitionId, Replica};
use chiplog_log::{Error, LogName};

use super::{Reconciler, SLICE, begin, log_of, offline};
use crate::node::Node;
use crate::topics::{INTERNAL, Local, Opened};

/// Few on a slow disk, since roles wait meanwhile. The store opens eight at a time.
pub(super) const OPENED_TOGETHER: RangeInclusive<usize> = 8..=128;
/// Finished deletions are mere bookkeeping, and each report is a write on every node.
const REPORTED_TOGETHER: usize = 32;

impl Reconciler {
    /// Works out which directories are to go, and which logs are to be opened.
    pub(super) fn plan(&mut self, metadata: &Metadata) {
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
    pub(super) fn work(&mut self, metadata: &Metadata) -> bool {
        if let Some(name) = self.unwanted.pop() {
            let cleared = clear(&self.node, &name, metadata);
            self.has_leftovers |= cleared.inspect_err(|error| tracing::error!("{error}")).is_err();
            return true;
        }
        let (count, began) = (self.unopened.len().min(self.opened_together), Instant::now());
        let next = Vec::from_iter(self.unopened.drain(..count));
        self.open(next, metadata);
        let (fewest, most) = OPENED_TOGETHER.into_inner();
        let is_quick = count == self.opened_together && began.elapsed() < 4 * SLICE;
        self.opened_together = if is_quick { most.min(4 * count) } else { fewest };
        count > 0
    }

    fn open(&mut self, unopened: Vec<(PartitionId, bool)>, metadata: &Metadata) {
        let node = self.node.clone();
        let (mut ids, mut wanted) = (Vec::new(), Vec::new());
        for (id, is_replaced) in unopened {
            let Some((topic, _)) = metadata.partition(id) else { continue };
            let planned = log_of(&node, metadata, topic, id.index).and_then(|(name, config)| {
                if is_replaced {
                    self.make_way(id, &name)?;
                }
                Ok((name, Some(id.topic), config))
            });
            match planned {
                Ok(planned) => {
                    ids.push(id);
                    wanted.push(planned);
                }
                Err(error) => {
                    self.enter(id, Err(offline(format!("{}-{}", topic.name, id.index), error)))
                }
            }
        }
        let logs = node.store.open_logs(&wanted);
        for ((id, (name, topic_id, config)), log) in ids.into_iter().zip(wanted).zip(logs) {
            let log = match log {
                Err(_) if is_anothers(&node, &name, id) => clear(&node, &name, metadata)
                    .inspect_err(|_| self.has_leftovers = true)
                    .and_then(|()| node.store.open_log(&name, topic_id, config)),
                log => log,
            };
            self.has_lost |= log.as_ref().is_ok_and(|log| log.lost().is_some());
            self.enter(id, begin(&node, id, &name, log, metadata));
        }
    }

    /// A log is kept if it may be all that is left of some records.
    fn make_way(&mut self, id: PartitionId, name: &LogName) -> Result<(), Error> {
        let local = self.locals.remove(&id);
        match local.as_ref().and_then(|local| local.opened.get()) {
            Some(Ok(replica)) if !replica.is_evidence() => {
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

    pub(super) fn report_deletions(&self, metadata: &Metadata) {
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
