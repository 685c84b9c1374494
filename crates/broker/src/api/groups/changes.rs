//! The record of what an administrator does to a group's offsets.

use std::collections::{BTreeMap, BTreeSet};

use chiplog_coordinator::{Catalog, Groups};

use crate::api::Call;
use crate::changes::{Change, list};

/// What the client id of Java's admin client begins with, unless it is given another.
const JAVA_ADMIN: &str = "adminclient-";
/// So many partitions fit in one line of the record, even with the longest names.
const PARTITIONS_PER_LINE: usize = 14;

/// Some committed offsets of a group, by topic and partition.
#[derive(Default, PartialEq)]
pub(super) struct GroupOffsets(BTreeMap<(String, i32), i64>);

impl GroupOffsets {
    /// Those that the group has in these partitions.
    pub fn of<'a>(
        shard: &Groups,
        group: &str,
        places: impl IntoIterator<Item = (&'a str, i32)>,
        catalog: &dyn Catalog,
    ) -> Self {
        let find = |place: (&str, i32)| {
            let position = shard.position(group, place, false, catalog).ok()??;
            Some(((place.0.into(), place.1), position.offset))
        };
        Self(places.into_iter().filter_map(find).collect())
    }

    pub fn all(shard: &Groups, group: &str, catalog: &dyn Catalog) -> Self {
        let topics = shard.committed_partitions(group, catalog).into_iter();
        let places =
            topics.flat_map(|(topic, all)| all.into_iter().map(move |index| (topic, index)));
        Self::of(shard, group, places, catalog)
    }

    /// Those that it has in these `places`.
    fn show(&self, places: &[&(String, i32)]) -> String {
        let known = places.iter().filter_map(|place| self.0.get_key_value(place));
        list(known.map(|((topic, index), offset)| format!("{topic}-{index}={offset}")))
    }

    fn is_behind(&self, earlier: &Self) -> bool {
        self.0.iter().any(|(place, offset)| earlier.0.get(place).is_some_and(|then| offset < then))
    }
}

pub(super) fn record(
    call: Call<'_>,
    action: &'static str,
    group: &str,
    [before, after]: &[GroupOffsets; 2],
) {
    let places = BTreeSet::from_iter(before.0.keys().chain(after.0.keys())).into_iter();
    let changed = Vec::from_iter(places.filter(|place| before.0.get(place) != after.0.get(place)));
    // A group without offsets gets a line too.
    for places in changed.chunks(PARTITIONS_PER_LINE).chain(changed.is_empty().then_some(&[][..])) {
        call.record(Change::new(action, group, before.show(places), after.show(places)));
    }
}

/// For a commit from outside the group. A consumer that assigns its own partitions sends the same
/// request as an administrator, but again and again, and only forwards. That is recorded only once.
pub(super) fn record_commit(call: Call<'_>, group: &str, offsets: &[GroupOffsets; 2]) {
    let [before, after] = offsets;
    if before != after
        && (call.caller.begins_committing_for(group)
            || after.is_behind(before)
            || call.client_id.starts_with(JAVA_ADMIN))
    {
        record(call, "set offsets", group, offsets);
    }
}
