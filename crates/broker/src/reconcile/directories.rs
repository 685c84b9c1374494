//! The slow work: opening the logs that this node is to have, and clearing away the others.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_cluster::{Metadata, NodeId, PartitionId, replica};
use chiplog_log::internal::BrokerStore;
use chiplog_log::{Error, LogName};

use super::opener::{ReplicaOpener, report_offline};
use super::replicas::HostedReplicas;
use crate::metadata::INTERNAL;

/// How long the slow work goes on before the metadata is looked at again.
pub(super) const SLICE: Duration = Duration::from_millis(100);
/// Few on a slow disk, since roles wait meanwhile. The store opens eight at a time.
const OPENED_TOGETHER: RangeInclusive<usize> = 8..=128;

pub(super) struct DirectoryWork {
    node: NodeId,
    store: BrokerStore,
    opener: Arc<ReplicaOpener>,
    /// The directories that belong to no replica on this node.
    unwanted: Vec<LogName>,
    /// Each with whether it has a log that must be replaced by an empty one.
    unopened: VecDeque<(PartitionId, bool)>,
    /// How many logs to open in the next step.
    opened_together: usize,
    has_leftovers: bool,
    has_lost_records: bool,
}

impl DirectoryWork {
    pub fn new(node: NodeId, store: BrokerStore, opener: Arc<ReplicaOpener>) -> Self {
        Self {
            node,
            store,
            opener,
            unwanted: Vec::new(),
            unopened: VecDeque::new(),
            opened_together: *OPENED_TOGETHER.start(),
            has_leftovers: false,
            has_lost_records: false,
        }
    }

    pub fn is_done(&self) -> bool {
        self.unwanted.is_empty() && self.unopened.is_empty()
    }

    /// Whether a directory that may be a deleted topic's could not be removed.
    pub fn has_leftovers(&self) -> bool {
        self.has_leftovers
    }

    /// Whether any log was found to have lost records when it was opened.
    pub fn has_lost_records(&self) -> bool {
        self.has_lost_records
    }

    /// Works out which directories are to be removed, and which logs are to be opened.
    pub fn plan(&mut self, metadata: &Metadata, replicas: &mut HostedReplicas) {
        let (me, nodes, names) = (self.node, &metadata.nodes, self.store.log_names());
        let mut present: BTreeMap<_, _> =
            names.iter().map(|n| ((n.topic(), n.partition()), n)).collect();
        (self.unopened, self.has_leftovers) = (VecDeque::new(), false);
        for (id, topic, placed) in metadata.partitions().filter(|(.., p)| p.replicas.contains(&me))
        {
            let name = present.remove(&(&topic.name, id.index));
            match replicas.get(id).and_then(|hosted| hosted.opened()) {
                // An internal partition gets its files on first use, so the 49 that no group uses cost nothing.
                None if !(name.is_some() || placed.was_replicated)
                    && INTERNAL.contains(&&*topic.name) =>
                {
                    replicas.insert_dormant(id)
                }
                None => self.unopened.push_back((id, false)),
                Some(Ok(replica)) if !replica.is_to_be_replaced(nodes) => {}
                // An earlier topic's directory could not be removed at the last try.
                Some(Err(_))
                    if name.is_some_and(|name| self.is_of_another_topic(name, id, metadata)) =>
                {
                    self.unopened.push_back((id, false))
                }
                Some(Err(_)) if !replica::may_be_replaced(me, placed, nodes) => {}
                Some(_) => self.unopened.push_back((id, true)),
            }
        }
        self.unwanted = present.into_values().cloned().collect();
    }

