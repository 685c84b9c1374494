//! One request of every API, about a topic, a group and a transaction that belong to somebody else.

use std::collections::BTreeSet;

use chiplog_client::BrokerConnection;
use chiplog_wire::messages::*;
use chiplog_wire::{QUORUM_TOPIC, Request, text, versions_of};
use futures_util::future::LocalBoxFuture;

use crate::admin::metadata_of;
use crate::consumers::Consumer;
use crate::support::batch::sized;
use crate::support::{Server, Topic, Writer, fetch_of, produce_of};

pub const TOPIC: i16 = 29;
pub const GROUP: i16 = 30;
pub const CLUSTER: i16 = 31;
pub const TRANSACTION: i16 = 53;
/// It is answered, without what the client may not see.
const FILTERED: i16 = 0;

type Ask = Box<dyn Fn(&mut BrokerConnection) -> LocalBoxFuture<'_, Option<String>>>;

pub struct Step {
    pub key: i16,
    /// Kafka's code for a client without rights.
    pub refusal: i16,
    /// Gives the response as its debug print, unless the connection is closed.
    pub ask: Ask,
}

/// All the error codes in a response's debug print.
pub fn codes(response: &str) -> BTreeSet<i16> {
    let number = |rest: &str| rest.split([',', ' ']).next().unwrap().parse().unwrap();
    response.split("error_code: ").skip(1).map(number).filter(|&code| code != 0).collect()
}

fn step_as<R: Request + Clone + 'static>(version: i16, refusal: i16, request: R) -> Step
where
    R::Response: std::fmt::Debug,
{
    let ask: Ask = Box::new(move |connection| {
        let request = request.clone();
        Box::pin(async move {
            let response =
                connection.send_as(version, &request).await.ok()?.response().await.ok()?;
            Some(format!("{response:?}"))
        })
    });
    Step { key: R::KEY, refusal, ask }
}

fn step<R: Request + Clone + 'static>(refusal: i16, request: R) -> Step
where
    R::Response: std::fmt::Debug,
{
    step_as(*versions_of::<R>().end(), refusal, request)
}

/// A list of one struct, with these fields and defaults for the rest.
macro_rules! one {
    ($type:ty $(, $field:ident: $value:expr)*) => {{
        #[allow(unused_mut)]
        let mut one = <$type>::default();
        $(one.$field = $value;)*
        vec![one]
    }};
}

/// Those that name the topic, and nothing else that needs a right.
pub fn on_topic(topic: &Topic) -> Vec<Step> {
    let (name, plain) = (|| topic.name.clone(), || topic.name.0.clone());
    let epochs = one!(offset_for_leader_epoch_request::OffsetForLeaderPartition);
    vec![
        step_as(12, TOPIC, produce_of(topic, [sized(1, 1)])),
        step_as(3, TOPIC, produce_of(topic, [sized(1, 1)])),
        step_as(12, TOPIC, fetch_of(topic, &[(0, 0)])),
        step(TOPIC, Server::list_offsets_of(topic, -1)),
        step(TOPIC, metadata_of(&topic.name, true)),
        step_as(1, TOPIC, metadata_of(&topic.name, true)),
        step(TOPIC, DescribeTopicPartitionsRequest::default().with_topics(one!(describe_topic_partitions_request::TopicRequest, name: name()))),
        step(TOPIC, OffsetForLeaderEpochRequest::default().with_topics(one!(offset_for_leader_epoch_request::OffsetForLeaderTopic, topic: name(), partitions: epochs))),
        step(TOPIC, CreateTopicsRequest::default().with_topics(one!(create_topics_request::CreatableTopic, name: name(), num_partitions: 1, replication_factor: 1))),
        step(TOPIC, CreatePartitionsRequest::default().with_timeout_ms(20_000).with_topics(one!(create_partitions_request::CreatePartitionsTopic, name: name(), count: 2, assignments: None))),
        step(TOPIC, DeleteTopicsRequest::default().with_timeout_ms(20_000).with_topics(one!(delete_topics_request::DeleteTopicState, name: Some(name())))),
        step(TOPIC, crate::cleaning::trim_of(topic, 1)),
        step(TOPIC, DescribeConfigsRequest::default().with_resources(one!(describe_configs_request::DescribeConfigsResource, resource_type: 2, resource_name: plain()))),
        step(TOPIC, AlterConfigsRequest::default().with_resources(one!(alter_configs_request::AlterConfigsResource, resource_type: 2, resource_name: plain()))),
        step(TOPIC, crate::alter::edit_of(&topic.name, &[("retention.ms", 0, Some("1"))])),
        step(TOPIC, DescribeProducersRequest::default().with_topics(one!(describe_producers_request::TopicRequest, name: name(), partition_indexes: vec![0]))),
    ]
}

