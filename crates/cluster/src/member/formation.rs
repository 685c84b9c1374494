//! Finding the cluster, or founding it, and becoming one of its voters.
//!
//! | This node | The listed nodes | Then |
//! |---|---|---|
//! | Is blank | All answer, and are blank | The one with the lowest id founds the cluster |
//! | Is blank | One belongs to a cluster | It takes that cluster's id, and asks to join |
//! | Belongs to a cluster | | It asks to join, which changes nothing if it is a voter |

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Id;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::{Error, Node, Request};
use crate::peers::Hello;
use crate::{NodeId, Voter};

/// How long a wait lasts before the log says what it is for.
const QUIET: Duration = Duration::from_secs(2);

/// Logs why the node waits, whenever the reason is a new one.
pub(super) struct Waiting {
    since: Instant,
    told: String,
}

impl Waiting {
    pub fn new() -> Self {
        Self { since: Instant::now(), told: String::new() }
    }

    pub async fn pause(&mut self, reason: String, span: Duration) {
        if self.since.elapsed() > QUIET && self.told != reason {
            tracing::warn!("{reason}");
            (self.since, self.told) = (Instant::now(), reason);
        }
        sleep(span).await;
    }
}

impl Node {
    /// One with partitions is never blank, or founding a cluster would make them strays.
    pub(super) fn is_blank(&self) -> bool {
        self.log.is_empty() && self.applied.borrow().index == 0 && self.store.log_names().is_empty()
    }

    /// Tells other nodes from now on which cluster this one belongs to.
    pub(super) fn enter(&self) {
        self.network.peers.enter(self.store.cluster_id(), self.origin());
    }

    fn origin(&self) -> Option<Id> {
        let has_metadata = !self.log.is_empty() || self.applied.borrow().index > 0;
        has_metadata.then(|| self.metadata().origin.map_or(Id([0; 16]), |origin| origin.directory))
    }

    fn others(&self) -> impl Iterator<Item = NodeId> {
        self.options.listed.keys().copied().filter(|&node| node != self.me.node)
    }

    /// Unlike [`voters`](Self::voters), this waits until openraft has started.
    pub(super) async fn started_voters(&self) -> BTreeSet<Voter> {
        let voters = self
            .raft
            .with_raft_state(|state| state.membership_state.effective().voter_ids().collect());
        voters.await.unwrap_or_default()
    }

    pub(super) async fn join(self: &Arc<Self>) -> Result<(), Error> {
        let voters = self.started_voters().await;
        if self.is_single() && voters.iter().any(|voter| voter.node != self.me.node) {
            let dir = self.store.dir();
            let reason = format!("{dir:?} belongs to a cluster; start the node with --cluster");
            return Err(Error::CannotJoin(reason));
        }
        let (mut waiting, pause) = (Waiting::new(), self.options.timing.beat() / 4);
        let is_blank = self.is_blank();
        while let Some(reason) = self.look_around(is_blank).await? {
            waiting.pause(reason, pause).await;
        }
        if self.started_voters().await == [self.me].into() {
            let _ = self.raft.trigger().elect(false).await;
        }
        while !self.is_single()
            && let Err(reason) = self.ask_to_join().await
        {
            waiting.pause(format!("waiting to join the cluster: {reason}"), pause).await;
        }
        Ok(())
    }

    /// Greets the listed nodes, which also tells them where this one is. Returns what to wait for.
    async fn look_around(&self, is_blank: bool) -> Result<Option<String>, Error> {
        let probe = async |node| (node, self.network.transport.probe(node).await);
        let (mut found, mut absent) = (Vec::<Hello>::new(), Vec::new());
        for (node, answer) in join_all(self.others().map(probe)).await {
            match answer {
                Ok(hello) => found.push(hello),
                Err(_) => absent.push(node.to_string()),
            }
        }
        let clusters: BTreeSet<_> =
            found.iter().filter_map(|hello| hello.cluster.clone()).collect();
        let ours = self.store.cluster_id();
        if !is_blank {
            let is_stranger = !clusters.is_empty() && !clusters.contains(&ours);
            if is_stranger && (self.voters().len() == 1 || found.len() > 1) {
                return Err(Error::CannotJoin(format!(
                    "{:?} belongs to cluster {ours}, and the listed nodes to another; a node joins with an empty directory",
                    self.store.dir()
                )));
            }
            let other = found.iter().find(|hello| hello.has_other_origin(self.origin()));
            if let Some(other) = other.filter(|_| self.voters().len() == 1) {
                return Err(Error::CannotJoin(format!(
                    "{:?} was adopted or restored apart from node {}; a cluster grows from one directory, and other nodes join with empty ones",
                    self.store.dir(),
                    other.voter.node
                )));
            }
            return Ok(None);
        }

        let listed: BTreeSet<_> = self.options.listed.keys().copied().collect();
        match Vec::from_iter(clusters).as_slice() {
            [theirs] => self.store.set_identity(theirs, self.me.directory)?,
            [] if !absent.is_empty() => {
                return Ok(Some(format!("waiting for these nodes: {}", absent.join(", "))));
            }
            [] if let Some(other) = found.iter().find(|hello| hello.listed != listed) => {
                let (node, ids) =
                    (other.voter.node, Vec::from_iter(other.listed.iter().map(|id| id.0)));
                return Ok(Some(format!(
                    "waiting, because node {node} has the ids {ids:?} in --cluster"
                )));
            }
            [] if self.others().any(|node| node < self.me.node) => {
                return Ok(Some("waiting for the first node to found the cluster".into()));
            }
            [] => self.found(found).await?,
            _ => {
                return Ok(Some(
                    "waiting, because the listed nodes are of several clusters".into(),
                ));
            }
        }
        self.enter();
        Ok(None)
    }

    async fn found(&self, others: Vec<Hello>) -> Result<(), Error> {
        let mut voters: BTreeMap<_, _> = others.into_iter().map(|h| (h.voter, h.address)).collect();
        voters.insert(self.me, self.address());
        let founded = self.raft.initialize(voters).await;
        founded.map_err(|error| Error::CannotJoin(error.to_string()))?;
        // It is on the disk by now, so others may take the cluster's id: a restart would not found it again.
        Ok(())
    }

    fn address(&self) -> String {
        self.options.listed.get(&self.me.node).cloned().unwrap_or_default()
    }

    async fn ask_to_join(self: &Arc<Self>) -> Result<(), String> {
        let (request, session) =
            (|| Request::Join(self.me, self.address()), self.options.timing.session);
        let mut reason = match self.ask_controller(request(), 5 * session).await {
            Ok((_, ())) => return Ok(()),
            Err(error) => error,
        };
        // A voter hears from the controller by itself.
        let is_voter = self.voters().contains(&self.me);
        for node in self.others().filter(|_| !is_voter || self.voters().len() > 1) {
            match self
                .network
                .call_paced(node, request(), if is_voter { session } else { 5 * session })
                .await
            {
                Ok(()) => return Ok(()),
                Err(error) if error.kind() == std::io::ErrorKind::Other => reason = error,
                Err(_) => {}
            }
        }
        Err(reason.to_string())
    }
}
