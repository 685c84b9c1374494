//! A Produce between its appends and its reply.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use chiplog_log::Wait;
use chiplog_wire::messages::ProduceResponse;
use chiplog_wire::messages::produce_response::{
    BatchIndexAndErrorMessage, NodeEndpoint, PartitionProduceResponse,
};
use chiplog_wire::{Code, Malformed, Replies, RequestHead};
use tokio::time::{Instant, Sleep, sleep_until};

use super::refusals::{ChainLink, RecentRefusals};
use crate::api::Caller;
use crate::api::hints::LeaderHints;
use crate::api_error::ApiError;
use crate::metadata::MetadataCache;
use crate::meters::BrokerMeters;
use crate::node::{Duty, LocalNode};

/// A request whose batches are in their logs, and whose reply waits for their commits.
pub(crate) struct PendingProduce {
    head: RequestHead,
    /// As it will be if every commit succeeds. It holds nothing of the request's frame.
    pub(super) response: ProduceResponse,
    /// The commits still to come.
    commits: Vec<AwaitedCommit>,
    /// Set if any of the commits waits for followers.
    deadline: Option<ReplicationDeadline>,
    /// The idempotent batches whose commits have failed.
    failed: Vec<(ChainLink, Code)>,
}

struct AwaitedCommit {
    wait: Wait,
    /// Where its answer is in the response: the topic's place, and the partition's.
    place: (usize, usize),
    link: Option<ChainLink>,
}

/// A wait for replicas ends when the producer says, or when this node may no longer be the leader.
struct ReplicationDeadline {
    due: Instant,
    node: Arc<LocalNode>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl ReplicationDeadline {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Code> {
        loop {
            if self.timer.is_none() {
                let end = self.node.lease_end().map_or(self.due, |end| self.due.min(end));
                self.timer = Some(Box::pin(sleep_until(end)));
            }
            ready!(self.timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(context)));
            self.timer = None;
            if let Err(code) = self.node.check_leadership(Duty::Serve) {
                return Poll::Ready(code);
            } else if Instant::now() >= self.due {
                return Poll::Ready(Code::RequestTimedOut);
            }
        }
    }
}

impl PendingProduce {
    pub(super) fn new(head: RequestHead) -> Self {
        let (response, commits, deadline, failed) = Default::default();
        Self { head, response, commits, deadline, failed }
    }

    /// Holds the reply back until `wait` is over. If that fails, the answer at `place` says so.
    pub(super) fn await_commit(
        &mut self,
        wait: Wait,
        place: (usize, usize),
        link: Option<ChainLink>,
    ) {
        self.commits.push(AwaitedCommit { wait, place, link });
    }

    /// For a request that waits for followers, which may never come.
    pub(super) fn limit_wait(&mut self, timeout: Duration, node: Arc<LocalNode>) {
        self.deadline =
            Some(ReplicationDeadline { due: Instant::now() + timeout, node, timer: None });
    }

    /// A measure of the memory that it holds.
    pub fn weight(&self) -> usize {
        let of = |answers: &[PartitionProduceResponse]| {
            answers.iter().map(|answer| 1 + answer.record_errors.len()).sum::<usize>().max(1)
        };
        1 + self
            .response
            .responses
            .iter()
            .map(|topic| of(&topic.partition_responses))
            .sum::<usize>()
    }

    /// Whether every commit has come, without asking to be woken.
    pub fn is_finished(&mut self) -> bool {
        self.take_outcomes(|commit| {
            commit.outcome().map_or(Poll::Pending, Poll::Ready).map_err(ApiError::from)
        })
        .is_ready()
    }

    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self
            .take_outcomes(|commit| Pin::new(commit).poll(context).map_err(ApiError::from))
            .is_ready()
        {
            return Poll::Ready(());
        }
        let code =
            ready!(self.deadline.as_mut().map_or(Poll::Pending, |deadline| deadline.poll(context)));
        self.take_outcomes(|commit| {
            Poll::Ready(match commit.outcome() {
                Some(outcome) => outcome.map_err(ApiError::from),
                None => Err(code.into()),
            })
        })
    }

    /// Takes the outcome of each commit that `poll` has one for. Ready once no commit is left.
    fn take_outcomes(
        &mut self,
        mut poll: impl FnMut(&mut Wait) -> Poll<Result<(), ApiError>>,
    ) -> Poll<()> {
        // Logs are synced in the order in which they were written, so the last is the one to wait for.
        while let Some(AwaitedCommit { wait, place: (topic, partition), link }) =
            self.commits.last_mut()
        {
            if let Err(failure) = ready!(poll(wait)) {
                self.failed.extend(link.map(|link| (link, failure.code)));
                refuse(
                    &mut self.response.responses[*topic].partition_responses[*partition],
                    failure,
                );
            }
            self.commits.pop();
        }
        Poll::Ready(())
    }

    /// Says where the leaders are of the partitions that this node does not lead. Those answers
    /// are given only to a client that may write to the topic.
    pub(in crate::api) fn add_hints(&mut self, caller: &Caller, metadata: &MetadataCache) {
        const CODE: Code = Code::NotLeaderOrFollower;
        let is_misdirected = |answer: &PartitionProduceResponse| answer.error_code == CODE.code();
        let topics = &mut self.response.responses;
        if self.head.version < 10
            || !topics.iter().flat_map(|t| &t.partition_responses).any(is_misdirected)
        {
            return;
        }
        let known = metadata.load();
        let mut hints = LeaderHints::new(caller, &known.metadata.nodes);
        for topic in topics {
            for answer in topic.partition_responses.iter_mut().filter(|a| is_misdirected(a)) {
                let partition = known.partition(&topic.name, answer.index).ok();
                if let Some(leader) = partition.and_then(|found| hints.leader_of(found, CODE)) {
                    answer.current_leader.leader_id = leader.node.into();
                    answer.current_leader.leader_epoch = leader.epoch.0;
                }
            }
        }
        let endpoint = |(node, ((host, port), rack)): (i32, _)| {
            NodeEndpoint::default()
                .with_node_id(node.into())
                .with_host(host)
                .with_port(port)
                .with_rack(rack)
        };
        self.response.node_endpoints = hints.endpoints.into_iter().map(endpoint).collect();
    }

    pub(in crate::api) fn push_to(
        self,
        replies: &mut Replies,
        refusals: &RecentRefusals,
        meters: &BrokerMeters,
    ) -> Result<(), Malformed> {
        self.failed.into_iter().for_each(|(link, code)| refusals.record_refusal(link, code));
        meters.count_errors(self.head.key, &self.response);
        replies.push(&self.head, &self.response)
    }
}

pub(super) fn refuse(
    answer: &mut PartitionProduceResponse,
    ApiError { code, message, records }: ApiError,
) {
    let culprit = |(index, message)| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(index)
            .with_batch_index_error_message(Some(message))
    };
    *answer = PartitionProduceResponse::default()
        .with_index(answer.index)
        .with_error_code(code.code())
        .with_base_offset(-1)
        .with_record_errors(records.into_iter().map(culprit).collect())
        .with_error_message(message);
}
