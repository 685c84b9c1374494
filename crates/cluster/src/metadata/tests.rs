use std::collections::BTreeMap;

use chiplog_log::internal::Id;

use super::*;

const TOPIC: Id = Id([1; 16]);
const FIRST: PartitionId = PartitionId { topic: TOPIC, index: 0 };

fn ids(nodes: &[i32]) -> Vec<NodeId> {
    nodes.iter().copied().map(NodeId).collect()
}

fn create(name: &str, id: u8, partitions: u32, replicas: u16) -> Command {
    let layout = Layout::Even { partitions, replicas };
    Command::CreateTopic { name: name.into(), id: Id([id; 16]), layout, configs: Configs::new() }
}

impl Metadata {
    pub(super) fn of(nodes: i32, caches: bool) -> Self {
        let mut metadata = Self::default();
        (1..=nodes).for_each(|node| metadata.restart(node, |new| new.caches = caches));
        metadata
    }

    /// With one partition on nodes 1, 2 and 3.
    fn replicated(nodes: i32, caches: bool) -> Self {
        let (mut metadata, layout) =
            (Self::of(nodes, caches), Layout::Given(vec![ids(&[1, 2, 3])]));
        let configs = Configs::new();
        metadata
            .apply(Command::CreateTopic { name: "t".into(), id: TOPIC, layout, configs })
            .unwrap();
        metadata
    }

    /// After a crash, unless `adjust` says otherwise.
    fn restart(&mut self, node: i32, adjust: impl FnOnce(&mut Registration)) {
        let replaces = self.nodes.broker_epoch(NodeId(node));
        let mut new = Registration {
            node: NodeId(node),
            broker_epoch: BrokerEpoch(replaces.map_or(0, |broker_epoch| broker_epoch.0 + 1)),
            replaces,
            was_clean: false,
            has_same_disk: true,
            missing: BTreeMap::new(),
            rack: None,
            endpoints: Endpoints::new(),
            listed: BTreeMap::new(),
            caches: false,
            defaults: Defaults::default(),
            version: VERSION,
        };
        adjust(&mut new);
        self.apply(Command::Register(Box::new(new))).unwrap();
        self.set(node, Fencing::Unfenced);
    }

    fn broker_epoch(&self, node: i32) -> BrokerEpoch {
        self.nodes.broker_epoch(NodeId(node)).unwrap()
    }

    fn set(&mut self, node: i32, fencing: Fencing) {
        self.apply(Command::SetFencing {
            node: NodeId(node),
            broker_epoch: self.broker_epoch(node),
            fencing,
        })
        .unwrap();
    }

    fn first(&self) -> &Partition {
        self.partition(FIRST).unwrap().1
    }

    fn serves(&self) -> Option<i32> {
        self.first().unfenced_leader(&self.nodes).map(|node| node.0)
    }

    fn hand_over(&mut self) {
        self.change_partition(
            FIRST,
            PartitionChange::HandOver { partition_epoch: self.first().partition_epoch },
        )
        .unwrap();
    }

    /// Has `node` say that its log has these epochs and this end, of which so much is committed.
    fn outline(&mut self, node: i32, epochs: &[(i32, u64)], end: u64, high_watermark: u64) {
        let log = Outline { epochs: epochs.into(), end, high_watermark, is_damaged: false };
        let (leader_epoch, broker_epoch) = (self.first().leader_epoch, self.broker_epoch(node));
        self.change_partition(
            FIRST,
            PartitionChange::Outline { leader_epoch, node: NodeId(node), broker_epoch, log },
        )
        .unwrap();
    }

    /// All three were killed, and these start again. The others are fenced.
    fn after_all_were_killed(started: &[i32]) -> Self {
        let mut metadata = Self::replicated(3, false);
        started.iter().for_each(|&node| metadata.restart(node, |_| ()));
        (1..=3)
            .filter(|node| !started.contains(node))
            .for_each(|node| metadata.set(node, Fencing::Fenced));
        metadata
    }

