//! The groups of one partition of `__consumer_offsets`.
//!
//! [`Groups`] finds the group that a request is for, and keeps the timers. Its requests are in
//! `requests.rs`, `offsets.rs`, `describe.rs` and `restore.rs`. A `Group` has a `Membership`, which is `classic`
//! or `consumer`, and a `Ledger` of offsets. None of those knows [`Groups`].
//! A share group has neither, and shares only the ids with the others.

mod arguments;
mod classic;
mod consumer;
mod describe;
mod group;
mod keys;
mod ledger;
mod membership;
mod memory;
mod offset_format;
mod offsets;
mod requests;
mod restore;
mod share;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use chiplog_record::{ProducerId, Timestamp};
use chiplog_wire::Code;

pub use self::arguments::{Commit, Joiner, OffsetCommitter, Sender};
use self::consumer::Consumers;
use self::group::Group;
use self::keys::{ConsumerRecordKey, GroupRecordKey};
pub use self::ledger::OffsetAndMetadata;
use self::membership::Membership;
pub use self::memory::GroupMemory;
pub use self::offset_format::translate_offset;
pub use self::restore::StoredOffset;
use self::share::{ShareGroup, ShareRecordKey};
pub use self::share::{SharedTopic, translate_share_topics};
use crate::timers::DeadlineTimers;
use crate::{Effects, MAX_ID_BYTES, Shard, UnreadableFields};

/// The most groups in one partition.
const MAX_GROUPS: usize = 10_000;

/// The groups that one partition of `__consumer_offsets` stores.
#[derive(Debug, Default)]
pub struct Groups {
    groups: BTreeMap<String, Group>,
    /// When each group next has a timeout to check. A heartbeat only postpones a deadline, so it
    /// does not update this. The check then finds nothing to do, and sets the timer again.
    timers: DeadlineTimers,
    shares: BTreeMap<String, ShareGroup>,
    share_timers: DeadlineTimers,
    /// The groups in which each producer's open transaction has offsets.
    writers: HashMap<ProducerId, BTreeSet<String>>,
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
        self.advance_group(id, effects);
        Ok(())
    }

    fn find_or_create(&mut self, id: &str) -> Result<&mut Group, Code> {
        if !self.groups.contains_key(id) {
            self.check_room_for(id)?;
        }
        Ok(self.groups.entry(id.into()).or_default())
    }

    fn check_room_for(&self, id: &str) -> Result<(), Code> {
        match self.groups.len() + self.shares.len() {
            _ if self.shares.contains_key(id) => Err(Code::GroupIdNotFound),
            _ if id.len() > MAX_ID_BYTES => Err(Code::InvalidGroupId),
            MAX_GROUPS.. => Err(Code::CoordinatorNotAvailable),
            _ => Ok(()),
        }
    }

    /// Follows any change to a group: advances its state, writes its records, and sets its timer.
    fn advance_group(&mut self, id: &str, effects: &mut Effects<'_>) {
        let Some(group) = self.groups.get_mut(id) else { return };
        self.timers.set(id, group.membership.advance(id, effects));
        group.account_members(id, effects);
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
    ) -> Result<(), UnreadableFields> {
        if let Some(key) = ShareRecordKey::parse(key)? {
            let id = key.group.clone();
            self.shares.entry(id.clone()).or_default().replay(key, value)?;
            if self.shares[&id].is_blank() {
                self.shares.remove(&id);
            }
            return Ok(());
        }
        let Some((id, key)) = keys::parse_key(key)? else { return Ok(()) };
        let Group { membership, offsets, .. } = self.groups.entry(id.clone()).or_default();
        // A group that changes its protocol deletes the records of the old one. Compaction can
        // leave those tombstones anywhere among the records of the new.
        match (key, value, &mut *membership) {
            (GroupRecordKey::Offset(topic, partition), ..) => {
                let committed = value.map(offset_format::parse_offset).transpose()?;
                offsets.set(&topic, partition, committed, writer);
                writer.iter().for_each(|&writer| {
                    _ = self.writers.entry(writer).or_default().insert(id.clone())
                });
            }
            (GroupRecordKey::Classic, Some(value), _) => {
                *membership = Membership::Classic(classic::parse_group(value, now)?);
            }
            (GroupRecordKey::Classic, None, Membership::Classic(_))
            | (GroupRecordKey::Consumer(ConsumerRecordKey::Group), None, Membership::Consumer(_)) =>
            {
                *membership = Membership::default();
            }
            (GroupRecordKey::Consumer(key), _, Membership::Consumer(group)) => {
                group.replay(key, value)?
            }
            (GroupRecordKey::Consumer(key), Some(_), _) => {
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
                group.offsets.end_transaction(writer, committed);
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
            self.advance_group(&id, effects);
        }
        for id in Vec::from_iter(self.shares.keys().cloned()) {
            self.shares.entry(id.clone()).and_modify(|group| group.resume(&id, effects));
            self.advance_share_group(&id, effects);
        }
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.next().into_iter().chain(self.share_timers.next()).min()
    }

    fn tick(&mut self, effects: &mut Effects<'_>) {
        self.timers.due(effects.now).iter().for_each(|id| self.advance_group(id, effects));
        self.share_timers
            .due(effects.now)
            .iter()
            .for_each(|id| self.advance_share_group(id, effects));
    }

    fn expire(&mut self, effects: &mut Effects<'_>) {
        self.forget_deleted_topics(effects);
        let mut unused = Vec::new();
        for (id, group) in &mut self.groups {
            group.expire_offsets(id, effects);
            group.account_offsets(effects);
            unused.extend(
                (group.offsets.is_empty() && group.membership.is_vacant()).then(|| id.clone()),
            );
        }
        unused.iter().for_each(|id| _ = self.delete(id, effects));
    }
}
