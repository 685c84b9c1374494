//! One group's offsets: those that are committed, and those that wait for a transaction to end.

use std::collections::BTreeMap;

use chiplog_record::{ProducerId, Timestamp};
use uuid::Uuid;

use super::format;
use crate::{Catalog, Effects};

/// Where a group stands in a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    /// The next offset to read.
    pub offset: i64,
    /// The leader epoch of the last record read, or -1.
    pub leader_epoch: i32,
    /// Whatever the client wants to keep with it.
    pub metadata: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Committed {
    pub position: Position,
    pub time: Timestamp,
    pub expiry: Option<Timestamp>,
    /// Unknown in older records.
    pub topic_id: Option<Uuid>,
}

impl Committed {
    /// An offset in a deleted topic means nothing in a later one of the same name.
    pub fn is_current(&self, topic: &str, partition: i32, catalog: &dyn Catalog) -> bool {
        let id = catalog.topic_with(topic, partition);
        id.is_some_and(|id| self.topic_id.is_none_or(|own| own == id))
    }
}

/// Of two offsets, the one whose record came later wins, whichever transaction ends first.
/// Compaction would leave the same one.
#[derive(Debug, Default)]
pub(super) struct Entry {
    pub committed: Option<Committed>,
    /// What open transactions have written since, oldest first.
    pub pending: Vec<(ProducerId, Committed)>,
}

impl Position {
    pub(super) fn weight(&self) -> Weight {
        2 * size_of::<Entry>() + self.metadata.len()
    }
}

impl Entry {
    pub fn weight(&self) -> Weight {
        let pending = self.pending.iter().map(|(_, pending)| pending);
        self.committed.iter().chain(pending).map(|each| each.position.weight()).sum()
    }

    fn latest(&self) -> Option<&Committed> {
        self.pending.last().map(|(_, pending)| pending).or(self.committed.as_ref())
    }
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    topics: BTreeMap<String, BTreeMap<i32, Entry>>,
    /// Invariant: the sum over all entries.
    weight: Weight,
}

/// Roughly the bytes that something takes.
type Weight = usize;

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub fn weight(&self) -> Weight {
        self.weight
    }

    pub fn topics(&self) -> &BTreeMap<String, BTreeMap<i32, Entry>> {
        &self.topics
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&Entry> {
        self.topics.get(topic)?.get(&partition)
    }

    /// That of one partition's offsets.
    pub fn weight_of(&self, topic: &str, partition: i32) -> Weight {
        self.get(topic, partition).map_or(0, Entry::weight)
    }

    /// Takes in a record, which is part of `writer`'s transaction if there is one.
    pub fn set(
        &mut self,
        topic: &str,
        partition: i32,
        value: Option<Committed>,
        writer: Option<ProducerId>,
    ) {
        self.weight -= self.weight_of(topic, partition);
        let partitions = self.topics.entry(topic.into()).or_default();
        match (value, writer) {
            (None, _) => _ = partitions.remove(&partition),
            (committed, None) => {
                _ = partitions.insert(partition, Entry { committed, pending: Vec::new() })
            }
            (Some(value), Some(writer)) => {
                let pending = &mut partitions.entry(partition).or_default().pending;
                pending.retain(|(other, _)| *other != writer);
                pending.push((writer, value));
            }
        }
        self.weight += partitions.get(&partition).map_or(0, Entry::weight);
        if partitions.is_empty() {
            self.topics.remove(topic);
        }
    }

    /// Takes in the end of `writer`'s transaction.
    pub fn decide(&mut self, writer: ProducerId, committed: bool) {
        self.retain(|_, _, entry| {
            match entry.pending.iter().position(|(other, _)| *other == writer) {
                Some(at) if committed => {
                    entry.committed = entry.pending.drain(..=at).next_back().map(|p| p.1)
                }
                Some(at) => _ = entry.pending.remove(at),
                None => {}
            }
            entry.latest().is_some()
        });
    }

    /// Deletes the partitions whose latest offset is `doomed`.
    pub fn remove(
        &mut self,
        group: &str,
        doomed: impl Fn(&str, i32, &Committed) -> bool,
        effects: &mut Effects<'_>,
    ) {
        self.retain(|topic, partition, entry| {
            let goes = entry.latest().is_none_or(|latest| doomed(topic, partition, latest));
            effects
                .records
                .extend(goes.then(|| (format::offset_key(group, topic, partition), None)));
            !goes
        });
    }

    fn retain(&mut self, mut stays: impl FnMut(&str, i32, &mut Entry) -> bool) {
        self.topics.retain(|topic, partitions| {
            partitions.retain(|&partition, entry| stays(topic, partition, entry));
            !partitions.is_empty()
        });
        self.weight = self.topics.values().flat_map(BTreeMap::values).map(Entry::weight).sum();
    }
}