    fn alter_isr(&self, nodes: &[i32]) -> PartitionChange {
        let isr = nodes.iter().map(|&node| (NodeId(node), self.broker_epoch(node))).collect();
        PartitionChange::AlterPartition { partition_epoch: self.first().partition_epoch, isr }
    }
}

#[test]
fn a_refused_command_changes_nothing() {
    let mut metadata = Metadata::of(2, false);
    let count = MAX_PARTITIONS as u32 - 1;
    metadata.apply(create("a.b", 1, count, 1)).unwrap();
    let before = metadata.clone();
    let reassign =
        |to: Option<&[i32]>| Command::Change(FIRST, PartitionChange::Reassign(to.map(ids)));
    for (command, refusal) in [
        (create("a.b", 2, 1, 1), Refusal::Exists),
        (create("a_b", 2, 1, 1), Refusal::Collides),
        (
            create("c", 2, 2, 1),
            Refusal::TooMany(MAX_PARTITIONS, "partitions in all (max.partitions)".into()),
        ),
        (create("c", 2, 1, 3), Refusal::ReplicationFactor(2)),
        (Command::DeleteTopic(Id([2; 16])), Refusal::Unknown),
        (
            Command::CreatePartitions { id: TOPIC, partitions: count, replicas: None },
            Refusal::NotMore(count as _),
        ),
        (
            Command::CreatePartitions { id: TOPIC, partitions: u32::MAX, replicas: None },
            Refusal::TooMany(MAX_PARTITIONS, "partitions in all (max.partitions)".into()),
        ),
        (Command::RemoveNode(NodeId(2)), Refusal::NodeInUse(NodeId(2), count as usize / 2)),
        (reassign(Some(&[2, 2])), Refusal::Assignment("node 2 is listed twice".into())),
        (reassign(Some(&[3])), Refusal::Assignment("the cluster has no node 3".into())),
        (reassign(None), Refusal::NoReassignment),
    ] {
        assert_eq!(metadata.apply(command), Err(refusal));
        assert!(metadata == before);
    }
}

#[test]
fn leaders_replicas_and_second_replicas_are_spread_evenly() {
    for (nodes, topics, partitions) in [(3, 1, 60), (3, 60, 1), (5, 1, 60), (5, 60, 1), (4, 12, 5)]
    {
        let mut metadata = Metadata::of(nodes, false);
        for topic in 0..topics {
            metadata.apply(create(&topic.to_string(), topic, partitions, 3)).unwrap();
        }
        let count = |is_counted: &dyn Fn(&[NodeId]) -> bool| {
            metadata.partitions().filter(|(.., p)| is_counted(&p.replicas)).count() as i32
        };
        for node in (1..=nodes).map(NodeId) {
            assert_eq!(count(&|replicas| replicas[0] == node), 60 / nodes);
            assert!((count(&|replicas| replicas.contains(&node)) - 180 / nodes).abs() <= 1);
            let inherited = count(&|replicas| replicas[..2] == [NodeId(1), node]);
            assert!(inherited < 60 / nodes, "{nodes} nodes, {topics} topics");
        }
    }
}

#[test]
fn a_member_of_the_elr_can_lead() {
    let mut metadata = Metadata::replicated(3, false);
    [3, 2, 1].into_iter().for_each(|node| metadata.set(node, Fencing::Fenced));
    metadata.set(3, Fencing::Unfenced);
    assert_eq!(metadata.serves(), None);
    metadata.set(2, Fencing::Unfenced);
    assert_eq!((metadata.serves(), &metadata.first().elr), (Some(2), &ids(&[1])));
}

#[test]
fn an_unclean_election_happens_only_on_request() {
    let mut stuck = Metadata::replicated(3, false);
    [3, 2, 1].into_iter().for_each(|node| stuck.set(node, Fencing::Fenced));
    stuck.set(3, Fencing::Unfenced);
    let after = [("unclean.leader.election.enable".into(), "true".into())].into();
    let allow = Command::SetConfigs { id: TOPIC, before: Configs::new(), after };
    for command in [allow, Command::Change(FIRST, PartitionChange::ElectUnclean)] {
        let mut metadata = stuck.clone();
        metadata.apply(command).unwrap();
        assert_eq!((metadata.serves(), metadata.first().can_spare(NodeId(3))), (Some(3), false));
    }
}

