//! The `.snapshot` file: producer state for the offsets below its name.

use std::path::Path;

use chiplog_record::{ProducerEpoch, ProducerId, Sequence, crc32c};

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
    let raw = |offset: Option<Offset>| offset.map_or(-1, Offset::raw).to_be_bytes();
    let mut body = (entries.len() as u32).to_be_bytes().to_vec();
    for entry in entries {
        body.extend(entry.producer_id.0.to_be_bytes());
        body.extend(entry.epoch.0.to_be_bytes());
        body.extend(entry.last_sequence.0.to_be_bytes());
        body.extend(raw(entry.last_offset));
        body.extend(entry.offset_delta.to_be_bytes());
        body.extend(entry.timestamp.0.to_be_bytes());
        body.extend(entry.coordinator_epoch.to_be_bytes());
        body.extend(raw(entry.transaction_start));
    }
    let head = [&VERSION[..], &crc32c(&body).to_be_bytes()].concat();
    disk.put(path, &[head, body].concat())
}

pub(crate) fn read(disk: &Disk, path: &Path) -> Result<Vec<SnapshotEntry>> {
    decode(&disk.read(path)?)
        .ok_or_else(|| Error::malformed(path, "it is not an intact producer snapshot"))
}

fn decode(mut rest: &[u8]) -> Option<Vec<SnapshotEntry>> {
    macro_rules! next {
        ($number:ty) => {
            <$number>::from_be_bytes(rest.split_off(..size_of::<$number>())?.try_into().ok()?)
        };
    }
    let intact = next!(i16).to_be_bytes() == VERSION && next!(u32) == crc32c(rest);
    let count = next!(u32) as usize;
    if !intact || rest.len() != count.checked_mul(ENTRY_BYTES)? {
        return None;
    }
    let mut entry = || {
        Some(SnapshotEntry {
            producer_id: ProducerId(next!(i64)),
            epoch: ProducerEpoch(next!(i16)),
            last_sequence: Sequence(next!(i32)),
            last_offset: Offset::from_raw(next!(i64)),
            offset_delta: next!(i32),
            timestamp: Timestamp(next!(i64)),
            coordinator_epoch: next!(i32),
            transaction_start: Offset::from_raw(next!(i64)),
        })
    };
    (0..count).map(|_| entry()).collect()
}
