//! Produce: append now, answer after the commit.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use chiplog_cluster::Lease;
use chiplog_log::{Appends, Codec, End, Guard, Timestamp, Wait};
use chiplog_record::Header;
use chiplog_wire::messages::produce_request::{PartitionProduceData, TopicProduceData};
use chiplog_wire::messages::produce_response::*;
use chiplog_wire::messages::{ProduceRequest, ProduceResponse};
use chiplog_wire::{Code, Malformed, Replies, RequestHead, text};
use tokio::time::{Instant, Sleep, sleep_until};

use super::Caller;
use super::transactions::writes::{Guards, guards};
use crate::connection::Close;
use crate::failure::Failure;
use crate::node::Node;
use crate::topics::{Topic, Topics};

/// A request whose batches are in their logs, and whose reply waits for their commits.
pub(crate) struct Appended {
    head: RequestHead,
    /// As it will be if every commit succeeds. It holds nothing of the request's frame.
    response: ProduceResponse,
    /// The commits still to come, each with the place of its answer in `response`.
    commits: Vec<(Wait, usize, usize)>,
    /// Set if any of them is up to other nodes.
    limit: Option<Limit>,
}

/// A wait for replicas ends when the producer says, or when this node may no longer be the leader.
struct Limit {
    deadline: Instant,
    lease: Arc<Lease>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Limit {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Code> {
        loop {
            if self.timer.is_none() {
                let end =
                    self.lease.end().map_or(self.deadline, |end| self.deadline.min(end.into()));
                self.timer = Some(Box::pin(sleep_until(end)));
            }
            ready!(self.timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(context)));
            self.timer = None;
            if !self.lease.holds() {
                return Poll::Ready(Code::NotLeaderOrFollower);
            } else if Instant::now() >= self.deadline {
                return Poll::Ready(Code::RequestTimedOut);
            }
        }
    }
}

/// Appends the request's batches. Returns nothing if the producer wants no answer.
///
/// The connection awaits this before it reads on, so an append that has to wait is not overtaken.
pub(crate) async fn produce(
    node: &Arc<Node>,
    _caller: &Caller,
    head: RequestHead,
    request: ProduceRequest,
) -> Result<Option<Appended>, Close> {
    let topics = node.topics.load();
    let mut guards = match &request.transactional_id {
        Some(id) => Box::pin(guards(node, &topics, id, &request, head.version)).await,
        None => Guards::new(),
    };
    let mut appended =
        Appended { head, response: ProduceResponse::default(), commits: Vec::new(), limit: None };
    let mut is_shared = false;
    let mut together = Appends::default();
    for (topic_place, data) in request.topic_data.iter().enumerate() {
        let topic = find(&topics, data, head.version);
        let answers = data.partition_data.iter().enumerate().map(|(place, data)| {
            let mut answer = PartitionProduceResponse::default().with_index(data.index);
            let guard = guards.remove(&(topic_place, place)).transpose();
            match topic.clone().and_then(|topic| {
                node.takes_writes().then_some(()).ok_or(Code::NotLeaderOrFollower)?;
                is_shared |= topic.partition(data.index)?.is_shared;
                append(topic, data, guard?, request.acks, head.version, &mut together, &mut answer)
            }) {
                Ok(commit) => appended.commits.push((commit, topic_place, place)),
                Err(failure) => refuse(&mut answer, failure),
            }
            answer
        });
        let answers = answers.collect();
        let name =
            topic.map_or_else(|_| text(data.name.as_str()).into(), |topic| topic.name.clone());
        let answer = TopicProduceResponse::default().with_name(name).with_topic_id(data.topic_id);
        appended.response.responses.push(answer.with_partition_responses(answers));
    }
    drop(together);
    if is_shared && request.acks == -1 {
        let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
        appended.limit = Some(Limit { deadline, lease: node.member.lease().clone(), timer: None });
    }
    if request.acks != 0 {
        return Ok(Some(appended));
    }
    let mut answers =
        appended.response.responses.iter().flat_map(|topic| &topic.partition_responses);
    answers
        .find_map(|answer| Code::try_from_code(answer.error_code))
        .map_or(Ok(None), |code| Err(Close::Unacknowledged(code)))
}

