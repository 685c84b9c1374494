//! `--last`: finding the newest records that match, by reading ever longer stretches backwards.

use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use chiplog_client::Consumer;
use chiplog_record::{Headers, Offset, RecordFilter, RecordRef, Timestamp};

use crate::cli::{CliError, Result};

/// The least number of offsets in the first stretch. Each later one is four times as long.
const FIRST_STRETCH: usize = 100;

/// A record that owns its bytes.
pub struct KeptRecord {
    pub partition: i32,
    offset: Offset,
    timestamp: Option<Timestamp>,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl KeptRecord {
    fn new(partition: i32, record: RecordRef<'_>) -> Self {
        let RecordRef { offset, timestamp, key, value, headers } = record;
        let headers = headers.map(|(name, value)| (name.into(), value.map(Vec::from))).collect();
        Self {
            partition,
            offset,
            timestamp,
            key: key.map(Vec::from),
            value: value.map(Vec::from),
            headers,
        }
    }

    pub fn without_headers(&self) -> RecordRef<'_> {
        let (key, value) = (self.key.as_deref(), self.value.as_deref());
        RecordRef {
            offset: self.offset,
            timestamp: self.timestamp,
            key,
            value,
            headers: Headers::default(),
        }
    }

    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.headers.iter().map(|(name, value)| (&name[..], value.as_deref()))
    }
}

/// The last `count` matches among all that `consumer` was to read, the oldest first.
pub async fn find(
    consumer: &mut Consumer,
    filter: &RecordFilter,
    count: usize,
) -> Result<Vec<KeptRecord>> {
    let mut left = consumer.reassign(BTreeMap::new());
    let mut found = BTreeMap::<i32, Vec<KeptRecord>>::new();
    let mut length = i64::try_from(count.max(FIRST_STRETCH)).unwrap_or(i64::MAX);
    while !left.is_empty() {
        let stretches = left.iter_mut().map(|(&partition, left)| {
            let stretch = left.start.max(left.end.saturating_sub(length))..left.end;
            left.end = stretch.start;
            (partition, stretch)
        });
        consumer.reassign(stretches.collect());
        let mut stretch_matches = BTreeMap::<_, VecDeque<_>>::new();
        let mut keep = |partition, record: RecordRef<'_>| {
            if filter.matches(&record) {
                let kept = stretch_matches.entry(partition).or_default();
                kept.push_back(KeptRecord::new(partition, record));
                if kept.len() > count {
                    kept.pop_front();
                }
            }
            Ok::<_, CliError>(())
        };
        while consumer.poll(&mut keep).await? {}
        for (partition, kept) in stretch_matches {
            found.entry(partition).or_default().extend(kept.into_iter().rev());
        }
        left.retain(|partition, left| {
            !left.is_empty() && found.get(partition).map_or(0, Vec::len) < count
        });
        length = length.saturating_mul(4);
    }
    Ok(merge(found.into_values().collect(), count))
}

/// Takes the newest by time from lists that have their last record first. Each list keeps its order.
fn merge(lists: Vec<Vec<KeptRecord>>, count: usize) -> Vec<KeptRecord> {
    let mut lists = Vec::from_iter(lists.into_iter().map(|list| list.into_iter().peekable()));
    let heads = lists
        .iter_mut()
        .enumerate()
        .filter_map(|(place, list)| Some((list.peek()?.timestamp, place)));
    let (mut heads, mut merged) = (BinaryHeap::from_iter(heads), Vec::new());
    while let Some((_, place)) = heads.pop().filter(|_| merged.len() < count) {
        merged.extend(lists[place].next());
        heads.extend(lists[place].peek().map(|next| (next.timestamp, place)));
    }
    merged.reverse();
    merged
}
