//! One group's offsets: those that are committed, and those that wait for a transaction to end.

use std::collections::BTreeMap;

use chiplog_record::{ProducerId, Timestamp};
use uuid::Uuid;

use super::keys::offset_key;
use crate::{Catalog, Effects};

/// A group's committed offset in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffsetAndMetadata {
    /// The next offset to read.
    pub offset: i64,
    /// The leader epoch of the last record read, or -1.
    pub leader_epoch: i32,
    /// Any text that the client stores with the offset.
    pub metadata: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Committed {
    pub position: OffsetAndMetadata,
    pub time: Timestamp,
    pub expiry: Option<Timestamp>,
    /// Unknown in older records.
    pub topic_id: Option<Uuid>,
    /// Whether a mirror has copied it, so that the group has not committed it here.
    pub is_mirrored: bool,
}

impl Committed {
    /// An offset in a deleted topic means nothing in a later one of the same name.
    pub fn is_current(&self, topic: &str, partition: i32, catalog: &dyn Catalog) -> bool {
        let id = catalog.topic_with(topic, partition);
        id.is_some_and(|id| self.topic_id.is_none_or(|own| own == id))
    }
}

/// One partition's offsets. Of two offsets, the one whose record is later in the log wins,
/// whichever transaction ends first. Compaction would keep the same one.
#[derive(Debug, Default)]
pub(super) struct LedgerEntry {
    pub committed: Option<Committed>,
    /// What open transactions have written since, oldest first.
    pub pending: Vec<(ProducerId, Committed)>,
}

impl OffsetAndMetadata {
    pub(super) fn memory_size(&self) -> usize {
        2 * size_of::<LedgerEntry>() + self.metadata.len()
    }
}

impl LedgerEntry {
    pub fn memory_size(&self) -> usize {
        let pending = self.pending.iter().map(|(_, pending)| pending);
        self.committed.iter().chain(pending).map(|each| each.position.memory_size()).sum()
    }

    fn latest(&self) -> Option<&Committed> {
        self.pending.last().map(|(_, pending)| pending).or(self.committed.as_ref())
    }
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    topics: BTreeMap<String, BTreeMap<i32, LedgerEntry>>,
    /// Invariant: the sum over all entries.
    memory_size: usize,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub fn memory_size(&self) -> usize {
        self.memory_size
    }

    pub fn topics(&self) -> &BTreeMap<String, BTreeMap<i32, LedgerEntry>> {
        &self.topics
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&LedgerEntry> {
        self.topics.get(topic)?.get(&partition)
    }

    /// Roughly the bytes that one partition's offsets take.
    pub fn memory_size_of(&self, topic: &str, partition: i32) -> usize {
        self.get(topic, partition).map_or(0, LedgerEntry::memory_size)
    }

    /// Applies a record, which is part of `writer`'s transaction if there is one.
    pub fn set(
        &mut self,
        topic: &str,
        partition: i32,
        value: Option<Committed>,
        writer: Option<ProducerId>,
    ) {
        self.memory_size -= self.memory_size_of(topic, partition);
        let partitions = self.topics.entry(topic.into()).or_default();
        match (value, writer) {
            (None, _) => _ = partitions.remove(&partition),
            (committed, None) => {
                _ = partitions.insert(partition, LedgerEntry { committed, pending: Vec::new() })
            }
            (Some(value), Some(writer)) => {
                let pending = &mut partitions.entry(partition).or_default().pending;
                pending.retain(|(other, _)| *other != writer);
                pending.push((writer, value));
            }
        }
        self.memory_size += partitions.get(&partition).map_or(0, LedgerEntry::memory_size);
        if partitions.is_empty() {
            self.topics.remove(topic);
        }
    }

    /// Commits or aborts the offsets in `writer`'s transaction.
    pub fn end_transaction(&mut self, writer: ProducerId, committed: bool) {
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

    /// Deletes the partitions for whose latest offset `should_delete` is true, and writes their
    /// tombstones.
    pub fn remove(
        &mut self,
        group: &str,
        should_delete: impl Fn(&str, i32, &Committed) -> bool,
        effects: &mut Effects<'_>,
    ) {
        self.retain(|topic, partition, entry| {
            let is_deleted =
                entry.latest().is_none_or(|latest| should_delete(topic, partition, latest));
            effects.records.extend(is_deleted.then(|| (offset_key(group, topic, partition), None)));
            !is_deleted
        });
    }

    fn retain(&mut self, mut stays: impl FnMut(&str, i32, &mut LedgerEntry) -> bool) {
        self.topics.retain(|topic, partitions| {
            partitions.retain(|&partition, entry| stays(topic, partition, entry));
            !partitions.is_empty()
        });
        self.memory_size =
            self.topics.values().flat_map(BTreeMap::values).map(LedgerEntry::memory_size).sum();
    }
}
