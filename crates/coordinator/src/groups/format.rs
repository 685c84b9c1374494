//! The keys of `__consumer_offsets`, and the values of offsets and classic groups. Each key begins
//! with its type, and each value with its version.

use chiplog_record::Timestamp;
use chiplog_wire::fields::{Fields, Unreadable, Writer};
use uuid::Uuid;

use super::classic::{Classic, Member};
use super::consumer;
use super::ledger::{Committed, Position};
use crate::millis;

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
/// The newest version of both values, and the first with compact lengths and tagged fields.
const FLEXIBLE: i16 = 4;

/// What a record says about its group.
pub(super) enum Key {
    Offset(String, i32),
    Classic,
    Consumer(consumer::Key),
}

/// The start of any key.
pub(super) fn key(kind: i16, group: &str) -> Writer {
    Writer::versioned(kind, i16::MAX).text(group)
}

pub(super) fn offset_key(group: &str, topic: &str, partition: i32) -> Vec<u8> {
    key(OFFSET_KEY, group).text(topic).put(partition).finish()
}

pub(super) fn group_key(group: &str) -> Vec<u8> {
    key(GROUP_KEY, group).finish()
}

/// As Kafka does, this writes version 4, or version 1 for an offset with an expiry of its own.
pub(super) fn offset_value(committed: &Committed) -> Vec<u8> {
    let Committed { position: Position { offset, leader_epoch, metadata }, time, .. } = committed;
    let value = |version| Writer::versioned(version, FLEXIBLE).put(*offset);
    let value = match committed.expiry {
        Some(expiry) => value(1).text(metadata).put(time.0).put(expiry.0),
        None => value(FLEXIBLE).put(*leader_epoch).text(metadata).put(time.0),
    };
    value.tags([committed.topic_id.map(|id| Writer::tagged().put(id))]).finish()
}

pub(super) fn group_value(group: &Classic) -> Vec<u8> {
    let member = |out: Writer, (id, member): (&String, &Member)| {
        out.text(id)
            .nullable_text(member.instance_id.as_deref())
            .text(&member.client_id)
            .text(&member.host)
            .put(member.rebalance_timeout.as_millis() as i32)
            .put(member.session_timeout.as_millis() as i32)
            .bytes(&group.metadata_of(member))
            .bytes(&member.assignment)
    };
    Writer::versioned(3, FLEXIBLE)
        .text(&group.protocol_type)
        .put(group.generation)
        .nullable_text(group.protocol.as_deref())
        .nullable_text(group.leader.as_deref())
        .put(Timestamp::raw(group.since))
        .array(&group.members, member)
        .finish()
}

/// The group and the rest of the key, unless it is of a kind of group that we do not have.
pub(super) fn parse_key(bytes: &[u8]) -> Result<Option<(String, Key)>, Unreadable> {
    let (kind, mut key) = Fields::versioned(bytes, i16::MAX)?;
    if kind > GROUP_KEY && !consumer::Key::KINDS.contains(&kind) {
        return Ok(None);
    }
    let group = key.text()?;
    let rest = match kind {
        ..=OFFSET_KEY => Key::Offset(key.text()?, key.get()?),
        GROUP_KEY => Key::Classic,
        _ => Key::Consumer(consumer::Key::parse(kind, &mut key)?),
    };
    Ok(Some((group, rest)))
}

pub(super) fn parse_offset(bytes: &[u8]) -> Result<Committed, Unreadable> {
    let (version, mut value) = versioned(bytes)?;
    let (offset, leader_epoch) = (value.get()?, if version >= 3 { value.get()? } else { -1 });
    let position = Position { offset, leader_epoch, metadata: value.text()? };
    let time = Timestamp(value.get()?);
    let expiry = if version == 1 { Timestamp::from_raw(value.get()?) } else { None };
    let topic_id = value.tags()?.get(0, Fields::get::<Uuid>)?.filter(|id| !id.is_nil());
    Ok(Committed { position, time, expiry, topic_id })
}

/// The members get a full session from `now` to show that they are still there.
pub(super) fn parse_group(bytes: &[u8], now: Timestamp) -> Result<Classic, Unreadable> {
    let (version, mut value) = versioned(bytes)?;
    let (protocol_type, generation) = (value.text()?, value.get()?);
    let (protocol, leader) = (value.nullable_text()?, value.nullable_text()?);
    let since = if version >= 2 { Timestamp::from_raw(value.get()?) } else { None };
    let members = value.array(|value| {
        let id = value.text()?;
        let instance_id = if version >= 3 { value.nullable_text()? } else { None };
        let (client_id, host) = (value.text()?, value.text()?);
        let rebalance_ms = if version >= 1 { value.get()? } else { -1 };
        let session_timeout = millis(value.get()?);
        let member = Member {
            instance_id,
            client_id,
            host,
            session_timeout,
            rebalance_timeout: if rebalance_ms < 0 {
                session_timeout
            } else {
                millis(rebalance_ms)
            },
            protocols: vec![(protocol.clone().unwrap_or_default(), value.bytes()?)],
            assignment: value.bytes()?,
            deadline: now.plus(session_timeout),
            unconfirmed: true,
            ..Member::default()
        };
        value.tags().map(|_| (id, member))
    })?;
    Ok(Classic::restored(protocol_type, generation, protocol, leader, since, members))
}

/// The value of a committed offset for another cluster, which has other topic ids and leader
/// epochs. `translate` is told the topic and the partition, and changes both. `None` for other records.
pub fn translate_offset(
    key: &[u8],
    value: &[u8],
    translate: impl FnOnce(&str, i32, &mut Option<Uuid>, &mut i32),
) -> Option<Vec<u8>> {
    let (_, Key::Offset(topic, partition)) = parse_key(key).ok()?? else { return None };
    let before = parse_offset(value).ok()?;
    let mut after = before.clone();
    translate(&topic, partition, &mut after.topic_id, &mut after.position.leader_epoch);
    (after != before).then(|| offset_value(&after))
}

fn versioned(bytes: &[u8]) -> Result<(i16, Fields<'_>), Unreadable> {
    Some(Fields::versioned(bytes, FLEXIBLE)?)
        .filter(|(version, _)| *version <= FLEXIBLE)
        .ok_or(Unreadable)
}
