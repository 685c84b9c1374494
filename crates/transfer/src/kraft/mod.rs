//! Kafka's metadata: the latest snapshot in `__cluster_metadata-0`, and the log after it.

mod location;
mod records;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use chiplog_cluster::{Configs, QuotaEntity};
use chiplog_log::Offset;
use chiplog_log::internal::Id;
use chiplog_log::internal::transfer::{BatchReader, Directory};
use chiplog_record::Batch;
use chiplog_security::acl::Acl;
use chiplog_security::sasl::User;

pub(crate) use self::location::{files, find, hold};
use self::records::Replay;
use crate::{Result, malformed};

/// What Kafka's controller knew.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct KraftImage {
    pub topics: BTreeMap<Id, KraftTopic>,
    /// By the topic's name.
    pub topic_configs: BTreeMap<String, Configs>,
    /// By the broker's id. Those under the empty name hold for all.
    pub broker_configs: BTreeMap<String, Configs>,
    /// Only those that chiplog has too.
    pub group_configs: BTreeMap<String, Configs>,
    pub quotas: BTreeMap<QuotaEntity, Configs>,
    pub brokers: BTreeMap<i32, Vec<KraftListener>>,
    /// The newest `metadata.version` that each broker knows, which tells its release.
    pub metadata_versions: BTreeMap<i32, i16>,
    pub next_producer_id: i64,
    pub users: BTreeMap<String, User>,
    pub acls: BTreeMap<Id, Acl>,
    /// What chiplog has no use for, each with a key that is unique within its kind.
    pub unsupported: BTreeSet<(UnsupportedKind, String)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct KraftTopic {
    pub name: String,
    pub partitions: BTreeMap<u32, KraftPartition>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct KraftPartition {
    pub replicas: Vec<i32>,
    /// For each replica, from Kafka 3.7 on.
    pub directories: Vec<Id>,
    pub isr: Vec<i32>,
    /// Those that a reassignment was adding.
    pub adding: Vec<i32>,
    /// The eligible leader replicas.
    pub elr: Vec<i32>,
    /// The members of the ELR that then had an unclean shutdown.
    pub last_known_elr: Vec<i32>,
    pub leader_epoch: i32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KraftListener {
    pub name: String,
    pub host: String,
    pub port: u16,
    /// Whether it has TLS or logins.
    pub is_secured: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum UnsupportedKind {
    DelegationToken,
    /// One that is set on a host name.
    Quota,
    GroupConfig,
    MetricsSubscription,
    UnknownRecord,
}

impl KraftPartition {
    /// The replicas that Kafka would choose its leader from.
    pub fn complete(&self) -> &[i32] {
        let sets = [&self.isr, &self.elr, &self.last_known_elr];
        sets.into_iter().find(|set| !set.is_empty()).unwrap_or(&self.replicas)
    }

    pub fn replication_factor(&self) -> usize {
        self.replicas.iter().filter(|node| !self.adding.contains(node)).count().max(1)
    }

    /// Whether the metadata places it in another log directory of the same broker.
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

impl KraftImage {
    /// From the metadata log in `dir`.
    pub fn read(dir: &Path) -> Result<Self> {
        Self::read_to_end(dir).map(|(image, _)| image)
    }

    /// The same, with the log's end offset.
    pub fn read_to_end(dir: &Path) -> Result<(Self, Offset)> {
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
            let (mut reading, mut is_whole) = (BatchReader::of(vec![path.clone()]), false);
            while let Some(batch) = reading.advance()? {
                replay_batch(&mut replay, batch, Offset(0))
                    .map_err(|fault| malformed(&path, fault))?;
                is_whole = is_footer(batch);
            }
            is_whole.then_some(()).ok_or_else(|| {
                malformed(&path, "the metadata snapshot is incomplete: it has no footer")
            })?;
        }

        let first = segments.range(..=from).next_back().map_or(from, |(&base, _)| base);
        let mut reading =
            BatchReader::of(segments.range(first..).map(|(_, p)| p.clone()).collect());
        let mut next = from;
        while let Some(batch) = reading.advance()? {
            if batch.header.base_offset > next {
                return Err(malformed(
                    dir,
                    format!("the metadata log lacks the records from offset {next} on"),
                ));
            }
            let unusable = |fault| {
                malformed(
                    dir,
                    format!("cannot read the metadata log at or after offset {next}: {fault}"),
                )
            };
            replay_batch(&mut replay, batch, next).map_err(unusable)?;
            next = next.max(batch.header.next_offset());
        }
        Ok((replay.finish(), next))
    }

    pub fn topic_named(&self, name: &str) -> Option<&KraftTopic> {
        self.topics.values().find(|topic| topic.name == name)
    }

    pub fn count(&self, kind: UnsupportedKind) -> usize {
        self.unsupported.iter().filter(|(other, _)| *other == kind).count()
    }
}

/// Whether `values` decode and apply as the records of Kafka's metadata log, in this order.
///
/// This is the parser without its files, which is what a fuzzer needs.
pub fn can_replay_kraft_records<'a>(mut values: impl Iterator<Item = &'a [u8]>) -> bool {
    let mut replay = Replay::default();
    values.all(|value| replay.apply(value).is_ok())
}

fn replay_batch(replay: &mut Replay, batch: Batch<'_>, from: Offset) -> Result<(), String> {
    if batch.header.control {
        return Ok(());
    }
    for record in batch.records(&mut Vec::new()).map_err(|fault| fault.to_string())? {
        let record = record.map_err(|fault| fault.to_string())?;
        if record.offset >= from {
            replay.apply(record.value.unwrap_or_default())?;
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
