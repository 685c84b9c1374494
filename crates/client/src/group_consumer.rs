//! Reading one topic as a member of a group, by the classic protocol.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use chiplog_record::RecordRef;
use chiplog_wire::assignment::{CONSUMER, Subscription, parse_assignment};
use chiplog_wire::messages::join_group_request::JoinGroupRequestProtocol;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, StrBytes, text};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::admin::committed_offsets;
use crate::assignor::assign;
use crate::coordinator::{ask_coordinator, commit_as, stable_offsets};
use crate::offsets::{high_watermarks, resolve, resolve_inside};
use crate::{Client, Consumer, Error, Point, Result};

const SESSION_MS: i32 = 30_000;
/// How long the group waits for this member to deal with its records and join again.
const REBALANCE_MS: i32 = 300_000;
const HEARTBEAT: Duration = Duration::from_millis(500);
/// How often it looks whether the topic has more partitions.
const GROWTH_CHECK: Duration = Duration::from_secs(2);

/// A [`Consumer`] of those partitions that its group gives it.
///
/// Each [`poll`](Self::poll) commits what the one before handed out. So a caller that has dealt
/// with those records by then loses none, and after a crash may get the last ones again.
pub struct GroupConsumer {
    consumer: Consumer,
    group: String,
    /// For each partition: where to begin if the group has no offset, and where to stop.
    bounds: BTreeMap<i32, Range<i64>>,
    stops: bool,
    member_id: StrBytes,
    /// `None` while it has yet to join.
    generation: Option<i32>,
    committed: BTreeMap<i32, i64>,
    /// For each partition, the offsets that were deleted before the group had read them.
    missed: BTreeMap<i32, Range<i64>>,
    next_heartbeat: Instant,
    next_growth_check: Instant,
    /// Keeps the session alive while the caller is busy, given a runtime with another thread.
    heartbeat_task: JoinSet<Result<()>>,
}

impl GroupConsumer {
    /// `from` applies to partitions in which the group has no offset. It joins at the first poll.
    pub async fn new(
        mut client: Client,
        group: &str,
        topic: &str,
        from: Point,
        to: Option<Point>,
    ) -> Result<Self> {
        let mut topic = client.topic(topic, false).await?;
        let partitions = topic.select(&[])?;
        if let Point::Offset(_) = from {
            let (known, mut new) =
                (committed_offsets(&mut client, group).await?, partitions.clone());
            new.retain(|&partition| !known.contains_key(&(topic.name.to_string(), partition)));
            resolve_inside(&mut client, &mut topic, &new, from).await?;
        }
        let mut consumer = Consumer::anywhere(client, topic, &partitions, from, to).await?;
        consumer.longest_poll = Some(HEARTBEAT);
        let (bounds, group) = (std::mem::take(&mut consumer.wanted), group.into());
        let (member_id, committed, next_heartbeat) =
            (StrBytes::new(), BTreeMap::new(), Instant::now());
        Ok(Self {
            consumer,
            group,
            bounds,
            stops: to.is_some(),
            member_id,
            generation: None,
            committed,
            missed: BTreeMap::new(),
            next_heartbeat,
            next_growth_check: next_heartbeat,
            heartbeat_task: JoinSet::new(),
        })
    }

