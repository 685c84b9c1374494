//! Bringing the directories and the open logs in line with the metadata.

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::ArcSwap;
use chiplog_cluster::{Command, Metadata, Observer};
use chiplog_log::{Error, Id, LeaderEpoch, Log, LogConfig, LogName, Store};
use chiplog_wire::{Code, text};
use uuid::Uuid;

use crate::Settings;
use crate::failure::Failure;
use crate::topics::{INTERNAL, Partition, Topic, Topics};

pub(crate) struct Reconciler {
    pub store: Store,
    pub settings: Arc<Settings>,
    /// Where requests find the result.
    pub topics: Arc<ArcSwap<Topics>>,
    pub started: bool,
}

impl Observer for Reconciler {
    fn observe(&mut self, metadata: &Metadata) -> Option<Command> {
        let before = self.topics.load_full();
        let mut finished = metadata.deleted.clone();
        let present: BTreeSet<_> = self.store.log_names().into_iter().collect();
        for name in &present {
            let wanted = metadata
                .topics
                .get(name.topic())
                .filter(|t| (name.partition() as usize) < t.partitions.len());
            let served = before
                .named(name.topic())
                .is_ok_and(|topic| wanted.is_some_and(|t| t.id == topic.metadata.id));
            if !served
                && let Err(error) =
                    self.clear(name, wanted.map(|topic| topic.id), &metadata.deleted)
            {
                tracing::error!("{error}");
                finished.clear();
            }
        }

        let topics = metadata.topics.iter().map(|(name, topic)| match before.named(name) {
            Ok(unchanged) if Arc::ptr_eq(&unchanged.metadata, topic) => unchanged.clone(),
            before => {
                Arc::new(self.open_topic(name, topic, &present, before.ok().map(|topic| &**topic)))
            }
        });
        let topics = Arc::new(before.succeeded_by(topics));
        self.topics.store(topics.clone());

        // After a crash the epochs have been raised already.
        let is_clean_start =
            !std::mem::replace(&mut self.started, true) && self.store.was_closed_cleanly();
        let mut logs = topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .filter_map(|partition| partition.log().ok()?);
        if is_clean_start && logs.any(|log| log.lost().is_some()) {
            return Some(Command::RaiseEpochs);
        }
        (!finished.is_empty()).then_some(Command::FinishDeletions(finished))
    }
}

impl Reconciler {
    /// Gets a directory out of the way unless it is the `wanted` topic's. Only a directory whose
    /// id is known to be `deleted` is removed.
    fn clear(
        &self,
        name: &LogName,
        wanted: Option<Id>,
        deleted: &BTreeSet<Id>,
    ) -> Result<(), Error> {
        match (self.store.topic_id(name), wanted) {
            (Ok(Some(found)), _) if deleted.contains(&found) => return self.store.remove(name),
            (Ok(Some(found)), Some(wanted)) if found == wanted => return Ok(()),
            // It is probably this partition's, damaged. Serving an empty log instead would hide that.
            (Ok(None) | Err(_), Some(_)) => return Ok(()),
            _ => {}
        }
        if let Some(path) = self.store.set_aside(name)? {
            tracing::warn!("{name} belongs to no topic of this broker; it is kept as {path:?}");
        }
        Ok(())
    }

    fn open_topic(
        &self,
        name: &str,
        topic: &Arc<chiplog_cluster::Topic>,
        present: &BTreeSet<LogName>,
        before: Option<&Topic>,
    ) -> Topic {
        let is_internal = INTERNAL.contains(&name);
        let mut config = self.settings.log_config(&topic.configs);
        // Consumers must be able to commit, and transactions to end, on a full disk.
        config.iter_mut().for_each(|config| config.essential = is_internal);
        let partitions = (0..).zip(&topic.partitions).map(|(index, partition)| {
            let (store, id, epoch) =
                (self.store.clone(), topic.id, LeaderEpoch(partition.leader_epoch));
            let (label, log_name, config) =
                (format!("{name}-{index}"), LogName::new(name, index), config.clone());
            let has_files = log_name.as_ref().is_ok_and(|name| present.contains(name));
            if !(has_files || is_internal || self.started) {
                tracing::warn!("{label} has no directory, and starts empty");
            }
            let open = move || {
                let log = log_name
                    .clone()
                    .and_then(|name| open_log(&store, &name, id, config.clone()?, epoch));
                log.inspect_err(|error| tracing::error!("{label} is offline: {error}"))
                    .map_err(|error| Failure::new(Code::KafkaStorageError, error))
            };
            let predecessor = before
                .and_then(|before| before.partitions.get(index as usize))
                .map(|partition| &**partition);
            Arc::new(if has_files || !is_internal {
                Partition::open(epoch, open)
            } else {
                Partition::dormant(epoch, open, predecessor)
            })
        });
        Topic {
            name: text(name).into(),
            id: Uuid::from_bytes(topic.id.0),
            metadata: topic.clone(),
            partitions: partitions.collect(),
        }
    }
}

fn open_log(
    store: &Store,
    name: &LogName,
    id: Id,
    config: LogConfig,
    epoch: LeaderEpoch,
) -> Result<Log, Error> {
    let log = store.log_with(name, Some(id), config)?;
    if let Err(stale) = log.lead(epoch) {
        // Only this broker has ever led it, so the epoch checkpoint or a batch is wrong.
        log.rebuild_epochs(epoch).and_then(|()| log.lead(epoch))?;
        tracing::warn!("{name}: {stale}; rebuilt its epoch checkpoint from the log");
    }
    Ok(log)
}