#[test]
fn after_all_crashed_while_caching_the_highest_epoch_and_then_the_longest_log_wins() {
    let mut metadata = Metadata::replicated(3, true);
    (1..=3).for_each(|node| metadata.restart(node, |_| ()));
    for (node, last_epoch, end) in [(1, 0, 90), (2, 1, 50), (3, 1, 40)] {
        assert_eq!(metadata.serves(), None);
        let (leader_epoch, broker_epoch) =
            (metadata.first().leader_epoch, metadata.broker_epoch(node));
        let reach = LogReach::To { last_epoch: Some(last_epoch), end };
        metadata
            .change_partition(
                FIRST,
                PartitionChange::Claim { leader_epoch, node: NodeId(node), broker_epoch, reach },
            )
            .unwrap();
    }
    assert_eq!(metadata.serves(), Some(2));
}

#[test]
fn a_blank_node_waits_for_a_complete_one_and_a_late_proposal_does_not_let_it_in() {
    let mut metadata = Metadata::replicated(3, false);
    metadata.set(3, Fencing::Fenced);
    metadata.set(3, Fencing::Unfenced);
    let late = metadata.alter_isr(&[1, 2, 3]);
    metadata.restart(3, |new| new.missing = [(TOPIC, [0].into())].into());
    assert_eq!(metadata.change_partition(FIRST, late), Err(Refusal::Stale));
    [2, 1].into_iter().for_each(|node| metadata.set(node, Fencing::Fenced));
    assert_eq!((metadata.serves(), &metadata.first().copying), (None, &ids(&[3])));
}

#[test]
fn a_reassignment_ends_once_the_new_replicas_are_in_the_isr() {
    let mut metadata = Metadata::replicated(4, false);
    metadata.change_partition(FIRST, PartitionChange::Reassign(Some(ids(&[4, 2, 3])))).unwrap();
    assert_eq!((metadata.serves(), &metadata.first().replicas), (Some(1), &ids(&[4, 2, 3, 1])));
    let mut given_up = metadata.clone();
    given_up.change_partition(FIRST, PartitionChange::Reassign(None)).unwrap();
    assert_eq!(given_up.first().replicas, ids(&[1, 2, 3]));

    metadata.change_partition(FIRST, metadata.alter_isr(&[1, 2, 3, 4])).unwrap();
    assert_eq!((metadata.serves(), metadata.first().successor), (Some(1), Some(NodeId(4))));
    metadata.hand_over();
    assert_eq!((metadata.serves(), &metadata.first().replicas), (Some(4), &ids(&[4, 2, 3])));
    assert_eq!(metadata.apply(Command::RemoveNode(NodeId(1))), Ok(CommandOutcome::Done));
}

#[test]
fn adopted_partitions_get_their_old_replica_counts_as_nodes_come() {
    let mut metadata = Metadata::of_one(NodeId(2), Configs::new(), 0);
    let factors = [[3; 6], [2; 6], [1; 6]].concat();
    let partitions = factors.iter().map(|&factor| Partition::alone(NodeId(2), 7, factor));
    metadata.add("t".into(), TOPIC, Configs::new(), partitions.collect());
    let counts = |all: &Metadata| Vec::from_iter(all.partitions().map(|(.., p)| p.replicas.len()));
    metadata.restart(2, |new| new.has_same_disk = false);
    assert_eq!((metadata.serves(), metadata.first().leader_epoch), (Some(2), 8));
    metadata.restart(1, |_| ());
    assert_eq!(counts(&metadata), [[1; 6], [2; 6], [1; 6]].concat());
    metadata.restart(3, |_| ());
    assert_eq!(counts(&metadata), factors);
    assert!(
        metadata
            .partitions()
            .all(|(.., p)| p.replicas.contains(&NodeId(2)) && p.original_factor == 0)
    );
    let mut firsts = Vec::from_iter(metadata.partitions().take(6).map(|(.., p)| p.replicas[0].0));
    firsts.sort();
    assert_eq!(firsts, [1, 1, 2, 2, 3, 3]);
}

