//! The groups of one partition, and their timers.

mod classic;
mod consumer;
mod describe;
mod format;
mod ledger;
mod memory;
mod offsets;
mod requests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use chiplog_record::{ProducerId, Timestamp};
use chiplog_wire::Code;

use self::classic::{Classic, State};
use self::consumer::Consumers;
use self::format::Key;
pub use self::format::translate_offset;
use self::ledger::Ledger;
pub use self::ledger::Position;
pub use self::memory::GroupMemory;
use self::memory::{Held, MEMBER_BYTES};
pub use self::offsets::{Commit, Committer};
pub use self::requests::{Joiner, Refusal, Sender};
use crate::agenda::Agenda;
use crate::{Effects, MAX_ID_BYTES, Shard, Unreadable};

/// The most groups in one partition.
const MAX_GROUPS: usize = 10_000;
/// The most that one member may say of itself.
const MAX_MEMBER_BYTES: usize = 1 << 20;
/// The most that all members of a group may, so that a classic group's record fits in a batch.
const MAX_GROUP_BYTES: usize = 32 << 20;

/// The groups that one partition of `__consumer_offsets` stores.
#[derive(Debug, Default)]
pub struct Groups {
    groups: BTreeMap<String, Group>,
    /// When each group with a timer is next looked at. Heartbeats only push deadlines back, so they
    /// leave this alone, and the look finds nothing to do.
    agenda: Agenda,
    /// The groups in which each producer's open transaction has offsets.
    writers: HashMap<ProducerId, BTreeSet<String>>,
}

#[derive(Debug, Default)]
struct Group {
    membership: Membership,
    offsets: Ledger,
    held: Held,
}

/// A group that has only ever stored offsets counts as classic.
#[derive(Debug)]
enum Membership {
    Classic(Classic),
    Consumer(Consumers),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(Classic::default())
    }
}

impl Membership {
    fn has_members(&self) -> bool {
        match self {
            Self::Classic(group) => group.state != State::Empty,
            Self::Consumer(group) => !group.members.is_empty(),
        }
    }

    /// Whether it has no members and expects none.
    fn is_deserted(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_deserted(),
            Self::Consumer(group) => group.members.is_empty(),
        }
    }

    /// Deletes its records, and leaves a blank one in its place.
    fn erase(&mut self, id: &str, effects: &mut Effects<'_>) {
        match std::mem::take(self) {
            Self::Classic(_) => effects.records.push((format::group_key(id), None)),
            Self::Consumer(group) => group.erase(effects),
        }
    }
}

impl Group {
    /// Whether there is nothing to remember about it.
    fn is_blank(&self) -> bool {
        let is_new =
            matches!(&self.membership, Membership::Classic(group) if group.generation == 0);
        is_new && self.membership.is_deserted() && self.offsets.is_empty()
    }
}

impl Groups {
    /// Deletes a group that has no members, with its offsets.
    pub fn delete(&mut self, id: &str, effects: &mut Effects<'_>) -> Result<(), Code> {
        let group = self.groups.get_mut(id).ok_or(Code::GroupIdNotFound)?;
        if group.membership.has_members() {
            return Err(Code::NonEmptyGroup);
        }
        group.offsets.remove(id, |_, _, _| true, effects);
        group.membership.erase(id, effects);
        self.settle(id, effects);
        Ok(())
    }

    fn find_or_create(&mut self, id: &str) -> Result<&mut Group, Code> {
        match self.groups.contains_key(id) {
            false if id.len() > MAX_ID_BYTES => Err(Code::InvalidGroupId),
            false if self.groups.len() >= MAX_GROUPS => Err(Code::CoordinatorNotAvailable),
            _ => Ok(self.groups.entry(id.into()).or_default()),
        }
    }

    /// After any change to a group: lets it move on, writes its record, and sets its timer.
    fn settle(&mut self, id: &str, effects: &mut Effects<'_>) {
        let Some(Group { membership, .. }) = self.groups.get_mut(id) else { return };
        if let Membership::Consumer(group) = membership {
            group.advance(effects);
            if let Some(classic) = group.downgraded(effects) {
                membership.erase(id, effects);
                *membership = Membership::Classic(classic.taking_over(id, effects));
            }
        }
        let due = match membership {
            Membership::Consumer(group) => group.next_deadline(),
            Membership::Classic(group) => {
                // A settled state is written before time can unsettle it.
                let settled = group.take_record();
                group.advance(effects);
                let record = group.take_record().or(settled);
                effects.records.extend(record.map(|value| (format::group_key(id), Some(value))));
                group.next_deadline(effects.now)
            }
        };
        self.agenda.set(id, due);
        self.groups.get_mut(id).into_iter().for_each(|group| group.weigh_members(id, effects));
        self.drop_if_blank(id);
    }

    fn drop_if_blank(&mut self, id: &str) {
        if self.groups.get(id).is_some_and(Group::is_blank) {
            self.groups.remove(id);
        }
    }
}

impl Shard for Groups {
    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        writer: Option<ProducerId>,
        now: Timestamp,
    ) -> Result<(), Unreadable> {
        let Some((id, key)) = format::parse_key(key)? else { return Ok(()) };
        let Group { membership, offsets, .. } = self.groups.entry(id.clone()).or_default();
        // A group that changes its protocol deletes the records of the old one. Compaction can
        // leave those tombstones anywhere among the records of the new.
        match (key, value, &mut *membership) {
            (Key::Offset(topic, partition), ..) => {
                let committed = value.map(format::parse_offset).transpose()?;
                offsets.set(&topic, partition, committed, writer);
                writer.iter().for_each(|&writer| {
                    _ = self.writers.entry(writer).or_default().insert(id.clone())
                });
            }
            (Key::Classic, Some(value), _) => {
                *membership = Membership::Classic(format::parse_group(value, now)?);
            }
            (Key::Classic, None, Membership::Classic(_))
            | (Key::Consumer(consumer::Key::Group), None, Membership::Consumer(_)) => {
                *membership = Membership::default();
            }
            (Key::Consumer(key), _, Membership::Consumer(group)) => group.replay(key, value)?,
            (Key::Consumer(key), Some(_), _) => {
                let mut group = Consumers::new(&id);
                group.replay(key, value)?;
                *membership = Membership::Consumer(group);
            }
            (_, None, _) => {}
        }
        self.drop_if_blank(&id);
        Ok(())
    }

    fn replay_marker(&mut self, writer: ProducerId, committed: bool) {
        for id in self.writers.remove(&writer).into_iter().flatten() {
            if let Some(group) = self.groups.get_mut(&id) {
                group.offsets.decide(writer, committed);
            }
            self.drop_if_blank(&id);
        }
    }

    fn resume(&mut self, effects: &mut Effects<'_>) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            if let Some(Membership::Consumer(group)) =
                self.groups.get_mut(&id).map(|g| &mut g.membership)
            {
                group.resume(effects);
            }
            self.settle(&id, effects);
        }
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        self.agenda.next()
    }

    fn tick(&mut self, effects: &mut Effects<'_>) {
        self.agenda.due(effects.now).iter().for_each(|id| self.settle(id, effects));
    }

    fn expire(&mut self, effects: &mut Effects<'_>) {
        self.forget_deleted_topics(effects);
        let mut spent = Vec::new();
        for (id, group) in &mut self.groups {
            group.expire_offsets(id, effects);
            group.weigh_offsets(effects);
            spent.extend(
                (group.offsets.is_empty() && group.membership.is_deserted()).then(|| id.clone()),
            );
        }
        spent.iter().for_each(|id| _ = self.delete(id, effects));
    }
}
