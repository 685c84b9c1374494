//! Reading one topic as a member of a share group.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chiplog_record::{Batches, OffsetExt, RecordRef};
use chiplog_wire::messages::share_acknowledge_request::*;
use chiplog_wire::messages::share_fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use chiplog_wire::messages::share_fetch_response::PartitionData;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, StrBytes, text};
use uuid::Uuid;

use crate::coordinator::ask_coordinator;
use crate::{Client, Error, Result, Retry, TIMEOUT, TopicDescription, check};

const WAIT: Duration = Duration::from_millis(500);
const MOST_RECORDS: usize = 500;
const RECORD_LIMIT: i8 = 1;
const GAP: i8 = 0;
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;

/// It holds records only from one [poll](Self::poll) to the next [acknowledgement](Self::acknowledge).
pub struct ShareConsumer {
    client: Client,
    topic: TopicDescription,
    group: StrBytes,
    member: StrBytes,
    epoch: i32,
    next_heartbeat: Instant,
    assigned: Vec<i32>,
    /// By broker: the next epoch of the session there, and its partitions.
    sessions: BTreeMap<i32, (i32, Vec<i32>)>,
    /// The brokers take turns, so that a poll never holds more records than were asked for.
    turn: usize,
    has_found: bool,
    /// The broker of the last poll, and what it is to be told.
    held: Option<(i32, Vec<AcknowledgePartition>)>,
}

impl ShareConsumer {
    /// It joins at its first poll.
    pub async fn new(mut client: Client, group: &str, topic: &str) -> Result<Self> {
        let (topic, member) = (
            client.topic(topic, false).await?,
            text(BASE64_URL_SAFE_NO_PAD.encode(Uuid::new_v4())),
        );
        let (epoch, assigned, sessions, turn, has_found, held) = Default::default();
        let (group, next_heartbeat) = (text(group), Instant::now());
        Ok(Self {
            client,
            topic,
            group,
            member,
            epoch,
            next_heartbeat,
            assigned,
            sessions,
            turn,
            has_found,
            held,
        })
    }

