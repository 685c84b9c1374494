//! The console's two handles. They only pass each question on to the part that answers it.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use chiplog_cluster::NodeId;
use chiplog_security::acl::ANONYMOUS;
use chiplog_security::tls::Acceptor;
use serde_json::Value;

use super::cluster::{ChangePage, ClusterInspector, SearchPlan};
use super::finder::GroupFinder;
use super::groups::{GroupDetail, GroupInspector, GroupPage};
use super::health::NodeHealth;
use super::logins::{ConsoleLogins, Tls, VerifiedUser};
use super::metrics::{Metrics, MetricsCollector, Totals};
use super::overview::Overview;
use super::topics::{PartitionFacts, TopicDetail, TopicFacts, TopicInspector};
use super::viewer::Viewer;
use super::{Page, Unseen};
use crate::Settings;
use crate::inquiry::{NodeQuestion, ReplicaQuery};
use crate::metadata::MetadataCache;
use crate::mirrors::MirrorService;
use crate::settings::Listener;
use chiplog_security::acl::Operation::DescribeConfigs;
use chiplog_security::acl::{CLUSTER, ResourceType};

/// The parts that answer the console. The server keeps them alive for as long as it runs.
pub(crate) struct Inspectors {
    pub settings: Arc<Settings>,
    pub metadata: Arc<MetadataCache>,
    pub health: Arc<NodeHealth>,
    pub topics: Arc<TopicInspector>,
    pub groups: Arc<GroupFinder>,
    pub mirrors: Arc<MirrorService>,
    pub cluster: ClusterInspector,
    pub metrics: MetricsCollector,
    pub logins: ConsoleLogins,
}

/// A way to look at a broker, which does not keep it running.
#[derive(Clone)]
pub struct Observer {
    inspectors: Weak<Inspectors>,
    listeners: Vec<Arc<Listener>>,
}

/// What one user sees at one moment.
#[derive(Clone)]
pub struct UserView {
    inspectors: Arc<Inspectors>,
    viewer: Viewer,
}

impl Observer {
    pub(crate) fn new(inspectors: &Arc<Inspectors>, listeners: Vec<Arc<Listener>>) -> Self {
        Self { inspectors: Arc::downgrade(inspectors), listeners }
    }

    /// Fails unless clients are served.
    pub fn readiness(&self) -> Result<(), Unseen> {
        self.inspectors()?.health.readiness()
    }

    /// For a user, or else for a client that has not said who it is.
    pub fn view(&self, user: Option<&str>, from: IpAddr) -> Result<UserView, Unseen> {
        let inspectors = self.inspectors()?;
        let principal = user.map_or(ANONYMOUS.into(), |user| format!("User:{user}"));
        let asker = inspectors.settings.security.asker(&principal, from.to_canonical());
        Ok(UserView {
            viewer: Viewer { topics: inspectors.metadata.load_full(), asker },
            inspectors,
        })
    }

    pub fn totals(&self) -> Result<Totals, Unseen> {
        Ok(self.inspectors()?.metrics.totals())
    }

    /// Sums cover everything. Without a `reader`, no topic or group is named.
    pub async fn metrics(&self, reader: Option<&UserView>) -> Result<Metrics, Unseen> {
        let inspectors = self.inspectors()?;
        let Inspectors { metadata, health, topics, groups, metrics, .. } = &*inspectors;
        let everything = Viewer { topics: metadata.load_full(), asker: None };
        let groups = GroupInspector { finder: groups, health, viewer: &everything };
        let mut all = metrics.collect(&everything, health, topics, groups).await;
        all.mirrors = inspectors.mirrors.on_this_node();
        all.restrict_to(reader.map(|reader| &reader.viewer));
        Ok(all)
    }

    /// The TLS of the listener with this name, or else of the first listener that has TLS, or else
    /// what the settings give for all listeners.
    pub fn tls(&self, name: Option<&str>) -> Result<Tls, String> {
        self.inspectors().map_err(|error| error.to_string())?.logins.tls(&self.listeners, name)
    }

    /// Checks a password as a SASL listener does.
    pub async fn log_in(&self, user: &str, password: &str, from: IpAddr) -> Option<VerifiedUser> {
        let inspectors = self.inspectors().ok().filter(|_| self.takes_passwords())?;
        inspectors.logins.log_in(&self.listeners, user, password, from).await
    }

    /// Whether the user still exists, with the same password.
    pub fn is_current(&self, user: &VerifiedUser) -> bool {
        self.inspectors().map_or(!user.is_stored(), |all| all.logins.is_current(user))
    }

    fn inspectors(&self) -> Result<Arc<Inspectors>, Unseen> {
        self.inspectors.upgrade().ok_or(Unseen::Unready("the broker has stopped".into()))
    }
}

/// How the listeners are protected, so that the console can protect itself as well.
impl Observer {
    /// Whether any listener wants to know who its clients are.
    pub fn requires_login(&self) -> bool {
        self.listeners.iter().any(|listener| listener.knows_clients())
    }

    pub fn takes_passwords(&self) -> bool {
        self.listeners.iter().any(|listener| listener.logins.is_some())
    }

