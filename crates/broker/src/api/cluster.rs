//! Metadata, DescribeTopicPartitions and DescribeCluster: the brokers, and where partitions are.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use chiplog_cluster::NodeId;
use chiplog_log::LogName;
use chiplog_security::acl::Operation::Describe;
use chiplog_security::acl::{CLUSTER, ResourceType};
use chiplog_wire::messages::create_topics_request::CreatableTopic;
use chiplog_wire::messages::describe_cluster_response::DescribeClusterBroker;
use chiplog_wire::messages::describe_topic_partitions_response::*;
use chiplog_wire::messages::metadata_request::MetadataRequestTopic;
use chiplog_wire::messages::metadata_response::*;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, StrBytes, advice, text};
use indexmap::IndexSet;

use super::{Call, Guarded, PermittedTopics, broker_ids, topics};
use crate::api_error::ApiError;
use crate::metadata::{ConfigManager, ControllerChannel, INTERNAL, MetadataCache, TopicSnapshot};
use crate::mirrors::MirrorService;

/// The most partitions in one page of DescribeTopicPartitions, as in Kafka.
const PAGE_PARTITIONS: i32 = 2000;

pub(super) async fn metadata(
    call: Call<'_>,
    request: MetadataRequest,
    metadata: Guarded<'_, MetadataCache>,
    configs: Guarded<'_, ConfigManager>,
    controller: Guarded<'_, ControllerChannel>,
    mirrors: Guarded<'_, MirrorService>,
) -> MetadataResponse {
    let version = call.head.version;
    // Version 0 cannot say null, so there an empty list means all.
    let asked = request.topics.filter(|topics| version > 0 || !topics.is_empty());
    let key = |topic: MetadataRequestTopic| {
        (topic.name.filter(|_| topic.topic_id.is_nil()), topic.topic_id)
    };
    let asked = asked.map(|topics| topics.into_iter().map(key).collect::<IndexSet<_>>());

    let mut refused = HashMap::new();
    if request.allow_auto_topic_creation && call.settings().auto_create {
        let names = asked.iter().flatten().filter_map(|(name, _)| name.as_ref());
        refused = auto_create(call, names, metadata, configs, controller, mirrors).await;
    }
    let known = call.topics(metadata, Describe);
    let describe = |topic: &TopicSnapshot| {
        let operations = call.operations(
            request.include_topic_authorized_operations,
            ResourceType::Topic,
            &topic.name,
        );
        describe(call, &known, topic).with_topic_authorized_operations(operations)
    };
    let answer = |(name, id): (Option<TopicName>, _)| {
        let found = match &name {
            Some(name) => find(&known, name),
            None => known.with_id(id),
        };
        found.map(|topic| describe(topic)).unwrap_or_else(|failure| {
            let code =
                name.as_ref().and_then(|name| refused.get(name)).unwrap_or(&failure.code).code();
            let name = name.or_else(|| (version < 12).then(TopicName::default));
            MetadataResponseTopic::default().with_error_code(code).with_name(name).with_topic_id(id)
        })
    };
    let topics = match asked {
        Some(asked) => asked.into_iter().map(answer).collect(),
        None => known.iter().map(|topic| describe(topic)).collect(),
    };

    // A client forgets the brokers that are not listed, and librdkafka never recovers from none.
    let are_all_fenced = brokers(call, &known, false).next().is_none();
    let brokers = brokers(call, &known, are_all_fenced).map(|(id, (host, port), _)| {
        MetadataResponseBroker::default()
            .with_node_id(id)
            .with_host(host)
            .with_port(port)
            .with_rack(rack_of(&known, id))
    });
    let operations = call.operations(
        request.include_cluster_authorized_operations,
        ResourceType::Cluster,
        CLUSTER,
    );
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(call.node().cluster_id())))
        .with_controller_id(controller_id(call, &known))
        .with_cluster_authorized_operations(operations)
        .with_topics(topics)
}

