//! The settings that make a broker a node of a cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_cluster::replica::Tolerance;
use chiplog_cluster::{NodeId, Timing};
use chiplog_security::Secret;

use super::listeners::Address;

pub(super) const NODES: &str = "cluster";
pub(super) const SECRET: &str = "cluster.secret";
pub(super) const LISTEN: &str = "cluster.listen";
pub(super) const TRANSACTIONS_MIN_ISR: &str = "transaction.state.log.min.isr";

#[derive(Clone, Debug)]
pub(crate) struct ClusterSettings {
    /// With their peer addresses. Empty for a single broker.
    pub nodes: BTreeMap<NodeId, Address>,
    pub secret: Secret,
    pub listen: Option<Address>,
    pub rack: Option<String>,
    /// Whether a leader sends consumers to a follower in their rack.
    pub reads_by_rack: bool,
    pub session: Duration,
    pub rebalances: bool,
    pub rebalance_seconds: u64,
    pub tolerance: Tolerance,
    /// The replication factor of a topic that is created without one. -1 leaves it to the number of nodes.
    pub factor: i16,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            nodes: BTreeMap::new(),
            secret: Secret::default(),
            listen: None,
            rack: None,
            reads_by_rack: true,
            session: Duration::from_secs(2),
            rebalances: true,
            rebalance_seconds: 30,
            tolerance: Tolerance { lag: Duration::from_secs(10), absence: Duration::from_hours(1) },
            factor: -1,
        }
    }
}

impl ClusterSettings {
    pub fn timing(&self) -> Timing {
        let rebalance = self.rebalances.then(|| Duration::from_secs(self.rebalance_seconds));
        Timing { session: self.session, rebalance }
    }

    /// A cluster has Kafka's. A single broker is often a developer's, who would wait in vain.
    pub(super) fn usual_rebalance_delay(&self) -> Duration {
        if self.nodes.len() > 1 { Duration::from_secs(3) } else { Duration::ZERO }
    }

    /// Whether every peer address is on loopback, and so is the address that this node listens on.
    pub(super) fn is_on_loopback(&self) -> bool {
        self.nodes.values().chain(&self.listen).all(Address::is_loopback)
    }

    /// Fails with what the list must be.
    pub(super) fn set_nodes(&mut self, list: &str) -> Result<(), String> {
        let mut nodes = BTreeMap::new();
        for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let parse = |(id, address): (&str, &str)| {
                let address = Address::parse(NODES, address).and_then(|a| a.reachable(NODES));
                Some((NodeId(id.trim().parse().ok().filter(|&id| id >= 0)?), address.ok()?))
            };
            let form = "a list of ID=HOST:PORT, such as 1=10.0.0.1:9093,2=10.0.0.2:9093";
            let (id, address) = entry.split_once('=').and_then(parse).ok_or(form)?;
            if nodes.values().any(|other| *other == address) || nodes.insert(id, address).is_some()
            {
                return Err("a list in which each id and each address comes once".into());
            }
        }
        self.nodes = nodes;
        Ok(())
    }
}
