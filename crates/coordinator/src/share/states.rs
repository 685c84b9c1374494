//! The share-partitions that one partition of `__share_group_state` stores.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_record::{ProducerId, Timestamp};
use chiplog_wire::Code;
use serde::{Deserialize, Serialize};

use super::snapshot::{ShareKey, Snapshot, Stored};
use crate::{Effects, Shard, ShardRecord, UnreadableFields};

/// The most share-partitions in one shard.
const MAX_STATES: usize = 20_000;
/// A restore stores start offsets before it creates their topic. So they outlast a topic's absence for this long.
const GRACE: Duration = Duration::from_mins(10);

/// The shard of the share coordinator.
#[derive(Debug, Default)]
pub struct ShareStates(BTreeMap<ShareKey, Stored>);

/// What can be asked about one share-partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "as in `Standing`")]
pub enum StateRequest {
    Describe,
    /// A leader takes it over, so that no earlier one can save. If it has no start offset, it gets this one.
    Take(Option<u64>),
    /// The saves of one epoch are numbered, since they may overtake each other.
    Save {
        state_epoch: i32,
        number: i32,
        snapshot: Snapshot,
    },
    /// An operator gives it this start offset.
    Reset(u64),
    /// A mirror or a restore does that, unless the group has itself come further here.
    Follow(u64),
    Delete,
}

/// A share-partition that has a start offset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// It changes with each request but a save, and so fences the leader.
    pub state_epoch: i32,
    /// As it was last saved.
    pub snapshot: Snapshot,
}

impl ShareStates {
    /// Returns how the share-partition stands afterwards. A save is answered with `None`.
    pub fn answer(
        &mut self,
        key: &ShareKey,
        request: StateRequest,
        effects: &mut Effects<'_>,
    ) -> Result<Option<Standing>, Code> {
        let stored = self.0.get(key);
        let known = stored.and_then(|stored| stored.snapshot.as_ref());
        let next = match request {
            StateRequest::Save { state_epoch, number, snapshot } => {
                let stored = stored.filter(|stored| stored.state_epoch == state_epoch);
                if number.wrapping_sub(stored.ok_or(Code::FencedStateEpoch)?.number) > 0 {
                    self.store(key, snapshot, (state_epoch, number), effects);
                }
                return Ok(None);
            }
            StateRequest::Delete => {
                effects.records.extend(self.0.remove(key).map(|_| (key.encode(), None)));
                return Ok(None);
            }
            StateRequest::Describe => None,
            StateRequest::Take(start) => known.cloned().or(start.map(Snapshot::at)),
            StateRequest::Reset(start) => Some(Snapshot::at(start)),
            StateRequest::Follow(start) => {
                let moves =
                    |it: &Snapshot| it.start < start || (it.leader_epoch < 0 && it.start > start);
                known.is_none_or(moves).then(|| Snapshot::at(start))
            }
        };
        if let Some(snapshot) = next {
            // A random first epoch fences the leader of a share-partition that was deleted.
            let state_epoch = match stored {
                Some(stored) => stored.state_epoch.wrapping_add(1),
                None if self.0.len() < MAX_STATES => (effects.nonce.as_u128() as u32 >> 2) as i32,
                None => return Err(Code::GroupMaxSizeReached),
            };
            self.store(key, snapshot, (state_epoch, 0), effects);
        }
        let standing = |it: &Stored| {
            Some(Standing { state_epoch: it.state_epoch, snapshot: it.snapshot.clone()? })
        };
        Ok(self.0.get(key).and_then(standing))
    }

    /// Every share-partition that has a start offset.
    pub fn snapshots(&self) -> impl Iterator<Item = (&ShareKey, &Snapshot)> {
        self.0.iter().filter_map(|(key, stored)| Some((key, stored.snapshot.as_ref()?)))
    }

    /// The record that has another cluster begin with this snapshot, or without any.
    pub fn first_record(
        key: &ShareKey,
        snapshot: Option<Snapshot>,
        written: Timestamp,
    ) -> ShardRecord {
        let snapshot = snapshot.map(|snapshot| Snapshot { leader_epoch: -1, ..snapshot });
        (key.encode(), Some(Stored { snapshot, state_epoch: 0, number: 0, written }.encode()))
    }

    fn store(
        &mut self,
        key: &ShareKey,
        snapshot: Snapshot,
        (state_epoch, number): (i32, i32),
        effects: &mut Effects<'_>,
    ) {
        let stored =
            Stored { snapshot: Some(snapshot), state_epoch, number, written: effects.date };
        effects.records.push((key.encode(), Some(stored.encode())));
        self.0.insert(key.clone(), stored);
    }
}

impl Shard for ShareStates {
    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        _: Option<ProducerId>,
        _: Timestamp,
    ) -> Result<(), UnreadableFields> {
        match (ShareKey::parse(key)?, value) {
            ((key, false), Some(value)) => _ = self.0.insert(key, Stored::parse(value)?),
            ((key, false), None) => _ = self.0.remove(&key),
            // Its snapshot is gone only if a later one, or a tombstone, has replaced both.
            ((key, true), value) => {
                self.0
                    .get_mut(&key)
                    .zip(value)
                    .map(|(stored, it)| stored.update(it))
                    .transpose()?;
            }
        }
        Ok(())
    }

    fn resume(&mut self, _: &mut Effects<'_>) {}

    fn next_deadline(&self) -> Option<Timestamp> {
        None
    }

    fn tick(&mut self, _: &mut Effects<'_>) {}

    /// Forgets the topics that were deleted.
    fn expire(&mut self, effects: &mut Effects<'_>) {
        let (catalog, now) = (effects.catalog, effects.date);
        let is_gone = |key: &ShareKey, stored: &mut Stored| {
            catalog.name(key.topic).is_none() && stored.written.plus(GRACE) <= now
        };
        effects.records.extend(self.0.extract_if(.., is_gone).map(|(key, _)| (key.encode(), None)));
    }
}
