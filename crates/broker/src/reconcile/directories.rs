//! The slow work: opening the logs that this node is to have, and clearing away the others.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_cluster::{Metadata, NodeId, PartitionId, replica};
use chiplog_log::internal::{LogDir, LogDirs, ParkedLog};
use chiplog_log::{Error, LogConfig, LogName};

use super::changes::Touched;
use super::opener::{ReplicaOpener, report_offline};
use super::replicas::HostedReplicas;
use crate::metadata::INTERNAL;

/// How long the slow work goes on before the metadata is looked at again.
pub(super) const SLICE: Duration = Duration::from_millis(100);
/// Few on a slow disk, since roles wait meanwhile. The store opens eight at a time.
const OPENED_TOGETHER: RangeInclusive<usize> = 8..=128;

pub(super) struct DirectoryWork {
    node: NodeId,
    dirs: LogDirs,
    opener: Arc<ReplicaOpener>,
    /// The directories that belong to no replica on this node.
    unwanted: BTreeSet<LogName>,
    /// Those of them that wait for their disk to answer.
    put_off: BTreeSet<LogName>,
    /// Each with whether it has a log that must be replaced by an empty one.
    unopened: BTreeMap<PartitionId, bool>,
    /// The replicas that are offline, which each plan looks at again.
    offline: BTreeSet<PartitionId>,
    has_planned: bool,
    /// How many more logs are opened although they could be parked.
    preopenings_left: usize,
    /// How many logs to open in the next step.
    opened_together: usize,
    has_leftovers: bool,
    has_lost_records: bool,
}