    /// Whether every listener that takes passwords wants a certificate too.
    pub fn wants_both_proofs(&self) -> bool {
        let mut with_sasl = self.listeners.iter().filter(|listener| listener.logins.is_some());
        self.takes_passwords()
            && with_sasl.all(|l| l.tls.as_ref().is_some_and(Acceptor::requires_certificates))
    }

    /// Whether other machines can reach a listener.
    pub fn is_off_loopback(&self) -> bool {
        self.listeners.iter().any(|listener| !listener.bind.is_loopback())
    }

    /// Whether the listeners keep logins from the network with TLS, or records if there are no logins.
    pub fn relies_on_tls(&self) -> bool {
        let all = self.listeners.iter().filter(|l| l.knows_clients() || !self.requires_login());
        all.clone().any(|listener| listener.tls.is_some())
            && all.clone().all(|listener| listener.tls.is_some() || listener.bind.is_loopback())
    }

    /// The hosts that listeners are bound to and that clients are told.
    pub fn hosts(&self) -> Vec<String> {
        let addresses = self.listeners.iter().flat_map(|l| l.advertise.iter().chain([&l.bind]));
        addresses.map(|address| address.host.clone()).collect()
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Observer")
    }
}

impl UserView {
    pub fn overview(&self) -> Overview {
        let Inspectors { health, topics, metrics, .. } = &*self.inspectors;
        Overview::new(&self.viewer, health, topics, metrics.data_dirs())
    }

    /// Asks each node of the overview about its disk.
    pub async fn add_disks(&self, overview: &mut Overview) {
        let mut disks = self.inspectors.cluster.ask_all(&self.viewer, NodeQuestion::Disk).await;
        for node in &mut overview.nodes {
            node.disk = disks.remove(&NodeId(node.id)).flatten();
        }
    }

    /// Asks the nodes about the mirrors, if the user may know of those.
    pub async fn add_mirrors(&self, overview: &mut Overview) {
        let Inspectors { health, mirrors, .. } = &*self.inspectors;
        if !self.viewer.topics.metadata.mirrors.is_empty()
            && self.viewer.may(DescribeConfigs, ResourceType::Cluster, CLUSTER)
        {
            let mirrors = mirrors.clone();
            let facts = health.run_if_ready(async move { mirrors.on_all_nodes().await });
            overview.mirrors = facts.await.unwrap_or_default();
        }
    }

    /// The topics whose names have `filter` in them, in order of name but the internal ones last.
    pub fn topics(&self, filter: &str, skip: usize) -> Page<TopicFacts> {
        self.inspectors.topics.list(&self.viewer, filter, skip)
    }

    /// As far as this node knows it.
    pub fn topic(&self, name: &str, skip: usize) -> Result<TopicDetail, Unseen> {
        self.inspectors.topics.topic(&self.viewer, name, skip)
    }

    /// Adds what the other nodes know.
    pub async fn complete(&self, TopicDetail { topic, partitions, traffic, .. }: &mut TopicDetail) {
        let (cluster, viewer) = (&self.inspectors.cluster, &self.viewer);
        ((), *traffic) = tokio::join!(
            cluster.complete(viewer, &topic.name, &mut partitions.items),
            cluster.ask_all(viewer, NodeQuestion::Traffic(topic.name.clone())),
        );
    }

    pub async fn partition(&self, name: &str, index: usize) -> Result<PartitionFacts, Unseen> {
        let mut facts = self.inspectors.topics.partition(&self.viewer, name, index)?;
        self.inspectors
            .cluster
            .complete(&self.viewer, name, std::slice::from_mut(&mut facts))
            .await;
        Ok(facts)
    }

    /// Looks into a replica of the partition, on whichever node has one. The answer is JSON.
    pub async fn read(
        &self,
        name: &str,
        index: usize,
        query: ReplicaQuery,
    ) -> Result<Value, Unseen> {
        self.inspectors.cluster.read(&self.viewer, name, index, query).await
    }

    pub fn plan_search(&self, name: &str, key: Option<&str>) -> Result<SearchPlan, Unseen> {
        SearchPlan::new(&self.viewer, name, key)
    }

    /// The groups from the id `from` on that have `filter` in their ids.
    pub async fn groups(&self, filter: &str, from: &str) -> Result<GroupPage, Unseen> {
        self.group_inspector().list(filter, from).await
    }

    /// The groups that have an offset in this partition.
    pub async fn groups_in(
        &self,
        topic: &str,
        index: i32,
        from: &str,
    ) -> Result<GroupPage, Unseen> {
        self.group_inspector().list_in(topic, index, from).await
    }

    pub async fn group(&self, id: &str, skip: usize) -> Result<GroupDetail, Unseen> {
        self.group_inspector().group(id, skip).await
    }

    /// The latest changes that clients have made through any node, the newest first.
    pub async fn changes(&self, skip: usize) -> Result<ChangePage, Unseen> {
        self.inspectors.cluster.changes(&self.viewer, skip).await
    }

    fn group_inspector(&self) -> GroupInspector<'_> {
        let Inspectors { groups, health, .. } = &*self.inspectors;
        GroupInspector { finder: groups, health, viewer: &self.viewer }
    }
}
