//! The `.snapshot` file: producer state for the offsets below its name.

use std::path::Path;

use bytes::BufMut;
use chiplog_record::{ProducerEpoch, ProducerId, Sequence, crc32c};

use crate::binary::{Decode, Encode};
use crate::fs::Disk;
use crate::{Error, Offset, Result, Timestamp};

const VERSION: [u8; 2] = 1i16.to_be_bytes();
const ENTRY_BYTES: usize = 46;

/// A producer's state as of one of its batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SnapshotEntry {
    /// Which producer.
    pub producer_id: ProducerId,
    /// Which incarnation of it.
    pub epoch: ProducerEpoch,
    /// The sequence number of the batch's last record.
    pub last_sequence: Sequence,
    /// The batch's last offset. A producer that has only markers has no batch.
    pub last_offset: Option<Offset>,
    /// The distance from the batch's first offset to its last.
    pub offset_delta: i32,
    /// The batch's time.
    pub timestamp: Timestamp,
    /// The epoch of the coordinator that wrote its latest marker, or -1.
    pub coordinator_epoch: i32,
    /// Where its open transaction begins.
    pub transaction_start: Option<Offset>,
}

/// It is durable once its directory is synced.
pub(crate) fn write(disk: &Disk, path: &Path, entries: &[SnapshotEntry]) -> Result<()> {
    disk.put(path, &encode(entries))
}

pub(crate) fn encode(entries: &[SnapshotEntry]) -> Vec<u8> {
    let mut body = Vec::new();
    body.put_u32(entries.len() as u32);
    for entry in entries {
        body.put_i64(entry.producer_id.0);
        body.put_i16(entry.epoch.0);
        body.put_i32(entry.last_sequence.0);
        body.put_offset(entry.last_offset);
        body.put_i32(entry.offset_delta);
        body.put_i64(entry.timestamp.0);
        body.put_i32(entry.coordinator_epoch);
        body.put_offset(entry.transaction_start);
    }
    let head = [&VERSION[..], &crc32c(&body).to_be_bytes()].concat();
    [head, body].concat()
}

pub(crate) fn read(disk: &Disk, path: &Path) -> Result<Vec<SnapshotEntry>> {
    decode(&disk.read(path)?)
        .ok_or_else(|| Error::malformed(path, "it is not an intact producer snapshot"))
}

pub(crate) fn decode(mut rest: &[u8]) -> Option<Vec<SnapshotEntry>> {
    let intact = rest.array()? == VERSION && rest.number()? == crc32c(rest);
    let count = rest.number()? as usize;
    if !intact || rest.len() != count.checked_mul(ENTRY_BYTES)? {
        return None;
    }
    let mut entry = || {
        Some(SnapshotEntry {
            producer_id: ProducerId(i64::from_be_bytes(rest.array()?)),
            epoch: ProducerEpoch(i16::from_be_bytes(rest.array()?)),
            last_sequence: Sequence(i32::from_be_bytes(rest.array()?)),
            last_offset: rest.offset()?,
            offset_delta: i32::from_be_bytes(rest.array()?),
            timestamp: Timestamp(i64::from_be_bytes(rest.array()?)),
            coordinator_epoch: i32::from_be_bytes(rest.array()?),
            transaction_start: rest.offset()?,
        })
    };
    (0..count).map(|_| entry()).collect()
}
