//! Kafka's metadata: the latest snapshot in `__cluster_metadata-0`, and the log after it.

mod place;
mod records;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use chiplog_cluster::Configs;
use chiplog_log::transfer::{Directory, Reading};
use chiplog_log::{Id, Offset};
use chiplog_record::Batch;
use chiplog_security::rules::Rule;
use chiplog_security::sasl::User;

pub(crate) use self::place::{files, find, hold};
use self::records::Replay;
use crate::{Result, malformed};

/// What Kafka's controller knew.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Image {
    pub topics: BTreeMap<Id, Topic>,
    /// By the topic's name.
    pub topic_configs: BTreeMap<String, Configs>,
    /// By the broker's id. Those under the empty name hold for all.
    pub broker_configs: BTreeMap<String, Configs>,
    pub brokers: BTreeMap<i32, Vec<Listener>>,
    /// The newest `metadata.version` that each broker knows, which tells its release.
    pub levels: BTreeMap<i32, i16>,
    pub next_producer_id: i64,
    pub users: BTreeMap<String, User>,
    pub rules: BTreeMap<Id, Rule>,
    /// What chiplog has no use for, each with what tells it from others of its kind.
    pub others: BTreeSet<(Other, String)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Topic {
    pub name: String,
    pub partitions: BTreeMap<u32, Partition>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Partition {
    pub replicas: Vec<i32>,
    /// For each replica, from Kafka 3.7 on.
    pub directories: Vec<Id>,
    pub in_sync: Vec<i32>,
    /// Those that a reassignment was adding.
    pub adding: Vec<i32>,
    pub eligible: Vec<i32>,
    /// Those that were eligible until they were killed.
    pub last_eligible: Vec<i32>,
    pub epoch: i32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Listener {
    pub name: String,
    pub host: String,
    pub port: u16,
    /// Whether it has TLS or logins.
    pub is_secured: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Other {
    DelegationToken,
    Quota,
    GroupConfig,
    MetricsSubscription,
    UnknownRecord,
}

impl Partition {
    /// The replicas that Kafka would choose its leader from.
    pub fn complete(&self) -> &[i32] {
        let sets = [&self.in_sync, &self.eligible, &self.last_eligible];
        sets.into_iter().find(|set| !set.is_empty()).unwrap_or(&self.replicas)
    }

    pub fn replication_factor(&self) -> usize {
        self.replicas.iter().filter(|node| !self.adding.contains(node)).count().max(1)
    }

    /// Whether the metadata has it in another log directory of the same broker.
    pub fn is_in_other_than(&self, directory: &Directory) -> bool {
        let assigned = self.directory_on(directory.node_id());
        assigned.zip(directory.directory_id()).is_some_and(|(assigned, this)| assigned != this)
    }

    /// The log directory of `broker` that has it, if the metadata says.
    fn directory_on(&self, broker: i32) -> Option<Id> {
        let id = *self.directories.get(self.replicas.iter().position(|&node| node == broker)?)?;
        // The first hundred ids stand for "not assigned yet" and the like.
        (u128::from_be_bytes(id.0) >= 100).then_some(id)
    }
}

impl Image {
    /// From the metadata log in `dir`.
    pub fn read(dir: &Path) -> Result<Self> {
        let names = files(dir)?;
        let numbered = |extension| -> BTreeMap<Offset, PathBuf> {
            let parse =
                |name: &String| Some((Offset(name.get(..20)?.parse().ok()?), dir.join(name)));
            names.keys().filter(|name| name.ends_with(extension)).filter_map(parse).collect()
        };
        let (mut replay, segments) = (Replay::default(), numbered(".log"));
        let snapshot = numbered(".checkpoint").pop_last();
        let from = snapshot.as_ref().map_or(Offset(0), |(end, _)| *end);
        if let Some((_, path)) = snapshot {
            let (mut reading, mut is_whole) = (Reading::of(vec![path.clone()]), false);
            while let Some(batch) = reading.advance()? {
                take(&mut replay, batch, Offset(0)).map_err(|fault| malformed(&path, fault))?;
                is_whole = is_footer(batch);
            }
            is_whole.then_some(()).ok_or_else(|| malformed(&path, "its end is missing"))?;
        }

        let first = segments.range(..=from).next_back().map_or(from, |(&base, _)| base);
        let mut reading = Reading::of(segments.range(first..).map(|(_, p)| p.clone()).collect());
        let mut next = from;
        while let Some(batch) = reading.advance()? {
            if batch.header.base_offset > next {
                return Err(malformed(dir, format!("it lacks the records from offset {next} on")));
            }
            let unusable = |fault| malformed(dir, format!("from offset {next} on, {fault}"));
            take(&mut replay, batch, next).map_err(unusable)?;
            next = next.max(batch.header.next_offset());
        }
        Ok(replay.finish())
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topics.values().find(|topic| topic.name == name)
    }

    pub fn count(&self, kind: Other) -> usize {
        self.others.iter().filter(|(other, _)| *other == kind).count()
    }
}

/// For the fuzzer: whether these are records that Kafka's metadata log could have.
pub fn replays<'a>(mut values: impl Iterator<Item = &'a [u8]>) -> bool {
    let mut replay = Replay::default();
    values.all(|value| replay.take(value).is_ok())
}

fn take(replay: &mut Replay, batch: Batch<'_>, from: Offset) -> Result<(), String> {
    if batch.header.control {
        return Ok(());
    }
    for record in batch.records(&mut Vec::new()).map_err(|fault| fault.to_string())? {
        let record = record.map_err(|fault| fault.to_string())?;
        if record.offset >= from {
            replay.take(record.value.unwrap_or_default())?;
        }
    }
    Ok(())
}

/// Whether it is the control batch that a snapshot ends with.
fn is_footer(batch: Batch<'_>) -> bool {
    const KEY: &[u8] = &[0, 0, 0, 4];
    let mut buffer = Vec::new();
    batch.header.control
        && batch.records(&mut buffer).into_iter().flatten().flatten().any(|r| r.key == Some(KEY))
}
