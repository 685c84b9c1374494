//! The share-partitions, as Kafka is to have them.
//!
//! A topic's id decides in which partition of `__share_group_state` they belong, and Kafka has other
//! ids. So that topic is not translated batch by batch, but written anew.

use std::collections::BTreeMap;

use chiplog_coordinator::share::{ShareKey, ShareStates, Snapshot};
use chiplog_coordinator::{Groups, OFFSETS, SHARE_STATES, Shard, partition_for};
use chiplog_log::Timestamp;
use chiplog_log::internal::PartitionLog;
use chiplog_record::{BatchBuilder, Codec};

use super::{ExportedLog, Translation};
use crate::{Error, Result};

/// By partition of Kafka's topic. Kafka chooses the start offset where there is no snapshot.
pub(super) struct KafkasShareStates(BTreeMap<usize, Vec<(ShareKey, Option<Snapshot>)>>);

impl KafkasShareStates {
    pub fn read(logs: &[ExportedLog<'_>], translation: &Translation) -> Result<Self> {
        let of_topic =
            |topic: &'static str| logs.iter().filter(move |log| log.name.topic() == topic);
        let (mut snapshots, mut all) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for log in of_topic(SHARE_STATES) {
            let states: ShareStates = replay(log)?;
            snapshots.extend(states.snapshots().map(|(key, it)| (key.clone(), it.clone())));
        }
        let shards = of_topic(SHARE_STATES).count();
        for log in of_topic(OFFSETS).filter(|_| shards > 0) {
            for (group, topic, shared) in replay::<Groups>(log)?.shared_topics() {
                let Some((theirs, count)) = translation.counterpart(topic) else { continue };
                for partition in 0..count {
                    let key = ShareKey { group: group.into(), topic, partition };
                    let added = (partition >= shared.partitions).then(|| Snapshot::at(0));
                    let (snapshot, key) =
                        (snapshots.remove(&key).or(added), ShareKey { topic: theirs, ..key });
                    all.entry(partition_for(&key.coordinator_key(), shards))
                        .or_default()
                        .push((key, snapshot));
                }
            }
        }
        Ok(Self(all))
    }

    /// For an empty partition of that topic.
    pub fn fill(&self, log: &PartitionLog) -> Result<()> {
        let now = Timestamp::now();
        log.set_alone(true);
        for (key, snapshot) in self.0.get(&(log.name().partition() as usize)).into_iter().flatten()
        {
            let ((key, value), mut batch) =
                (ShareStates::first_record(key, snapshot.clone(), now), BatchBuilder::default());
            batch.push(now, Some(&key), value.as_deref(), []);
            let mut bytes = batch.finish(Codec::None).map_err(chiplog_log::Error::from)?;
            chiplog_record::restamp(&mut bytes, log.ends().end, Some(Default::default()));
            log.append_replicated(&bytes).map(drop)?;
        }
        Ok(log.sync().wait().map(drop)?)
    }
}

fn replay<S: Shard>(ExportedLog { name, source, .. }: &ExportedLog<'_>) -> Result<S> {
    let mut shard = S::default();
    let Some((dir, files)) = source else { return Ok(shard) };
    let mut reading = dir.read(name, files);
    while let Some(batch) = reading.advance()? {
        let replayed = shard.replay_batch(batch, Timestamp::now());
        replayed.map_err(|fault| Error::Refused(format!("{name} cannot be read: {fault}")))?;
    }
    Ok(shard)
}
