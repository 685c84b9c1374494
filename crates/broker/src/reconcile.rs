//! Bringing the directories and the open logs in line with the metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arc_swap::ArcSwap;
use chiplog_cluster::{Command, Metadata, Observer};
use chiplog_log::{Error, Id, LeaderEpoch, Log, LogConfig, LogName, Store};
use chiplog_wire::{Code, text};
use uuid::Uuid;

use crate::Settings;
use crate::failure::Failure;
use crate::topics::{INTERNAL, Partition, Topic, Topics};

type Opened = BTreeMap<LogName, Result<Log, Error>>;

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
            if wanted.is_none()
                && let Err(error) = self.clear(name, &metadata.deleted)
            {
                tracing::error!("{error}");
                finished.clear();
            }
        }

        let unchanged = |name: &str, topic| {
            before.named(name).ok().filter(|served| Arc::ptr_eq(&served.metadata, topic))
        };
        let changed =
            metadata.topics.iter().filter(|(name, topic)| unchanged(name, topic).is_none());
        let mut opened = self.open_logs(&Vec::from_iter(changed), &present, &metadata.deleted);
        if opened.values().any(Result::is_err) {
            finished.clear();
        }
        let topics = metadata.topics.iter().map(|(name, topic)| {
            unchanged(name, topic).cloned().unwrap_or_else(|| {
                let before = before.named(name).ok().map(|topic| &**topic);
                Arc::new(self.serve_topic(name, topic, &mut opened, before))
            })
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
    /// Gets a directory out of the way. Only one whose id is known to be `deleted` is removed.
    fn clear(&self, name: &LogName, deleted: &BTreeSet<Id>) -> Result<(), Error> {
        if self.store.topic_id(name).is_ok_and(|id| id.is_some_and(|id| deleted.contains(&id))) {
            return self.store.remove(name);
        }
        if let Some(path) = self.store.set_aside(name)? {
            tracing::warn!("{name} belongs to no topic of this broker; it is kept as {path:?}");
        }
        Ok(())
    }

    /// Opens the logs of the topics that have changed, together. An internal topic gets no new ones.
    fn open_logs(
        &self,
        changed: &[(&String, &Arc<chiplog_cluster::Topic>)],
        present: &BTreeSet<LogName>,
        deleted: &BTreeSet<Id>,
    ) -> Opened {
        let mut wanted = Vec::new();
        for (topic_name, topic) in changed {
            let Ok(config) = self.config_of(topic_name, topic) else { continue };
            let names = (0..topic.partitions.len() as u32)
                .filter_map(|index| LogName::new(topic_name, index).ok());
            for name in names.filter(|name| present.contains(name) || !config.essential) {
                if !(self.started || present.contains(&name)) {
                    tracing::warn!("{name} has no directory, and starts empty");
                }
                wanted.push((name, Some(topic.id), config.clone()));
            }
        }
        let logs = self.store.logs_with(&wanted);
        let or_anew = |((name, id, config), log): ((LogName, _, _), _)| match log {
            Err(Error::OtherTopic { .. }) => {
                let cleared = self.clear(&name, deleted);
                let log = cleared.and_then(|()| self.store.log_with(&name, id, config));
                (name, log)
            }
            log => (name, log),
        };
        wanted.into_iter().zip(logs).map(or_anew).collect()
    }

    fn config_of(&self, name: &str, topic: &chiplog_cluster::Topic) -> Result<LogConfig, Error> {
        let mut config = self.settings.log_config(&topic.configs)?;
        // Consumers must be able to commit, and transactions to end, on a full disk.
        config.essential = INTERNAL.contains(&name);
        Ok(config)
    }

    fn serve_topic(
        &self,
        name: &str,
        topic: &Arc<chiplog_cluster::Topic>,
        opened: &mut Opened,
        before: Option<&Topic>,
    ) -> Topic {
        let config = self.config_of(name, topic);
        let partitions = (0..).zip(&topic.partitions).map(|(index, partition)| {
            let (epoch, label) = (LeaderEpoch(partition.leader_epoch), format!("{name}-{index}"));
            let lead = move |log: Result<Log, Error>| {
                log.and_then(|log| lead(log, epoch))
                    .inspect_err(|error| tracing::error!("{label} is offline: {error}"))
                    .map_err(|error| Failure::new(Code::KafkaStorageError, error))
            };
            let plan = LogName::new(name, index).and_then(|name| Ok((name, config.clone()?)));
            let (log_name, config) = match plan {
                Ok(plan) => plan,
                Err(error) => return Arc::new(Partition::new(epoch, lead(Err(error)))),
            };
            Arc::new(if let Some(log) = opened.remove(&log_name) {
                Partition::new(epoch, lead(log))
            } else {
                let (store, id) = (self.store.clone(), Some(topic.id));
                let open = move || lead(store.log_with(&log_name, id, config.clone()));
                let predecessor = before.and_then(|before| before.partitions.get(index as usize));
                Partition::dormant(epoch, open, predecessor.map(|partition| &**partition))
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

fn lead(log: Log, epoch: LeaderEpoch) -> Result<Log, Error> {
    if let Err(stale) = log.lead(epoch) {
        // Only this broker has ever led it, so the epoch checkpoint or a batch is wrong.
        log.rebuild_epochs(epoch).and_then(|()| log.lead(epoch))?;
        tracing::warn!("{}: {stale}; rebuilt its epoch checkpoint from the log", log.name());
    }
    Ok(log)
}
