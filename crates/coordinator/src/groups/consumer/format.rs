//! A consumer group's records. Each value has version 0, compact lengths and tagged fields.

use chiplog_record::Timestamp;
use chiplog_wire::fields::{Fields, Unreadable, Writer};

use super::member::{ClassicProfile, Holdings, Profile};
use super::{Consumers, Member, Progress};
use crate::groups::format::key;
use crate::{Effects, by_topic, millis};

/// What a record is about. Each string is a member's id, or a regular expression.
#[derive(Clone, Debug)]
pub(crate) enum Key {
    /// The group's epoch.
    Group,
    /// What Kafka before 4.1 knew of the subscribed topics. It is only ever deleted.
    Topics,
    /// What a member says of itself.
    Member(String),
    /// The epoch that the targets are for.
    Targets,
    Target(String),
    /// A member's epoch, and the partitions that it has.
    Holding(String),
    Matches(String),
}

impl Key {
    pub const KINDS: [i16; 7] = [3, 4, 5, 6, 7, 8, 16];

    /// `rest` follows the group's id.
    pub fn parse(kind: i16, rest: &mut Fields<'_>) -> Result<Self, Unreadable> {
        Ok(match kind {
            3 => Self::Group,
            4 => Self::Topics,
            5 => Self::Member(rest.text()?),
            6 => Self::Targets,
            7 => Self::Target(rest.text()?),
            8 => Self::Holding(rest.text()?),
            16 => Self::Matches(rest.text()?),
            _ => return Err(Unreadable),
        })
    }

    fn encode(&self, group: &str) -> Vec<u8> {
        let key = match self {
            Self::Group => key(3, group),
            Self::Topics => key(4, group),
            Self::Member(id) => key(5, group).text(id),
            Self::Targets => key(6, group),
            Self::Target(id) => key(7, group).text(id),
            Self::Holding(id) => key(8, group).text(id),
            Self::Matches(regex) => key(16, group).text(regex),
        };
        key.finish()
    }
}

impl Consumers {
    /// Writes the record with this key, or its tombstone if the group has no such thing.
    pub(super) fn write(&self, key: Key, effects: &mut Effects<'_>) {
        let out = Writer::versioned(0, 0);
        let number = |value: i64| Some(Writer::tagged().put(value));
        let value = match &key {
            Key::Group => Some(out.put(self.epoch).tags([number(self.topics_hash)])),
            Key::Topics => None,
            Key::Member(id) => {
                self.members.get(id).map(|member| write_profile(out, &member.profile))
            }
            Key::Targets => Some(
                out.put(self.target_epoch).tags([self.assigned_at.and_then(|at| number(at.0))]),
            ),
            Key::Target(id) => self.members.get(id).map(|member| {
                let topics = by_topic(member.target.iter().copied());
                out.array(topics, |out, (id, all)| out.put(id).array(all, Writer::put).tags([]))
                    .tags([])
            }),
            Key::Holding(id) => self.members.get(id).map(|member| {
                let out =
                    out.put(member.epoch).put(member.previous_epoch).put(member.progress as i8);
                write_holdings(write_holdings(out, &member.assigned), &member.revoking).tags([])
            }),
            // Kafka looks again if the version is older than its metadata, as 0 always is.
            Key::Matches(regex) => self.matches.get(regex).map(|topics| {
                out.array(topics, |out, topic| out.text(topic))
                    .put(0i64)
                    .put(effects.date.0)
                    .tags([])
            }),
        };
        effects.records.push((key.encode(&self.id), value.map(Writer::finish)));
    }

    /// Writes all of a group that has just been converted.
    pub fn save(&self, effects: &mut Effects<'_>) {
        let each = |key: fn(String) -> Key| self.members.keys().cloned().map(key);
        let first =
            each(Key::Member).chain([Key::Group]).chain(each(Key::Target)).chain([Key::Targets]);
        first.chain(each(Key::Holding)).for_each(|key| self.write(key, effects));
    }

    /// Deletes every record, in the order that Kafka insists on when it loads them.
    pub fn erase(self, effects: &mut Effects<'_>) {
        self.members.keys().for_each(|id| self.erase_member(id, effects));
        let keys = self.matches.into_keys().map(Key::Matches).chain([
            Key::Targets,
            Key::Topics,
            Key::Group,
        ]);
        effects.records.extend(keys.map(|key| (key.encode(&self.id), None)));
    }