#[test]
fn a_handover_is_given_up_when_the_successor_falls_out_and_a_late_one_does_nothing() {
    let mut metadata = Metadata::replicated(3, false);
    [Fencing::Fenced, Fencing::Unfenced].into_iter().for_each(|fencing| metadata.set(1, fencing));
    metadata.change_partition(FIRST, metadata.alter_isr(&[1, 2, 3])).unwrap();
    metadata.change_partition(FIRST, PartitionChange::ElectPreferred).unwrap();
    assert_eq!((metadata.serves(), metadata.first().successor), (Some(2), Some(NodeId(1))));
    let late = PartitionChange::HandOver { partition_epoch: metadata.first().partition_epoch };
    metadata.change_partition(FIRST, metadata.alter_isr(&[2, 3])).unwrap();
    assert_eq!(
        (metadata.first().successor, metadata.change_partition(FIRST, late)),
        (None, Err(Refusal::Stale))
    );
}

#[test]
fn a_leader_that_a_cancelled_reassignment_brought_in_hands_over_too() {
    let mut metadata = Metadata::replicated(5, false);
    metadata.change_partition(FIRST, PartitionChange::Reassign(Some(ids(&[4, 5, 3])))).unwrap();
    metadata.change_partition(FIRST, metadata.alter_isr(&[1, 2, 3, 4])).unwrap();
    metadata.change_partition(FIRST, PartitionChange::ElectPreferred).unwrap();
    metadata.hand_over();
    metadata.change_partition(FIRST, PartitionChange::Reassign(None)).unwrap();
    assert_eq!((metadata.serves(), &metadata.first().replicas), (Some(4), &ids(&[1, 2, 3, 4])));
    metadata.hand_over();
    assert_eq!((metadata.serves(), &metadata.first().replicas), (Some(1), &ids(&[1, 2, 3])));
}

#[test]
fn after_all_were_killed_the_longer_of_two_logs_leads_even_if_it_left_the_isr_first() {
    let mut metadata = Metadata::after_all_were_killed(&[2, 1]);
    metadata.outline(1, &[(0, 0)], 100, 90);
    assert_eq!(metadata.serves(), None);
    metadata.outline(2, &[(0, 0)], 200, 0);
    assert_eq!((metadata.serves(), metadata.first().unclean_epoch), (Some(2), None));
}

#[test]
fn a_later_epoch_does_not_win_against_what_another_knows_to_be_committed() {
    let mut metadata = Metadata::after_all_were_killed(&[1, 2, 3]);
    metadata.outline(1, &[(0, 0)], 20, 15);
    metadata.outline(2, &[(0, 0)], 20, 20);
    metadata.outline(3, &[(0, 0), (1, 10)], 30, 10);
    assert_eq!((metadata.serves(), metadata.first().is_complete(NodeId(3))), (Some(2), false));
}

#[test]
fn once_every_complete_replica_has_lost_records_the_election_is_unclean() {
    let mut metadata = Metadata::after_all_were_killed(&[1, 2, 3]);
    metadata.outline(1, &[(0, 0), (1, 5)], 50, 50);
    [2, 3].into_iter().for_each(|node| metadata.outline(node, &[(0, 0)], 10, 0));
    for (node, last_epoch, end) in [(1, 1, 50), (2, 0, 10), (3, 0, 10)] {
        let (leader_epoch, broker_epoch) =
            (metadata.first().leader_epoch, metadata.broker_epoch(node));
        let reach = LogReach::To { last_epoch: Some(last_epoch), end };
        metadata
            .change_partition(
                FIRST,
                PartitionChange::Claim { leader_epoch, node: NodeId(node), broker_epoch, reach },
            )
            .unwrap();
    }
    let placed = metadata.first();
    assert_eq!((metadata.serves(), placed.unclean_epoch), (Some(1), Some(placed.leader_epoch)));
}

