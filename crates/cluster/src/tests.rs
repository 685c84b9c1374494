//! The JSON of the metadata and of peer messages is a stored format. Renaming a field or a variant
//! in Rust must not change one byte of it.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_log::internal::Id;
use openraft::raft::VoteRequest;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::consensus::{RaftMessage, Vote};
use crate::metadata::Record;
use crate::peers::{Hello, Peers, Purpose};
use crate::replica::MarkerStamp;
use crate::rpc::{BrokerHeartbeat, BrokerHeartbeatReply, ControlRequest};
use crate::*;

const ID: Id = Id([1; 16]);
const NODE: NodeId = NodeId(2);
const VOTER: Voter = Voter { node: NODE, directory: ID };
const PARTITION: PartitionId = PartitionId { topic: ID, index: 3 };

/// The JSON of each value on a line of its own. Each must read back as it was written.
fn lines<T: Serialize + DeserializeOwned>(values: impl IntoIterator<Item = T>) -> String {
    let line = |value: T| {
        let written = json(&value);
        assert_eq!(json(&serde_json::from_slice::<T>(&written).unwrap()), written);
        String::from_utf8(written).unwrap() + "\n"
    };
    values.into_iter().map(line).collect()
}

fn configs() -> Configs {
    [("retention.ms".into(), "-1".into())].into()
}

fn outline() -> Outline {
    Outline { epochs: vec![(4, 5)], end: 7, high_watermark: 6, is_damaged: false }
}

fn registration() -> Command {
    let floors = Floors {
        bucket: None,
        restore_window: None,
        topic_factor: 1,
        offsets_factor: 2,
        transactions_factor: 3,
        offsets_retention: Duration::from_secs(4),
        transactional_id_retention: Duration::from_secs(5),
    };
    let defaults = Defaults {
        min_isr: Some(2),
        unclean_election: true,
        max_partitions: Some(9),
        configs: configs(),
        floors,
    };
    Command::Register(Box::new(Registration {
        node: NODE,
        broker_epoch: BrokerEpoch(8),
        replaces: None,
        has_same_disk: true,
        was_clean: false,
        missing: [(ID, [3].into())].into(),
        rack: None,
        endpoints: [("PLAINTEXT".into(), Endpoint { host: "b".into(), port: 9092 })].into(),
        listed: [(NODE, "b:9093".into())].into(),
        caches: true,
        defaults,
        version: 2,
    }))
}

fn metadata() -> Metadata {
    let mut metadata = Metadata::of_one(NODE, configs(), 1000);
    metadata.apply(registration()).unwrap();
    let partition = Partition {
        remote: None,
        seed: None,
        inherited: 0,
        first_epoch: 0,
        mirrored: None,
        is_elr_behind: false,
        replicas: (1..=6).map(NodeId).collect(),
        leader: Some(NodeId(1)),
        leader_epoch: 10,
        partition_epoch: 11,
        isr: vec![NodeId(1)],
        elr: vec![NodeId(2)],
        crashed: [(NodeId(3), Some(LogReach::Damaged))].into(),
        unverified: vec![NodeId(4)],
        outlines: [(NodeId(4), outline())].into(),
        unheard: vec![NodeId(5)],
        unclean_epoch: Some(9),
        disputed_by: Some(NodeId(5)),
        successor: Some(NodeId(2)),
        copying: vec![NodeId(6)],
        awaits_source: false,
        was_replicated: true,
        original_factor: 3,
        reassignment: Some(Box::new(Reassignment { from: vec![NodeId(1)], to: vec![NodeId(6)] })),
    };
    metadata.add("t".into(), ID, configs(), vec![partition, Partition::default()]);
    for (byte, durability) in [(2, "cached"), (3, "synced")] {
        let configs = [("durability".into(), durability.into())].into();
        metadata.add(durability.into(), Id([byte; 16]), configs, Vec::new());
    }
    metadata.removed.insert(NodeId(7));
    metadata.deleted.insert(Id([4; 16]), [NODE].into());
    metadata.origin = Some(Origin { directory: ID, time: 12 });
    metadata.restore = Some(Restore::Waiting);
    metadata
}

fn commands() -> Vec<Command> {
    let (id, node, broker_epoch, leader_epoch) = (ID, NODE, BrokerEpoch(8), 10);
    let acl = r#"{"kind":"Topic","pattern":"Literal","name":"t","grant":{"principal":"User:u","host":"*","operation":"Read","permission":"Allow"}}"#;
    let acl = || serde_json::from_str(acl).unwrap();
    let create = |layout| Command::CreateTopic { name: "t".into(), id, layout, configs: configs() };
    let (before, after) = Default::default();
    let mut commands = vec![
        create(Layout::Even { partitions: 1, replicas: 3 }),
        create(Layout::Given(vec![vec![node]])),
        Command::SetConfigs { id, before: Configs::new(), after: configs() },
        Command::SetClusterConfigs { before: Configs::new(), after: configs() },
        Command::CreatePartitions { id, partitions: 2, replicas: Some(vec![vec![node]]) },
        Command::DeleteTopic(id),
        Command::FinishDeletions { node, topics: [id].into() },
        Command::AllocateProducerIds,
        Command::AddNode { node, peer: "b:9093".into() },
        Command::RemoveNode(node),
        registration(),
        Command::SetUser { name: "u".into(), before, after, decoy_key: [5; 16] },
        Command::AdvanceRestore(Restore::Resumed),
        Command::CreateAcl(acl()),
        Command::DeleteAcls(vec![acl()]),
    ];
    let states = [Fencing::Fenced, Fencing::Unfenced, Fencing::ShutDown];
    commands.extend(states.map(|fencing| Command::SetFencing { node, broker_epoch, fencing }));
    let changes = [
        PartitionChange::AlterPartition { partition_epoch: 11, isr: vec![(node, broker_epoch)] },
        PartitionChange::Discard { leader_epoch, node },
        PartitionChange::Claim {
            leader_epoch,
            node,
            broker_epoch,
            reach: LogReach::To { last_epoch: Some(4), end: 7 },
        },
        PartitionChange::Outline { leader_epoch, node, broker_epoch, log: outline() },
        PartitionChange::Dispute { leader_epoch, node, last_epoch: 4 },
        PartitionChange::HandOver { partition_epoch: 11 },
        PartitionChange::ElrIsBehind { partition_epoch: 11 },
        PartitionChange::ElectPreferred,
        PartitionChange::ElectUnclean,
        PartitionChange::Reassign(Some(vec![node])),
    ];
    commands.extend(changes.map(|change| Command::Change(PARTITION, change)));
    commands
}

