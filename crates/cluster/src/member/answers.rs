//! Answering the requests of other nodes, and this node's own while it leads the consensus.

use std::collections::BTreeMap;
use std::sync::Arc;

use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Error, Failure, Node, Phase, Request};
use crate::consensus::{LOST_HISTORY, Message, Proposal};
use crate::peers::{Answer, answer};
use crate::{Command, NodeId, Outcomes, Voter};

/// How the consensus stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quorum {
    /// The node with the controller.
    pub leader: NodeId,
    /// openraft's term.
    pub term: u64,
    /// The end of what is committed.
    pub committed: u64,
    /// Each with the end of its log, if that is known.
    pub voters: BTreeMap<Voter, Option<u64>>,
    /// The same for those that are catching up.
    pub learners: BTreeMap<Voter, Option<u64>>,
}

impl Node {
    pub(crate) async fn answer(self: Arc<Self>, caller: NodeId, request: Request) -> Answer {
        match request {
            Request::Consensus(voter, _) | Request::LastEntry(voter) if voter != self.me => {
                answer::<()>(Err("that voter's directory is gone"))
            }
            Request::Consensus(_, message)
                if message.entry_ids().into_iter().any(|id| self.log.is_contradicted_by(id)) =>
            {
                self.lease.renew(Some(Instant::now()));
                let failed = Phase::Failed(Error::CannotJoin(LOST_HISTORY.into()));
                if !matches!(self.phase.send_replace(failed), Phase::Failed(_)) {
                    tracing::error!("{LOST_HISTORY}");
                }
                answer::<()>(Err("this node has applied other changes to the metadata"))
            }
            Request::Consensus(_, message) => match message.candidacy() {
                Some(last) if !self.bar.lock().is_met_by(last) => {
                    answer::<()>(Err("another voter may have a longer log"))
                }
                _ => {
                    if matches!(*message, Message::TransferLeader(_)) {
                        self.stand_back();
                    }
                    let vote = message.leadership();
                    self.heard_leader
                        .send_if_modified(|heard| (vote > *heard).then(|| *heard = vote).is_some());
                    message.deliver(&self.raft, self.pace()).await
                }
            },
            Request::LastEntry(_) => answer(Ok::<_, Failure>(self.log.last())),
            Request::Join(voter, address) => answer(self.seat(caller, voter, address).await),
            Request::Beat(beat) => answer(self.hear(caller, beat).await),
            Request::Propose(commands) => answer(self.write(commands).await),
            Request::Quorum => answer(self.describe().await),
            Request::Settle(index) => {
                self.settle(index).await;
                answer(Ok::<_, Failure>(()))
            }
        }
    }

    /// The index that covers all that is committed, once a majority has confirmed that this node
    /// still leads. That waits for no disk.
    pub(super) async fn confirm(&self) -> Result<u64, Failure> {
        let confirmed = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await;
        Ok(confirmed.or(Err("no majority of the nodes is up"))?.read_log_id().index())
    }

    pub(super) async fn write(&self, commands: Vec<Command>) -> Result<(u64, Outcomes), Failure> {
        let version = commands.iter().map(Command::version).max().unwrap_or_default();
        if !self.metadata().is_understood(version) {
            return Err("a node must be upgraded first".into());
        }
        if matches!(*self.phase.borrow(), Phase::Resigning(_)) {
            return Err("the controller is moving to another node".into());
        }
        let written = self.raft.client_write(Proposal { version, commands }).await?;
        Ok((written.log_id.index, written.data))
    }

    async fn describe(&self) -> Result<Quorum, Failure> {
        let committed = self.confirm().await? + 1;
        self.apply(committed - 1).await;
        let metrics = self.raft.metrics().borrow_watched().clone();
        if metrics.membership_config.log_id().is_some_and(|id| id.index >= committed) {
            return Err("the voters are changing".into());
        }
        let end = |voter| Some((*metrics.replication.as_ref()?.get(&voter)?)?.index + 1);
        let with_end = |voter| (voter, end(voter));
        Ok(Quorum {
            leader: self.me.node,
            term: metrics.current_term,
            committed,
            voters: self.members().voter_ids().map(with_end).collect(),
            learners: self.members().non_write_voter_ids().map(with_end).collect(),
        })
    }
}