/// Those that name the topic, and need a right on the group or the transactional id first.
pub fn on_topic_for(writer: &Writer, group: &GroupId) -> Vec<Step> {
    let (topic, name) = (&writer.topic, || writer.topic.name.clone());
    let fetched = one!(offset_fetch_request::OffsetFetchRequestTopics, name: name(), partition_indexes: vec![0]);
    let deleted = one!(offset_delete_request::OffsetDeleteRequestPartition);
    vec![
        step_as(9, GROUP, crate::offsets::commit_of(group, topic, 0)),
        step_as(9, GROUP, OffsetFetchRequest::default().with_groups(one!(offset_fetch_request::OffsetFetchRequestGroup, group_id: group.clone(), topics: Some(fetched)))),
        step_as(1, GROUP, OffsetFetchRequest::default().with_group_id(group.clone()).with_topics(Some(one!(offset_fetch_request::OffsetFetchRequestTopic, name: name(), partition_indexes: vec![0])))),
        step(GROUP, OffsetDeleteRequest::default().with_group_id(group.clone()).with_topics(one!(offset_delete_request::OffsetDeleteRequestTopic, name: name(), partitions: deleted))),
        step(GROUP, Consumer::of(group, topic).join),
        step_as(12, TRANSACTION, writer.produce_of("k")),
        step_as(3, TRANSACTION, writer.add_of(&[0])),
        step_as(5, TRANSACTION, writer.commit_of(group, 0)),
    ]
}