/// Creates those of the topics that are missing. Returns why, for each that could not be.
async fn auto_create<'a>(
    call: Call<'_>,
    names: impl Iterator<Item = &'a TopicName>,
    metadata: Guarded<'_, MetadataCache>,
    configs: Guarded<'_, ConfigManager>,
    controller: Guarded<'_, ControllerChannel>,
    mirrors: Guarded<'_, MirrorService>,
) -> HashMap<TopicName, Code> {
    let known = call.topics(metadata, Describe);
    let is_missing =
        |name: &str| call.may(Describe, ResourceType::Topic, name) && known.named(name).is_err();
    let missing = names.filter(|name| is_missing(name) && !INTERNAL.contains(&name.as_str()));
    // A client would leave an empty topic in the place of the copy.
    let missing = missing.filter(|name| !call.is_left_to_mirror(mirrors, name));
    let plain = |name: &TopicName| {
        CreatableTopic::default()
            .with_name(name.clone())
            .with_num_partitions(-1)
            .with_replication_factor(-1)
    };
    let missing: Vec<_> = missing.map(plain).collect();
    let outcomes = topics::create(call, &missing, false, metadata, configs, controller).await;
    missing
        .into_iter()
        .zip(outcomes)
        .filter_map(|(topic, outcome)| Some((topic.name, outcome.err()?.code)))
        .collect()
}

/// The unfenced nodes, or `all` that have joined: each with its address, and whether it is unfenced.
fn brokers(
    call: Call<'_>,
    known: &PermittedTopics,
    all: bool,
) -> impl Iterator<Item = (BrokerId, (StrBytes, i32), bool)> {
    let nodes = known.nodes();
    let wanted = nodes.0.keys().filter(move |&&id| all || nodes.is_unfenced(id));
    wanted.filter_map(move |&id| {
        Some((BrokerId(id.0), call.caller.address_of(nodes, id)?, nodes.is_unfenced(id)))
    })
}

fn rack_of(known: &PermittedTopics, id: BrokerId) -> Option<StrBytes> {
    known.nodes().rack(NodeId(id.0)).map(text)
}

/// Where admin requests are to go. Any node takes them, so this one does unless it is fenced or cut off.
fn controller_id(call: Call<'_>, known: &PermittedTopics) -> BrokerId {
    let (nodes, holds_lease) = (known.nodes(), call.node().holds_lease());
    let unfenced =
        nodes.0.keys().filter(|&&id| nodes.is_unfenced(id) && call.caller.reaches(nodes, id));
    BrokerId(
        unfenced.min_by_key(|&&id| (id == call.node().id) != holds_lease).map_or(-1, |id| id.0),
    )
}

fn describe(
    call: Call<'_>,
    known: &PermittedTopics,
    topic: &TopicSnapshot,
) -> MetadataResponseTopic {
    let partitions =
        (0..topic.partitions.len()).map(|index| describe_partition(call, known, topic, index));
    MetadataResponseTopic::default()
        .with_name(Some(topic.name.clone()))
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}

/// Where a partition lives.
fn describe_partition(
    call: Call<'_>,
    known: &PermittedTopics,
    topic: &TopicSnapshot,
    index: usize,
) -> MetadataResponsePartition {
    let (partition, placed) = (&topic.partitions[index], &topic.metadata.partitions[index]);
    let is_offline = |&id: &NodeId| {
        !known.nodes().is_unfenced(id)
            || (id == call.node().id && matches!(partition.opened(), Some(Err(_))))
    };
    // A node that is cut off cannot say that it still leads.
    let leader = partition
        .leader
        .filter(|&id| call.caller.reaches(known.nodes(), id))
        .filter(|id| !is_offline(id) && (*id != call.node().id || call.node().holds_lease()));
    MetadataResponsePartition::default()
        .with_error_code(leader.map_or(Code::LeaderNotAvailable.code(), |_| 0))
        .with_partition_index(index as i32)
        .with_leader_id(BrokerId(leader.map_or(-1, |id| id.0)))
        .with_leader_epoch(placed.leader_epoch)
        .with_replica_nodes(broker_ids(&placed.replicas))
        .with_isr_nodes(broker_ids(placed.isr.iter().filter(|id| !is_offline(id))))
        .with_offline_replicas(broker_ids(placed.replicas.iter().filter(|id| is_offline(id))))
}

