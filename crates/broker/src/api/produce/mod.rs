//! Produce: append now, answer after the commit.

mod append;
mod guards;
mod setbacks;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use chiplog_cluster::Lease;
use chiplog_log::Wait;
use chiplog_record::Header;
use chiplog_security::rules::Operation::Write;
use chiplog_wire::messages::produce_request::TopicProduceData;
use chiplog_wire::messages::produce_response::*;
use chiplog_wire::messages::{ProduceRequest, ProduceResponse};
use chiplog_wire::{Code, Malformed, Replies, RequestHead, text};
use tokio::time::{Instant, Sleep, sleep_until};

use self::append::{Appender, Batch};
use self::guards::{Guards, guards};
pub(crate) use self::setbacks::Setbacks;
use self::setbacks::{Ahead, Link};
use super::{Call, Permitted};
use crate::failure::Failure;
use crate::meters::Meters;
use crate::topics::Topic;

/// A request whose batches are in their logs, and whose reply waits for their commits.
pub(crate) struct Appended {
    head: RequestHead,
    /// As it will be if every commit succeeds. It holds nothing of the request's frame.
    response: ProduceResponse,
    /// The commits still to come.
    commits: Vec<Commit>,
    /// Set if any of them is up to other nodes.
    limit: Option<Limit>,
    /// The idempotent batches whose commits have failed.
    failed: Vec<(Link, Code)>,
}

struct Commit {
    wait: Wait,
    /// Where its answer is in the response: the topic's place, and the partition's.
    place: (usize, usize),
    link: Option<Link>,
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
                let end = self.lease.end().map_or(self.deadline, |end| self.deadline.min(end));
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

/// Appends the request's batches. If the producer wants no answer, it returns nothing, or fails
/// with the code of the first batch that was refused.
///
/// The connection awaits this before it reads on, so an append that has to wait is not overtaken.
pub(crate) async fn produce(
    call: Call<'_>,
    request: ProduceRequest,
) -> Result<Option<Appended>, Code> {
    let (topics, head, setbacks) = (call.topics(Write), call.head, call.setbacks());
    let has_peers = topics.nodes().0.len() > 1;
    let mut guards = match &request.transactional_id {
        Some(id) => Box::pin(guards(call, &topics, id, &request)).await,
        None => Ok(Guards::new()),
    };
    let (response, commits, limit, failed) = Default::default();
    let mut appended = Appended { head, response, commits, limit, failed };
    let mut appender = Appender::new(call, request.acks);
    for (topic_place, data) in request.topic_data.iter().enumerate() {
        let admitted = guards.as_ref().map_err(|&code| Failure::from(code));
        let topic = admitted.and_then(|_| find(&topics, data, head.version));
        // A client without the right to a topic has no say in what its producers are told.
        let is_permitted = topic.as_ref().err().is_none_or(|failure| failure.code.is_retriable());
        let sent_name = (head.version < 13).then_some(data.name.as_str());
        let name = topic.as_ref().map_or(sent_name, |topic| Some(topic.name.as_str()));
        let mut answers = Vec::with_capacity(data.partition_data.len());
        for (place, sent) in data.partition_data.iter().enumerate() {
            let (place, index) = ((topic_place, place), sent.index);
            let bytes = sent.records.as_deref().unwrap_or_default();
            let header = Header::parse(bytes).ok();
            let producer = header.and_then(|header| header.producer).filter(|_| is_permitted);
            let link = producer.map(|by| setbacks.link(call.caller.from, (name, index), by));
            let ahead = link.map_or(Ahead::Nothing, |link| setbacks.ahead_of(link, has_peers));
            let guard = guards.as_mut().ok().and_then(|all| all.remove(&place));
            let mut answer = PartitionProduceResponse::default().with_index(index);
            let outcome = async {
                let (topic, guard) = (topic.clone()?, guard.transpose()?);
                let batch = Batch { index, bytes, header, guard, ahead };
                appender.append(topic, batch, &mut answer).await
            };
            match outcome.await {
                Ok(wait) => {
                    link.into_iter().for_each(|link| setbacks.note_append(link));
                    appended.commits.push(Commit { wait, place, link });
                }
                Err(failure) => {
                    link.into_iter().for_each(|link| setbacks.note_refusal(link, failure.code));
                    refuse(&mut answer, failure);
                }
            }
            answers.push(answer);
        }
        let name =
            topic.map_or_else(|_| text(data.name.as_str()).into(), |topic| topic.name.clone());
        let answer = TopicProduceResponse::default().with_name(name).with_topic_id(data.topic_id);
        appended.response.responses.push(answer.with_partition_responses(answers));
    }
    if appender.finish() && request.acks == -1 {
        let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
        appended.limit = Some(Limit { deadline, lease: call.lease().clone(), timer: None });
    }
    if request.acks != 0 {
        return Ok(Some(appended));
    }
    call.count_errors(&appended.response);
    let mut answers =
        appended.response.responses.iter().flat_map(|topic| &topic.partition_responses);
    answers.find_map(|answer| Code::try_from_code(answer.error_code)).map_or(Ok(None), Err)
}

fn find<'a>(
    topics: &'a Permitted,
    data: &TopicProduceData,
    version: i16,
) -> Result<&'a Arc<Topic>, Failure> {
    if version >= 13 { topics.with_id(data.topic_id) } else { topics.named(&data.name) }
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
            Poll::Ready(match commit.outcome() {
                Some(outcome) => outcome.map_err(Failure::from),
                None => Err(code.into()),
            })
        })
    }

    fn settle(&mut self, mut poll: impl FnMut(&mut Wait) -> Poll<Result<(), Failure>>) -> Poll<()> {
        // Logs are synced in the order in which they were written, so the last is the one to wait for.
        while let Some(Commit { wait, place: (topic, partition), link }) = self.commits.last_mut() {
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

    pub fn push_to(
        self,
        replies: &mut Replies,
        setbacks: &Setbacks,
        meters: &Meters,
    ) -> Result<(), Malformed> {
        self.failed.into_iter().for_each(|(link, code)| setbacks.note_refusal(link, code));
        meters.count_errors(self.head.key, &self.response);
        replies.push(&self.head, &self.response)
    }
}
