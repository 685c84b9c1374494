//! From the first format of the metadata and its log to the second.
//!
//! The second only adds fields, so the first reads as it is. But nodes have their snapshots at
//! different entries, and each must come to the same state. So entries are applied by the first
//! version's rules up to the first registration of a later version, where every node migrates.

use chiplog_log::Error;

use crate::{Metadata, Partition};

const FIRST: u32 = 1;
/// Every node that can talk to this one has this version, whatever it last registered.
pub(crate) const SECOND: u32 = 2;

/// Has `read` try the `current` format, and then the first. Returns the one that the file has.
pub(crate) fn read_any_format(
    current: u32,
    read: impl Fn(u32) -> Result<Option<Vec<u8>>, Error>,
) -> Result<Option<(u32, Vec<u8>)>, Error> {
    let read = |format| Ok(read(format)?.map(|bytes| (format, bytes)));
    read(current).or_else(|error| read(FIRST).or(Err(error)))
}

impl Metadata {
    /// Whether planned changes of leader are handovers, replicas are compared after a crash, and a
    /// node's start leaves the cluster's defaults alone.
    pub(crate) fn is_migrated(&self) -> bool {
        self.version >= SECOND
    }

    /// A node of this `version` is about to be registered.
    pub(crate) fn migrate(&mut self, version: u32) {
        if version < SECOND || self.is_migrated() {
            return;
        }
        self.version = SECOND;
        // Unclean elections were not recorded, and a replica that is behind may have missed one.
        let assume_unclean = |partition: &mut Partition| {
            let is_whole = partition.in_sync.len() == partition.replicas.len();
            partition.unclean_epoch = (!is_whole).then_some(partition.epoch);
        };
        for topic in self.topics.values_mut() {
            std::sync::Arc::make_mut(topic).partitions.iter_mut().for_each(assume_unclean);
        }
    }
}
