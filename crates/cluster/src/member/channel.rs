//! Sending requests to the controller, whichever node runs it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::timeout;

use super::Error;
use super::context::MemberContext;
use super::handler::ControlHandler;
use crate::consensus::ConsensusView;
use crate::rpc::{ControlClient, ControlRequest};
use crate::{Command, CommandOutcomes, NodeId};

/// This node's channel to the controller.
#[derive(Clone)]
pub(super) struct NodeToControllerChannel {
    pub context: MemberContext,
    pub view: ConsensusView,
    pub client: ControlClient,
    /// Answers without the network while this node runs the controller.
    pub local: Arc<ControlHandler>,
    /// Why this node's last write of the consensus log failed.
    pub write_error: watch::Receiver<Option<chiplog_log::Error>>,
}

impl NodeToControllerChannel {
    /// Tries once. Returns the controller's node and its answer.
    pub async fn call_once<T: DeserializeOwned>(
        &self,
        request: ControlRequest,
        timeout: Duration,
    ) -> io::Result<(NodeId, T)> {
        let MemberContext { me, pace, .. } = &self.context;
        let leader =
            self.view.leader().ok_or_else(|| io::Error::other("there is no controller"))?;
        let call = async {
            if leader == *me {
                let answer = pace.within(timeout, self.local.handle(me.node, request)).await;
                answer.ok_or(ErrorKind::TimedOut)?.decode()
            } else if matches!(request, ControlRequest::Heartbeat(_)) {
                // A heartbeat waits for no disk, and a stalled one must not delay the next.
                self.client.call(leader.node, request, timeout).await
            } else {
                self.client.call_paced(leader.node, request, timeout).await
            }
        };
        tokio::select! {
            biased;
            answer = call => Ok((leader.node, answer?)),
            () = self.view.await_leader_change(Some(leader)) => {
                Err(io::Error::other("the controller has changed"))
            }
        }
    }

    /// Retries for as long as a few elections take. A single broker waits for its disk instead.
    /// Fails at once if this node cannot write its consensus log.
    pub async fn call<T: DeserializeOwned>(
        &self,
        request: impl Fn() -> ControlRequest,
    ) -> Result<T, Error> {
        let MemberContext { pace, timing, is_single, .. } = &self.context;
        let (in_all, each_try) = match is_single {
            true => (Duration::from_hours(1), Duration::from_hours(1)),
            // A connection may stall, so one try must not use up all the time.
            false => (5 * timing.session, 2 * timing.session),
        };
        let tries = async {
            loop {
                let leader = self.view.leader();
                if let Ok((_, answer)) = self.call_once(request(), each_try).await {
                    return answer;
                }
                let backoff = timing.retry_interval() / 2;
                let _ = timeout(backoff, self.view.await_leader_change(leader)).await;
            }
        };
        let mut write_error = self.write_error.clone();
        write_error.mark_unchanged();
        let next_write_error = async {
            loop {
                write_error.changed().await.ok()?;
                if let Some(error) = write_error.borrow().clone() {
                    return Some(error);
                }
            }
        };
        tokio::select! {
            answer = pace.within(in_all, tries) => answer.ok_or(Error::NoQuorum),
            error = next_write_error => Err(error.map_or(Error::Stopped, Error::Storage)),
        }
    }

    /// Has the controller commit `commands`, and waits up to a lease for this node to apply them.
    /// Returns the entry's index and the outcomes.
    pub async fn propose(&self, commands: Vec<Command>) -> Result<(u64, CommandOutcomes), Error> {
        let MemberContext { pace, timing, .. } = &self.context;
        let (index, outcomes) = self.call(|| ControlRequest::Propose(commands.clone())).await?;
        pace.within(timing.lease(), self.view.await_applied(index)).await;
        Ok((index, outcomes))
    }
}
