//! The record of a classic group.

use chiplog_record::{Timestamp, TimestampExt};
use chiplog_wire::fields::{FieldWriter, UnreadableFields};

use super::{Classic, ClassicMember};
use crate::groups::keys::{FLEXIBLE, versioned};
use crate::millis;

pub(super) fn group_value(group: &Classic) -> Vec<u8> {
    let member = |out: FieldWriter, (id, member): (&String, &ClassicMember)| {
        out.text(id)
            .nullable_text(member.instance_id.as_deref())
            .text(&member.client_id)
            .text(&member.host)
            .put(member.rebalance_timeout.as_millis() as i32)
            .put(member.session_timeout.as_millis() as i32)
            .bytes(&group.metadata_of(member))
            .bytes(&member.assignment)
    };
    FieldWriter::versioned(3, FLEXIBLE)
        .text(&group.protocol_type)
        .put(group.generation)
        .nullable_text(group.protocol.as_deref())
        .nullable_text(group.leader.as_deref())
        .put(Timestamp::raw(group.since))
        .array(&group.members, member)
        .finish()
}

/// Each member gets a full session from `now` to send its next heartbeat.
pub(crate) fn parse_group(bytes: &[u8], now: Timestamp) -> Result<Classic, UnreadableFields> {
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
        let member = ClassicMember {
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
            ..ClassicMember::default()
        };
        value.tags().map(|_| (id, member))
    })?;
    Ok(Classic::restored(protocol_type, generation, protocol, leader, since, members))
}
