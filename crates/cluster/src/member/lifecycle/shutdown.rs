//! Controlled shutdown: handing this node's work to other nodes, and recording a clean stop.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::consensus::{ConsensusView, LogStore, Raft};
use crate::member::channel::NodeToControllerChannel;
use crate::member::context::MemberContext;
use crate::member::elections::ElectionPacer;
use crate::member::lease::Lease;
use crate::member::phase::Phase;
use crate::member::progress::ProgressWatch;
use crate::{Applied, BrokerEpoch, Command, Error, Fencing};

/// How long each step of closing waits for the disk.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// Moves this node to [`Phase::ShuttingDown`].
pub(in crate::member) struct ControlledShutdown {
    pub context: MemberContext,
    pub raft: Raft,
    pub view: ConsensusView,
    pub log: LogStore,
    pub channel: NodeToControllerChannel,
    pub progress: ProgressWatch,
    pub elections: Arc<ElectionPacer>,
    pub lease: Arc<Lease>,
    pub phase: watch::Sender<Phase>,
}

impl ControlledShutdown {
    /// Returns once the partitions that no other node will go on with have taken their last writes,
    /// and says whether the whole cluster stops. It may be called again.
    pub async fn announce(&self) -> Result<bool, Error> {
        let MemberContext { me, pace, timing, .. } = &self.context;
        let broker_epoch = self.phase.borrow().broker_epoch().ok_or(Error::Stopped)?;
        let nodes = self.view.metadata().nodes.clone();
        if !nodes.is_leaving(me.node) && !nodes.is_cluster_stopping() {
            let announced = async {
                let command = Command::AnnounceStop { node: me.node, broker_epoch };
                let (index, _) = self.channel.propose(vec![command]).await?;
                self.view.await_applied(index).await;
                Ok(())
            };
            pace.within(timing.session, announced).await.unwrap_or(Err(Error::NoQuorum))?;
        }
        let Applied { index, metadata, .. } = self.view.applied().borrow().clone();
        let progress = &self.progress;
        tokio::join!(progress.await_drained(index), progress.await_drained_elsewhere(index));
        Ok(metadata.nodes.is_cluster_stopping())
    }

    /// Hands over the partitions, and then the controller. The controller comes last because the
    /// metadata cannot change while it moves, which takes long on slow disks.
    pub async fn hand_over(&self) {
        let MemberContext { pace, timing, .. } = &self.context;
        let broker_epoch = self.phase.borrow().broker_epoch();
        if let Some(broker_epoch) = broker_epoch.filter(|_| self.can_another_node_take_over()) {
            match pace.within(timing.session, self.fence_self(broker_epoch)).await {
                Some(index) => self.see_others_take_over(broker_epoch, index).await,
                None => tracing::warn!(
                    "no majority of the voters answers, so this node stops without a controlled shutdown"
                ),
            }
        }
        self.phase.send_replace(Phase::ShuttingDown(broker_epoch));
    }

    /// If the others are no majority without this node, it stays until their last writes are safe.
    /// `index` is the entry that fenced it.
    async fn see_others_take_over(&self, broker_epoch: BrokerEpoch, index: Option<u64>) {
        if let Some(index) = index.filter(|_| self.view.metadata().nodes.is_cluster_stopping()) {
            self.progress.await_drained_elsewhere(index).await;
        }
        if self.view.is_leader() {
            self.phase.send_replace(Phase::Resigning(broker_epoch));
            self.elections.transfer_leadership().await;
        }
        self.await_loss_of_vote().await;
    }

    /// The controller gives this node's vote to an observer, if one is up. That needs a majority of
    /// the present voters, which may have none without this node.
    async fn await_loss_of_vote(&self) {
        let (MemberContext { me, pace, timing, .. }, mut applied) =
            (&self.context, self.view.applied().clone());
        let is_over = |Applied { metadata, .. }: &Applied| {
            let nodes = &metadata.nodes;
            nodes.is_observer(me.node) || !nodes.unfenced().any(|node| nodes.is_observer(node))
        };
        pace.within(timing.session, async { applied.wait_for(is_over).await.is_ok() }).await;
    }

    /// Stops the consensus, and records a clean shutdown if the node had registered. Otherwise the
    /// next start must still report how the previous broker epoch ended.
    pub async fn close(&self) {
        let pace = &self.context.pace;
        let _ = pace.within(CLOSE_TIMEOUT, self.raft.shutdown()).await;
        let broker_epoch = self.phase.send_replace(Phase::ShuttingDown(None)).broker_epoch();
        if let Some(broker_epoch) = broker_epoch {
            let _ = pace.within(CLOSE_TIMEOUT, self.log.record_clean_shutdown(broker_epoch)).await;
        }
    }

    fn can_another_node_take_over(&self) -> bool {
        let metadata = self.view.metadata();
        self.lease.holds() && metadata.nodes.unfenced().any(|node| node != self.context.me.node)
    }

    /// Fencing this node elects new leaders for its partitions. Waits until they have taken over.
    async fn fence_self(&self, broker_epoch: BrokerEpoch) -> Option<u64> {
        let node = self.context.me.node;
        let fence = Command::SetFencing { node, broker_epoch, fencing: Fencing::ShutDown };
        let (index, _) = self.channel.propose(vec![fence]).await.ok()?;
        self.progress.await_logs_open_everywhere(index).await;
        Some(index)
    }
}
