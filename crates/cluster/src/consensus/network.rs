//! openraft's messages, on their way to another voter and on their arrival.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::error::{Fatal, RaftError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{LogId, RaftNetwork, RaftNetworkFactory, Snapshot, SnapshotMeta, Vote};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use super::{Raft, Types, Voter};
use crate::member::Request;
use crate::peers::{Answer, Calls, answer};
use crate::{Metadata, Timing};

type RpcError = openraft::error::RPCError<Voter, String, RaftError<Voter>>;
/// The entry before those of an append, and the last.
type Span = [Option<LogId<Voter>>; 2];
type Appended = io::Result<AppendEntriesResponse<Voter>>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Voter>),
    Snapshot(Vote<Voter>, SnapshotMeta<Voter, String>, Arc<Metadata>),
}

impl Message {
    pub async fn deliver(self, raft: &Raft) -> Answer {
        match self {
            Self::Append(request) => answer(raft.append_entries(request).await),
            Self::Vote(request) => answer(raft.vote(request).await),
            Self::Snapshot(vote, meta, metadata) => {
                let snapshot = Snapshot { meta, snapshot: Box::new(metadata) };
                answer(raft.install_full_snapshot(vote, snapshot).await)
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct Network {
    pub calls: Arc<Calls>,
    pub timing: Timing,
}

pub(crate) struct Line {
    network: Network,
    target: Voter,
    /// The last entry that the target has said that it has.
    matched: Option<u64>,
    /// openraft gives an append one heartbeat, which a slow sync or a new connection can outlast.
    /// So the call goes on by itself, and the retry waits for that.
    under_way: Option<(Span, JoinHandle<Appended>)>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Line;

    async fn new_client(&mut self, target: Voter, address: &String) -> Line {
        self.calls.peers.suggest(target.node, address);
        Line { network: self.clone(), target, matched: None, under_way: None }
    }
}

impl Line {
    fn call<T: DeserializeOwned>(
        &self,
        request: Request,
        patience: Duration,
    ) -> impl Future<Output = io::Result<T>> + use<T> {
        let (calls, node) = (self.network.calls.clone(), self.target.node);
        async move { calls.call(node, &request, patience).await }
    }

    fn send<T: DeserializeOwned>(
        &self,
        message: Message,
        patience: Duration,
    ) -> impl Future<Output = io::Result<T>> + use<T> {
        self.call(Request::Consensus(self.target, Box::new(message)), patience)
    }

    async fn append(&mut self, request: AppendEntriesRequest<Types>) -> Appended {
        let (before, patience) = (request.prev_log_id, self.network.timing.session);
        let span = [before, request.entries.last().map(|entry| entry.log_id).or(before)];
        // An old answer to a heartbeat would pass for proof that this node still leads.
        let is_retry = |(earlier, _): &(_, _)| *earlier == span && !request.entries.is_empty();
        let earlier = self.under_way.take().filter(is_retry);
        let call = earlier
            .unwrap_or_else(|| (span, tokio::spawn(self.send(Message::Append(request), patience))));
        let response = (&mut self.under_way.insert(call).1).await;
        self.under_way = None;
        match response?? {
            // openraft would panic.
            AppendEntriesResponse::Conflict
                if self.matched.is_some() && before.map(|id| id.index) <= self.matched =>
            {
                tokio::spawn(self.call::<()>(Request::Reverted(self.target), patience));
                Err(io::Error::other("it has lost entries that it had"))
            }
            AppendEntriesResponse::Success => {
                self.matched = self.matched.max(span[1].map(|id| id.index));
                Ok(AppendEntriesResponse::Success)
            }
            other => Ok(other),
        }
    }
}

impl RaftNetwork<Types> for Line {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Voter>, RpcError> {
        Ok(self.append(request).await.map_err(|error| Unreachable::new(&error))?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Voter>,
        option: RPCOption,
    ) -> Result<VoteResponse<Voter>, RpcError> {
        let response = self.send(Message::Vote(request), option.hard_ttl()).await;
        Ok(response.map_err(|error| Unreachable::new(&error))?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote<Voter>,
        Snapshot { meta, snapshot }: Snapshot<Types>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Voter>, StreamingError<Types, Fatal<Voter>>> {
        let (last, patience) =
            (meta.last_log_id.map(|id| id.index), 2 * self.network.timing.lease());
        let response = self.send(Message::Snapshot(vote, meta, *snapshot), patience).await;
        let response: SnapshotResponse<Voter> =
            response.map_err(|error| Unreachable::new(&error))?;
        self.matched = self.matched.max(last.filter(|_| response.vote == vote));
        Ok(response)
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(std::iter::repeat(self.network.timing.session / 20))
    }
}
