//! Sending openraft's messages to other voters, and delivering theirs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;

use super::machine::{Snapshot, SnapshotInfo};
use super::{Applied, LogId, Raft, Types, Vote};
use crate::peers::{Answer, Peers, PendingCall, answer};
use crate::{Metadata, Pace, Timing, Voter};

type Sent<T> = Result<T, RPCError<Types>>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum RaftMessage {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    Snapshot(Vote, SnapshotInfo, Arc<Metadata>),
}

/// The answer to an append. It is sent together with the follower's write time.
#[derive(Serialize, Deserialize)]
enum Appended {
    UpTo(Option<LogId>),
    Conflict { at: LogId, hint: Option<Vec<LogId>> },
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::UpTo(last),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict { at: log_id, hint: hint.map(|hint| hint.log_ids) }
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::UpTo(last) => Ok(last),
            Appended::Conflict { at, hint } => {
                Err(AppendError::Conflict { log_id: at, hint: hint.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}

impl RaftMessage {
    /// The id of the candidate's last entry, if this message asks for a vote.
    pub fn candidate_last_log(&self) -> Option<Option<LogId>> {
        match self {
            Self::PreVote(request) | Self::Vote(request) => Some(request.last_log_id),
            _ => None,
        }
    }

    /// Lets a request for a vote pass although the lease of `leader` has not run out.
    pub fn waive_lease_of(&mut self, leader: Vote) {
        if let Self::Vote(request) = self {
            request.leadership_transfer_from.get_or_insert(leader);
        }
    }

    pub fn is_snapshot(&self) -> bool {
        matches!(self, Self::Snapshot(..))
    }

    /// The sender's vote, if this message shows that the sender leads.
    pub fn leader_vote(&self) -> Option<Vote> {
        let Self::Append(request) = self else { return None };
        Some(request.vote)
    }

    /// The ids of the entries that this message shows its sender to have, if the sender leads.
    pub fn entry_ids(&self) -> Vec<LogId> {
        match self {
            Self::Append(request) => {
                let sent = request.entries.iter().map(|entry| entry.log_id);
                request.prev_log_id.into_iter().chain(sent).chain(request.leader_commit).collect()
            }
            Self::Snapshot(_, meta, _) => meta.last_log_id.into_iter().collect(),
            Self::PreVote(_) | Self::Vote(_) | Self::TransferLeader(_) => Vec::new(),
        }
    }

    /// Hands the message to this node's openraft.
    pub async fn deliver(self, raft: &Raft, pace: &Pace) -> Answer {
        match self {
            Self::Append(request) => {
                let appended = raft.append_entries(request).await;
                answer(appended.map(|appended| (Appended::from(appended), pace.own_write_time())))
            }
            Self::PreVote(request) => answer(raft.pre_vote(request).await),
            Self::Vote(request) => answer(raft.vote(request).await),
            Self::TransferLeader(request) => answer(raft.handle_transfer_leader(request).await),
            Self::Snapshot(vote, meta, snapshot) => {
                answer(raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await)
            }
        }
    }
}

/// Carries openraft's messages to other voters.
pub(crate) trait RaftTransport: Send + Sync {
    /// The answer is what [`RaftMessage::deliver`] returns on the other voter.
    fn send(&self, to: Voter, message: RaftMessage, timeout: Duration) -> PendingCall<'_, Answer>;
}

/// openraft's network.
#[derive(Clone)]
pub(crate) struct Network {
    pub peers: Arc<Peers>,
    pub transport: Arc<dyn RaftTransport>,
    pub pace: Arc<Pace>,
    pub timing: Timing,
    /// The members that have no vote.
    pub observers: watch::Receiver<BTreeSet<Voter>>,
    pub applied: watch::Receiver<Applied>,
}

/// Sends to one voter. It sets its own timeouts, because openraft's do not adapt to slow disks.
pub(crate) struct VoterClient {
    network: Network,
    target: Voter,
    /// Heartbeats wait for no disk, and a stalled heartbeat must not delay the next one for long.
    is_for_heartbeats: bool,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = VoterClient;

    async fn new_client(&mut self, target: Voter, address: &String) -> VoterClient {
        self.peers.suggest_address(target.node, address);
        VoterClient { network: self.clone(), target, is_for_heartbeats: false }
    }

    async fn new_heartbeat_client(&mut self, target: Voter, address: &String) -> VoterClient {
        VoterClient { is_for_heartbeats: true, ..self.new_client(target, address).await }
    }
}

impl VoterClient {
    async fn send<T: DeserializeOwned>(
        &self,
        message: RaftMessage,
        timeout: Duration,
    ) -> Result<T, Unreachable<Types>> {
        let Network { transport, pace, .. } = &self.network;
        let send = |timeout| transport.send(self.target, message, timeout);
        let answer = match self.is_for_heartbeats {
            true => send(timeout / 2).await,
            false => pace.call_within(timeout, send).await,
        };
        answer.and_then(Answer::decode).map_err(|error| Unreachable::new(&error))
    }

    /// An observer never stands for election. So once it knows what is `committed`, it needs no
    /// heartbeat until the metadata changes, unless it is fenced and may have lost entries.
    async fn await_need_for_heartbeat(&mut self, committed: Option<LogId>) {
        let (Network { observers, applied, timing, .. }, target) = (&mut self.network, self.target);
        let has_news = |applied: &Applied| {
            Some(applied.index) > committed.map(|id| id.index)
                || !applied.metadata.nodes.is_unfenced(target.node)
        };
        let news = async {
            sleep(timing.session / 2).await;
            let _ = applied.wait_for(has_news).await;
        };
        tokio::select! {
            biased;
            _ = observers.wait_for(|all| !all.contains(&target)) => {}
            () = news => {}
        }
    }
}

impl RaftNetworkV2<Types> for VoterClient {
    type SnapshotData = Arc<Metadata>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Sent<AppendResult<Types>> {
        let committed = request.leader_commit.min(request.prev_log_id);
        let appended = self.send(RaftMessage::Append(request), self.network.timing.session);
        let (appended, write_time): (Appended, _) = appended.await?;
        self.network.pace.record_follower(self.target.node, write_time);
        if self.is_for_heartbeats && matches!(appended, Appended::UpTo(_)) {
            // openraft sends the next heartbeat only once this one has ended.
            self.await_need_for_heartbeat(committed).await;
        }
        Ok(appended.into())
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Sent<VoteResponse<Types>> {
        Ok(self.send(RaftMessage::PreVote(request), self.network.timing.session / 2).await?)
    }

    /// Uses the longest timeout, because without a controller nobody reports how slow the voter's
    /// disk is. A late vote does no harm.
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Sent<VoteResponse<Types>> {
        Ok(self
            .send(RaftMessage::Vote(request), Pace::longest(self.network.timing.session))
            .await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Sent<TransferLeaderResponse<Types>> {
        Ok(self.send(RaftMessage::TransferLeader(request), self.network.timing.session).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        Snapshot { meta, snapshot }: Snapshot,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let timeout = 2 * self.network.timing.lease();
        Ok(self.send(RaftMessage::Snapshot(vote, meta, snapshot), timeout).await?)
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(self.network.timing.session / 20)))
    }
}
