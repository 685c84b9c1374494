//! What a restore tells its operator.

use std::collections::BTreeSet;

use chiplog_bucket::PointId;
use serde::Serialize;

use super::choice::show_time;

/// A sentence names so many things, and counts the others.
const NAMED: usize = 20;

/// Where a restore gives less than the cluster had at the point.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Findings {
    /// The topics with `remote.storage.enable=false`.
    pub empty_topics: Vec<String>,
    /// The topics with `remote.log.copy.disable=true`.
    pub history_only_topics: Vec<String>,
    /// The partitions that have their last known range, each with the offset at which that ends.
    pub offline_partitions: Vec<(String, u64)>,
    /// The partitions that have lost objects, each with one of them.
    pub damaged_partitions: Vec<(String, String)>,
    /// The transactional ids whose transactions may be there in part.
    pub split_transactions: BTreeSet<String>,
    /// The committed offsets that were moved back to the end of their partition.
    pub clamped_offsets: usize,
    /// The last point before a partial one that is not partial.
    #[serde(skip)]
    pub last_whole: Option<PointId>,
}

impl Findings {
    /// Each finding as a sentence.
    pub fn warnings(&self) -> Vec<String> {
        let offline =
            self.offline_partitions.iter().map(|(name, end)| format!("{name} at offset {end}"));
        let whole = self.last_whole.filter(|_| !self.offline_partitions.is_empty());
        let all = [
            list(&self.empty_topics).map(|topics| {
                format!("these topics are empty, because they had remote.storage.enable=false: {topics}")
            }),
            list(&self.history_only_topics).map(|topics| {
                format!("these topics have only their uploaded history, because they had remote.log.copy.disable=true: {topics}")
            }),
            list(self.damaged_partitions.iter().map(|(name, loss)| format!("{name} ({loss})"))).map(|partitions| {
                format!("these partitions lack records, because objects are lost: {partitions}")
            }),
            list(offline).map(|partitions| {
                format!("the restore is partial. These partitions were offline or are damaged, and end where they were last known to: {partitions}")
            }),
            list(&self.split_transactions)
                .map(|ids| format!("transactions with these ids may be there only in part: {ids}")),
            (self.clamped_offsets > 0).then(|| {
                format!("committed offsets that lay beyond their records were moved back: {}", self.clamped_offsets)
            }),
            whole.map(|point| format!("the last whole restore point is --at {}", show_time(point.time))),
        ];
        all.into_iter().flatten().collect()
    }
}

fn list(all: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let mut all = all.into_iter();
    let named = Vec::from_iter(all.by_ref().take(NAMED).map(|it| it.to_string())).join(", ");
    match all.count() {
        0 => Some(named).filter(|named| !named.is_empty()),
        more => Some(format!("{named} and {more} more")),
    }
}
