//! A member of a share group, one request at a time.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chiplog_client::BrokerConnection;
use chiplog_wire::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use chiplog_wire::messages::*;
use chiplog_wire::{StrBytes, configs, text};
use uuid::Uuid;

use super::{Server, Topic, eventually};

/// The first and the last offset, and the acknowledge types.
pub type Ack<'a> = (i64, i64, &'a [i8]);

/// It reads partition 0.
pub struct Sharer {
    pub connection: BrokerConnection,
    pub group: GroupId,
    pub id: StrBytes,
    pub topic: Topic,
    pub member_epoch: i32,
    pub session_epoch: i32,
}

impl Server {
    /// Returns the error code.
    pub async fn configure_group(&mut self, group: &GroupId, given: &[(&str, &str)]) -> i16 {
        let config = |&(name, value)| {
            AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(configs::GROUP)
            .with_resource_name(group.0.clone());
        let resources = vec![resource.with_configs(given.iter().map(config).collect())];
        self.call(&IncrementalAlterConfigsRequest::default().with_resources(resources))
            .await
            .responses[0]
            .error_code
    }

    /// The only member of a new group that begins at the earliest offset, unless `given` says otherwise.
    pub async fn sharer(&mut self, topic: &Topic, given: &[(&str, &str)]) -> Sharer {
        let group = self.group().await;
        for configs in [&[("share.auto.offset.reset", "earliest")], given] {
            assert_eq!(self.configure_group(&group, configs).await, 0);
        }
        Sharer::joined(self, &group, topic).await
    }
}

impl Sharer {
    pub async fn new(server: &Server, group: &GroupId, topic: &Topic) -> Self {
        let (connection, id) =
            (server.connect().await, text(BASE64_URL_SAFE_NO_PAD.encode(Uuid::new_v4())));
        Self {
            connection,
            group: group.clone(),
            id,
            topic: topic.clone(),
            member_epoch: 0,
            session_epoch: 0,
        }
    }

    /// Once it has been given a partition.
    pub async fn joined(server: &Server, group: &GroupId, topic: &Topic) -> Self {
        let mut member = Self::new(server, group, topic).await;
        let is_assigned = async || {
            Some(member.heartbeat().await.assignment?).filter(|it| !it.topic_partitions.is_empty())
        };
        eventually("it has a partition", is_assigned).await;
        member
    }

    pub fn heartbeat_of(&self) -> ShareGroupHeartbeatRequest {
        ShareGroupHeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_member_epoch(self.member_epoch)
            .with_subscribed_topic_names(Some(vec![self.topic.name.clone()]))
    }

    pub async fn heartbeat(&mut self) -> ShareGroupHeartbeatResponse {
        let response = self.connection.call(&self.heartbeat_of()).await.unwrap();
        if response.error_code == 0 {
            self.member_epoch = response.member_epoch;
        }
        response
    }

    /// Closes its session, if it has one, and leaves the group.
    pub async fn leave(mut self) {
        (self.member_epoch, self.session_epoch) = (-1, -1);
        self.connection.call(&self.acknowledge_of(&[])).await.unwrap();
        assert_eq!(self.heartbeat().await.error_code, 0);
    }

    /// For at most `most` records.
    pub fn fetch_of(&self, most: i32, acks: &[Ack<'_>]) -> ShareFetchRequest {
        use share_fetch_request::*;
        let batch = |&(first, last, types): &Ack<'_>| {
            AcknowledgementBatch::default()
                .with_first_offset(first)
                .with_last_offset(last)
                .with_acknowledge_types(types.into())
        };
        let partition = FetchPartition::default()
            .with_acknowledgement_batches(acks.iter().map(batch).collect());
        ShareFetchRequest::default()
            .with_group_id(Some(self.group.clone()))
            .with_member_id(Some(self.id.clone()))
            .with_share_session_epoch(self.session_epoch)
            .with_max_wait_ms(200)
            .with_min_bytes(1)
            .with_max_records(most)
            .with_batch_size(most)
            .with_share_acquire_mode(1)
            .with_topics(vec![
                FetchTopic::default().with_topic_id(self.topic.id).with_partitions(vec![partition]),
            ])
    }

    pub async fn send(&mut self, request: &ShareFetchRequest) -> ShareFetchResponse {
        let request = request.clone().with_share_session_epoch(self.session_epoch);
        let response = self.connection.call(&request).await.unwrap();
        self.session_epoch += i32::from(response.error_code == 0);
        response
    }

    /// The first offset, the last offset and the delivery count of what one fetch acquires.
    pub async fn try_with(&mut self, request: &ShareFetchRequest) -> Vec<(i64, i64, i16)> {
        let response = self.send(request).await;
        assert_eq!(response.error_code, 0);
        let (partitions, mut all) = (
            response.responses.iter().flat_map(|it| &it.partitions),
            Vec::<(i64, i64, i16)>::new(),
        );
        for it in partitions.flat_map(|partition| &partition.acquired_records) {
            match all.last_mut() {
                Some((_, last, count))
                    if (*last + 1, *count) == (it.first_offset, it.delivery_count) =>
                {
                    *last = it.last_offset
                }
                _ => all.push((it.first_offset, it.last_offset, it.delivery_count)),
            }
        }
        all
    }

    pub async fn try_take(&mut self) -> Vec<(i64, i64, i16)> {
        self.try_with(&self.fetch_of(500, &[])).await
    }

    /// Fetches until it acquires something.
    pub async fn take_with(&mut self, request: &ShareFetchRequest) -> Vec<(i64, i64, i16)> {
        eventually("records are acquired", async || {
            Some(self.try_with(request).await).filter(|it| !it.is_empty())
        })
        .await
    }

    pub async fn take(&mut self, most: i32) -> Vec<(i64, i64, i16)> {
        self.take_with(&self.fetch_of(most, &[])).await
    }

    pub fn acknowledge_of(&self, acks: &[Ack<'_>]) -> ShareAcknowledgeRequest {
        use share_acknowledge_request::*;
        let batch = |&(first, last, types): &Ack<'_>| {
            AcknowledgementBatch::default()
                .with_first_offset(first)
                .with_last_offset(last)
                .with_acknowledge_types(types.into())
        };
        let partition = AcknowledgePartition::default()
            .with_acknowledgement_batches(acks.iter().map(batch).collect());
        let topic = AcknowledgeTopic::default()
            .with_topic_id(self.topic.id)
            .with_partitions(vec![partition]);
        ShareAcknowledgeRequest::default()
            .with_group_id(Some(self.group.clone()))
            .with_member_id(Some(self.id.clone()))
            .with_share_session_epoch(self.session_epoch)
            .with_is_renew_ack(acks.iter().any(|ack| ack.2.contains(&4)))
            .with_topics(Vec::from_iter((!acks.is_empty()).then_some(topic)))
    }

    /// Returns the request's error code, or else the partition's.
    pub async fn acknowledge(&mut self, acks: &[Ack<'_>]) -> i16 {
        let response = self.connection.call(&self.acknowledge_of(acks)).await.unwrap();
        self.session_epoch += i32::from(response.error_code == 0);
        let partition = response.responses.first().map(|topic| &topic.partitions[0]);
        partition.map_or(response.error_code, |partition| partition.error_code)
    }
}
