//! What becomes of the transactions that are open at a restore point.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chiplog_coordinator::{TransactionRecord, TxnPartition};
use chiplog_log::Timestamp;
use chiplog_log::internal::ProducerId;

/// A point's time is a little later than its ends, and the nodes' clocks differ.
const MARGIN: Duration = Duration::from_secs(3);

/// What the coordinators' logs say.
#[derive(Default)]
pub(super) struct Decisions {
    /// The partitions of which the point has only the last known range, each with when that was current.
    offline: BTreeMap<TxnPartition, Timestamp>,
    /// The latest record of each transactional id, and whether its shard was online.
    ids: BTreeMap<String, (TransactionRecord, bool)>,
    /// Each producer's transactional id, and its last commit.
    producers: BTreeMap<ProducerId, (String, Option<Timestamp>)>,
    lacks_a_shard: bool,
    /// The ids of the transactions that were committed in a partition after its last known range.
    split: BTreeSet<String>,
}

/// What a restore does with one open transaction.
pub(super) struct Fate {
    pub commits: bool,
    /// The name of its producer, if it is aborted here and may have been committed elsewhere.
    pub may_split: Option<String>,
}

impl Decisions {
    pub fn new(offline: BTreeMap<TxnPartition, Timestamp>, lacks_a_shard: bool) -> Self {
        Self { offline, lacks_a_shard, ..Self::default() }
    }

    /// Takes in the next record of a shard.
    pub fn add(&mut self, record: TransactionRecord, is_online: bool) {
        let mut places = record.commits_in.iter().flatten();
        if places.any(|place| self.is_after_range(place, record.committed_at)) {
            self.split.insert(record.id.clone());
        }
        if let Some(producer) = record.producer {
            let (_, last) = self.producers.entry(producer).or_insert((record.id.clone(), None));
            *last = record.committed_at.max(*last);
        }
        self.ids.insert(record.id.clone(), (record, is_online));
    }

    /// The ids of the transactions that an offline partition may lack, although the others have them.
    pub fn split(&self) -> impl Iterator<Item = String> {
        self.split.iter().cloned()
    }

    /// For the transaction that `producer` has open in the partition `place`.
    pub fn fate(&self, producer: ProducerId, place: &TxnPartition) -> Fate {
        let Some((id, last_commit)) = self.producers.get(&producer) else {
            let may_split = self.lacks_a_shard.then(|| format!("producer {producer}"));
            return Fate { commits: false, may_split };
        };
        let (latest, is_online) = &self.ids[id];
        let is_decided = latest.producer == Some(producer) && latest.commits_in.is_some();
        // An old range or an old decision may be of another transaction of the same producer.
        let commits = is_decided && *is_online && !self.offline.contains_key(place);
        let may_split =
            !commits && (is_decided || !is_online || self.is_after_range(place, *last_commit));
        Fate { commits, may_split: may_split.then(|| id.clone()) }
    }

    fn is_after_range(&self, place: &TxnPartition, commit: Option<Timestamp>) -> bool {
        self.offline.get(place).is_some_and(|since| commit >= Some(since.minus(MARGIN)))
    }
}