/// Like Metadata, but a page at a time, in order of topic name and partition.
pub(super) async fn describe_topic_partitions(
    call: Call<'_>,
    request: DescribeTopicPartitionsRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> DescribeTopicPartitionsResponse {
    let known = call.topics(metadata, Describe);
    let mut names: BTreeSet<_> = request.topics.iter().map(|topic| &topic.name).collect();
    if names.is_empty() {
        names.extend(known.iter().map(|topic| &topic.name));
    }
    let (first_name, first_index) = request
        .cursor
        .as_ref()
        .map_or((TopicName::default(), 0), |at| (at.topic_name.clone(), at.partition_index));
    let bad_cursor = first_index < 0
        || (request.cursor.is_some() && !request.topics.is_empty() && !names.contains(&first_name));

    let mut response = DescribeTopicPartitionsResponse::default();
    let mut room = request.response_partition_limit.clamp(1, PAGE_PARTITIONS);
    for name in names.into_iter().filter(|&name| bad_cursor || *name >= first_name) {
        let resume = |index| {
            Some(Cursor::default().with_topic_name(name.clone()).with_partition_index(index))
        };
        if room == 0 {
            return response.with_next_cursor(resume(0));
        }
        let answer = DescribeTopicPartitionsResponseTopic::default().with_name(Some(name.clone()));
        let found = if bad_cursor { Err(Code::InvalidRequest.into()) } else { find(&known, name) };
        let Ok(topic) = found else {
            response.topics.push(answer.with_error_code(ApiError::fields(&found).0));
            continue;
        };
        let count = topic.partitions.len() as i32;
        let start = if *name == first_name { first_index.min(count) } else { 0 };
        let end = count.min(start + room);
        let partitions = (start..end).map(|index| {
            let placed = describe_partition(call, &known, topic, index as usize);
            let registered = &topic.metadata.partitions[index as usize];
            DescribeTopicPartitionsResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(placed.leader_id)
                .with_leader_epoch(placed.leader_epoch)
                .with_replica_nodes(placed.replica_nodes)
                .with_isr_nodes(placed.isr_nodes)
                .with_offline_replicas(placed.offline_replicas)
                .with_eligible_leader_replicas(Some(broker_ids(&registered.elr)))
                .with_last_known_elr(Some(broker_ids(registered.crashed.keys())))
        });
        let answer = answer
            .with_topic_id(topic.id)
            .with_is_internal(topic.is_internal())
            .with_topic_authorized_operations(call.operations(true, ResourceType::Topic, name));
        response.topics.push(answer.with_partitions(partitions.collect()));
        room -= end - start;
        if end < count {
            return response.with_next_cursor(resume(end));
        }
    }
    response
}

/// Tells a name that no topic could have from one that none has.
fn find<'a>(known: &'a PermittedTopics, name: &str) -> Result<&'a Arc<TopicSnapshot>, ApiError> {
    known.named(name).map_err(|failure| match LogName::new(name, 0) {
        Err(illegal) if failure.code == Code::UnknownTopicOrPartition => illegal.into(),
        _ => failure,
    })
}

pub(super) async fn describe_cluster(
    call: Call<'_>,
    request: DescribeClusterRequest,
    metadata: Guarded<'_, MetadataCache>,
) -> DescribeClusterResponse {
    const BROKERS: i8 = 1;
    const CONTROLLERS: i8 = 2;
    if request.endpoint_type != BROKERS {
        let code = if request.endpoint_type == CONTROLLERS {
            Code::MismatchedEndpointType
        } else {
            Code::UnsupportedEndpointType
        };
        let message = Some(text("this endpoint belongs to a broker, not to a controller"));
        return DescribeClusterResponse::default()
            .with_error_code(code.code())
            .with_error_message(message);
    }
    let known = call.topics(metadata, Describe);
    let brokers = brokers(call, &known, request.include_fenced_brokers).map(
        |(id, (host, port), is_unfenced)| {
            DescribeClusterBroker::default()
                .with_broker_id(id)
                .with_host(host)
                .with_port(port)
                .with_rack(rack_of(&known, id))
                .with_is_fenced(!is_unfenced)
        },
    );
    let operations = call.operations(
        request.include_cluster_authorized_operations,
        ResourceType::Cluster,
        CLUSTER,
    );
    let advises = advice::is_requested(&request.unknown_tagged_fields)
        && call.may(Describe, ResourceType::Cluster, CLUSTER);
    let tags = advises.then(|| advice::response(&known.warnings()));
    DescribeClusterResponse::default()
        .with_unknown_tagged_fields(tags.unwrap_or_default())
        .with_cluster_id(text(call.node().cluster_id()))
        .with_controller_id(controller_id(call, &known))
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations)
}
