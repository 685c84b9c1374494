//! One moment of all of a store's logs, which is what a backup copies.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::BufMut;

use super::Directory;
use crate::binary::{Decode, Encode};
use crate::checkpoint::{Format, Lineage, Logs, Recorded, SegmentList, Table};
use crate::fs::Disk;
use crate::internal::{BrokerStore, LogDirs};
use crate::log::{Moment, OpenLog, Pinned, stop_together};
use crate::{Error, Id, LogName, Offset, Result};

/// Where each log of a directory, or of a node's directories, ended at one moment.
pub struct StoreCut {
    /// Never empty.
    sources: Vec<(Disk, PathBuf)>,
    /// The place among those of each log that is not in the first.
    places: BTreeMap<LogName, usize>,
    pub(super) logs: Logs,
    /// Those that the store's owner knows, if it has [said](Self::confine_to).
    pub(super) topics: BTreeSet<Id>,
    lineage: Lineage,
    pub(super) extent: Extent,
}

/// Which bytes belong to a cut.
pub(super) enum Extent {
    /// The store is open. Each log has these segments, with so many bytes, all of them durable.
    Live(BTreeMap<LogName, BTreeMap<Offset, u64>>),
    /// All that the files have. Unless the store was closed, that may end in torn writes.
    Stopped { was_clean: bool },
}

/// Keeps retention and compaction away from the files of a cut, until it is dropped.
pub struct Hold(BTreeMap<LogName, Pinned>);

impl BrokerStore {
    /// Stops all appends for a moment, and records where each log ends. So whatever was appended
    /// before a record of the cut is in it too. Fails unless every log is open or parked, and well.
    pub fn cut(&self) -> Result<(StoreCut, Hold)> {
        cut_together(&[self]).map(|(cuts, hold)| (StoreCut::merge(cuts), hold))
    }
}

impl LogDirs {
    /// As [`BrokerStore::cut`], at one moment in all directories. Fails if one that has logs is offline.
    pub fn cut(&self) -> Result<(Vec<(&BrokerStore, StoreCut)>, Hold)> {
        let failure = |name: &LogName| self.dir_of(name)?.failure().cloned();
        self.log_names().iter().find_map(failure).map_or(Ok(()), Err)?;
        let stores = Vec::from_iter(self.stores());
        cut_together(&stores).map(|(cuts, hold)| (stores.into_iter().zip(cuts).collect(), hold))
    }
}

fn cut_together(stores: &[&BrokerStore]) -> Result<(Vec<StoreCut>, Hold)> {
    let mut cuts = Vec::from_iter(stores.iter().map(|_| (Logs::new(), BTreeMap::new())));
    let mut held = BTreeMap::new();
    for (place, pinned, moment) in stop_all(stores, Vec::new())? {
        let (name, (recorded, sizes)) = (pinned.name().clone(), pinned.as_of(moment)?);
        cuts[place].0.insert(name.clone(), recorded);
        cuts[place].1.insert(name.clone(), sizes);
        held.insert(name, pinned);
    }
    let cut = |(store, (logs, segments)): (&&BrokerStore, _)| {
        let checkpoints = &store.inner().engine.logs.services.checkpoints;
        let lineage = checkpoints.change_table(|table| {
            table.lineage.advance();
            table.lineage.clone()
        });
        // A disk that has failed must still be backed up. The next backup then keeps this one.
        let _ = checkpoints.save_table();
        StoreCut::new((Disk::os(), store.dir().into()), logs, lineage, Extent::Live(segments))
    };
    Ok((stores.iter().zip(cuts).map(cut).collect(), Hold(held)))
}

/// `taken` has the logs of the first stores. Each log comes back with the place of its store.
fn stop_all(
    stores: &[&BrokerStore],
    mut taken: Vec<Vec<Arc<OpenLog>>>,
) -> Result<Vec<(usize, Pinned, Moment)>> {
    if let Some(next) = stores.get(taken.len()) {
        return next.inner().with_every_log(|logs| {
            taken.push(logs);
            stop_all(stores, taken)
        })?;
    }
    let places = taken.iter().enumerate().flat_map(|(place, logs)| logs.iter().map(move |_| place));
    let logs = taken.concat();
    let pinned = Vec::from_iter(logs.iter().map(Pinned::new));
    let stopped = places.zip(pinned).zip(stop_together(&logs)?);
    Ok(stopped.map(|((place, pinned), moment)| (place, pinned, moment)).collect())
}

impl Hold {
    /// Lets go of a log. Fails if it has not stayed as the cut has it.
    pub fn release(&mut self, name: &LogName) -> Result<()> {
        self.0.remove(name).ok_or_else(|| Error::Closed(name.clone()))?.check()
    }
}