    /// Hands `visit` up to `most` records and their partitions. From the first for which it fails on,
    /// they are to be released.
    pub async fn poll<E: From<Error>>(
        &mut self,
        most: usize,
        mut visit: impl FnMut(i32, RecordRef<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut retry = Retry::within(TIMEOUT);
        let (broker, partitions) = loop {
            match self.fetch(most.min(MOST_RECORDS)).await {
                Ok(fetched) => break fetched,
                Err(error) => {
                    self.client.refresh_leaders(&mut self.topic, error, &mut retry).await?
                }
            }
        };
        let (mut told, mut outcome, mut buffer) = (Vec::new(), Ok(()), Vec::new());
        for PartitionData { partition_index: index, records, acquired_records, .. } in partitions {
            let offsets = acquired_records.iter().flat_map(|it| it.first_offset..=it.last_offset);
            let mut types = BTreeMap::from_iter(offsets.map(|offset| (offset, GAP)));
            let damaged = |fault| Error::Batch { subject: self.topic.subject(index), fault };
            for batch in Batches(&records.unwrap_or_default()) {
                let batch =
                    batch.and_then(|batch| batch.verify().map(|()| batch)).map_err(damaged)?;
                for record in
                    batch.records(&mut buffer).map_err(damaged)?.filter(|_| !batch.header.control)
                {
                    let record = record.map_err(damaged)?;
                    let Some(kind) = types.get_mut(&record.offset.raw()) else { continue };
                    outcome = outcome.and_then(|()| visit(index, record));
                    *kind = if outcome.is_ok() { ACCEPT } else { RELEASE };
                }
            }
            let batches = acquired_records.iter().map(|it| {
                let types = types.range(it.first_offset..=it.last_offset).map(|(_, &kind)| kind);
                let batch = AcknowledgementBatch::default().with_acknowledge_types(types.collect());
                batch.with_first_offset(it.first_offset).with_last_offset(it.last_offset)
            });
            told.push(
                AcknowledgePartition::default()
                    .with_partition_index(index)
                    .with_acknowledgement_batches(batches.collect()),
            );
        }
        self.has_found = !told.is_empty();
        self.held = self.has_found.then_some((broker, told));
        outcome
    }

    /// Accepts the records of the last poll. If this fails, they may be delivered again.
    pub async fn acknowledge(&mut self) -> Result<()> {
        let Some((broker, partitions)) = self.held.take() else { return Ok(()) };
        let (epoch, fetched) = self.sessions.remove(&broker).unwrap_or_default();
        let topic =
            AcknowledgeTopic::default().with_topic_id(self.topic.id).with_partitions(partitions);
        let request = ShareAcknowledgeRequest::default()
            .with_group_id(Some(self.group.clone().into()))
            .with_member_id(Some(self.member.clone()))
            .with_share_session_epoch(epoch)
            .with_topics(vec![topic]);
        let response = self.client.broker(broker).await?.call(&request).await?;
        check(response.error_code, response.error_message.as_ref(), || {
            format!("group {}", self.group)
        })?;
        self.sessions.insert(broker, (epoch + 1, fetched));
        let mut partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        partitions.try_for_each(|it| {
            check(it.error_code, it.error_message.as_ref(), || {
                self.topic.subject(it.partition_index)
            })
        })
    }

    /// Its sessions end with its connections.
    pub async fn leave(mut self) -> Result<()> {
        match self.epoch {
            0 => Ok(()),
            _ => self.heartbeat(-1).await,
        }
    }

    async fn fetch(&mut self, most: usize) -> Result<(i32, Vec<PartitionData>)> {
        if Instant::now() >= self.next_heartbeat {
            match self.heartbeat(self.epoch).await {
                Err(error)
                    if self.epoch > 0
                        && matches!(
                            error.code(),
                            Some(
                                Code::UnknownMemberId
                                    | Code::FencedMemberEpoch
                                    | Code::GroupIdNotFound
                            )
                        ) =>
                {
                    self.heartbeat(0).await
                }
                beaten => beaten,
            }?;
        }
        let by_leader = self.topic.by_leader(self.assigned.iter().map(|&index| (index, index)))?;
        let (count, turn) = (by_leader.len().max(1), self.turn);
        self.turn += 1;
        let Some((broker, partitions)) = by_leader.into_iter().nth(turn % count) else {
            tokio::time::sleep(WAIT).await;
            return Ok(Default::default());
        };
        let (epoch, mut forgotten) = self.sessions.remove(&broker).unwrap_or_default();
        forgotten.retain(|index| !partitions.contains(index));
        let named =
            partitions.iter().map(|&index| FetchPartition::default().with_partition_index(index));
        let wait = if self.has_found { Duration::ZERO } else { WAIT / count as u32 };
        let connection = self.client.broker(broker).await?;
        let request = ShareFetchRequest::default()
            .with_group_id(Some(self.group.clone().into()))
            .with_member_id(Some(self.member.clone()))
            .with_share_session_epoch(epoch)
            .with_max_wait_ms(wait.as_millis() as i32)
            .with_min_bytes(1)
            .with_max_bytes(32 << 20)
            .with_max_records(most as i32)
            .with_batch_size(most as i32)
            .with_share_acquire_mode(if connection.version::<ShareFetchRequest>()? >= 2 {
                RECORD_LIMIT
            } else {
                0
            })
            .with_topics(vec![
                FetchTopic::default().with_topic_id(self.topic.id).with_partitions(named.collect()),
            ])
            .with_forgotten_topics_data(vec![
                ForgottenTopic::default().with_topic_id(self.topic.id).with_partitions(forgotten),
            ]);
        let response = connection.call(&request).await?;
        check(response.error_code, response.error_message.as_ref(), || {
            format!("group {}", self.group)
        })?;
        self.sessions.insert(broker, (epoch + 1, partitions));
        let all = response.responses.into_iter().flat_map(|topic| topic.partitions);
        let (found, others): (Vec<_>, Vec<_>) = all.partition(|it| !it.acquired_records.is_empty());
        // An error comes again in the next fetch, and must not cost the records of this one.
        for failed in others.iter().filter(|_| found.is_empty()) {
            check(failed.error_code, failed.error_message.as_ref(), || {
                self.topic.subject(failed.partition_index)
            })?;
        }
        Ok((broker, found))
    }

    async fn heartbeat(&mut self, epoch: i32) -> Result<()> {
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(self.group.clone().into())
            .with_member_id(self.member.clone())
            .with_member_epoch(epoch)
            .with_subscribed_topic_names((epoch == 0).then(|| vec![self.topic.name.clone()]));
        // The broker's message says best why a request is refused for good.
        let retriable = |it: &ShareGroupHeartbeatResponse| {
            Code::try_from_code(it.error_code)
                .filter(Code::is_retriable)
                .map_or(0, |code| code.code())
        };
        let response =
            ask_coordinator(&mut self.client, &self.group, None, &request, retriable).await?;
        check(response.error_code, response.error_message.as_ref(), || {
            format!("group {}", self.group)
        })?;
        self.epoch = response.member_epoch;
        self.next_heartbeat =
            Instant::now() + Duration::from_millis(response.heartbeat_interval_ms.max(0) as u64);
        if let Some(assignment) = response.assignment {
            let own =
                assignment.topic_partitions.into_iter().filter(|it| it.topic_id == self.topic.id);
            self.assigned = own.flat_map(|topic| topic.partitions).collect();
        }
        if self.assigned.iter().any(|&index| self.topic.require(index).is_err()) {
            self.topic.partitions = self.client.topic(&self.topic.name, false).await?.partitions;
        }
        Ok(())
    }
}