    /// As [`Consumer::poll`].
    pub async fn poll<E: From<Error>>(
        &mut self,
        visit: impl FnMut(i32, RecordRef<'_>) -> Result<(), E>,
    ) -> Result<bool, E> {
        while let Err(error) = self.keep_membership().await {
            match error.code() {
                Some(Code::RebalanceInProgress | Code::IllegalGeneration) => {}
                Some(Code::UnknownMemberId) => self.member_id = StrBytes::new(),
                _ => return Err(error.into()),
            }
            self.generation = None;
        }
        if self.consumer.poll(visit).await? {
            return Ok(true);
        }
        if !self.stops {
            // It has no partition, and stands by in case another member leaves.
            sleep(HEARTBEAT).await;
        }
        Ok(!self.stops)
    }

    /// The offsets that it has passed over since the last call, because they are deleted.
    pub fn take_missed(&mut self) -> BTreeMap<i32, Range<i64>> {
        std::mem::take(&mut self.missed)
    }

    /// Commits what the last poll handed out.
    pub async fn commit(&mut self) -> Result<()> {
        let positions =
            self.consumer.wanted.iter().map(|(&partition, left)| (partition, left.start));
        let moved: BTreeMap<_, _> = positions
            .filter(|(partition, offset)| self.committed.get(partition) != Some(offset))
            .collect();
        if let Some(generation) = self.generation.filter(|_| !moved.is_empty()) {
            let Consumer { client, topic, .. } = &mut self.consumer;
            commit_as(client, &self.group, (&self.member_id, generation), &topic.name, &moved)
                .await?;
            self.committed.extend(moved);
        }
        Ok(())
    }

    /// Lets the others have its partitions at once, and not only when its session ends.
    pub async fn leave(mut self) -> Result<()> {
        let request = LeaveGroupRequest::default()
            .with_group_id(text(&self.group).into())
            .with_member_id(self.member_id);
        // The last version in which a request is about one member. If it is unknown, it has left.
        let code_of = |r: &LeaveGroupResponse| ignoring(Code::UnknownMemberId, r.error_code);
        ask_coordinator(&mut self.consumer.client, &self.group, Some(2), &request, code_of)
            .await
            .map(drop)
    }

    async fn keep_membership(&mut self) -> Result<()> {
        let Some(generation) = self.generation else { return self.join().await };
        self.commit().await?;
        if Instant::now() >= self.next_heartbeat {
            let request = self.heartbeat(generation);
            ask_coordinator(&mut self.consumer.client, &self.group, None, &request, |r| {
                r.error_code
            })
            .await?;
            self.next_heartbeat = Instant::now() + HEARTBEAT;
        }
        if Instant::now() >= self.next_growth_check {
            self.next_growth_check = Instant::now() + GROWTH_CHECK;
            let Consumer { client, topic, .. } = &mut self.consumer;
            // If the leader joins again, all do. A broker that is down is noticed by the next fetch.
            if client
                .topic(&topic.name, false)
                .await
                .is_ok_and(|now| now.partitions.len() > topic.partitions.len())
            {
                return self.join().await;
            }
        }
        Ok(())
    }

    fn heartbeat(&self, generation: i32) -> HeartbeatRequest {
        let request = HeartbeatRequest::default().with_group_id(text(&self.group).into());
        request.with_member_id(self.member_id.clone()).with_generation_id(generation)
    }

    async fn join(&mut self) -> Result<()> {
        let Consumer { client, topic, .. } = &mut self.consumer;
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text("range"))
            .with_metadata(Subscription::encode(&topic.name));
        let request = JoinGroupRequest::default()
            .with_group_id(text(&self.group).into())
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_protocol_type(text(CONSUMER))
            .with_protocols(vec![protocol]);
        let joined = loop {
            let code_of = |r: &JoinGroupResponse| ignoring(Code::MemberIdRequired, r.error_code);
            let request = request.clone().with_member_id(self.member_id.clone());
            let response = ask_coordinator(client, &self.group, None, &request, code_of).await?;
            self.member_id = response.member_id.clone();
            if response.error_code == 0 {
                break response;
            }
        };
        let request = SyncGroupRequest::default()
            .with_group_id(request.group_id)
            .with_generation_id(joined.generation_id)
            .with_member_id(joined.member_id.clone())
            .with_protocol_type(joined.protocol_type.clone())
            .with_protocol_name(joined.protocol_name.clone())
            .with_assignments(assign(client, &joined).await?);
        let synced =
            ask_coordinator(client, &self.group, None, &request, |response| response.error_code)
                .await?;
        let partitions = parse_assignment(&synced.assignment)
            .ok()
            .and_then(|(mut share, _)| share.remove(topic.name.as_str()));
        self.resume(&partitions.unwrap_or_default()).await?;
        self.generation = Some(joined.generation_id);

        let (bootstrap, request) =
            (self.consumer.client.bootstrap(), self.heartbeat(joined.generation_id));
        let security = self.consumer.client.security();
        self.heartbeat_task = JoinSet::new();
        self.heartbeat_task.spawn(async move {
            let mut client = Client::connect(&bootstrap, security).await?;
            loop {
                sleep(Duration::from_millis(SESSION_MS as u64 / 6)).await;
                // Whatever the answer, the next poll gets it too.
                let _ = ask_coordinator(&mut client, &request.group_id, None, &request, |r| {
                    r.error_code
                })
                .await;
            }
        });
        Ok(())
    }

    /// Resumes `partitions` from the committed offsets, or from the log start offset if that is later.
    async fn resume(&mut self, partitions: &[i32]) -> Result<()> {
        let Consumer { client, topic, wanted, .. } = &mut self.consumer;
        // The topic may have grown since it was looked up.
        *topic = client.topic(&topic.name, false).await?;
        let starts = resolve(client, topic, partitions, Point::Start).await?;
        self.committed = stable_offsets(client, &self.group, &topic.name, partitions).await?;
        for (&partition, &end) in &high_watermarks(client, topic, partitions).await? {
            if let Some(offset) = self.committed.get(&partition).filter(|&&offset| offset > end) {
                let reason = format!(
                    "it ends at offset {end}, but group {} has committed offset {offset}; reset the group's offsets",
                    self.group
                );
                return Err(Error::Refused {
                    code: Code::OffsetOutOfRange,
                    subject: topic.subject(partition),
                    reason,
                });
            }
        }
        for (&partition, &start) in &starts {
            let behind = self.committed.get(&partition).filter(|&&offset| offset < start);
            self.missed.extend(behind.map(|&offset| (partition, offset..start)));
        }
        let left = |(partition, start): (i32, i64)| {
            let bounds = self
                .bounds
                .get(&partition)
                .cloned()
                .unwrap_or(0..if self.stops { 0 } else { i64::MAX });
            (
                partition,
                start.max(*self.committed.get(&partition).unwrap_or(&bounds.start))..bounds.end,
            )
        };
        *wanted = starts.into_iter().map(left).collect();
        Ok(())
    }
}

/// `code`, or 0 in place of the one that is `expected`.
fn ignoring(expected: Code, code: i16) -> i16 {
    if code == expected.code() { 0 } else { code }
}
