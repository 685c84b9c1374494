//! What every connection shares.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use chiplog_cluster::peers::{Calls, Protection, Purpose};
use chiplog_cluster::{
    Configs, Endpoint, Endpoints, Error, Floors, Guest, Member, NodeId, Options,
};
use chiplog_log::{ConfigError, Durability, LogConfig, Store};
use chiplog_wire::Budget;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use crate::Settings;
use crate::api::{Sessions, Setbacks};
use crate::coordination::Coordinators;
use crate::limits::{Backlog, Complaints, Turns};
use crate::meters::Meters;
use crate::settings::{Address, Listener, TopicDefaults};
use crate::topics::{INTERNAL, Topics};

pub(crate) struct Node {
    pub id: NodeId,
    pub settings: Settings,
    pub topic_defaults: TopicDefaults,
    pub store: Store,
    pub member: Member,
    /// To the other brokers.
    pub calls: Calls,
    pub topics: ArcSwap<Topics>,
    published: watch::Sender<()>,
    is_leaving: AtomicBool,
    pub budget: Arc<Budget>,
    pub backlog: Backlog,
    pub turns: Turns,
    pub complaints: Arc<Complaints>,
    pub sessions: Sessions,
    pub setbacks: Setbacks,
    pub coordinators: Coordinators,
    /// What is left of the latest block.
    pub producer_ids: tokio::sync::Mutex<Range<i64>>,
    /// Held from reading a topic's configs until the changed ones are in place.
    pub altering: tokio::sync::Mutex<()>,
    /// Whether the disk takes `Orders-0` and `orders-0` for one directory.
    ignores_case: bool,
    pub meters: Meters,
    /// The network threads, from when they take clients.
    pub serving: OnceLock<Handle>,
}

impl Node {
    /// Opens the metadata, and begins to join the cluster.
    pub fn open(
        settings: Settings,
        store: Store,
        endpoints: Endpoints,
        protection: Protection,
        socket: Option<TcpListener>,
    ) -> Result<(Self, mpsc::UnboundedReceiver<Guest>), Error> {
        let cluster = &settings.cluster;
        let options = Options {
            listed: cluster.nodes.iter().map(|(&id, address)| (id, address.to_string())).collect(),
            socket,
            protection: Arc::new(protection),
            timing: cluster.timing(),
            defaults: settings.cluster_defaults(),
            endpoints,
            caches: settings.log.durability != Durability::Synced,
            dormant_topics: &INTERNAL,
        };
        let (host, guests) = mpsc::unbounded_channel();
        let member = Member::start(store.clone(), options, host)?;
        let bounds = &settings.bounds;
        let node = Self {
            id: NodeId(store.node_id()),
            calls: Calls::new(member.peers().clone(), Purpose::Broker),
            member,
            topics: ArcSwap::default(),
            published: watch::Sender::default(),
            is_leaving: false.into(),
            budget: Budget::new(bounds.request_bytes, bounds.request_memory()),
            backlog: Backlog::new(bounds.response_memory),
            turns: Turns::new(),
            complaints: Arc::default(),
            sessions: Sessions::new(bounds.fetch_sessions, bounds.fetch_partitions),
            setbacks: Setbacks::default(),
            coordinators: Coordinators::new(),
            producer_ids: Default::default(),
            altering: Default::default(),
            ignores_case: store.dir().join("META.PROPERTIES").exists(),
            meters: Meters::new(),
            serving: OnceLock::new(),
            topic_defaults: TopicDefaults::new(&settings),
            settings,
            store,
        };
        Ok((node, guests))
    }

    pub fn publish(&self, topics: Topics) {
        self.topics.store(Arc::new(topics));
        self.published.send_replace(());
    }

    /// Tells of each new snapshot of the topics from now on.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.published.subscribe()
    }

    pub fn refuse_writes(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    pub fn takes_writes(&self) -> bool {
        !self.is_leaving.load(Relaxed)
    }

    /// Fails if the disk would take the directories of a new topic for those of one of the `others`.
    pub fn check_case<'a>(
        &self,
        name: &str,
        mut others: impl Iterator<Item = &'a str>,
    ) -> Result<(), String> {
        let is_twin = |other: &str| other != name && other.eq_ignore_ascii_case(name);
        match self.ignores_case && others.any(is_twin) {
            true => Err(format!(
                "{name} differs from another topic only in case, which this disk ignores"
            )),
            false => Ok(()),
        }
    }

    /// The settings of a topic that has these configs of its `own`.
    pub fn log_config(&self, own: &Configs) -> Result<LogConfig, ConfigError> {
        self.topic_defaults.log_config(&self.settings, &self.topics.load().metadata, own)
    }

    /// The greatest replication factor that any node's settings give, in the one that is `meant`.
    /// Another node's counts only as far as there are nodes, or it would stop all from creating topics.
    pub fn default_factor(&self, meant: impl Fn(&Floors) -> i16) -> u16 {
        let metadata = &self.topics.load().metadata;
        let (factor, most) =
            (|floors| self.factor_or_default(meant(floors)), metadata.nodes.0.len() as u16);
        let own = metadata.nodes.0.get(&self.id).and_then(|node| node.defaults.as_ref());
        let all = metadata.floors().map(|floors| factor(floors).min(most));
        all.chain(own.map(|own| factor(&own.floors))).max().unwrap_or(1)
    }

    /// The replication factor that is `set`, or else the default for a cluster of this size. A
    /// temporary broker takes any for 1.
    pub fn factor_or_default(&self, set: i16) -> u16 {
        let default = || self.topics.load().metadata.nodes.0.len().min(3) as u16;
        let most = if self.settings.is_temporary() { 1 } else { u16::MAX };
        u16::try_from(set).unwrap_or_else(|_| default()).min(most)
    }
}

/// What other nodes tell clients of this one. On a wildcard address, that is the host of its peer address.
pub(crate) fn endpoint(settings: &Settings, listener: &Listener, bound: SocketAddr) -> Endpoint {
    let own = settings.store.node_id.and_then(|id| settings.cluster.nodes.get(&NodeId(id)));
    let is_wildcard = IpAddr::is_unspecified(&bound.ip());
    let host = own.filter(|_| is_wildcard).unwrap_or(&listener.bind).host.clone();
    let Address { host, port } =
        listener.advertise.clone().unwrap_or(Address { host, port: bound.port() });
    Endpoint { host, port }
}
