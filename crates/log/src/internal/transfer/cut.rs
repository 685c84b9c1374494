//! One moment of all of a store's logs, which is what a backup copies.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::BufMut;

use super::Directory;
use crate::binary::{Decode, Encode};
use crate::checkpoint::{Format, Lineage, Logs, Table};
use crate::fs::Disk;
use crate::internal::BrokerStore;
use crate::log::{OpenLog, Pinned, stop_together};
use crate::{Error, Id, LogName, Offset, Result};

/// Where each log of a directory ended at one moment.
pub struct StoreCut {
    pub(super) disk: Disk,
    pub(super) dir: PathBuf,
    pub(super) logs: Logs,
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
        let (pinned, moments) = self.inner().with_every_log(|logs: Vec<Arc<OpenLog>>| {
            let pinned: Vec<_> = logs.iter().map(Pinned::new).collect();
            stop_together(&logs).map(|moments| (pinned, moments))
        })??;
        let (mut logs, mut segments, mut held) = (Logs::new(), BTreeMap::new(), BTreeMap::new());
        for (pinned, moment) in pinned.into_iter().zip(moments) {
            let (name, (recorded, sizes)) = (pinned.name().clone(), pinned.as_of(moment)?);
            logs.insert(name.clone(), recorded);
            segments.insert(name.clone(), sizes);
            held.insert(name, pinned);
        }
        let (disk, dir, extent) = (Disk::os(), self.dir().into(), Extent::Live(segments));
        let checkpoints = &self.inner().engine.logs.services.checkpoints;
        let lineage = checkpoints.change_table(|table| {
            table.lineage.advance();
            table.lineage.clone()
        });
        // A disk that has failed must still be backed up. The next backup then keeps this one.
        let _ = checkpoints.save_table();
        Ok((StoreCut { disk, dir, logs, lineage, extent }, Hold(held)))
    }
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
        let (disk, dir) = (self.disk.clone(), self.path.clone());
        let lineage = self.stored.table.lineage.clone();
        Ok(StoreCut { disk, dir, logs, lineage, extent })
    }
}

impl StoreCut {
    /// Leaves out the logs that are not `wanted`, which is told each one's topic id.
    pub fn retain(&mut self, mut wanted: impl FnMut(&LogName, Option<Id>) -> bool) {
        self.logs.retain(|name, log| wanted(name, log.topic_id));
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
        is_whole.then(|| Self {
            disk: Disk::os(),
            dir: dir.into(),
            logs,
            lineage,
            extent: Extent::Live(segments),
        })
    }
}
