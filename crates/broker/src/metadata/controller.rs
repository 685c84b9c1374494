//! Proposing changes of the metadata to the controller, which may be on any node.

use std::sync::{Arc, Once};

use chiplog_cluster::{
    ClusterMember, Command, CommandOutcome, Error, Metadata, NodeId, Pace, Quorum, Refusal,
};
use chiplog_log::internal::LogDirs;

pub(crate) struct ControllerChannel {
    member: Arc<ClusterMember>,
    /// Only to tell whether partitions can be added.
    dirs: LogDirs,
    logged: Once,
}

impl ControllerChannel {
    pub fn new(member: Arc<ClusterMember>, dirs: LogDirs) -> Self {
        Self { member, dirs, logged: Once::new() }
    }

    /// Has `commands` applied in order, and returns once every unfenced node has acted on them, or
    /// is slow to. With `dry_run`, nothing changes.
    pub async fn submit(
        &self,
        commands: Vec<Command>,
        dry_run: bool,
    ) -> Vec<Result<CommandOutcome, Error>> {
        self.member.submit(commands, dry_run).await
    }

    /// Like [`submit`](Self::submit), but waits only until this node has applied them.
    pub async fn propose(
        &self,
        commands: Vec<Command>,
    ) -> Result<Vec<Result<CommandOutcome, Refusal>>, Error> {
        self.member.propose(commands).await
    }

    /// Like [`propose`](Self::propose), but also waits until this node's replicas have followed.
    pub async fn propose_and_follow(
        &self,
        commands: Vec<Command>,
    ) -> Result<Vec<Result<CommandOutcome, Refusal>>, Error> {
        self.member.propose_and_follow(commands).await
    }

    /// Returns once every unfenced node has acted on all that is committed, or is slow to.
    #[cfg(feature = "mirror")]
    pub async fn await_all_nodes(&self) {
        let _ = self.member.await_all_nodes().await;
    }

    /// The metadata as this node has applied it. Its replicas may not have followed yet.
    pub fn applied(&self) -> Arc<Metadata> {
        self.member.applied_metadata()
    }

    /// Fails on a full disk, where new partitions would use up the reserve for deleting old ones.
    /// Also fails on a single node that cannot tell whether a missing disk has them already.
    pub fn check_can_add_partitions(&self) -> Result<(), chiplog_log::Error> {
        if self.applied().nodes.0.len() == 1 {
            // A producer that creates a topic gets no message.
            let log = |error: &_| self.logged.call_once(|| tracing::error!("{error}"));
            self.dirs.check_knows_all_logs().inspect_err(log)?;
        }
        self.dirs.check_room()
    }

    /// The state of the quorum, as its leader reports it. This node's metadata is then as current.
    pub async fn quorum(&self) -> Result<Quorum, Error> {
        self.member.quorum().await
    }

    /// Waits until a node that was removed is no longer a voter.
    pub async fn await_voter_removal(&self, node: NodeId) -> Result<(), Error> {
        self.member.await_voter_removal(node).await
    }

    /// How slow the cluster's disks are. Timeouts that wait for a disk stretch with it.
    pub fn pace(&self) -> &Pace {
        self.member.pace()
    }

    /// Whether a majority of the nodes agreed on the time when the controller last answered.
    pub fn has_agreed_time(&self) -> bool {
        self.member.has_agreed_time()
    }
}
