//! A transactional producer, request by request.

use std::time::Duration;

use chiplog_client::{Consumer, Point};
use chiplog_record::{BatchBuilder, Codec, Producer, ProducerEpoch, Sequence, Timestamp};
use chiplog_wire::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use chiplog_wire::messages::txn_offset_commit_request::*;
use chiplog_wire::messages::*;
use chiplog_wire::text;

use super::{Server, Topic, eventually, produce_of, unused_name};

/// The codes that say "ask again": the coordinator is starting, or still writing markers.
const NOT_YET: [i16; 5] = [14, 15, 16, 19, 51];

/// Sends a request until its error code is none of [`NOT_YET`].
macro_rules! call_until_ready {
    ($server:expr, $version:expr, $request:expr, |$response:ident| $code:expr) => {
        eventually("the coordinator answers", async || {
            let $response = $server.call_as($version, &$request).await;
            Some(($code, $response)).filter(|(code, _)| !NOT_YET.contains(code))
        })
        .await
    };
}

/// Writes to partition 0 of one topic.
#[derive(Clone)]
pub struct Writer {
    pub name: TransactionalId,
    pub id: ProducerId,
    pub epoch: i16,
    pub sequence: i32,
    /// Whether it follows KIP-890.
    pub bumps: bool,
    pub topic: Topic,
    pub timeout: Duration,
}

impl Writer {
    /// It has no id yet.
    pub async fn unborn(server: &mut Server, topic: &Topic, bumps: bool) -> Self {
        let name = text(unused_name());
        let find = FindCoordinatorRequest::default().with_key_type(1).with_key(name.clone());
        assert_eq!(call_until_ready!(server, 3, find, |response| response.error_code).0, 0);
        let (topic, timeout) = (topic.clone(), Duration::from_secs(60));
        Self {
            name: name.into(),
            id: ProducerId(-1),
            epoch: -1,
            sequence: 0,
            bumps,
            topic,
            timeout,
        }
    }

    pub async fn new(server: &mut Server, topic: &Topic, bumps: bool) -> Self {
        let mut writer = Self::unborn(server, topic, bumps).await;
        assert_eq!(writer.init(server, 5).await, 0);
        writer
    }

    /// Another process with the same transactional id, which has yet to call `init`.
    pub fn rival(&self) -> Self {
        Self { id: ProducerId(-1), epoch: -1, ..self.clone() }
    }

    pub fn init_of(&self) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(self.name.clone()))
            .with_transaction_timeout_ms(self.timeout.as_millis() as i32)
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
    }

    pub async fn init(&mut self, server: &mut Server, version: i16) -> i16 {
        let (code, response) =
            call_until_ready!(server, version, self.init_of(), |response| response.error_code);
        if code == 0 {
            (self.id, self.epoch, self.sequence) =
                (response.producer_id, response.producer_epoch, 0);
        }
        code
    }

    pub fn add_of(&self, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default().with_name(self.topic.name.clone());
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone())
            .with_v3_and_below_producer_id(self.id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.into())])
    }

    pub async fn add(&self, server: &mut Server, version: i16) -> i16 {
        call_until_ready!(server, version, self.add_of(&[0]), |response| {
            response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        })
        .0
    }

    /// A batch with one record for each key.
    pub fn produce_of(&self, keys: &str) -> ProduceRequest {
        let mut batch = BatchBuilder::default();
        keys.bytes().for_each(|key| batch.push(Timestamp::now(), Some(&[key]), Some(b"value"), []));
        let (id, epoch) = (chiplog_record::ProducerId(self.id.0), ProducerEpoch(self.epoch));
        batch.set_producer(Producer { id, epoch, sequence: Sequence(self.sequence) });
        batch.set_transactional();
        produce_of(&self.topic, [batch.finish(Codec::None).unwrap()])
            .with_transactional_id(Some(self.name.clone()))
    }

    pub async fn produce(&mut self, server: &mut Server, version: i16, keys: &str) -> i16 {
        let request = self.produce_of(keys);
        let (code, _) = call_until_ready!(server, version, request, |response| response.responses
            [0]
        .partition_responses[0]
            .error_code);
        self.sequence += if code == 0 { keys.len() as i32 } else { 0 };
        code
    }

    /// Writes as its protocol has it, which must succeed.
    pub async fn write(&mut self, server: &mut Server, keys: &str) {
        if !self.bumps {
            assert_eq!(self.add(server, 3).await, 0);
        }
        assert_eq!(self.produce(server, if self.bumps { 12 } else { 11 }, keys).await, 0);
    }

    pub fn add_offsets_of(&self, group: &GroupId) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_group_id(group.clone())
    }

    pub async fn add_offsets(&self, server: &mut Server, version: i16, group: &GroupId) -> i16 {
        call_until_ready!(server, version, self.add_offsets_of(group), |response| response
            .error_code)
        .0
    }

    pub fn commit_of(&self, group: &GroupId, offset: i64) -> TxnOffsetCommitRequest {
        let partitions =
            vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(offset)];
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_topic_id(self.topic.id);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_group_id(group.clone())
            .with_topics(vec![topic.with_partitions(partitions)])
    }

    pub async fn commit(
        server: &mut Server,
        version: i16,
        request: &TxnOffsetCommitRequest,
    ) -> i16 {
        call_until_ready!(server, version, *request, |response| response.topics[0].partitions[0]
            .error_code)
        .0
    }

    pub fn end_of(&self, committed: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_committed(committed)
    }

    pub async fn end_as(&mut self, server: &mut Server, version: i16, committed: bool) -> i16 {
        let (code, response) =
            call_until_ready!(server, version, self.end_of(committed), |response| response
                .error_code);
        if code == 0 && version >= 5 {
            (self.id, self.epoch, self.sequence) =
                (response.producer_id, response.producer_epoch, 0);
        }
        code
    }

    /// Ends the transaction, which must succeed, and waits for its markers.
    pub async fn end(&mut self, server: &mut Server, committed: bool) {
        assert_eq!(self.end_as(server, if self.bumps { 5 } else { 4 }, committed).await, 0);
        self.await_state(server, if committed { "CompleteCommit" } else { "CompleteAbort" }).await;
    }

    pub async fn describe(
        &self,
        server: &mut Server,
    ) -> describe_transactions_response::TransactionState {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![self.name.clone()]);
        call_until_ready!(server, 0, request, |response| response.transaction_states[0].error_code)
            .1
            .transaction_states
            .remove(0)
    }

    pub async fn await_state(&self, server: &mut Server, state: &str) {
        eventually(state, async || {
            (self.describe(server).await.transaction_state == *state).then_some(())
        })
        .await;
    }
}

impl Server {
    /// The keys that a consumer of committed records finds, up to the end of what it may read.
    pub async fn committed_keys(&self, topic: &Topic) -> String {
        let (mut client, mut keys) = (self.client().await, Vec::new());
        client.committed_only = true;
        let mut consumer =
            Consumer::new(client, &topic.name, &[], Point::Start, Some(Point::End)).await.unwrap();
        let mut keep = |_, record: chiplog_record::RecordRef<'_>| {
            keys.extend(record.key.unwrap());
            Ok::<_, chiplog_client::Error>(())
        };
        while consumer.poll(&mut keep).await.unwrap() {}
        String::from_utf8(keys).unwrap()
    }
}
