//! The nodes of a cluster, and moving partitions between them.

use std::collections::BTreeMap;

use chiplog_wire::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use chiplog_wire::messages::*;
use chiplog_wire::{Code, QUORUM_TOPIC, advice, text};

use crate::client::address;
use crate::{BrokerConnection, Client, Result, TIMEOUT_MS, check};

/// The name that chiplog gives the listener between its nodes.
const PEER_LISTENER: &str = "PEER";

/// The replicas of partitions, by topic and number.
pub type Placement = BTreeMap<(String, i32), Vec<i32>>;

/// The members of a cluster.
#[derive(Clone, Debug)]
pub struct ClusterStatus {
    /// Its id.
    pub id: String,
    /// The node that leads the consensus, or why that is not known.
    pub controller: Result<i32, String>,
    /// By id.
    pub nodes: BTreeMap<i32, NodeStatus>,
    /// What chiplog thinks that an operator should know, although nothing is wrong yet.
    pub warnings: Vec<String>,
}

/// One node.
#[derive(Clone, Debug, Default)]
pub struct NodeStatus {
    /// For clients. It has none until it has joined.
    pub address: Option<String>,
    /// For the other nodes.
    pub peer_address: Option<String>,
    /// Its `broker.rack`.
    pub rack: Option<String>,
    /// Whether it is unfenced, and accepts a connection.
    pub is_live: bool,
    /// Whether it votes.
    pub is_voter: bool,
    /// Whether it is a chiplog node. Each of those serves clients, but a voter of Kafka's need not.
    pub is_chiplog: bool,
}

/// The cluster's members, as one node knows them.
pub async fn describe_cluster(client: &mut Client) -> Result<ClusterStatus> {
    let knows_fenced = client.any_broker().await?.version::<DescribeClusterRequest>()? >= 2;
    let request = DescribeClusterRequest::default()
        .with_include_fenced_brokers(knows_fenced)
        .with_unknown_tagged_fields(advice::request());
    let described = client.call(&request).await?;
    check(described.error_code, described.error_message.as_ref(), || "the cluster".into())?;
    let brokers = described.brokers.iter().map(|broker| {
        let (address, is_live) = (Some(address(&broker.host, broker.port)), !broker.is_fenced);
        let rack = broker.rack.as_ref().map(ToString::to_string);
        (broker.broker_id.0, NodeStatus { address, rack, is_live, ..NodeStatus::default() })
    });
    let mut nodes: BTreeMap<_, NodeStatus> = brokers.collect();
    // A node that has died may not be fenced yet, so each is tried. A restarted node accepts no clients
    // until the others know of the restart. DescribeQuorum then brings the node that is asked up to date.
    for node in nodes.values_mut().filter(|node| node.is_live) {
        node.is_live = BrokerConnection::open_with(
            node.address.as_deref().unwrap_or_default(),
            client.security(),
        )
        .await
        .is_ok();
    }

    let log = describe_quorum_request::TopicData::default()
        .with_topic_name(text(QUORUM_TOPIC).into())
        .with_partitions(vec![Default::default()]);
    let quorum = client.call(&DescribeQuorumRequest::default().with_topics(vec![log])).await?;
    for node in &quorum.nodes {
        let peer = node.listeners.first().map(|peer| address(&peer.host, peer.port.into()));
        let status = nodes.entry(node.node_id.0).or_default();
        status.peer_address = peer;
        status.is_chiplog = node.listeners.iter().any(|listener| listener.name == *PEER_LISTENER);
    }
    let log = quorum.topics.first().and_then(|topic| topic.partitions.first());
    for voter in log.iter().flat_map(|log| &log.current_voters) {
        nodes.entry(voter.replica_id.0).or_default().is_voter = true;
    }
    let controller = log.map(|log| log.leader_id.0).filter(|&id| id >= 0);
    let controller = controller.ok_or("no majority of the voters answers".into());
    let warnings = advice::among(&described.unknown_tagged_fields);
    Ok(ClusterStatus { id: described.cluster_id.to_string(), controller, nodes, warnings })
}

/// Allows the node with this peer address to join.
pub async fn add_node(client: &mut Client, id: i32, host: &str, port: u16) -> Result<()> {
    let listener = add_raft_voter_request::Listener::default()
        .with_name(text(PEER_LISTENER))
        .with_host(text(host))
        .with_port(port);
    let request = AddRaftVoterRequest::default()
        .with_cluster_id(None)
        .with_timeout_ms(TIMEOUT_MS)
        .with_voter_id(id)
        .with_listeners(vec![listener]);
    let response = client.call(&request).await?;
    check(response.error_code, response.error_message.as_ref(), || format!("node {id}"))
}

/// Removes a node that has no replicas. Another node is asked, if one is known.
pub async fn remove_node(client: &mut Client, id: i32) -> Result<()> {
    let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(id));
    let response = match client.broker_ids().into_iter().find(|&other| other != id) {
        Some(other) => client.broker(other).await?.call(&request).await?,
        None => client.call(&request).await?,
    };
    check(response.error_code, response.error_message.as_ref(), || format!("node {id}"))
}

/// Begins to move partitions.
pub async fn reassign(client: &mut Client, placement: &Placement) -> Result<()> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for ((topic, index), nodes) in placement {
        let replicas = Some(nodes.iter().copied().map(BrokerId).collect());
        let partition = ReassignablePartition::default().with_partition_index(*index);
        topics.entry(topic).or_default().push(partition.with_replicas(replicas));
    }
    let topic = |(name, partitions): (&String, _)| {
        ReassignableTopic::default().with_name(text(name).into()).with_partitions(partitions)
    };
    let request = AlterPartitionReassignmentsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(topics.into_iter().map(topic).collect());
    let response = client.call(&request).await?;
    check(response.error_code, response.error_message.as_ref(), || "the cluster".into())?;
    response.responses.iter().try_for_each(|topic| {
        topic.partitions.iter().try_for_each(|answer| {
            let subject = || format!("{}-{}", topic.name.as_str(), answer.partition_index);
            check(answer.error_code, answer.error_message.as_ref(), subject)
        })
    })
}

/// The partitions that are being moved, and where to.
pub async fn list_reassignments(client: &mut Client) -> Result<Placement> {
    let request = ListPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS);
    let response = client.call(&request.with_topics(None)).await?;
    check(response.error_code, response.error_message.as_ref(), || "the cluster".into())?;
    let moves = response.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|moving| {
            let stays = moving.replicas.iter().filter(|id| !moving.removing_replicas.contains(id));
            ((topic.name.to_string(), moving.partition_index), stays.map(|id| id.0).collect())
        })
    });
    Ok(moves.collect())
}

/// Elects each partition's preferred replica, if that is in the ISR. Returns how many changed leader.
pub async fn elect_preferred_leaders(client: &mut Client) -> Result<usize> {
    let request = ElectLeadersRequest::default().with_timeout_ms(TIMEOUT_MS);
    let response = client.call(&request.with_topic_partitions(None)).await?;
    check(response.error_code, None, || "the cluster".into())?;
    let mut elected = 0;
    for topic in &response.replica_election_results {
        for answer in &topic.partition_result {
            match Code::try_from_code(answer.error_code) {
                None => elected += 1,
                Some(Code::ElectionNotNeeded | Code::PreferredLeaderNotAvailable) => {}
                Some(_) => check(answer.error_code, answer.error_message.as_ref(), || {
                    topic.topic.to_string()
                })?,
            }
        }
    }
    Ok(elected)
}
