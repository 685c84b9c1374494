use std::collections::BTreeMap;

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
    fn of(nodes: i32, caches: bool) -> Self {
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
        let replaces = self.nodes.run_of(NodeId(node));
        let mut new = Registration {
            node: NodeId(node),
            run: Run(replaces.map_or(0, |run| run.0 + 1)),
            replaces,
            was_clean: false,
            has_same_disk: true,
            missing: BTreeMap::new(),
            endpoints: Endpoints::new(),
            listed: BTreeMap::new(),
            caches: false,
            defaults: Defaults::default(),
            version: VERSION,
        };
        adjust(&mut new);
        self.apply(Command::Register(Box::new(new))).unwrap();
        self.set(node, Standing::Live);
    }

    fn run(&self, node: i32) -> Run {
        self.nodes.run_of(NodeId(node)).unwrap()
    }

    fn set(&mut self, node: i32, standing: Standing) {
        self.apply(Command::Stand { node: NodeId(node), run: self.run(node), standing }).unwrap();
    }

    fn first(&self) -> &Partition {
        self.partition(FIRST).unwrap().1
    }

    fn serves(&self) -> Option<i32> {
        self.first().live_leader(&self.nodes).map(|node| node.0)
    }

    fn in_sync(&self, nodes: &[i32]) -> Change {
        let members = nodes.iter().map(|&node| (NodeId(node), self.run(node))).collect();
        Change::InSync { version: self.first().version, members }
    }
}

#[test]
fn a_refused_command_changes_nothing() {
    let mut metadata = Metadata::of(2, false);
    metadata.apply(create("a.b", 1, 99_999, 1)).unwrap();
    let before = metadata.clone();
    let reassign = |to: Option<&[i32]>| Command::Change(FIRST, Change::Reassign(to.map(ids)));
    for (command, refusal) in [
        (create("a.b", 2, 1, 1), Refusal::Exists),
        (create("a_b", 2, 1, 1), Refusal::Collides),
        (
            create("c", 2, 2, 1),
            Refusal::TooMany(MAX_PARTITIONS, "partitions in all (max.partitions)".into()),
        ),
        (create("c", 2, 1, 3), Refusal::ReplicationFactor(2)),
        (Command::DeleteTopic(Id([2; 16])), Refusal::Unknown),
        (Command::Grow { id: TOPIC, partitions: 99_999, replicas: None }, Refusal::NotMore(99_999)),
        (
            Command::Grow { id: TOPIC, partitions: u32::MAX, replicas: None },
            Refusal::TooMany(MAX_PARTITIONS, "partitions in all (max.partitions)".into()),
        ),
        (Command::Remove(NodeId(2)), Refusal::NodeInUse(NodeId(2), 49_999)),
        (reassign(Some(&[2, 2])), Refusal::Assignment("node 2 comes twice".into())),
        (reassign(Some(&[3])), Refusal::Assignment("the cluster has no node 3".into())),
        (reassign(None), Refusal::NotMoving),
    ] {
        assert_eq!(metadata.apply(command), Err(refusal));
        assert!(metadata == before);
    }
}

#[test]
fn leaders_replicas_and_heirs_are_spread_evenly() {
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
fn one_that_left_while_the_high_watermark_stood_still_can_lead() {
    let mut metadata = Metadata::replicated(3, false);
    [3, 2, 1].into_iter().for_each(|node| metadata.set(node, Standing::Away));
    metadata.set(3, Standing::Live);
    assert_eq!(metadata.serves(), None);
    metadata.set(2, Standing::Live);
    assert_eq!((metadata.serves(), &metadata.first().eligible), (Some(2), &ids(&[1])));
}

#[test]
fn an_unclean_election_happens_only_on_request() {
    let mut stuck = Metadata::replicated(3, false);
    [3, 2, 1].into_iter().for_each(|node| stuck.set(node, Standing::Away));
    stuck.set(3, Standing::Live);
    let after = [("unclean.leader.election.enable".into(), "true".into())].into();
    let allow = Command::SetConfigs { id: TOPIC, before: Configs::new(), after };
    for command in [allow, Command::Change(FIRST, Change::ElectUnclean)] {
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
        let (epoch, run) = (metadata.first().epoch, metadata.run(node));
        let reach = Reach::To { last_epoch: Some(last_epoch), end };
        metadata.change(FIRST, Change::Claim { epoch, node: NodeId(node), run, reach }).unwrap();
    }
    assert_eq!(metadata.serves(), Some(2));
}

#[test]
fn a_blank_node_waits_for_a_complete_one_and_a_late_proposal_does_not_let_it_in() {
    let mut metadata = Metadata::replicated(3, false);
    metadata.set(3, Standing::Away);
    metadata.set(3, Standing::Live);
    let late = metadata.in_sync(&[1, 2, 3]);
    metadata.restart(3, |new| new.missing = [(TOPIC, [0].into())].into());
    assert_eq!(metadata.change(FIRST, late), Err(Refusal::Stale));
    [2, 1].into_iter().for_each(|node| metadata.set(node, Standing::Away));
    assert_eq!((metadata.serves(), &metadata.first().copying), (None, &ids(&[3])));
}

#[test]
fn a_move_ends_once_the_new_replicas_are_in_sync() {
    let mut metadata = Metadata::replicated(4, false);
    metadata.change(FIRST, Change::Reassign(Some(ids(&[4, 2, 3])))).unwrap();
    assert_eq!((metadata.serves(), &metadata.first().replicas), (Some(1), &ids(&[4, 2, 3, 1])));
    let mut given_up = metadata.clone();
    given_up.change(FIRST, Change::Reassign(None)).unwrap();
    assert_eq!(given_up.first().replicas, ids(&[1, 2, 3]));

    metadata.change(FIRST, metadata.in_sync(&[1, 2, 3, 4])).unwrap();
    assert_eq!((metadata.serves(), &metadata.first().replicas), (Some(4), &ids(&[4, 2, 3])));
    assert_eq!(metadata.apply(Command::Remove(NodeId(1))), Ok(Outcome::Done));
}

#[test]
fn adopted_partitions_get_their_old_replica_counts_as_nodes_come() {
    let mut metadata = Metadata::of_one(NodeId(2), Configs::new(), 0);
    let factors = [[3; 6], [2; 6], [1; 6]].concat();
    let partitions = factors.iter().map(|&factor| Partition::alone(NodeId(2), 7, factor));
    metadata.add("t".into(), TOPIC, Configs::new(), partitions.collect());
    let counts = |all: &Metadata| Vec::from_iter(all.partitions().map(|(.., p)| p.replicas.len()));
    metadata.restart(2, |new| new.has_same_disk = false);
    assert_eq!((metadata.serves(), metadata.first().epoch), (Some(2), 8));
    metadata.restart(1, |_| ());
    assert_eq!(counts(&metadata), [[1; 6], [2; 6], [1; 6]].concat());
    metadata.restart(3, |_| ());
    assert_eq!(counts(&metadata), factors);
    assert!(metadata.partitions().all(|(.., p)| p.replicas.contains(&NodeId(2)) && p.wanted == 0));
    let mut firsts = Vec::from_iter(metadata.partitions().take(6).map(|(.., p)| p.replicas[0].0));
    firsts.sort();
    assert_eq!(firsts, [1, 1, 2, 2, 3, 3]);
}
