//! What clients have been told about one partition, and checking the replicas against that.

use std::collections::BTreeMap;
use std::collections::btree_map::Range;

use chiplog_log::internal::PartitionLog;
use chiplog_log::{Offset, Start, StoredRecord};

#[derive(Debug, PartialEq)]
pub enum Flaw {
    /// A record is lost, invented or wrongly shown.
    Record(String),
    Stuck(String),
    Panic,
}

/// A key, and a value unless it is a tombstone.
pub type Entry = (Vec<u8>, Option<Vec<u8>>);

#[derive(Default)]
pub struct History {
    /// All that was acknowledged, or was below the high watermark of any replica.
    shown: BTreeMap<Offset, Entry>,
    pub acknowledged: usize,
    /// A client has asked for all before this to be deleted.
    pub trimmed: Offset,
    /// The highest high watermark.
    pub read_to: Offset,
}

pub fn entry(record: StoredRecord) -> (Offset, Entry) {
    (record.offset, (record.key.unwrap(), record.value))
}

impl History {
    pub fn show(&mut self, offset: Offset, entry: Entry) -> Result<(), Flaw> {
        match self.shown.entry(offset).or_insert(entry.clone()) {
            known if *known == entry => Ok(()),
            known => Err(Flaw::Record(format!("offset {offset} shows {known:?} and {entry:?}"))),
        }
    }

    /// Reads a replica from `next` to its high watermark.
    pub fn read(&mut self, log: &PartitionLog, next: &mut Offset) -> Result<(), Flaw> {
        let ends = log.ends();
        self.read_to = self.read_to.max(ends.high_watermark);
        let from = std::mem::replace(next, ends.high_watermark).max(ends.start);
        let records = (from < ends.high_watermark).then(|| log.read(from).map_while(Result::ok));
        records.into_iter().flatten().map(entry).try_for_each(|(at, entry)| self.show(at, entry))
    }

    /// For a replica that has caught up: it has all that was shown, or what compaction leaves of
    /// that.
    pub fn check(&mut self, log: &PartitionLog) -> Result<(), Flaw> {
        self.read(log, &mut Offset(0))?;
        let held: BTreeMap<_, _> = log.read(Start::Oldest).map(|r| entry(r.unwrap())).collect();
        let is_whole = self.is_shown_by(&held, Offset(u64::MAX), log.config().cleanup.compact);
        let flaw = || {
            Flaw::Record(format!("a replica of {} has other records than were shown", log.name()))
        };
        is_whole.then_some(()).ok_or_else(flaw)
    }

    /// Whether these are the records before `end`, or what compaction leaves of them.
    pub fn is_shown_by(&self, held: &BTreeMap<Offset, Entry>, end: Offset, compacts: bool) -> bool {
        let table = |all: Range<'_, Offset, Entry>| {
            let mut table: BTreeMap<_, _> = all.map(|(_, entry)| entry.clone()).collect();
            table.retain(|_, value| value.is_some());
            table
        };
        let kept = self.trimmed.min(end);
        match compacts {
            true => table(held.range(..)) == table(self.shown.range(..end)),
            false => held.range(kept..).eq(self.shown.range(kept..end)),
        }
    }
}
