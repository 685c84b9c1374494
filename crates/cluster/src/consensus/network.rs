//! openraft's messages, on their way to another voter and on their arrival.

use std::io;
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

use super::machine::{Meta, Snapshot};
use super::{LogId, Raft, Types, Vote, Voter};
use crate::host::Transport;
use crate::member::Request;
use crate::peers::{Answer, Peers, answer};
use crate::{Metadata, Pace, Timing};

type Sent<T> = Result<T, RPCError<Types>>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Message {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    Snapshot(Vote, Meta, Arc<Metadata>),
}

/// The answer to an append, which comes with how long the follower's writes take.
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

impl Message {
    /// The end of the candidate's log, if this asks for a vote.
    pub fn candidacy(&self) -> Option<Option<LogId>> {
        match self {
            Self::PreVote(request) | Self::Vote(request) => Some(request.last_log_id),
            _ => None,
        }
    }

    /// The sender's vote, if that shows it to lead.
    pub fn leadership(&self) -> Option<Vote> {
        let Self::Append(request) = self else { return None };
        Some(request.vote)
    }

    /// The ids of entries that this shows a leader to have.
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

    pub async fn deliver(self, raft: &Raft, pace: &Pace) -> Answer {
        match self {
            Self::Append(request) => {
                let appended = raft.append_entries(request).await;
                answer(appended.map(|appended| (Appended::from(appended), pace.own())))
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

#[derive(Clone)]
pub(crate) struct Network {
    pub peers: Arc<Peers>,
    pub transport: Arc<dyn Transport>,
    pub pace: Arc<Pace>,
    pub timing: Timing,
}

impl Network {
    /// A call that is answered from memory.
    pub async fn call<T: DeserializeOwned>(
        &self,
        node: crate::NodeId,
        request: Request,
        patience: Duration,
    ) -> io::Result<T> {
        self.transport.call(node, request, patience).await?.open()
    }

    /// A call whose answer waits for a disk.
    pub async fn call_paced<T: DeserializeOwned>(
        &self,
        node: crate::NodeId,
        request: Request,
        patience: Duration,
    ) -> io::Result<T> {
        let call = self.call(node, request, Pace::longest(patience));
        self.pace.within(patience, call).await.ok_or(io::ErrorKind::TimedOut)?
    }
}

/// The way to one voter. It sets its own time limits, since openraft's are fixed.
pub(crate) struct Client {
    network: Network,
    target: Voter,
    /// Heartbeats wait for no disk, and a stalled one must not hold the next up for long.
    is_for_heartbeats: bool,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: Voter, address: &String) -> Client {
        self.peers.suggest(target.node, address);
        Client { network: self.clone(), target, is_for_heartbeats: false }
    }

    async fn new_heartbeat_client(&mut self, target: Voter, address: &String) -> Client {
        Client { is_for_heartbeats: true, ..self.new_client(target, address).await }
    }
}

impl Client {
    async fn send<T: DeserializeOwned>(
        &self,
        message: Message,
        patience: Duration,
    ) -> Result<T, Unreachable<Types>> {
        let (node, request) = (self.target.node, Request::Consensus(self.target, message.into()));
        let answered = match self.is_for_heartbeats {
            true => self.network.call(node, request, patience / 2).await,
            false => self.network.call_paced(node, request, patience).await,
        };
        answered.map_err(|error| Unreachable::new(&error))
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Arc<Metadata>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Sent<AppendResult<Types>> {
        let appended = self.send(Message::Append(request), self.network.timing.session);
        let (appended, write_time): (Appended, _) = appended.await?;
        self.network.pace.hear_follower(self.target.node, write_time);
        Ok(appended.into())
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Sent<VoteResponse<Types>> {
        Ok(self.send(Message::PreVote(request), self.network.timing.session / 2).await?)
    }

    /// Without a controller, nobody says how slow the voter's disk is. A late vote does no harm.
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Sent<VoteResponse<Types>> {
        Ok(self.send(Message::Vote(request), Pace::longest(self.network.timing.session)).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Sent<TransferLeaderResponse<Types>> {
        Ok(self.send(Message::TransferLeader(request), self.network.timing.session).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        Snapshot { meta, snapshot }: Snapshot,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let patience = 2 * self.network.timing.lease();
        Ok(self.send(Message::Snapshot(vote, meta, snapshot), patience).await?)
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(self.network.timing.session / 20)))
    }
}
