//! What a change of the metadata means for a restore point.

use std::collections::BTreeSet;

use crate::{Metadata, Node, NodeId, Partition, PartitionId, Topic};

/// The partitions whose copies may differ between two versions of the metadata, whatever their logs do.
pub(super) fn touched(before: &Metadata, after: &Metadata) -> BTreeSet<PartitionId> {
    let shared =
        |it: &Metadata| (it.configs.clone(), it.defaults.configs.clone(), it.uses_bucket());
    if shared(before) != shared(after) {
        return after.partitions().map(|(id, ..)| id).collect();
    }
    let mut touched = BTreeSet::new();
    for change in after.topics.changes_since(&before.topics) {
        let (Some(topic), id) = (change.after, |index| PartitionId { topic: change.id, index })
        else {
            continue;
        };
        let Some(old) = change.before.filter(|old| old.configs == topic.configs) else {
            touched.extend((0..topic.partitions.len() as u32).map(id));
            continue;
        };
        let differs = |&(index, new): &(u32, &Partition)| {
            placed(old, index)
                .is_none_or(|old| !has_same_leader(old, new) || old.remote != new.remote)
        };
        touched.extend(change.partitions().filter(differs).map(|(index, _)| id(index)));
    }
    // A node that restarts forgets what has changed.
    let moved = moved_nodes(before, after);
    if !moved.is_empty() {
        let is_on_moved = |it: &Partition| it.leader.is_some_and(|leader| moved.contains(&leader));
        touched.extend(after.partitions().filter(|(.., it)| is_on_moved(it)).map(|(id, ..)| id));
    }
    touched
}

/// Whether the same processes lead the partitions that both versions have.
pub(super) fn has_same_leaders(before: &Metadata, after: &Metadata) -> bool {
    let mut changes = after.topics.changes_since(&before.topics);
    moved_nodes(before, after).is_empty()
        && changes.all(|change| {
            let old = |index| placed(change.before?, index);
            change
                .partitions()
                .all(|(index, new)| old(index).is_none_or(|old| has_same_leader(old, new)))
        })
}

fn has_same_leader(old: &Partition, new: &Partition) -> bool {
    (old.leader, old.leader_epoch) == (new.leader, new.leader_epoch)
}

fn placed(topic: &Topic, index: u32) -> Option<&Partition> {
    topic.partitions.get(index as usize)
}

/// The nodes that have restarted, or were fenced or unfenced.
fn moved_nodes(before: &Metadata, after: &Metadata) -> BTreeSet<NodeId> {
    let standing = |node: &Node| (node.broker_epoch, node.fencing);
    let has_moved = |(id, node): &(&NodeId, &Node)| {
        before.nodes.0.get(id).map(standing) != Some(standing(node))
    };
    after.nodes.0.iter().filter(has_moved).map(|(&id, _)| id).collect()
}
