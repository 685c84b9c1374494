//! Which partitions a command moves, or why it refuses to.

use chiplog_wire::client::{NodeStatus, Placement};

use super::plan::plan;
use super::status::Status;
use crate::cli::output::counted;
use crate::cli::{Failure, Result};

/// What must move before `node` can leave.
pub fn evacuation(status: &Status, node: i32, fewer_replicas: bool) -> Result<Placement> {
    let (hosts, present) = (hosts(status, Some(node))?, status.placement());
    if !status.cluster.nodes.contains_key(&node) {
        return Err(Failure::new(format!("the cluster has no node {node}")));
    } else if hosts.is_empty() {
        return Err(Failure::new("the last node cannot be removed"));
    }
    if let [first, rest @ ..] = &status.offline_on(node)[..] {
        return Err(Failure::new(format!(
            "{first} and {} more have no leader to copy from; start node {node} again, on an empty directory if their records are lost",
            rest.len()
        )));
    }
    let reduced = present.values().filter(|replicas| replicas.len() > hosts.len()).count();
    if reduced > 0 && !fewer_replicas {
        let (reduced, left) = (counted(reduced, "partition"), counted(hosts.len(), "replica"));
        return Err(Failure::new(format!(
            "{reduced} would have only {left}; add a node first, or pass --fewer-replicas"
        )));
    }
    let mut moves = changes(&present, plan(&present, &hosts, 1));
    moves.retain(|id, _| present[id].contains(&node));
    Ok(moves)
}

/// What must move for the nodes to be even, and for each partition to have `least` replicas.
pub fn balance(status: &Status, least: usize) -> Result<Placement> {
    let (hosts, present) = (hosts(status, None)?, status.placement());
    if least > hosts.len() {
        return Err(Failure::new(format!(
            "{least} replicas need as many nodes, and there are {}",
            hosts.len()
        )));
    }
    Ok(changes(&present, plan(&present, &hosts, least)))
}

/// The nodes that can take replicas, but for `leaving`. A move to one that is down would never end.
fn hosts(status: &Status, leaving: Option<i32>) -> Result<Vec<i32>> {
    let joined = status
        .cluster
        .nodes
        .iter()
        .filter(|&(&id, node)| node.address.is_some() && Some(id) != leaving);
    let host = |(&id, node): (&i32, &NodeStatus)| {
        node.is_live
            .then_some(id)
            .ok_or(Failure::new(format!("node {id} is down; start it or remove it first")))
    };
    joined.map(host).collect()
}

fn changes(present: &Placement, mut planned: Placement) -> Placement {
    planned.retain(|id, replicas| present[id] != *replicas);
    planned
}
