//! DescribeQuorum, AddRaftVoter, RemoveRaftVoter and UnregisterBroker. Every node is a broker, and a voter or an observer.

use std::collections::BTreeMap;

use chiplog_cluster::{Command, NodeId, Quorum, Voter};
use chiplog_log::internal::Id;
use chiplog_security::acl::Operation::{Alter, Describe};
use chiplog_wire::messages::describe_quorum_response as described;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, QUORUM_TOPIC, StrBytes, text};
use uuid::Uuid;

use super::submit::submit_one;
use super::{Call, Guarded};
use crate::api_error::ApiError;
use crate::metadata::{ControllerChannel, MetadataCache};
use crate::settings::Address;

pub(super) async fn describe_quorum(
    call: Call<'_>,
    request: DescribeQuorumRequest,
    metadata: Guarded<'_, MetadataCache>,
    controller: Guarded<'_, ControllerChannel>,
) -> DescribeQuorumResponse {
    let (permit, version) = match call.cluster(Describe) {
        Ok(permit) => (permit, call.head.version),
        Err(code) => return DescribeQuorumResponse::default().with_error_code(code.code()),
    };
    let quorum = match &request.topics[..] {
        [log]
            if log.topic_name.as_str() == QUORUM_TOPIC
                && log.partitions == [Default::default()] =>
        {
            controller.open(permit).quorum().await.map_err(ApiError::from)
        }
        _ => Err(Code::UnknownTopicOrPartition.into()),
    };
    let (code, message) = ApiError::fields(&quorum);
    let mut response = DescribeQuorumResponse::default().with_error_code(code);
    response.error_message = message.filter(|_| version >= 2).or(response.error_message);
    let Ok(Quorum { leader, term, committed, voters, learners }) = quorum else { return response };
    let states = |all: BTreeMap<Voter, Option<u64>>| {
        let state = |(voter, end): (Voter, Option<u64>)| {
            described::ReplicaState::default()
                .with_replica_id(BrokerId(voter.node.0))
                .with_replica_directory_id(Uuid::from_bytes(if version >= 2 {
                    voter.directory.0
                } else {
                    [0; 16]
                }))
                .with_log_end_offset(end.map_or(-1, |end| end as i64))
        };
        all.into_iter().map(state).collect()
    };
    let partition = described::PartitionData::default()
        .with_leader_id(BrokerId(leader.0))
        .with_leader_epoch(term as i32)
        .with_high_watermark(committed as i64)
        .with_current_voters(states(voters))
        .with_observers(states(learners));
    let topic = described::TopicData::default().with_topic_name(text(QUORUM_TOPIC).into());
    let known = metadata.open(permit).load();
    let nodes = known.metadata.nodes.0.iter().filter(|_| version >= 2).map(|(id, known)| {
        let listener = Address::parse("", &known.peer).map(|Address { host, port, .. }| {
            described::Listener::default()
                .with_name(text("PEER"))
                .with_host(text(host))
                .with_port(port)
        });
        described::Node::default()
            .with_node_id(BrokerId(id.0))
            .with_listeners(listener.into_iter().collect())
    });
    response.with_topics(vec![topic.with_partitions(vec![partition])]).with_nodes(nodes.collect())
}

/// It admits the node, which joins by itself once it has started and caught up.
pub(super) async fn add_raft_voter(
    call: Call<'_>,
    request: AddRaftVoterRequest,
    controller: Guarded<'_, ControllerChannel>,
) -> AddRaftVoterResponse {
    let added = async {
        let permit = call.cluster(Alter)?;
        submit_one(call, controller, permit, admission(call, request)?).await
    };
    let (code, message) = ApiError::fields(&added.await);
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

fn admission(call: Call<'_>, request: AddRaftVoterRequest) -> Result<Command, ApiError> {
    check_cluster_id(call, request.cluster_id)?;
    let refuse = |code, reason| Err(ApiError::new(code, reason));
    match &request.listeners[..] {
        _ if call.settings().cluster.nodes.is_empty() => refuse(
            Code::InvalidRequest,
            "this is a single broker; start it with --node-id and --cluster first",
        ),
        [listener] if request.voter_id >= 0 => {
            let peer = Address::new(listener.host.as_str(), listener.port).to_string();
            let checked = Address::parse("the peer address", &peer)
                .and_then(|a| a.reachable("the peer address"));
            let admit = Command::AddNode { node: NodeId(request.voter_id), peer };
            checked.map(|_| admit).map_err(|error| ApiError::new(Code::InvalidRequest, error))
        }
        _ => refuse(Code::InvalidRequest, "a node needs an id from 0 up, and one peer address"),
    }
}

fn check_cluster_id(call: Call<'_>, given: Option<StrBytes>) -> Result<(), ApiError> {
    match given.is_some_and(|id| *id != *call.node().cluster_id()) {
        true => Err(ApiError::new(
            Code::InconsistentClusterId,
            "the request names the id of another cluster",
        )),
        false => Ok(()),
    }
}

/// It removes the whole node, which must have no replicas.
pub(super) async fn remove_raft_voter(
    call: Call<'_>,
    request: RemoveRaftVoterRequest,
    controller: Guarded<'_, ControllerChannel>,
) -> RemoveRaftVoterResponse {
    let (node, directory) = (NodeId(request.voter_id), Id(request.voter_directory_id.into_bytes()));
    let removed = async {
        let permit = call.cluster(Alter)?;
        check_cluster_id(call, request.cluster_id)?;
        if !controller.open(permit).quorum().await?.voters.contains_key(&Voter { node, directory })
        {
            let reason = format!("node {node} with the directory id {directory} is not a voter");
            return Err(ApiError::new(Code::VoterNotFound, reason));
        }
        remove(call, node, controller).await
    };
    let (code, message) = ApiError::fields(&removed.await);
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

pub(super) async fn unregister_broker(
    call: Call<'_>,
    request: UnregisterBrokerRequest,
    controller: Guarded<'_, ControllerChannel>,
) -> UnregisterBrokerResponse {
    let removed = remove(call, NodeId(request.broker_id.0), controller).await;
    let (code, message) = ApiError::fields(&removed);
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}

async fn remove(
    call: Call<'_>,
    node: NodeId,
    controller: Guarded<'_, ControllerChannel>,
) -> Result<(), ApiError> {
    let permit = call.cluster(Alter)?;
    submit_one(call, controller, permit, Command::RemoveNode(node)).await?;
    Ok(controller.open(permit).await_voter_removal(node).await?)
}