/// A node of three starts with this `retention.ms`. Returns the cluster's.
fn start_with_retention(metadata: &mut Metadata, node: i32, retention: &str) -> String {
    metadata.restart(node, |new| {
        new.listed = (1..=3).map(|node| (NodeId(node), String::new())).collect();
        new.defaults.configs = [("retention.ms".into(), retention.into())].into();
    });
    metadata.defaults.configs["retention.ms"].clone()
}

#[test]
fn a_majority_fixes_the_defaults_and_only_all_nodes_together_lengthen_retention() {
    let mut metadata = Metadata::default();
    let starts = [
        ((1, "1"), "-1"),
        ((2, "500"), "-1"),
        ((3, "500"), "500"),
        ((2, "1"), "500"),
        ((3, "1"), "500"),
        ((1, "-1"), "500"),
        ((2, "900"), "500"),
        ((3, "700"), "700"),
    ];
    for ((node, own), cluster) in starts {
        assert_eq!(
            start_with_retention(&mut metadata, node, own),
            cluster,
            "node {node} with {own}"
        );
    }
}

/// Otherwise nodes whose snapshots end at different entries would come to different states.
#[test]
fn entries_of_the_first_version_are_applied_by_its_rules() {
    let (mut metadata, first) = (Metadata::default(), |new: &mut Registration| new.version = 1);
    (1..=3).for_each(|node| metadata.restart(node, first));
    let (layout, configs) = (Layout::Given(vec![ids(&[1, 2, 3])]), Configs::new());
    metadata.apply(Command::CreateTopic { name: "t".into(), id: TOPIC, layout, configs }).unwrap();
    (1..=3).for_each(|node| metadata.restart(node, first));
    assert_eq!((metadata.serves(), &metadata.first().unverified), (Some(2), &ids(&[])));
    metadata.change_partition(FIRST, metadata.alter_isr(&[1, 2, 3])).unwrap();
    metadata.change_partition(FIRST, PartitionChange::ElectPreferred).unwrap();
    assert_eq!(metadata.serves(), Some(1));
    metadata.restart(1, |_| ());
    assert_eq!(metadata.first().unverified, ids(&[1]));
}

#[test]
fn each_default_is_voted_on_by_itself_and_one_without_a_majority_loses_nothing() {
    let mut metadata = Metadata::default();
    let mut start = |node, given: &[(&str, &str)]| {
        metadata.restart(node, |new| {
            new.listed = (1..=3).map(|node| (NodeId(node), String::new())).collect();
            new.defaults.configs =
                given.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        });
        let get = |name| metadata.defaults.configs.get(name).cloned();
        (get("retention.ms").unwrap(), get("cleanup.policy"), metadata.defaults.unclean_election)
    };
    let (compact, unclean) =
        (("cleanup.policy", "compact"), ("unclean.leader.election.enable", "true"));
    let (short, long) = (("retention.ms", "7"), ("retention.ms", "900"));
    assert_eq!(start(1, &[short, compact, unclean]), ("-1".into(), Some("".into()), false));
    assert_eq!(start(2, &[long, compact, unclean]), ("-1".into(), Some("compact".into()), true));
    let fixed = ("900".into(), Some("compact".into()), true);
    assert_eq!(start(3, &[long, ("segment.bytes", "9999999")]), fixed);
    assert_eq!(start(1, &[long, compact]), fixed);
    assert!(!start(2, &[long, compact]).2, "no node allows unclean elections any more");
}

#[test]
fn a_kind_of_cleanup_ends_once_no_node_asks_for_it() {
    let mut metadata = Metadata::of(3, false);
    let mut start = |node, policy: &str| {
        let configs = Configs::from([("cleanup.policy".into(), policy.into())]);
        metadata.restart(node, |new| new.defaults.configs = configs);
        metadata.defaults.configs.get("cleanup.policy").cloned()
    };
    assert_eq!([start(1, "compact"), start(2, "compact")], [None, None]);
    assert_eq!(start(3, "compact,delete"), None);
    assert_eq!(start(3, "compact"), Some("".into()), "neither deletion nor compaction is agreed");
}

