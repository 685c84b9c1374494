//! A share group's records. Each value has version 0, compact lengths and tagged fields.
//!
//! The target assignment follows from the subscriptions, so its records are only ever deleted.

use std::collections::BTreeMap;

use chiplog_wire::fields::{FieldWriter, Fields, UnreadableFields};
use uuid::Uuid;

use super::group::{ShareGroup, ShareProfile, SharedTopic};
use crate::{Effects, by_topic};

const PROFILE: i16 = 10;
const EPOCH: i16 = 11;
const TARGETS: i16 = 12;
const TARGET: i16 = 13;
const ASSIGNMENT: i16 = 14;
const TOPICS: i16 = 15;

/// The key of such a record.
pub(in crate::groups) struct ShareRecordKey {
    kind: i16,
    pub group: String,
    /// Empty in a record about the whole group.
    member: String,
}

impl ShareRecordKey {
    /// `None` for a record about another kind of group.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, UnreadableFields> {
        let (kind @ PROFILE..=TOPICS, mut key) = Fields::versioned(bytes, i16::MAX)? else {
            return Ok(None);
        };
        let group = key.text()?;
        let member =
            if [PROFILE, TARGET, ASSIGNMENT].contains(&kind) { key.text()? } else { String::new() };
        Ok(Some(Self { kind, group, member }))
    }
}

impl ShareGroup {
    pub(super) fn write_epoch(&self, id: &str, effects: &mut Effects<'_>) {
        write(EPOCH, &[id], Some(value().put(self.epoch).put(self.topics_hash)), effects);
    }

    pub(super) fn write_profile(&self, id: &str, member: &str, effects: &mut Effects<'_>) {
        let ShareProfile { rack, client_id, host, topics } = &self.members[member].profile;
        let out = value().nullable_text(rack.as_deref()).text(client_id).text(host);
        write(PROFILE, &[id, member], Some(out.array(topics, |out, it| out.text(it))), effects);
    }

    pub(super) fn write_assignment(&self, id: &str, member: &str, effects: &mut Effects<'_>) {
        let (it, stable) = (&self.members[member], 0i8);
        let out = value().put(it.epoch).put(it.previous_epoch).put(stable);
        let out = out.array(by_topic(it.assigned.iter().copied()), |out, (topic, all)| {
            out.put(topic).array(all, FieldWriter::put).tags([])
        });
        write(ASSIGNMENT, &[id, member], Some(out), effects);
    }

    pub(super) fn write_topics(&self, id: &str, effects: &mut Effects<'_>) {
        write(TOPICS, &[id], Some(topics_value(&self.topics)), effects);
    }

    pub(super) fn erase_member(id: &str, member: &str, effects: &mut Effects<'_>) {
        [ASSIGNMENT, TARGET, PROFILE]
            .into_iter()
            .for_each(|kind| write(kind, &[id, member], None, effects));
    }

    /// For an empty group, in the order that Kafka insists on when it loads them.
    pub(super) fn erase(id: &str, effects: &mut Effects<'_>) {
        [TARGETS, TOPICS, EPOCH].into_iter().for_each(|kind| write(kind, &[id], None, effects));
    }

    /// After compaction, a group's records can come in any order.
    pub fn replay(
        &mut self,
        key: ShareRecordKey,
        value: Option<&[u8]>,
    ) -> Result<(), UnreadableFields> {
        let Some(value) = value else {
            match key.kind {
                PROFILE => _ = self.members.remove(&key.member),
                EPOCH => self.epoch = 0,
                TOPICS => self.topics.clear(),
                _ => {}
            }
            return Ok(());
        };
        let (0, mut value) = Fields::versioned(value, 0)? else { return Err(UnreadableFields) };
        match key.kind {
            EPOCH => (self.epoch, self.topics_hash) = (value.get()?, value.get()?),
            TOPICS => self.topics = parse_topics(&mut value)?,
            PROFILE => {
                let (rack, client_id, host) =
                    (value.nullable_text()?, value.text()?, value.text()?);
                let profile =
                    ShareProfile { rack, client_id, host, topics: value.array(Fields::text)? };
                self.members.entry(key.member).or_default().profile = profile;
            }
            ASSIGNMENT => {
                let member = self.members.entry(key.member).or_default();
                (member.epoch, member.previous_epoch, _) =
                    (value.get()?, value.get()?, value.get::<i8>()?);
                let topics: Vec<_> = value.array(|entry| {
                    let (topic, all): (Uuid, Vec<i32>) = (entry.get()?, entry.array(Fields::get)?);
                    entry.tags().map(|_| all.into_iter().map(move |index| (topic, index)))
                })?;
                member.assigned = topics.into_iter().flatten().collect();
            }
            _ => {}
        }
        Ok(())
    }
}

/// Rewrites a share group's list of topics for another cluster, where `counterpart` gives each one's
/// id and number of partitions. `None` for any other record.
pub fn translate_share_topics(
    key: &[u8],
    value: &[u8],
    counterpart: impl Fn(Uuid) -> Option<(Uuid, i32)>,
) -> Option<Vec<u8>> {
    ShareRecordKey::parse(key).ok()?.filter(|key| key.kind == TOPICS)?;
    let topics = parse_topics(&mut Fields::versioned(value, 0).ok()?.1).ok()?;
    let translate = |(id, topic)| {
        counterpart(id).map(|(id, partitions)| (id, SharedTopic { partitions, ..topic }))
    };
    Some(topics_value(&topics.into_iter().filter_map(translate).collect()).tags([]).finish())
}

fn value() -> FieldWriter {
    FieldWriter::versioned(0, 0)
}

fn write(kind: i16, ids: &[&str], value: Option<FieldWriter>, effects: &mut Effects<'_>) {
    let key = ids.iter().fold(FieldWriter::versioned(kind, i16::MAX), |key, id| key.text(id));
    effects.records.push((key.finish(), value.map(|value| value.tags([]).finish())));
}

/// Kafka has lists of the topics whose states it is creating, has created, and is deleting.
fn topics_value(topics: &BTreeMap<Uuid, SharedTopic>) -> FieldWriter {
    let none = |out: FieldWriter| out.array(0..0, |out, _: i32| out);
    none(none(value()).array(topics, |out, (&id, topic)| {
        out.put(id).text(&topic.name).array(0..topic.partitions, FieldWriter::put).tags([])
    }))
}

fn parse_topics(value: &mut Fields<'_>) -> Result<BTreeMap<Uuid, SharedTopic>, UnreadableFields> {
    let parse = |entry: &mut Fields<'_>| {
        let (id, name, all): (_, _, Vec<i32>) =
            (entry.get()?, entry.text()?, entry.array(Fields::get)?);
        let partitions = all.into_iter().max().map_or(0, |last| last.saturating_add(1));
        entry.tags().map(|_| (id, SharedTopic { name, partitions }))
    };
    let mut topics: BTreeMap<_, _> = value.array(parse)?;
    topics.extend(value.array::<_, Vec<_>>(parse)?);
    Ok(topics)
}
