//! A consumer group's records. Each value has version 0, compact lengths and tagged fields.

use chiplog_record::Timestamp;
use chiplog_wire::fields::{FieldWriter, Fields, UnreadableFields};

use super::member::{ClassicProfile, Holdings, Profile};
use super::{ConsumerMember, Consumers, MemberState};
use crate::groups::keys::ConsumerRecordKey;
use crate::{Effects, by_topic, millis};

impl Consumers {
    /// Writes the record with this key, or its tombstone if the group has no such thing.
    pub(super) fn write(&self, key: ConsumerRecordKey, effects: &mut Effects<'_>) {
        let out = FieldWriter::versioned(0, 0);
        let number = |value: i64| Some(FieldWriter::tagged().put(value));
        let value = match &key {
            ConsumerRecordKey::Group => Some(out.put(self.epoch).tags([number(self.topics_hash)])),
            ConsumerRecordKey::Topics => None,
            ConsumerRecordKey::Member(id) => {
                self.members.get(id).map(|member| write_profile(out, &member.profile))
            }
            ConsumerRecordKey::Targets => Some(
                out.put(self.target_epoch).tags([self.assigned_at.and_then(|at| number(at.0))]),
            ),
            ConsumerRecordKey::Target(id) => self.members.get(id).map(|member| {
                let topics = by_topic(member.target.iter().copied());
                out.array(topics, |out, (id, all)| {
                    out.put(id).array(all, FieldWriter::put).tags([])
                })
                .tags([])
            }),
            ConsumerRecordKey::Holding(id) => self.members.get(id).map(|member| {
                let out = out.put(member.epoch).put(member.previous_epoch).put(member.state as i8);
                write_holdings(write_holdings(out, &member.assigned), &member.revoking).tags([])
            }),
            // Kafka resolves the expression again if this version is older than its metadata, which
            // 0 always is.
            ConsumerRecordKey::Matches(regex) => self.matches.get(regex).map(|topics| {
                out.array(topics, |out, topic| out.text(topic))
                    .put(0i64)
                    .put(effects.date.0)
                    .tags([])
            }),
        };
        effects.records.push((key.encode(&self.id), value.map(FieldWriter::finish)));
    }

    /// Writes all of a group that has just been converted.
    pub fn save(&self, effects: &mut Effects<'_>) {
        let each = |key: fn(String) -> ConsumerRecordKey| self.members.keys().cloned().map(key);
        let first = each(ConsumerRecordKey::Member)
            .chain([ConsumerRecordKey::Group])
            .chain(each(ConsumerRecordKey::Target))
            .chain([ConsumerRecordKey::Targets]);
        first.chain(each(ConsumerRecordKey::Holding)).for_each(|key| self.write(key, effects));
    }

    /// Deletes every record, in the order that Kafka insists on when it loads them.
    pub fn erase(self, effects: &mut Effects<'_>) {
        self.members.keys().for_each(|id| self.erase_member(id, effects));
        let keys = self.matches.into_keys().map(ConsumerRecordKey::Matches).chain([
            ConsumerRecordKey::Targets,
            ConsumerRecordKey::Topics,
            ConsumerRecordKey::Group,
        ]);
        effects.records.extend(keys.map(|key| (key.encode(&self.id), None)));
    }

    pub(super) fn erase_member(&self, id: &str, effects: &mut Effects<'_>) {
        let keys =
            [ConsumerRecordKey::Holding, ConsumerRecordKey::Target, ConsumerRecordKey::Member]
                .map(|key| key(id.into()));
        effects.records.extend(keys.map(|key| (key.encode(&self.id), None)));
    }

    /// After compaction, a member's records can come in any order.
    pub fn replay(
        &mut self,
        key: ConsumerRecordKey,
        value: Option<&[u8]>,
    ) -> Result<(), UnreadableFields> {
        let Some(value) = value else {
            match key {
                ConsumerRecordKey::Member(id) => _ = self.members.remove(&id),
                ConsumerRecordKey::Matches(regex) => _ = self.matches.remove(&regex),
                ConsumerRecordKey::Target(id) => {
                    _ = self.members.entry(id).and_modify(|member| member.target.clear())
                }
                ConsumerRecordKey::Holding(id) => {
                    self.members.entry(id).and_modify(|member| {
                        (member.assigned, member.revoking, member.epoch) = Default::default();
                    });
                }
                ConsumerRecordKey::Group
                | ConsumerRecordKey::Topics
                | ConsumerRecordKey::Targets => {}
            }
            return Ok(());
        };
        let (0, mut value) = Fields::versioned(value, 0)? else { return Err(UnreadableFields) };
        let value = &mut value;
        match key {
            ConsumerRecordKey::Group => {
                self.epoch = value.get()?;
                self.topics_hash = value.tags()?.get(0, Fields::get)?.unwrap_or(0);
            }
            ConsumerRecordKey::Topics => {}
            ConsumerRecordKey::Member(id) => {
                self.members.entry(id).or_default().profile = parse_profile(value)?
            }
            ConsumerRecordKey::Targets => {
                self.target_epoch = value.get()?;
                self.assigned_at = value.tags()?.get(0, Fields::get)?.map(Timestamp);
            }
            ConsumerRecordKey::Target(id) => {
                let target = parse_holdings(value, 0)?.into_keys().collect();
                value.tags()?;
                self.members.entry(id).or_default().target = target;
            }
            ConsumerRecordKey::Holding(id) => {
                parse_holding(self.members.entry(id).or_default(), value)?
            }
            ConsumerRecordKey::Matches(regex) => {
                let (topics, _version, _time) =
                    (value.array(Fields::text)?, value.get::<i64>()?, value.get::<i64>()?);
                value.tags()?;
                self.matches.insert(regex, topics);
            }
        }
        Ok(())
    }
}