#[test]
fn one_node_does_not_lower_the_limit_on_partitions() {
    let mut metadata = Metadata::default();
    for (node, most) in [(1, 5), (2, 5), (3, 1)] {
        metadata.restart(node, |new| new.defaults.max_partitions = Some(most));
    }
    assert!(metadata.apply(create("five", 1, 5, 1)).is_ok());
    assert!(matches!(metadata.apply(create("more", 2, 1, 1)), Err(Refusal::TooMany(5, _))));
}

#[test]
fn a_backup_has_the_clusters_retention_if_its_node_has_another() {
    let mut metadata = Metadata::default();
    for (node, own) in [(1, "500"), (2, "500"), (3, "1")] {
        start_with_retention(&mut metadata, node, own);
    }
    let of = |all: &Metadata, node| all.for_backup(NodeId(node)).configs.remove("retention.ms");
    assert_eq!([of(&metadata, 1), of(&metadata, 3)], [None, Some("500".into())]);
    metadata.configs.insert("retention.ms".into(), "900".into());
    assert_eq!(of(&metadata, 3), Some("900".into()));
}

#[test]
fn a_replica_that_an_election_did_not_hear_is_marked_until_it_joins_the_isr() {
    let mut metadata = Metadata::after_all_were_killed(&[2, 1]);
    [1, 2].into_iter().for_each(|node| metadata.outline(node, &[(0, 0)], 100, 100));
    metadata.change_partition(FIRST, metadata.alter_isr(&[1, 2])).unwrap();
    let discard =
        PartitionChange::Discard { leader_epoch: metadata.first().leader_epoch, node: NodeId(3) };
    metadata.change_partition(FIRST, discard).unwrap();
    metadata.restart(3, |_| ());
    assert_eq!(metadata.first().unheard, ids(&[3]));
    metadata.change_partition(FIRST, metadata.alter_isr(&[1, 2, 3])).unwrap();
    assert_eq!(metadata.first().unheard, ids(&[]));
}

#[test]
fn without_a_majority_tombstones_are_kept_longest_and_other_configs_are_as_built_in() {
    let mut metadata = Metadata::default();
    for (node, value) in [(1, "0"), (2, "604800000"), (3, "5")] {
        metadata.restart(node, |new| {
            new.listed = (1..=3).map(|node| (NodeId(node), String::new())).collect();
            let names = ["delete.retention.ms", "min.compaction.lag.ms", "segment.ms"];
            new.defaults.configs = names.map(|name| (name.into(), value.into())).into();
        });
    }
    let get = |name| metadata.defaults.configs.get(name).map(String::as_str);
    let found = ["delete.retention.ms", "min.compaction.lag.ms", "segment.ms"].map(get);
    assert_eq!(found, [Some("604800000"), Some("604800000"), None]);
}

#[test]
fn a_nodes_dynamic_configs_go_with_it_and_into_its_own_backup_only() {
    let mut metadata = Metadata::of(3, false);
    let configs = |value: &str| Configs::from([("name".into(), value.into())]);
    let set = |owner: &ConfigOwner, before, after| Command::SetDynamicConfigs {
        owner: owner.clone(),
        before,
        after,
    };
    let [first, second, third] = [1, 2, 3].map(|node| ConfigOwner::Broker(NodeId(node)));
    let group = ConfigOwner::Group("g".into());
    for owner in [&first, &second, &third, &group, &group] {
        metadata.apply(set(owner, Configs::new(), configs("a"))).unwrap();
    }
    assert_eq!(metadata.apply(set(&group, Configs::new(), configs("b"))), Err(Refusal::Stale));

    metadata.apply(Command::RemoveNode(NodeId(3))).unwrap();
    let late = metadata.apply(set(&third, Configs::new(), configs("a")));
    assert_eq!(late, Err(Refusal::NoSuchNode(NodeId(3))));
    let backup = metadata.for_backup(NodeId(1));
    let have = |metadata: &Metadata| {
        [&first, &second, &third, &group].map(|owner| !metadata.dynamic.of(owner).is_empty())
    };
    assert_eq!(
        [have(&metadata), have(&backup)],
        [[true, true, false, true], [true, false, false, true]]
    );
}

