//! The record of a committed offset.

use chiplog_record::{Timestamp, TimestampExt};
use chiplog_wire::fields::{FieldWriter, Fields, UnreadableFields};
use uuid::Uuid;

use super::keys::{FLEXIBLE, GroupRecordKey, parse_key, versioned};
use super::ledger::{Committed, OffsetAndMetadata};

/// The tag that marks a mirrored offset. Kafka passes over it.
const MIRRORED: u32 = 27_000;

/// As Kafka does, this writes version 4, or version 1 for an offset with an expiry of its own.
pub(super) fn offset_value(committed: &Committed) -> Vec<u8> {
    let Committed { position: OffsetAndMetadata { offset, leader_epoch, metadata }, time, .. } =
        committed;
    let value = |version| FieldWriter::versioned(version, FLEXIBLE).put(*offset);
    let value = match committed.expiry {
        Some(expiry) => value(1).text(metadata).put(time.0).put(expiry.0),
        None => value(FLEXIBLE).put(*leader_epoch).text(metadata).put(time.0),
    };
    let topic_id = committed.topic_id.map(|id| FieldWriter::tagged().put(id));
    let mark = committed.is_mirrored.then(FieldWriter::tagged);
    value.numbered_tags([(0, topic_id), (MIRRORED, mark)]).finish()
}

pub(super) fn parse_offset(bytes: &[u8]) -> Result<Committed, UnreadableFields> {
    let (version, mut value) = versioned(bytes)?;
    let (offset, leader_epoch) = (value.get()?, if version >= 3 { value.get()? } else { -1 });
    let position = OffsetAndMetadata { offset, leader_epoch, metadata: value.text()? };
    let time = Timestamp(value.get()?);
    let expiry = if version == 1 { Timestamp::from_raw(value.get()?) } else { None };
    let tags = value.tags()?;
    let topic_id = tags.get(0, Fields::get::<Uuid>)?.filter(|id| !id.is_nil());
    let is_mirrored = tags.get(MIRRORED, |_| Ok(()))?.is_some();
    Ok(Committed { position, time, expiry, topic_id, is_mirrored })
}

/// Rewrites a committed offset for another cluster, which has other topic ids and leader epochs.
/// `translate` gets the topic and the partition, and may change the id and the epoch. `None` for
/// other records, and if nothing changes.
pub fn translate_offset(
    key: &[u8],
    value: &[u8],
    translate: impl FnOnce(&str, i32, &mut Option<Uuid>, &mut i32),
) -> Option<Vec<u8>> {
    let (_, GroupRecordKey::Offset(topic, partition)) = parse_key(key).ok()?? else { return None };
    let before = parse_offset(value).ok()?;
    let mut after = before.clone();
    translate(&topic, partition, &mut after.topic_id, &mut after.position.leader_epoch);
    (after != before).then(|| offset_value(&after))
}