fn write_profile(out: FieldWriter, profile: &Profile) -> FieldWriter {
    // A struct that may be null begins with a byte which says that it is not.
    let classic = profile.classic.as_ref().map(|classic| {
        let out = FieldWriter::tagged().put(1i8).put(classic.session_timeout.as_millis() as i32);
        out.array(&classic.protocols, |out, (name, metadata)| {
            out.text(name).bytes(metadata).tags([])
        })
        .tags([])
    });
    out.nullable_text(profile.instance_id.as_deref())
        .nullable_text(profile.rack.as_deref())
        .text(&profile.client_id)
        .text(&profile.host)
        .array(&profile.topics, |out, topic| out.text(topic))
        .text(profile.regex.as_deref().unwrap_or_default())
        .put(profile.rebalance_timeout.as_millis() as i32)
        .nullable_text(profile.assignor.as_deref())
        .tags([classic.or(Some(FieldWriter::tagged().put(0i8)))])
}

fn parse_profile(value: &mut Fields<'_>) -> Result<Profile, UnreadableFields> {
    let classic = |value: &mut Fields<'_>| {
        if value.get::<i8>()? <= 0 {
            return Ok(None);
        }
        let session_timeout = millis(value.get()?);
        let protocols =
            value.array(|entry| Ok(((entry.text()?, entry.bytes()?), entry.tags()?).0))?;
        Ok(Some(ClassicProfile { session_timeout, protocols }))
    };
    Ok(Profile {
        instance_id: value.nullable_text()?,
        rack: value.nullable_text()?,
        client_id: value.text()?,
        host: value.text()?,
        topics: value.array(Fields::text)?,
        regex: value.nullable_text()?.filter(|regex| !regex.is_empty()),
        rebalance_timeout: millis(value.get()?),
        assignor: value.nullable_text()?,
        classic: value.tags()?.get(0, classic)?.flatten(),
    })
}

fn write_holdings(out: FieldWriter, holdings: &Holdings) -> FieldWriter {
    let topics = by_topic(holdings.iter().map(|(&(topic, index), &since)| (topic, (index, since))));
    out.array(topics, |out, (topic, held)| {
        let epochs = FieldWriter::tagged().array(held.iter().map(|held| held.1), FieldWriter::put);
        out.put(topic).array(held.iter().map(|held| held.0), FieldWriter::put).tags([Some(epochs)])
    })
}

/// `since` is the assignment epoch of any partition for which the record has none.
fn parse_holdings(value: &mut Fields<'_>, since: i32) -> Result<Holdings, UnreadableFields> {
    let topics: Vec<_> = value.array(|entry| {
        let (topic, partitions): (_, Vec<i32>) = (entry.get()?, entry.array(Fields::get)?);
        let epochs: Option<Vec<i32>> = entry.tags()?.get(0, |tag| tag.array(Fields::get))?;
        let epochs = epochs.into_iter().flatten().chain(std::iter::repeat(since));
        Ok(partitions.into_iter().map(move |index| (topic, index)).zip(epochs))
    })?;
    Ok(topics.into_iter().flatten().collect())
}

fn parse_holding(
    member: &mut ConsumerMember,
    value: &mut Fields<'_>,
) -> Result<(), UnreadableFields> {
    (member.epoch, member.previous_epoch) = (value.get()?, value.get()?);
    member.state = match value.get::<i8>()? {
        0 => MemberState::Stable,
        1 => MemberState::Revoking,
        // For an unknown state, the next reconciliation works out the right one.
        _ => MemberState::Waiting,
    };
    let since = member.epoch.max(0);
    (member.assigned, member.revoking) =
        (parse_holdings(value, since)?, parse_holdings(value, since)?);
    value.tags().map(drop)
}