/// Of each command that changes something, and then those that undo them all.
fn records() -> Vec<Record> {
    let (mut empty, mut metadata) = (Metadata::default(), metadata());
    empty.origin = metadata.origin;
    let set =
        |owner| Command::SetDynamicConfigs { owner, before: Configs::new(), after: configs() };
    let owners = [
        ConfigOwner::Broker(NODE),
        ConfigOwner::Loggers(NODE),
        ConfigOwner::Group("g".into()),
        ConfigOwner::ClientMetrics("m".into()),
    ];
    let more = [
        Command::SetConfigs {
            id: Id([2; 16]),
            before: metadata.topics[&Id([2; 16])].configs.clone(),
            after: configs(),
        },
        Command::Change(PartitionId { topic: ID, index: 0 }, PartitionChange::Reassign(None)),
    ];
    let mut versions = vec![empty.clone(), metadata.clone()];
    for command in more.into_iter().chain(owners.map(set)).chain(commands()) {
        versions.extend(metadata.apply(command).ok().map(|_| metadata.clone()));
    }
    versions.push(empty);
    let between = |pair: &[Metadata]| {
        let (records, mut replayed) = (pair[1].records_since(&pair[0]), pair[0].clone());
        records.iter().for_each(|record| replayed.replay(record.clone()));
        assert_eq!(replayed, pair[1], "replaying {records:?}");
        records
    };
    versions.windows(2).flat_map(between).collect()
}

fn requests() -> Vec<ControlRequest> {
    let vote = RaftMessage::Vote(VoteRequest::new(Vote::new(1, VOTER), None));
    vec![
        ControlRequest::Consensus(VOTER, vote.into()),
        ControlRequest::LastEntry(VOTER),
        ControlRequest::DeadLeader,
        ControlRequest::Join(VOTER, "b:9093".into()),
        ControlRequest::Heartbeat(BrokerHeartbeat { broker_epoch: Some(BrokerEpoch(8)), time: 12 }),
        ControlRequest::Propose(vec![Command::AllocateProducerIds]),
        ControlRequest::DescribeQuorum,
        ControlRequest::AwaitLogsOpen(13),
    ]
}

fn refusals() -> [Refusal; 15] {
    [
        Refusal::Exists,
        Refusal::Collides,
        Refusal::Unknown,
        Refusal::NotMore(1),
        Refusal::TooMany(1, "users".into()),
        Refusal::ReplicationFactor(1),
        Refusal::Assignment("why".into()),
        Refusal::Stale,
        Refusal::NoSuchNode(NODE),
        Refusal::NodeExists(NODE),
        Refusal::NodeInUse(NODE, 1),
        Refusal::LastNode,
        Refusal::ElectionNotNeeded,
        Refusal::NoCandidate,
        Refusal::NoReassignment,
    ]
}

fn hello() -> Hello {
    let listed = [(NODE, "b:9093".into())].into();
    let peers = Peers::new(VOTER, &listed, Default::default(), Duration::ZERO);
    peers.set_cluster("cluster".into(), Some(ID));
    peers.hello()
}

#[test]
fn format_2_is_written_byte_for_byte_as_in_its_sample() {
    let (voters, learners) = ([(VOTER, Some(14))].into(), BTreeMap::new());
    let written = [
        lines([metadata()]),
        lines(commands()),
        lines(requests()),
        lines([CommandOutcome::Done, CommandOutcome::ProducerIds(0..1000)]),
        lines(refusals()),
        lines([BrokerHeartbeatReply {
            index: 13,
            slowest: Duration::from_millis(5),
            time: Some(12),
        }]),
        lines([Quorum { leader: NODE, term: 1, committed: 14, voters, learners }]),
        lines([hello()]),
        lines([Purpose::Probe, Purpose::Control, Purpose::Broker, Purpose::Follow(BrokerEpoch(8))]),
        lines([MarkerStamp {
            node: NODE,
            broker_epoch: BrokerEpoch(8),
            shard: 1,
            number: 15,
            leader_epoch: 10,
        }]),
        lines(records()),
    ]
    .concat();
    let sample = include_str!("consensus/formats/values-2.jsonl");
    written.lines().zip(sample.lines()).for_each(|(new, old)| assert_eq!(new, old));
    assert_eq!(written.len(), sample.len());
}
