//! A plain producer and a reader on each node.

use std::collections::BTreeMap;

use chiplog_coordinator::{OffsetAndMetadata, StoredOffset};
use chiplog_log::internal::End;
use chiplog_log::{Offset, Record, Wait};

use super::history::{Entry, Flaw};
use super::process::Broker;
use super::world::{COMMITS, COMPACTED, MIRRORED, ORDERS, PLAIN, World};
use crate::{Partition, PartitionId};

#[derive(Default)]
pub struct Writer {
    /// How far each replica has been read.
    read: BTreeMap<PartitionId, Offset>,
    /// The same for a reader of followers that sees only committed transactions.
    stable: BTreeMap<PartitionId, Offset>,
    unanswered: Vec<(PartitionId, Offset, Entry, Wait)>,
}

impl Writer {
    /// Call this when the replica has been replaced, so that it is read from the start.
    pub fn forget(&mut self, id: PartitionId) {
        self.read.remove(&id);
        self.stable.remove(&id);
    }

    /// It writes wherever the node believes that it leads, however long it has been cut off.
    pub fn work(&mut self, broker: &Broker, world: &mut World) -> Result<(), Flaw> {
        if !world.is_checked {
            return Ok(());
        }
        for (&id, replica) in &broker.replicas {
            let (log, next) = (replica.log(), self.read.entry(id).or_default());
            let leader = broker.metadata().partition(id).and_then(|(_, placed)| placed.leader);
            // No broker takes a write while it is fenced or has no lease. Only `acks=1` relies on that.
            let may_write = !world.setup.is_all_planned()
                || (broker.holds_lease && broker.metadata().nodes.is_unfenced(broker.id));
            let may_write = may_write && !replica.lacks_history();
            let takes_writes = leader == Some(broker.id) && may_write && world.has_writers;
            let is_own = |(_, placed): (_, &Partition)| placed.mirrored.is_none();
            let takes_writes = takes_writes && broker.metadata().partition(id).is_some_and(is_own);
            if takes_writes && [PLAIN, COMPACTED, MIRRORED].contains(&id) && world.once_in(3) {
                // Keys go out of use, so a tombstone that is missed is not made up for.
                let key = (world.step / 60 + world.rng.u64(..4)).to_string().into_bytes();
                let value = (id != COMPACTED || world.rng.bool())
                    .then(|| world.rng.u64(..).to_be_bytes().to_vec());
                let record = value.clone().map_or(Record::tombstone([]), Record::new);
                if let Ok(ticket) = log.append([record.key(key.clone()).timestamp(world.clock())]) {
                    let awaited = if world.setup.is_all_planned() {
                        End::Committed
                    } else {
                        End::HighWatermark
                    };
                    self.unanswered.push((
                        id,
                        ticket.offsets().start,
                        (key, value),
                        awaited.wait_for(ticket),
                    ));
                }
            }
            if takes_writes && id == COMMITS && world.once_in(4) {
                let offset =
                    world.histories.get(&PLAIN).map_or(0, |history| history.read_to.0 as i64);
                let position =
                    OffsetAndMetadata { offset, leader_epoch: -1, metadata: String::new() };
                let (group, topic) = ("readers".into(), "plain".into());
                let stored = StoredOffset { group, topic, topic_id: None, partition: 0, position };
                let (key, value) = stored.record(world.clock());
                let _ = log.append([Record::new(value.unwrap()).key(key).timestamp(world.clock())]);
            }
            let trims = takes_writes && id == PLAIN && world.once_in(800);
            let metadata = broker.metadata();
            let is_readable =
                |(_, it): (_, &Partition)| it.is_readable_follower(broker.id, &metadata.nodes);
            if ORDERS.contains(&id) && metadata.partition(id).is_some_and(is_readable) {
                world.transactor.read_follower(log, self.stable.entry(id).or_default());
            }
            let history = world.histories.entry(id).or_default();
            history.read(log, next)?;
            if trims {
                let offset = Offset(next.0.saturating_sub(world.rng.u64(..200)));
                history.trimmed = history.trimmed.max(offset);
                broker.trim(replica, offset);
            }
        }
        for (id, offset, entry, wait) in
            self.unanswered.extract_if(.., |(.., wait)| wait.outcome().is_some())
        {
            if let Some(Ok(())) = wait.outcome() {
                let history = world.histories.entry(id).or_default();
                history.acknowledged += 1;
                history.show(offset, entry)?;
            }
        }
        Ok(())
    }
}