pub fn all(writer: &Writer, group: &GroupId) -> Vec<Step> {
    let (topic, name, groups) =
        (&writer.topic, || writer.topic.name.clone(), || vec![group.clone()]);
    let find = |kind, key: &str| {
        FindCoordinatorRequest::default().with_key_type(kind).with_coordinator_keys(vec![text(key)])
    };
    let marked = one!(write_txn_markers_request::WritableTxnMarkerTopic, name: name(), partition_indexes: vec![0]);
    let moved = one!(alter_partition_reassignments_request::ReassignablePartition, replicas: None);
    let quorum = one!(describe_quorum_request::PartitionData);
    let others = [
        step(TOPIC, produce_of(topic, [sized(1, 1)])),
        step(TOPIC, fetch_of(topic, &[(0, 0)])),
        step(TOPIC, DeleteTopicsRequest::default().with_timeout_ms(20_000).with_topics(one!(delete_topics_request::DeleteTopicState, name: None, topic_id: topic.id))),
        step(GROUP, find(0, group)),
        step(GROUP, crate::offsets::commit_of(group, topic, 0)),
        step(TRANSACTION, writer.commit_of(group, 0)),
        step(GROUP, DescribeConfigsRequest::default().with_resources(one!(describe_configs_request::DescribeConfigsResource, resource_type: 32, resource_name: group.0.clone()))),
        step(GROUP, IncrementalAlterConfigsRequest::default().with_resources(one!(incremental_alter_configs_request::AlterConfigsResource, resource_type: 32, resource_name: group.0.clone()))),
        step(CLUSTER, ListConfigResourcesRequest::default()),
        step(CLUSTER, DescribeClientQuotasRequest::default()),
        step(CLUSTER, crate::quotas::alter_of(&[("client-id", Some("walker"))], &[("producer_byte_rate", None)])),
        step(CLUSTER, UpdateFeaturesRequest::default()),
        step(GROUP, crate::groups::join_of(group, "", &["range"])),
        step_as(3, GROUP, SyncGroupRequest::default().with_group_id(group.clone())),
        step(GROUP, HeartbeatRequest::default().with_group_id(group.clone())),
        step(GROUP, LeaveGroupRequest::default().with_group_id(group.clone()).with_members(vec![Default::default()])),
        step(GROUP, DescribeGroupsRequest::default().with_groups(groups())),
        step(GROUP, ConsumerGroupDescribeRequest::default().with_group_ids(groups())),
        step(GROUP, ShareGroupHeartbeatRequest::default().with_group_id(group.clone()).with_member_id(text("AAAAAAAAAAAAAAAAAAAAAg")).with_subscribed_topic_names(Some(Vec::new()))),
        step(GROUP, ShareGroupDescribeRequest::default().with_group_ids(groups())),
        step(GROUP, ShareFetchRequest::default().with_group_id(Some(group.clone())).with_member_id(Some(text("AAAAAAAAAAAAAAAAAAAAAg")))),
        step(GROUP, ShareAcknowledgeRequest::default().with_group_id(Some(group.clone())).with_member_id(Some(text("AAAAAAAAAAAAAAAAAAAAAg")))),
        step(GROUP, DescribeShareGroupOffsetsRequest::default().with_groups(one!(describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup, group_id: group.clone()))),
        step(GROUP, AlterShareGroupOffsetsRequest::default().with_group_id(group.clone())),
        step(GROUP, DeleteShareGroupOffsetsRequest::default().with_group_id(group.clone())),
        step(GROUP, DeleteGroupsRequest::default().with_groups_names(groups())),
        step(TRANSACTION, find(1, &writer.name)),
        step_as(5, TRANSACTION, writer.init_of()),
        step(TRANSACTION, writer.add_offsets_of(group)),
        step(TRANSACTION, writer.end_of(false)),
        step(TRANSACTION, DescribeTransactionsRequest::default().with_transactional_ids(vec![writer.name.clone()])),
        step_as(5, CLUSTER, InitProducerIdRequest::default().with_transactional_id(None)),
        step(CLUSTER, AddPartitionsToTxnRequest::default().with_transactions(vec![Default::default()])),
        step(CLUSTER, WriteTxnMarkersRequest::default().with_markers(one!(write_txn_markers_request::WritableTxnMarker, producer_id: writer.id, topics: marked))),
        step(CLUSTER, DescribeConfigsRequest::default().with_resources(one!(describe_configs_request::DescribeConfigsResource, resource_type: 4, resource_name: text("1")))),
        step(CLUSTER, IncrementalAlterConfigsRequest::default().with_resources(one!(incremental_alter_configs_request::AlterConfigsResource, resource_type: 4))),
        step(CLUSTER, DescribeLogDirsRequest::default().with_topics(None)),
        step(CLUSTER, AlterReplicaLogDirsRequest::default().with_dirs(one!(alter_replica_log_dirs_request::AlterReplicaLogDir, path: text("/none"), topics: one!(alter_replica_log_dirs_request::AlterReplicaLogDirTopic, name: name(), partitions: vec![0])))),
        step(CLUSTER, ElectLeadersRequest::default().with_topic_partitions(Some(one!(elect_leaders_request::TopicPartitions, topic: name(), partitions: vec![0])))),
        step(CLUSTER, AlterPartitionReassignmentsRequest::default().with_topics(one!(alter_partition_reassignments_request::ReassignableTopic, name: name(), partitions: moved))),
        step(CLUSTER, ListPartitionReassignmentsRequest::default()),
        step(CLUSTER, DescribeQuorumRequest::default().with_topics(one!(describe_quorum_request::TopicData, topic_name: text(QUORUM_TOPIC).into(), partitions: quorum))),
        step(CLUSTER, AddRaftVoterRequest::default().with_cluster_id(None).with_voter_id(7)),
        step(CLUSTER, RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(7)),
        step(CLUSTER, UnregisterBrokerRequest::default().with_broker_id(7.into())),
        step(CLUSTER, DescribeAclsRequest::default().with_resource_type_filter(1).with_pattern_type_filter(1).with_operation(1).with_permission_type(1)),
        step(CLUSTER, CreateAclsRequest::default().with_creations(one!(create_acls_request::AclCreation, resource_type: 2, resource_name: text("x"), principal: text("User:*"), host: text("*"), operation: 2, permission_type: 3))),
        step(CLUSTER, DeleteAclsRequest::default().with_filters(one!(delete_acls_request::DeleteAclsFilter, resource_type_filter: 1, operation: 1, permission_type: 1))),
        step(CLUSTER, DescribeUserScramCredentialsRequest::default().with_users(Some(Vec::new()))),
        step(CLUSTER, AlterUserScramCredentialsRequest::default().with_deletions(one!(alter_user_scram_credentials_request::ScramCredentialDeletion, name: text("x"), mechanism: 1))),
        step(FILTERED, MetadataRequest::default().with_topics(None)),
        step(FILTERED, DescribeTopicPartitionsRequest::default()),
        step(FILTERED, ListGroupsRequest::default()),
        step(FILTERED, ListTransactionsRequest::default()),
        step(FILTERED, DescribeClusterRequest::default()),
    ];
    on_topic(topic).into_iter().chain(on_topic_for(writer, group)).chain(others).collect()
}
