//! Finding the cluster, or founding it, and becoming a member of its consensus.
//!
//! A node is *blank* if it has neither metadata nor partitions.
//!
//! | This node | The listed nodes | Then |
//! |---|---|---|
//! | Is blank | All answer, and are blank | The node with the lowest id founds the cluster |
//! | Is blank | One belongs to a cluster | This node takes that cluster's id, and asks to join |
//! | Belongs to a cluster | | This node asks to join, which changes nothing if it is a member |

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::sync::Arc;

use chiplog_log::internal::Id;
use futures_util::future::join_all;

use super::channel::NodeToControllerChannel;
use super::context::MemberContext;
use super::local_store::LocalStore;
use super::waiting::StartupWait;
use super::{Adopted, Error};
use crate::NodeId;
use crate::consensus::{ConsensusView, LogStore, Raft};
use crate::peers::{Hello, Peers};
use crate::rpc::{ControlClient, ControlRequest};

/// Makes this node a member of the cluster that its `--cluster` list describes.
pub(super) struct Formation {
    pub context: MemberContext,
    pub listed: BTreeMap<NodeId, String>,
    pub adopted: Option<Adopted>,
    pub store: LocalStore,
    pub raft: Raft,
    pub view: ConsensusView,
    pub log: LogStore,
    pub peers: Arc<Peers>,
    pub client: ControlClient,
    pub channel: NodeToControllerChannel,
}

/// What a blank node has achieved in one try.
enum Discovery {
    HasCluster,
    /// With the reason, for the log.
    MustWait(String),
}

impl Formation {
    /// A node with partitions is never blank, because founding a cluster would make them strays.
    pub fn is_blank(&self) -> bool {
        !self.has_metadata() && !self.store.has_logs()
    }

    /// Names this node's cluster in all handshakes from now on.
    pub fn announce_cluster(&self) {
        self.peers.set_cluster(self.store.cluster_id(), self.origin());
    }

    /// Completes once this node is a member. Fails if its directory belongs to another cluster.
    pub async fn join(&self) -> Result<(), Error> {
        let MemberContext { me, timing, is_single, .. } = self.context;
        let voters = self.view.loaded_voters().await;
        if is_single && voters.iter().any(|voter| voter.node != me.node) {
            let dir = self.store.dir();
            let reason = format!("{dir:?} belongs to a cluster; start the node with --cluster");
            return Err(Error::CannotJoin(reason));
        }
        let (mut wait, pause) = (StartupWait::new(), timing.retry_interval() / 4);
        if self.is_blank() {
            while let Discovery::MustWait(reason) = self.find_or_found_cluster().await? {
                wait.pause(reason, pause).await;
            }
            self.announce_cluster();
        } else {
            self.check_same_cluster().await?;
        }
        if self.view.loaded_voters().await == [me].into() {
            let _ = self.raft.trigger().elect(false).await;
        }
        while !is_single && let Err(reason) = self.ask_to_join().await {
            wait.pause(format!("waiting to join the cluster: {reason}"), pause).await;
        }
        Ok(())
    }

    /// Returns the answers of the other listed nodes, and the ids of those that gave none. A probe
    /// also tells a node this node's address.
    async fn probe_listed(&self) -> (Vec<Hello>, Vec<String>) {
        let probe = async |node| (node, self.client.probe(node).await);
        let (mut found, mut absent) = (Vec::new(), Vec::new());
        for (node, answer) in join_all(self.others().map(probe)).await {
            match answer {
                Ok(hello) => found.push(hello),
                Err(_) => absent.push(node.to_string()),
            }
        }
        (found, absent)
    }

    /// For a node that is not blank. A node of a larger cluster does not fail on one peer's word.
    async fn check_same_cluster(&self) -> Result<(), Error> {
        let (found, _) = self.probe_listed().await;
        let (clusters, ours, dir) =
            (cluster_ids(&found), self.store.cluster_id(), self.store.dir());
        let is_only_voter = self.view.voters().len() == 1;
        let is_foreign = !clusters.is_empty() && !clusters.contains(&ours);
        if is_foreign && (is_only_voter || found.len() > 1) {
            return Err(Error::CannotJoin(format!(
                "{dir:?} belongs to cluster {ours}, and the listed nodes to another cluster; to join them, start this node with an empty directory"
            )));
        }
        let other = found.iter().find(|hello| hello.has_other_origin(self.origin()));
        match other.filter(|_| is_only_voter || !self.has_metadata()) {
            Some(other) if self.adopted.is_some() => Err(Error::CannotJoin(format!(
                "{dir:?} and node {} were not adopted from the same metadata log; run `chiplog adopt --whole-cluster` again, with the same --metadata-dir for every broker",
                other.voter.node
            ))),
            Some(other) => Err(Error::CannotJoin(format!(
                "{dir:?} was adopted or restored separately from node {}; adopt or restore only one node, and start the others with empty directories",
                other.voter.node
            ))),
            None => Ok(()),
        }
    }