impl DirectoryWork {
    pub fn new(
        node: NodeId,
        dirs: LogDirs,
        opener: Arc<ReplicaOpener>,
        most_preopened: usize,
    ) -> Self {
        Self {
            node,
            dirs,
            opener,
            unwanted: BTreeSet::new(),
            put_off: BTreeSet::new(),
            unopened: BTreeMap::new(),
            offline: BTreeSet::new(),
            has_planned: false,
            preopenings_left: most_preopened,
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
        self.has_leftovers || self.has_put_off_work()
    }

    pub fn has_put_off_work(&self) -> bool {
        !self.put_off.is_empty()
    }

    /// Takes up the work that was put off, where the disk has answered.
    pub fn resume(&mut self) {
        let is_due = |name: &LogName| !self.dirs.dir_of(name).is_some_and(LogDir::is_held_up);
        self.unwanted.extend(self.put_off.extract_if(.., is_due));
    }

    /// Whether any log was found to have lost records when it was opened.
    pub fn has_lost_records(&self) -> bool {
        self.has_lost_records
    }

    /// Works out which directories are to be removed, and which logs are to be opened. The first
    /// plan looks at every directory, and so does one after a directory could not be removed.
    pub fn plan(
        &mut self,
        touched: &[Touched<'_>],
        metadata: &Metadata,
        replicas: &mut HostedReplicas,
    ) {
        let everything;
        let touched =
            if mem::take(&mut self.has_leftovers) | !mem::replace(&mut self.has_planned, true) {
                (self.unwanted, self.unopened) =
                    (BTreeSet::from_iter(self.dirs.log_names()), BTreeMap::new());
                everything = Vec::from_iter(metadata.topics.values().map(Touched::all_of));
                &everything
            } else {
                touched
            };
        let offline = mem::take(&mut self.offline).into_iter();
        let offline = offline.filter_map(|id| Touched::find(metadata, id));
        for some in touched.iter().chain(&Vec::from_iter(offline)) {
            let (opener, topic) = (self.opener.clone(), some.topic);
            let config = LazyCell::new(|| opener.topic_config(metadata, topic).ok().map(Arc::new));
            some.ids().for_each(|id| {
                self.plan_one(id, &topic.name, || config.clone(), metadata, replicas)
            });
        }
    }

    fn plan_one(
        &mut self,
        id: PartitionId,
        topic: &str,
        config: impl FnOnce() -> Option<Arc<LogConfig>>,
        metadata: &Metadata,
        replicas: &mut HostedReplicas,
    ) {
        let (me, nodes) = (self.node, &metadata.nodes);
        let name = LogName::new(topic, id.index).ok().filter(|name| self.dirs.has_log(name));
        let was_planned = self.unopened.remove(&id).is_some();
        let Some((_, placed)) = metadata.partition(id).filter(|(_, p)| p.replicas.contains(&me))
        else {
            return self.unwanted.extend(name);
        };
        name.as_ref().map(|name| self.unwanted.remove(name) | self.put_off.remove(name));
        if replicas.is_stalled(id) {
            return;
        }
        let opened = replicas.get(id).and_then(|hosted| hosted.opened());
        self.offline.extend(opened.is_some_and(|opened| opened.is_err()).then_some(id));
        let is_replaced = match opened {
            // An internal partition gets its files on first use, so the 49 that no group uses cost nothing.
            None if !(name.is_some() || placed.was_replicated) && INTERNAL.contains(&topic) => {
                return replicas.insert_dormant(id, None);
            }
            None => {
                let may_wait = !(was_planned || placed.was_replicated || placed.remote.is_some());
                let parked =
                    name.filter(|_| may_wait).and_then(|name| self.park(&name, id, config()?));
                if parked.is_some() {
                    return replicas.insert_dormant(id, parked);
                }
                false
            }
            Some(Ok(replica)) if !replica.is_to_be_replaced(nodes) => return,
            // An earlier topic's directory could not be removed at the last try.
            Some(Err(_))
                if name.is_some_and(|name| self.is_of_another_topic(&name, id, metadata)) =>
            {
                false
            }
            Some(Err(_)) if !replica::may_be_replaced(me, placed, nodes) => return,
            Some(_) => true,
        };
        self.unopened.insert(id, is_replaced);
    }

    /// `None` if the log is to be opened now.
    fn park(
        &mut self,
        name: &LogName,
        id: PartitionId,
        config: Arc<LogConfig>,
    ) -> Option<ParkedLog> {
        if self.preopenings_left > 0 {
            self.preopenings_left -= 1;
            return None;
        }
        self.dirs.park(name, id.topic, &config)
    }

    /// Removes one directory or opens some logs. Returns false if there is nothing to do.
    pub fn step(&mut self, metadata: &Metadata, replicas: &mut HostedReplicas) -> bool {
        if let Some(name) = self.unwanted.pop_last() {
            if self.dirs.dir_of(&name).is_some_and(LogDir::is_held_up) {
                self.put_off.insert(name);
                return true;
            }
            let cleared = self.clear(&name, metadata);
            self.has_leftovers |= cleared.inspect_err(|error| tracing::error!("{error}")).is_err();
            return true;
        }
        let (count, began) = (self.unopened.len().min(self.opened_together), Instant::now());
        let next = Vec::from_iter((0..count).filter_map(|_| self.unopened.pop_first()));
        self.open(&next, metadata, replicas);
        let is_offline = |id: &PartitionId| {
            replicas.get(*id).and_then(|hosted| hosted.opened()).is_some_and(|r| r.is_err())
        };
        self.offline.extend(next.into_iter().map(|(id, _)| id).filter(is_offline));
        let (fewest, most) = OPENED_TOGETHER.into_inner();
        let is_quick = count == self.opened_together && began.elapsed() < 4 * SLICE;
        self.opened_together = if is_quick { most.min(4 * count) } else { fewest };
        count > 0
    }

    fn open(
        &mut self,
        unopened: &[(PartitionId, bool)],
        metadata: &Metadata,
        replicas: &mut HostedReplicas,
    ) {
        let (mut ids, mut wanted) = (Vec::new(), Vec::new());
        for &(id, is_replaced) in unopened {
            let Some((topic, _)) = metadata.partition(id) else { continue };
            let planned =
                self.opener.describe_log(metadata, topic, id.index).and_then(|(name, config)| {
                    if is_replaced {
                        self.discard(id, &name, replicas)?;
                    }
                    self.dirs.finish_move(&name);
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
        let logs = self.dirs.open_logs(&wanted);
        for ((id, (name, topic_id, config)), log) in ids.into_iter().zip(wanted).zip(logs) {
            let log = match log {
                Err(_) if self.is_of_another_topic(&name, id, metadata) => self
                    .clear(&name, metadata)
                    .inspect_err(|_| self.has_leftovers = true)
                    .and_then(|()| self.dirs.open_log(&name, topic_id, config)),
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
                self.dirs.remove(name)
            }
            _ => self.dirs.set_aside(name).map(|kept| {
                kept.inspect(|path| {
                    tracing::warn!("{name} is copied afresh; its old directory is kept as {path:?}")
                });
            }),
        }
    }

    fn is_of_another_topic(&self, name: &LogName, id: PartitionId, metadata: &Metadata) -> bool {
        match self.dirs.topic_id(name) {
            Ok(found) => found.is_some_and(|found| found != id.topic),
            // A damaged file of a deleted topic must not keep its successor offline.
            Err(_) => self
                .dirs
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
        if self.dirs.topic_id(name).is_ok_and(|id| id.is_some_and(is_obsolete)) {
            return self.dirs.remove(name);
        }
        if let Some(path) = self.dirs.set_aside(name)? {
            tracing::warn!(
                "{name} belongs to no topic of this broker; the directory is kept as {path:?}"
            );
        }
        Ok(())
    }
}