impl Directory {
    /// The directory as it is. Fails if damage in it is known.
    pub fn cut(&self) -> Result<StoreCut> {
        let logs = self.stored.table.logs.clone();
        let damaged = logs.iter().find(|(_, log)| log.damaged.is_some()).map(|(name, _)| name);
        if let Some(name) = damaged.or(self.stored.vanished.first()) {
            return Err(Error::malformed(&self.dir_of(name), "it is damaged, and needs a repair"));
        }
        let extent = Extent::Stopped { was_clean: self.was_clean() };
        let (source, lineage) =
            ((self.disk.clone(), self.path.clone()), self.stored.table.lineage.clone());
        Ok(StoreCut::new(source, logs, lineage, extent))
    }
}

impl StoreCut {
    fn new(source: (Disk, PathBuf), logs: Logs, lineage: Lineage, extent: Extent) -> Self {
        let (places, topics) = Default::default();
        Self { sources: vec![source], places, logs, topics, lineage, extent }
    }

    /// The cuts of one directory or more, as if all logs were in the first. A backup is updated
    /// only if the order stays the same.
    pub fn merge(mut cuts: Vec<Self>) -> Self {
        let count = cuts.len() as u64;
        for (place, cut) in (0..).zip(&mut cuts) {
            // No two logs of a store have the same generation.
            cut.logs.values_mut().for_each(|log| log.generation = log.generation * count + place);
        }
        let mut all = cuts.remove(0);
        for cut in cuts {
            all.places.extend(cut.logs.keys().map(|name| (name.clone(), all.sources.len())));
            all.sources.extend(cut.sources);
            all.logs.extend(cut.logs);
            all.lineage.join(cut.lineage);
            match (&mut all.extent, cut.extent) {
                (Extent::Live(all), Extent::Live(more)) => all.extend(more),
                (_, Extent::Stopped { was_clean: true }) => {}
                (all, _) => *all = Extent::Stopped { was_clean: false },
            }
        }
        all
    }

    /// The disk and the directory of one of its logs.
    pub(super) fn source_of(&self, name: &LogName) -> (&Disk, PathBuf) {
        let (disk, dir) = &self.sources[self.places.get(name).copied().unwrap_or(0)];
        (disk, dir.join(name.to_string()))
    }

    /// Gives the list of segments in `copy` the generation that [`merge`](Self::merge) gave its log.
    pub(super) fn renumber(&self, name: &LogName, copy: &Path) -> Result<()> {
        let (count, merged) = (self.sources.len() as u64, self.logs[name]);
        let own = Recorded { generation: merged.generation / count, ..merged };
        if count == 1 {
            Ok(())
        } else {
            SegmentList::renumber(&Disk::os(), copy, &own, merged.generation)
        }
    }

    /// Whether it has no log.
    pub fn is_empty(&self) -> bool {
        self.logs.is_empty()
    }

    /// Leaves out the logs of any but these topics, which are all that exist.
    pub fn confine_to(&mut self, topics: &BTreeMap<&str, Id>) {
        self.logs.retain(|name, log| {
            topics.get(name.topic()).is_some_and(|&ours| log.topic_id.is_none_or(|id| id == ours))
        });
        self.topics = topics.values().copied().collect();
    }

    pub(super) fn table(&self) -> Table {
        let (logs, lineage) = (self.logs.clone(), self.lineage.clone());
        Table { format: Format::WithLists, logs, lineage, ..Table::default() }
    }

    /// For another process.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_bytes_of(&self.table().encode());
        let Extent::Live(logs) = &self.extent else { return out };
        for (name, segments) in logs {
            out.put_name(name);
            out.put_u32(segments.len() as u32);
            for (&base, &size) in segments {
                out.put_offset(Some(base));
                out.put_u64(size);
            }
        }
        out
    }

    /// The cut of an open store, whose directory this process has at `dir`.
    pub fn decode(dir: &Path, mut rest: &[u8]) -> Option<Self> {
        let Table { logs, lineage, .. } = Table::decode(Format::WithLists, rest.bytes_of()?)?;
        let mut segments = BTreeMap::new();
        while !rest.is_empty() {
            let (name, count) = (rest.name()?, rest.number()?);
            let sizes = (0..count).map(|_| Some((rest.offset()??, rest.counter()?)));
            segments.insert(name, sizes.collect::<Option<_>>()?);
        }
        let is_whole = logs.keys().all(|name| segments.contains_key(name));
        is_whole.then(|| Self::new((Disk::os(), dir.into()), logs, lineage, Extent::Live(segments)))
    }
}
