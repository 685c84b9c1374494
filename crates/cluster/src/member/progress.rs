//! Waiting until brokers have acted on the metadata.

use futures_util::future::join_all;
use tokio::sync::watch;

use super::context::MemberContext;
use crate::consensus::ConsensusView;
use crate::rpc::{ControlClient, ControlRequest};

/// How far the broker has followed the metadata, by the index of [`Applied`](crate::Applied).
#[derive(Clone, Copy, Debug, Default)]
pub struct BrokerProgress {
    /// Its replicas have the roles that the metadata at this index gives them.
    pub followed: u64,
    /// It has also opened every log that it has at this index.
    pub logs_open: u64,
    /// As of this index, none of its replicas [delays a stop](crate::Replica::delays_stop).
    pub drained: u64,
    /// Whether a log has lost its last records, although the last shutdown was clean.
    pub has_lost_records: bool,
}

/// Receives this broker's [`BrokerProgress`], and asks other nodes for theirs.
#[derive(Clone)]
pub(super) struct ProgressWatch {
    context: MemberContext,
    view: ConsensusView,
    client: ControlClient,
    progress: watch::Sender<BrokerProgress>,
}

impl ProgressWatch {
    pub fn new(context: MemberContext, view: ConsensusView, client: ControlClient) -> Self {
        Self { context, view, client, progress: watch::Sender::default() }
    }

    /// Where this node's broker reports.
    pub fn local(&self) -> &watch::Sender<BrokerProgress> {
        &self.progress
    }

    /// Waits until this broker has opened its logs as of `index`, however long that takes. Gives up
    /// if the entry is not applied within a session, because a node that is cut off never gets it.
    pub async fn await_logs_open(&self, index: u64) {
        let MemberContext { pace, timing, .. } = &self.context;
        if pace.within(timing.session, self.view.await_applied(index)).await.is_some() {
            let _ = self.progress.subscribe().wait_for(|now| now.logs_open >= index).await;
        }
    }

    /// The same for this node and all unfenced nodes. Each of the others gets one session.
    pub async fn await_logs_open_everywhere(&self, index: u64) {
        let others = self.ask_others(ControlRequest::AwaitLogsOpen(index));
        tokio::join!(self.await_logs_open(index), others);
    }

    /// Waits until this broker has drained its replicas as of `index`, for at most a session.
    pub async fn await_drained(&self, index: u64) {
        let MemberContext { pace, timing, .. } = &self.context;
        let mut progress = self.progress.subscribe();
        pace.within(timing.session, progress.wait_for(|now| now.drained >= index)).await;
    }

    /// The same for the other unfenced nodes.
    pub async fn await_drained_elsewhere(&self, index: u64) {
        self.ask_others(ControlRequest::AwaitDrained(index)).await
    }

    async fn ask_others(&self, request: ControlRequest) {
        let MemberContext { me, timing, .. } = self.context;
        let unfenced = Vec::from_iter(self.view.metadata().nodes.unfenced());
        let ask = |node| self.client.call_paced::<()>(node, request.clone(), timing.session);
        join_all(unfenced.into_iter().filter(|&node| node != me.node).map(ask)).await;
    }
}