    /// Removes one directory or opens some logs. Returns false if there is nothing to do.
    pub fn step(&mut self, metadata: &Metadata, replicas: &mut HostedReplicas) -> bool {
        if let Some(name) = self.unwanted.pop() {
            let cleared = self.clear(&name, metadata);
            self.has_leftovers |= cleared.inspect_err(|error| tracing::error!("{error}")).is_err();
            return true;
        }
        let (count, began) = (self.unopened.len().min(self.opened_together), Instant::now());
        let next = Vec::from_iter(self.unopened.drain(..count));
        self.open(next, metadata, replicas);
        let (fewest, most) = OPENED_TOGETHER.into_inner();
        let is_quick = count == self.opened_together && began.elapsed() < 4 * SLICE;
        self.opened_together = if is_quick { most.min(4 * count) } else { fewest };
        count > 0
    }

    fn open(
        &mut self,
        unopened: Vec<(PartitionId, bool)>,
        metadata: &Metadata,
        replicas: &mut HostedReplicas,
    ) {
        let (mut ids, mut wanted) = (Vec::new(), Vec::new());
        for (id, is_replaced) in unopened {
            let Some((topic, _)) = metadata.partition(id) else { continue };
            let planned =
                self.opener.describe_log(metadata, topic, id.index).and_then(|(name, config)| {
                    if is_replaced {
                        self.discard(id, &name, replicas)?;
                    }
                    Ok((name, Some(id.topic), config))
                });
            match planned {
                Ok(planned) => {
                    ids.push(id);
                    wanted.push(planned);
                }
                Err(error) => replicas
                    .insert(id, Err(report_offline(format!("{}-{}", topic.name, id.index), error))),
            }
        }
        let logs = self.store.open_logs(&wanted);
        for ((id, (name, topic_id, config)), log) in ids.into_iter().zip(wanted).zip(logs) {
            let log = match log {
                Err(_) if self.is_of_another_topic(&name, id, metadata) => self
                    .clear(&name, metadata)
                    .inspect_err(|_| self.has_leftovers = true)
                    .and_then(|()| self.store.open_log(&name, topic_id, config)),
                log => log,
            };
            self.has_lost_records |= log.as_ref().is_ok_and(|log| log.lost().is_some());
            replicas.insert(id, self.opener.replica_of(id, &name, log, metadata));
        }
    }

    /// Makes way for an empty log. The old log is set aside if it may be all that is left of some records.
    fn discard(
        &self,
        id: PartitionId,
        name: &LogName,
        replicas: &mut HostedReplicas,
    ) -> Result<(), Error> {
        let hosted = replicas.remove(id);
        match hosted.as_ref().and_then(|hosted| hosted.opened()) {
            Some(Ok(replica)) if !replica.may_hold_unique_records() => {
                tracing::info!("{name} is too far behind its leader, and is copied afresh");
                self.store.remove(name)
            }
            _ => self.store.set_aside(name).map(|kept| {
                kept.inspect(|path| {
                    tracing::warn!("{name} is copied afresh; its old directory is kept as {path:?}")
                });
            }),
        }
    }

    fn is_of_another_topic(&self, name: &LogName, id: PartitionId, metadata: &Metadata) -> bool {
        match self.store.topic_id(name) {
            Ok(found) => found.is_some_and(|found| found != id.topic),
            // A damaged file of a deleted topic must not keep its successor offline.
            Err(_) => self
                .store
                .recorded_topic_id(name)
                .is_some_and(|old| metadata.deleted.contains_key(&old)),
        }
    }

    /// Gets a directory out of the way. It is removed only if its topic is known to be deleted, or
    /// its partition to live on other nodes.
    fn clear(&self, name: &LogName, metadata: &Metadata) -> Result<(), Error> {
        let is_obsolete = |topic| {
            metadata.deleted.contains_key(&topic)
                || metadata.partition(PartitionId { topic, index: name.partition() }).is_some_and(
                    |(topic, placed)| topic.name == name.topic() && placed.was_replicated,
                )
        };
        if self.store.topic_id(name).is_ok_and(|id| id.is_some_and(is_obsolete)) {
            return self.store.remove(name);
        }
        if let Some(path) = self.store.set_aside(name)? {
            tracing::warn!(
                "{name} belongs to no topic of this broker; the directory is kept as {path:?}"
            );
        }
        Ok(())
    }
}
