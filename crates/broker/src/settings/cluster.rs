//! The settings that make a broker a node of a cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_cluster::replica::Tolerance;
use chiplog_cluster::{NodeId, Timing};
use chiplog_log::ConfigError;
use chiplog_security::Secret;

use super::{Address, Settings};

pub(super) const NODES: &str = "cluster";
pub(super) const SECRET: &str = "cluster.secret";
pub(super) const LISTEN: &str = "cluster.listen";
pub(super) const TRANSACTIONS_MIN_ISR: &str = "transaction.state.log.min.isr";

#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    /// With their peer addresses. Empty for a single broker.
    pub nodes: BTreeMap<NodeId, Address>,
    pub secret: Secret,
    pub listen: Option<Address>,
    pub session: Duration,
    pub rebalances: bool,
    pub rebalance_seconds: u64,
    pub tolerance: Tolerance,
    /// That of a topic that is created without one. -1 leaves it to the number of nodes.
    pub factor: i16,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            nodes: BTreeMap::new(),
            secret: Secret::default(),
            listen: None,
            session: Duration::from_secs(2),
            rebalances: true,
            rebalance_seconds: 30,
            tolerance: Tolerance { lag: Duration::from_secs(10), absence: Duration::from_hours(1) },
            factor: -1,
        }
    }
}

impl Cluster {
    pub fn timing(&self) -> Timing {
        let rebalance = self.rebalances.then(|| Duration::from_secs(self.rebalance_seconds));
        Timing { session: self.session, rebalance }
    }

    /// Whether every peer address is, and the one that this node listens on.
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

impl Settings {
    /// Where to listen for peers, unless this is a single broker.
    pub(crate) fn peer_address(&self) -> Result<Option<&Address>, ConfigError> {
        let Cluster { nodes, secret, listen, factor, .. } = &self.cluster;
        if nodes.is_empty() {
            let factors = [
                ("default", *factor),
                ("offsets.topic", self.groups.factor),
                ("transaction.state.log", self.transactions.factor),
            ];
            return match factors.into_iter().find(|&(_, factor)| factor > 1) {
                Some((of, factor)) if !self.is_temporary() => Err(ConfigError::new(format!(
                    "{of}.replication.factor={factor} needs a cluster; give --node-id and --cluster"
                ))),
                _ => Ok(None),
            };
        }
        if self.is_temporary() {
            return Err(ConfigError::new("a temporary broker cannot be a node of a cluster"));
        }
        // The first node to start would be the only one that could get a replica.
        if !self.topics.is_empty() {
            return Err(ConfigError::new(
                "--topic is for a single broker; in a cluster, use `chiplog topic create`",
            ));
        }
        let own = self.store.node_id.and_then(|id| nodes.get(&NodeId(id)));
        let own = own.ok_or(ConfigError::new("--node-id must be one of the ids in --cluster"))?;
        if secret.0.is_empty() && !self.cluster.is_on_loopback() {
            return Err(ConfigError::new(
                "nodes that are not on loopback need the same cluster.secret; set CHIPLOG_CLUSTER_SECRET",
            ));
        }
        Ok(Some(listen.as_ref().unwrap_or(own)))
    }

    /// Fails if `__transaction_state`, which goes by the default of all topics, would have less.
    pub(super) fn check_transactions_min_isr(&self) -> Result<(), ConfigError> {
        let asked = self.given.get(TRANSACTIONS_MIN_ISR).and_then(|text| text.parse().ok());
        let factor = usize::try_from(self.transactions.factor).unwrap_or(3);
        let factor = factor.min(self.cluster.nodes.len());
        let given = self.is_given("min.insync.replicas").then_some(self.log.min_insync_replicas);
        let usual = given.map_or(factor / 2 + 1, |given| given as usize);
        match asked.filter(|&asked: &usize| asked.min(factor) > usual) {
            Some(asked) => Err(ConfigError::new(format!(
                "{TRANSACTIONS_MIN_ISR}={asked} is more than the {usual} that every topic gets; set min.insync.replicas={asked} too, or remove it"
            ))),
            None => Ok(()),
        }
    }
}
