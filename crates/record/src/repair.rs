//! Batches to put in the place of damaged ones.

use std::ops::Range;

use crate::header::{MAGIC_AT, PREFIX_BYTES};
use crate::{Batch, HEADER_BYTES, Header, LeaderEpoch, Offset, OffsetExt};

/// A batch without records that spans `offsets`, like those that compaction leaves. The range
/// must hold from 1 to 2³¹ offsets.
pub fn filler(offsets: Range<Offset>, epoch: Option<LeaderEpoch>) -> [u8; HEADER_BYTES] {
    let (base_offset, last_offset) = (offsets.start, Offset(offsets.end.0 - 1));
    Header { base_offset, last_offset, leader_epoch: epoch, ..Header::EMPTY }.seal(&[])
}

/// Overwrites the fields of a v2 batch that its CRC does not cover: base offset, length, leader epoch
/// and magic. Returns its header if the rest of the batch is intact.
pub fn restamp(bytes: &mut [u8], base: Offset, epoch: Option<LeaderEpoch>) -> Option<Header> {
    let length = i32::try_from(bytes.len().checked_sub(PREFIX_BYTES)?).ok()?;
    let fields: [&[u8]; 4] = [
        &base.raw().to_be_bytes(),
        &length.to_be_bytes(),
        &LeaderEpoch::raw(epoch).to_be_bytes(),
        &[2],
    ];
    bytes.get_mut(..=MAGIC_AT)?.copy_from_slice(&fields.concat());
    let batch = Batch::parse(bytes).ok()?;
    batch.verify().is_ok().then_some(batch.header)
}

/// The base offset and the size that a batch claims to have, even if the rest of its header is damaged.
pub fn claims(bytes: &[u8]) -> (Option<Offset>, Option<usize>) {
    let base = bytes.first_chunk().and_then(|&raw| Offset::from_raw(i64::from_be_bytes(raw)));
    let length = bytes.first_chunk::<PREFIX_BYTES>().and_then(|prefix| prefix.last_chunk());
    let length = length.map(|&raw| u32::from_be_bytes(raw) as usize).filter(|&length| length > 0);
    (base, length.map(|length| PREFIX_BYTES + length))
}