pub(super) fn find<'a>(
    topics: &'a Topics,
    data: &TopicProduceData,
    version: i16,
) -> Result<&'a Arc<Topic>, Failure> {
    if version >= 13 { topics.with_id(data.topic_id) } else { topics.named(&data.name) }
}

fn append(
    topic: &Topic,
    data: &PartitionProduceData,
    guard: Option<Guard>,
    acks: i16,
    version: i16,
    together: &mut Appends,
    answer: &mut PartitionProduceResponse,
) -> Result<Wait, Failure> {
    let partition = topic.partition(data.index)?;
    let batch = data.records.as_deref().unwrap_or_default();
    let header = Header::parse(batch).ok();
    if !(-1..=1).contains(&acks) {
        return Err(Code::InvalidRequiredAcks.into());
    }
    if topic.is_internal() {
        return Err(Failure::new(
            Code::InvalidTopicException,
            "only the broker writes to an internal topic",
        ));
    }
    if version < 7 && header.is_some_and(|header| header.codec == Codec::Zstd) {
        return Err(Failure::new(
            Code::UnsupportedCompressionType,
            "zstd needs version 7 of Produce",
        ));
    }
    if guard.is_none()
        && header.is_some_and(|h| h.transactional && !h.control && h.producer.is_some())
    {
        let reason = "a transactional batch needs a transactional id in its request";
        return Err(Failure::new(Code::TransactionalIdAuthorizationFailed, reason));
    }
    let log = if acks == -1 { partition.create_if_enough() } else { partition.create() }?;
    let ticket =
        together.append_batch(log, batch, guard).map_err(|error| partition.failure(error))?;
    answer.base_offset = ticket.offsets().start.raw();
    answer.log_append_time_ms = Timestamp::raw(ticket.append_time());
    answer.log_start_offset = log.ends().start.raw();
    Ok(ticket.until(if acks == -1 { End::HighWatermark } else { End::Committed }))
}

fn refuse(answer: &mut PartitionProduceResponse, Failure { code, message, record }: Failure) {
    let culprit = |index| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(index)
            .with_batch_index_error_message(message.clone())
    };
    *answer = PartitionProduceResponse::default()
        .with_index(answer.index)
        .with_error_code(code.code())
        .with_base_offset(-1)
        .with_record_errors(record.map(culprit).into_iter().collect())
        .with_error_message(message);
}

impl Appended {
    /// A measure of the memory that it holds.
    pub fn weight(&self) -> usize {
        let topics = self.response.responses.iter();
        1 + topics.map(|topic| topic.partition_responses.len().max(1)).sum::<usize>()
    }

    /// Whether every commit has come, without asking to be woken.
    pub fn is_finished(&mut self) -> bool {
        self.settle(|commit| {
            commit.outcome().map_or(Poll::Pending, Poll::Ready).map_err(Failure::from)
        })
        .is_ready()
    }

    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.settle(|commit| Pin::new(commit).poll(context).map_err(Failure::from)).is_ready() {
            return Poll::Ready(());
        }
        let code = ready!(self.limit.as_mut().map_or(Poll::Pending, |limit| limit.poll(context)));
        self.settle(|commit| {
            Poll::Ready(
                commit.outcome().ok_or(code).map_err(Failure::from).and_then(|done| Ok(done?)),
            )
        })
    }

    fn settle(&mut self, mut poll: impl FnMut(&mut Wait) -> Poll<Result<(), Failure>>) -> Poll<()> {
        // Logs are synced in the order in which they were written, so the last is the one to wait for.
        while let Some((commit, topic, partition)) = self.commits.last_mut() {
            if let Err(failure) = ready!(poll(commit)) {
                refuse(
                    &mut self.response.responses[*topic].partition_responses[*partition],
                    failure,
                );
            }
            self.commits.pop();
        }
        Poll::Ready(())
    }

    pub fn push_to(self, replies: &mut Replies) -> Result<(), Malformed> {
        replies.push(&self.head, &self.response)
    }
}
