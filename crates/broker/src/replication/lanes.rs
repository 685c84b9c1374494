//! Which replica fetcher fetches which partition. Copying has a connection of its own, so that no
//! write waits behind it. So has each disk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chiplog_cluster::{NodeId, PartitionId, Replica};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::metadata::Topics;

/// One connection to a leader.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane {
    pub leader: NodeId,
    /// Whether it is for the replicas that are outside the ISR.
    pub is_for_copies: bool,
    /// The disk of its replicas, if this node has several.
    pub disk: Option<usize>,
}

/// A partition that this node follows.
#[derive(Clone)]
pub(super) struct Followed {
    pub replica: Arc<Replica>,
    pub leader_epoch: i32,
}

/// The partitions of one lane. The manager changes them, and the lane's fetcher takes note.
#[derive(Default)]
pub(super) struct Assignment {
    state: Mutex<AssignmentState>,
    pub has_news: Notify,
}

#[derive(Default)]
struct AssignmentState {
    all: BTreeMap<PartitionId, Followed>,
    /// Those that have come or gone, or whose positions may have changed.
    news: BTreeSet<PartitionId>,
}

impl Lane {
    /// The lane in which `node` follows a partition, if it does.
    pub fn of(node: NodeId, id: PartitionId, topics: &Topics) -> Option<(Self, Followed)> {
        let (placed, replica) = topics.replicated(id)?;
        let leader = placed.leader.filter(|&leader| leader != node)?;
        let followed =
            Followed { replica: replica.ok()?.clone(), leader_epoch: placed.leader_epoch };
        let (is_for_copies, disk) = (!placed.isr.contains(&node), followed.replica.log().disk());
        Some((Self { leader, is_for_copies, disk }, followed))
    }
}

impl Assignment {
    /// Adds, changes or removes a partition.
    pub fn set(&self, id: PartitionId, followed: Option<Followed>) {
        match followed {
            Some(followed) => self.state.lock().all.insert(id, followed),
            None => self.state.lock().all.remove(&id),
        };
        self.mention(id);
    }

    pub fn mention(&self, id: PartitionId) {
        self.state.lock().news.insert(id);
        self.has_news.notify_one();
    }

    /// For a new connection.
    pub fn mention_all(&self) {
        let state = &mut *self.state.lock();
        state.news.extend(state.all.keys());
        self.has_news.notify_one();
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().all.is_empty()
    }

    /// Up to `most` of the partitions that were mentioned. Those that are gone have `None`.
    pub fn take_news(&self, most: usize) -> Vec<(PartitionId, Option<Followed>)> {
        let AssignmentState { all, news } = &mut *self.state.lock();
        let taken = std::iter::from_fn(|| news.pop_first()).take(most);
        let taken = taken.map(|id| (id, all.get(&id).cloned())).collect();
        if !news.is_empty() {
            self.has_news.notify_one();
        }
        taken
    }
}
