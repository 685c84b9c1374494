//! Which partitions a command moves, or why it refuses to.

use chiplog_client::Placement;

use super::plan::{Hosts, Plan, Sizes};
use super::status::ClusterOverview;
use crate::cli::output::counted;
use crate::cli::{CliError, Result};

/// What must move before `node` can leave. Its partitions also leave the other nodes that are down.
pub fn evacuation(
    status: &ClusterOverview,
    sizes: &Sizes,
    node: i32,
    fewer_replicas: bool,
) -> Result<Placement> {
    let (mut hosts, present) = (hosts(status), status.placement());
    hosts.remove(&node);
    if !status.cluster.nodes.contains_key(&node) {
        return Err(CliError::new(format!("the cluster has no node {node}")));
    } else if hosts.is_empty() {
        return Err(CliError::new("the last node cannot be removed"));
    }
    if let [first, rest @ ..] = &status.offline_on(node)[..] {
        return Err(CliError::new(format!(
            "{first} and {} more partitions have no leader to copy from; start node {node} again, and use an empty directory if the records of these partitions are lost",
            rest.len()
        )));
    }
    let held = present.values().filter(|replicas| replicas.contains(&node));
    let reduced = held.filter(|replicas| replicas.len() > hosts.len()).count();
    if reduced > 0 && !fewer_replicas {
        let (reduced, left) = (counted(reduced, "partition"), counted(hosts.len(), "replica"));
        return Err(CliError::new(format!(
            "{reduced} would have only {left}; start or add a node first, or pass --fewer-replicas"
        )));
    }
    let mut moves = Plan::new(&present, sizes, &hosts, 1).moves();
    moves.retain(|id, _| present[id].contains(&node));
    Ok(moves)
}

/// What must move for the nodes to be even, and for each partition to have `min_replicas` replicas.
pub fn balance(status: &ClusterOverview, sizes: &Sizes, min_replicas: usize) -> Result<Placement> {
    let (hosts, present) = (hosts(status), status.placement());
    let mut nodes = status.cluster.nodes.iter();
    if let Some((id, _)) = nodes.find(|(_, node)| node.address.is_some() && !node.is_live) {
        return Err(CliError::new(format!("node {id} is down; start it or remove it first")));
    } else if min_replicas > hosts.len() {
        return Err(CliError::new(format!(
            "{min_replicas} replicas need as many nodes, but the cluster has only {}",
            hosts.len()
        )));
    }
    Ok(Plan::new(&present, sizes, &hosts, min_replicas).balance().moves())
}

/// The nodes that can take replicas. A move to a fenced node would never finish.
fn hosts(status: &ClusterOverview) -> Hosts {
    let live = status.cluster.nodes.iter().filter(|(_, node)| node.is_live);
    live.map(|(&id, node)| (id, node.rack.clone())).collect()
}
