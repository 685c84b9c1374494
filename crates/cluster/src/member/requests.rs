//! What a node asks of the controller and of other nodes, and waiting for what comes of it.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::reports::Beat;
use super::{Error, Node};
use crate::consensus::Message;
use crate::{Command, NodeId, Outcomes, Voter};

/// What one node asks of another.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    /// For this voter, and no other at its address.
    Consensus(Voter, Box<Message>),
    /// Answered with the id of this voter's last entry.
    LastEntry(Voter),
    /// For the controller, and passed on to it: make this node a voter.
    Join(Voter, String),
    /// For the controller. The answer is an `Echo`.
    Beat(Beat),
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
        // A beat waits for no disk, and the next one must not wait for it.
        let is_beat = matches!(request, Request::Beat(_));
        let ask = async {
            match leader == self.me {
                true => {
                    let answer = self.clone().answer(self.me.node, request);
                    self.pace().within(patience, answer).await.ok_or(ErrorKind::TimedOut)?.open()
                }
                false if is_beat => self.network.call(leader.node, request, patience).await,
                false => self.network.call_paced(leader.node, request, patience).await,
            }
        };
        tokio::select! {
            biased;
            answer = ask => Ok((leader.node, answer?)),
            () = self.controller_is_not(Some(leader)) => Err(std::io::Error::other("the controller has changed")),
        }
    }

    pub(super) async fn controller_is_not(&self, leader: Option<Voter>) {
        let (mut metrics, mut heard) = (self.raft.server_metrics(), self.heard_leader.subscribe());
        while self.leader() == leader {
            tokio::select! {
                Ok(()) = metrics.changed() => {}
                _ = heard.changed() => {}
            }
        }
    }

    /// Tries for as long as a few elections take. A single broker waits for its disk.
    pub(super) async fn insist<T: DeserializeOwned>(
        self: &Arc<Self>,
        request: impl Fn() -> Request,
    ) -> Result<T, Error> {
        let timing = self.options.timing;
        let patience = if self.is_single() { Duration::from_hours(1) } else { 5 * timing.session };
        // A connection may stall, so one try does not get all the time there is.
        let each = if self.is_single() { patience } else { 2 * timing.session };
        let tries = async {
            loop {
                let leader = self.leader();
                match self.ask_controller(request(), each).await {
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
            answer = self.pace().within(patience, tries) => answer.ok_or(Error::NoQuorum),
            error = failure => Err(error.map_or(Error::Stopped, Error::Storage)),
        }
    }

    /// Returns the entry's index too, once this node has applied it.
    pub(super) async fn propose(
        self: &Arc<Self>,
        commands: Vec<Command>,
    ) -> Result<(u64, Outcomes), Error> {
        let (index, outcomes) = self.insist(|| Request::Propose(commands.clone())).await?;
        self.pace().within(self.options.timing.lease(), self.apply(index)).await;
        Ok((index, outcomes))
    }

    pub(super) async fn apply(&self, index: u64) {
        let _ = self.applied.clone().wait_for(|applied| applied.index >= index).await;
    }

    /// Opening logs takes as long as it takes, but a node that is cut off never gets to it.
    pub(super) async fn settle(&self, index: u64) {
        if self.pace().within(self.options.timing.session, self.apply(index)).await.is_some() {
            let _ = self.progress.subscribe().wait_for(|progress| progress.settled >= index).await;
        }
    }

    pub(super) async fn have_others_settle(&self, index: u64) {
        let nodes = self.metadata().nodes.clone();
        let others = nodes.0.keys().filter(|&&node| node != self.me.node && nodes.is_live(node));
        let patience = self.options.timing.session;
        let ask = |&node| self.network.call_paced::<()>(node, Request::Settle(index), patience);
        join_all(others.map(ask)).await;
    }
}