impl Metadata {
    /// The nodes count from 1, and each has a letter for its rack.
    fn in_racks(racks: &str) -> Self {
        let mut metadata = Self::default();
        for (node, rack) in (1..).zip(racks.chars()) {
            metadata.restart(node, |new| new.rack = Some(rack.into()));
        }
        metadata
    }

    /// For each partition, how many racks it is in.
    fn rack_counts(&self) -> Vec<usize> {
        let racks = |it: &Partition| {
            std::collections::BTreeSet::from_iter(
                it.replicas.iter().map(|&node| self.nodes.rack(node)),
            )
            .len()
        };
        self.partitions().map(|(.., partition)| racks(partition)).collect()
    }

    fn risks(&self) -> Vec<String> {
        self.rack_risks(|_| true).iter().filter_map(|(rack, risk)| risk.describe(rack)).collect()
    }
}

#[test]
fn replicas_go_to_different_racks_and_evenly_to_the_nodes_of_each() {
    for (racks, loads) in
        [("aabbcc", &[30; 6][..]), ("abca", &[30, 60, 60, 30]), ("abcd", &[45; 4])]
    {
        let mut metadata = Metadata::in_racks(racks);
        metadata.apply(create("t", 1, 60, 3)).unwrap();
        assert_eq!(metadata.rack_counts(), [3; 60], "{racks}");
        let held = metadata.topics.loads().by_node.values().map(|load| load.replicas);
        assert!(held.zip(loads).all(|(held, even)| held.abs_diff(*even) <= 1), "{racks}");
    }
}

#[test]
fn a_rack_that_is_down_gets_a_replica_unless_no_writes_could_be_taken() {
    let mut metadata = Metadata::in_racks("aabbcc");
    [5, 6].into_iter().for_each(|node| metadata.set(node, Fencing::Fenced));
    metadata.apply(create("three", 1, 4, 3)).unwrap();
    [3, 4].into_iter().for_each(|node| metadata.set(node, Fencing::Fenced));
    metadata.apply(create("two", 2, 2, 2)).unwrap();
    assert_eq!(metadata.rack_counts(), [3, 3, 3, 3, 1, 1]);
}

#[test]
fn what_the_loss_of_a_rack_would_stop_is_named() {
    let mut metadata = Metadata::in_racks("aabbc");
    metadata.apply(create("spread", 2, 6, 3)).unwrap();
    assert_eq!(metadata.risks(), [""; 0]);
    let (layout, configs) = (Layout::Given(vec![ids(&[1, 2, 3]); 7]), Configs::new());
    metadata.apply(Command::CreateTopic { name: "t".into(), id: TOPIC, layout, configs }).unwrap();
    let writes =
        "the loss of rack a would stop writes to t-0, t-1, t-2, t-3, t-4 and 2 more partitions";
    assert_eq!(metadata.risks(), [writes]);
    let [risk] = &Metadata::in_racks("aab").risks()[..] else { panic!("there is not exactly one") };
    assert!(risk.starts_with("the loss of rack a would stop the whole cluster"), "{risk}");
}

#[test]
fn quotas_are_stored_and_replayed() {
    let (before, entity) = (Metadata::of(1, false), QuotaEntity::new([("user", None)]).unwrap());
    let after = Configs::from([("producer_byte_rate".into(), "5".into())]);
    let (mut metadata, owner) = (before.clone(), ConfigOwner::Quota(entity));
    metadata.apply(Command::SetDynamicConfigs { owner, before: Configs::new(), after }).unwrap();
    let mut replayed = before.clone();
    let records: Vec<Record> =
        serde_json::from_slice(&crate::json(&metadata.records_since(&before))).unwrap();
    records.into_iter().for_each(|record| replayed.replay(record));
    assert_eq!((&replayed, replayed.dynamic.quotas.0.len()), (&metadata, 1));
    assert_eq!(serde_json::from_slice::<Metadata>(&crate::json(&metadata)).unwrap(), metadata);
}