    /// For a blank node.
    async fn find_or_found_cluster(&self) -> Result<Discovery, Error> {
        let (me, (found, absent)) = (self.context.me, self.probe_listed().await);
        let listed: BTreeSet<_> = self.listed.keys().copied().collect();
        let reason = match Vec::from_iter(cluster_ids(&found)).as_slice() {
            [theirs] => {
                self.store.set_identity(theirs, me.directory)?;
                return Ok(Discovery::HasCluster);
            }
            [] if !absent.is_empty() => format!("waiting for these nodes: {}", absent.join(", ")),
            [] if let Some(other) = found.iter().find(|hello| hello.listed != listed) => {
                let (node, ids) = (other.voter.node, other.listed.iter().map(|id| id.0));
                let ids = Vec::from_iter(ids);
                format!("waiting, because node {node} has different ids in --cluster: {ids:?}")
            }
            [] if self.others().any(|node| node < me.node) => {
                "waiting for the node with the lowest id to found the cluster".into()
            }
            [] => return self.found_cluster(found).await.map(|()| Discovery::HasCluster),
            _ => "waiting, because the listed nodes belong to different clusters".into(),
        };
        Ok(Discovery::MustWait(reason))
    }

    /// All nodes vote at first, and the controller then chooses among them. Returns once the first
    /// entry is on disk. Only then may other nodes take the cluster's id, because a restart would
    /// no longer found the cluster again.
    async fn found_cluster(&self, others: Vec<Hello>) -> Result<(), Error> {
        let mut voters: BTreeMap<_, _> = others.into_iter().map(|h| (h.voter, h.address)).collect();
        voters.insert(self.context.me, self.address());
        self.raft.initialize(voters).await.map_err(|error| Error::CannotJoin(error.to_string()))
    }

    /// Asks the controller if this node knows it, and then each listed node to forward the request.
    async fn ask_to_join(&self) -> Result<(), String> {
        let (me, session) = (self.context.me, self.context.timing.session);
        let request = || ControlRequest::Join(me, self.address());
        let mut reason = match self.channel.call_once(request(), 5 * session).await {
            Ok((_, ())) => return Ok(()),
            Err(error) => error,
        };
        // The controller contacts a member by itself, so a member need not wait long for others.
        let is_member = self.view.is_member(me);
        let timeout = if is_member { session } else { 5 * session };
        let mut absent = Vec::new();
        for node in self.others().filter(|_| self.view.voters() != [me].into()) {
            match self.client.call_paced(node, request(), timeout).await {
                Ok(()) => return Ok(()),
                // A node's refusal tells the operator more than a network error does.
                Err(error) if error.kind() == ErrorKind::Other => reason = error,
                Err(_) => absent.push(node.to_string()),
            }
        }
        Err(match absent.is_empty() {
            true => reason.to_string(),
            false => format!("{reason}; these nodes do not answer: {}", absent.join(", ")),
        })
    }

    fn has_metadata(&self) -> bool {
        !self.log.is_empty() || self.view.applied().borrow().index > 0
    }

    /// See [`Hello::origin`].
    fn origin(&self) -> Option<Id> {
        let directory = || self.view.metadata().origin.map(|origin| origin.directory);
        let own = self.has_metadata().then(|| directory().unwrap_or(Id([0; 16])));
        // A node that joins gets entries before it has applied the one that brings the origin.
        self.adopted.map(|adopted| adopted.origin).or(own)
    }

    fn address(&self) -> String {
        self.listed.get(&self.context.me.node).cloned().unwrap_or_default()
    }

    fn others(&self) -> impl Iterator<Item = NodeId> {
        self.listed.keys().copied().filter(|&node| node != self.context.me.node)
    }
}

fn cluster_ids(nodes: &[Hello]) -> BTreeSet<String> {
    nodes.iter().filter_map(|hello| hello.cluster.clone()).collect()
}