    pub(super) fn erase_member(&self, id: &str, effects: &mut Effects<'_>) {
        let keys = [Key::Holding, Key::Target, Key::Member].map(|key| key(id.into()));
        effects.records.extend(keys.map(|key| (key.encode(&self.id), None)));
    }

    /// After compaction, a member's records can come in any order.
    pub fn replay(&mut self, key: Key, value: Option<&[u8]>) -> Result<(), Unreadable> {
        let Some(value) = value else {
            match key {
                Key::Member(id) => _ = self.members.remove(&id),
                Key::Matches(regex) => _ = self.matches.remove(&regex),
                Key::Target(id) => {
                    _ = self.members.entry(id).and_modify(|member| member.target.clear())
                }
                Key::Holding(id) => {
                    self.members.entry(id).and_modify(|member| {
                        (member.assigned, member.revoking, member.epoch) = Default::default();
                    });
                }
                Key::Group | Key::Topics | Key::Targets => {}
            }
            return Ok(());
        };
        let (0, mut value) = Fields::versioned(value, 0)? else { return Err(Unreadable) };
        let value = &mut value;
        match key {
            Key::Group => {
                self.epoch = value.get()?;
                self.topics_hash = value.tags()?.get(0, Fields::get)?.unwrap_or(0);
            }
            Key::Topics => {}
            Key::Member(id) => self.members.entry(id).or_default().profile = parse_profile(value)?,
            Key::Targets => {
                self.target_epoch = value.get()?;
                self.assigned_at = value.tags()?.get(0, Fields::get)?.map(Timestamp);
            }
            Key::Target(id) => {
                let target = parse_holdings(value, 0)?.into_keys().collect();
                value.tags()?;
                self.members.entry(id).or_default().target = target;
            }
            Key::Holding(id) => parse_holding(self.members.entry(id).or_default(), value)?,
            Key::Matches(regex) => {
                let (topics, _version, _time) =
                    (value.array(Fields::text)?, value.get::<i64>()?, value.get::<i64>()?);
                value.tags()?;
                self.matches.insert(regex, topics);
            }
        }
        Ok(())
    }
}

fn write_profile(out: Writer, profile: &Profile) -> Writer {
    // A struct that may be null begins with a byte which says that it is not.
    let classic = profile.classic.as_ref().map(|classic| {
        let out = Writer::tagged().put(1i8).put(classic.session_timeout.as_millis() as i32);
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
        .tags([classic.or(Some(Writer::tagged().put(0i8)))])
}

fn parse_profile(value: &mut Fields<'_>) -> Result<Profile, Unreadable> {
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

fn write_holdings(out: Writer, holdings: &Holdings) -> Writer {
    let topics = by_topic(holdings.iter().map(|(&(topic, index), &since)| (topic, (index, since))));
    out.array(topics, |out, (topic, held)| {
        let epochs = Writer::tagged().array(held.iter().map(|held| held.1), Writer::put);
        out.put(topic).array(held.iter().map(|held| held.0), Writer::put).tags([Some(epochs)])
    })
}

/// A partition whose epoch the record leaves out has been held `since` then.
fn parse_holdings(value: &mut Fields<'_>, since: i32) -> Result<Holdings, Unreadable> {
    let topics: Vec<_> = value.array(|entry| {
        let (topic, partitions): (_, Vec<i32>) = (entry.get()?, entry.array(Fields::get)?);
        let epochs: Option<Vec<i32>> = entry.tags()?.get(0, |tag| tag.array(Fields::get))?;
        let epochs = epochs.into_iter().flatten().chain(std::iter::repeat(since));
        Ok(partitions.into_iter().map(move |index| (topic, index)).zip(epochs))
    })?;
    Ok(topics.into_iter().flatten().collect())
}

fn parse_holding(member: &mut Member, value: &mut Fields<'_>) -> Result<(), Unreadable> {
    (member.epoch, member.previous_epoch) = (value.get()?, value.get()?);
    member.progress = match value.get::<i8>()? {
        0 => Progress::Stable,
        1 => Progress::Revoking,
        // From a state that we do not know, the next step works out where it stands.
        _ => Progress::Waiting,
    };
    let since = member.epoch.max(0);
    (member.assigned, member.revoking) =
        (parse_holdings(value, since)?, parse_holdings(value, since)?);
    value.tags().map(drop)
}
