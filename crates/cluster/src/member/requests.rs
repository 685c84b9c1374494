//! What a node asks of the controller and of other nodes, and waiting for what comes of it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Error, Node};
use crate::consensus::Message;
use crate::{Command, NodeId, Outcomes, Run, Voter};

/// What one node asks of another.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// For this voter, and no other at its address.
    Consensus(Voter, Box<Message>),
    /// This voter's log has lost entries, so it must become another.
    Reverted(Voter),
    /// Whether the node has heard no leader for a while.
    MissesLeader,
    /// For the controller, and passed on to it: make this node a voter.
    Join(Voter, String),
    /// For the controller. With a run, the node can serve. The answer is the committed index.
    Beat(Option<Run>),
    /// For the controller. The answer is the entry's index and the outcomes.
    Propose(Vec<Command>),
    /// For the controller.
    Quorum,
    /// Answered once the node has settled this index.
    Settle(u64),
}

impl Node {
    /// One try.
    pub(super) async fn ask_controller<T: DeserializeOwned>(
        self: &Arc<Self>,
        request: Request,
        patience: Duration,
    ) -> std::io::Result<(NodeId, T)> {
        let leader =
            self.leader().ok_or_else(|| std::io::Error::other("there is no controller"))?;
        let ask = async {
            match leader == self.me {
                true => timeout(patience, self.clone().answer(self.me.node, request)).await?.open(),
                false => self.calls.call(leader.node, &request, patience).await,
            }
        };
        tokio::select! {
            biased;
            answer = ask => Ok((leader.node, answer?)),
            () = self.controller_is_not(Some(leader)) => Err(std::io::Error::other("the controller has changed")),
        }
    }

    async fn controller_is_not(&self, leader: Option<Voter>) {
        if self.raft.server_metrics().wait_for(|now| now.current_leader != leader).await.is_err() {
            std::future::pending().await
        }
    }

    /// Tries for as long as a few elections take. A single broker waits for its disk.
    pub(super) async fn insist<T: DeserializeOwned>(
        self: &Arc<Self>,
        request: impl Fn() -> Request,
    ) -> Result<T, Error> {
        let timing = self.options.timing;
        let patience = if self.is_single() { Duration::from_hours(1) } else { 5 * timing.session };
        let tries = async {
            loop {
                let leader = self.leader();
                match self.ask_controller(request(), patience).await {
                    Ok((_, answer)) => return answer,
                    Err(_) => _ = timeout(timing.beat() / 2, self.controller_is_not(leader)).await,
                }
            }
        };
        let mut trouble = self.log.trouble.clone();
        trouble.mark_unchanged();
        let failure = async {
            loop {
                trouble.changed().await.ok()?;
                if let Some(error) = trouble.borrow().clone() {
                    return Some(error);
                }
            }
        };
        tokio::select! {
            answer = timeout(patience, tries) => answer.or(Err(Error::NoQuorum)),
            error = failure => Err(error.map_or(Error::Stopped, Error::Storage)),
        }
    }

    /// Returns the entry's index too, once this node has applied it.
    pub(super) async fn propose(
        self: &Arc<Self>,
        commands: Vec<Command>,
    ) -> Result<(u64, Outcomes), Error> {
        let (index, outcomes) = self.insist(|| Request::Propose(commands.clone())).await?;
        let _ = timeout(self.options.timing.lease(), self.apply(index)).await;
        Ok((index, outcomes))
    }

    pub(super) async fn apply(&self, index: u64) {
        let _ = self.applied.clone().wait_for(|applied| applied.index >= index).await;
    }

    /// Opening logs takes as long as it takes, but a node that is cut off never gets to it.
    pub(super) async fn settle(&self, index: u64) {
        if timeout(self.options.timing.session, self.apply(index)).await.is_ok() {
            let _ = self.progress.subscribe().wait_for(|progress| progress.settled >= index).await;
        }
    }

    pub(super) async fn have_others_settle(&self, index: u64) {
        let (nodes, request) = (self.metadata().nodes.clone(), Request::Settle(index));
        let others = nodes.0.keys().filter(|&&node| node != self.me.node && nodes.is_live(node));
        let patience = self.options.timing.session;
        join_all(others.map(|&node| self.calls.call::<()>(node, &request, patience))).await;
    }
}
