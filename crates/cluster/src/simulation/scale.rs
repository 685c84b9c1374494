//! What one change costs among many nodes and partitions. The nodes have no logs here, and share
//! one copy of the topics.
//!
//! `CHIPLOG_NODES=100 CHIPLOG_PARTITIONS=1000000` gives the figures of the manual.

use std::time::Duration;

use chiplog_log::internal::Id;

use super::number;
use super::world::{Setup, World, steps};
use crate::consensus::Proposal;
use crate::{
    Command, Configs, Fencing, Layout, Metadata, NodeId, PartitionChange, PartitionId, json,
};

const WIDTH: u32 = 1000;
/// The traffic of a change is what it adds to that of an idle cluster in this time.
const WINDOW: Duration = Duration::from_secs(4);

fn topic_id(number: u64) -> Id {
    Id(u128::from(number + 1).to_be_bytes())
}

fn create(number: u64, partitions: u32) -> Command {
    let (name, id) = (format!("topic-{number:07}"), topic_id(number));
    let layout = Layout::Even { partitions, replicas: 3 };
    Command::CreateTopic { name, id, layout, configs: Configs::new() }
}

impl World {
    fn of_size(nodes: u64, partitions: u64) -> Self {
        let setup = Setup { nodes: nodes as usize, has_logs: false, ..Setup::with(0, &[]) };
        let mut world = Self::new(setup);
        world.nodes.iter_mut().for_each(|node| node.defaults.max_partitions = Some(usize::MAX));
        world.until("the cluster forms", Duration::from_secs(60), Self::are_in_sync).unwrap();
        world.wait(WINDOW).unwrap();
        let mut metadata = Metadata::clone(&world.latest.metadata);
        for number in 0..partitions / u64::from(WIDTH) {
            metadata.apply(create(number, WIDTH)).unwrap();
        }
        let processes = world.nodes.iter().flat_map(|node| &node.process);
        processes.for_each(|process| process.share_topics(metadata.topics.clone()));
        world.wait(WINDOW).unwrap();
        world
    }

    /// The calls and their bytes, until every node has applied the `commands` of an observer.
    fn traffic_of(&mut self, commands: Vec<Command>) -> [usize; 2] {
        self.network.calls = Some([0, 0]);
        let (index, last) = (self.latest.index, self.ids().last().unwrap());
        let proposal = (!commands.is_empty())
            .then(|| self.node(last).process.as_ref().unwrap().propose(commands));
        self.wait(WINDOW).unwrap();
        let applied =
            |node: &super::node::Node| node.process.as_ref().unwrap().broker.applied.index;
        assert!(
            self.nodes.iter().all(|node| applied(node) == index + u64::from(proposal.is_some()))
        );
        self.network.calls.take().unwrap()
    }

    /// Of a new topic, a change to a config, and a change to one partition.
    fn costs(&mut self) -> [[usize; 2]; 3] {
        let idle = self.traffic_of(Vec::new());
        let (id, after) = (topic_id(0), Configs::from([("segment.ms".into(), "9".into())]));
        let order = PartitionChange::Reassign(Some(self.ids().take(3).collect()));
        let changes = [
            create(u32::MAX.into(), 1),
            Command::SetConfigs { id, before: Configs::new(), after },
            Command::Change(PartitionId { topic: id, index: WIDTH / 2 }, order),
        ];
        let costs = changes.map(|change| {
            let [calls, bytes] = self.traffic_of(vec![change]);
            [calls - idle[0], bytes - idle[1]]
        });
        let partitions = self.latest.metadata.topics.partition_count();
        println!(
            "{partitions} partitions: calls and bytes while idle {idle:?}, and for each change {costs:?}"
        );
        costs
    }

    /// These do grow with the partitions.
    fn print_limits(&self) {
        let (mut metadata, node) = (Metadata::clone(&self.latest.metadata), NodeId(0));
        let (snapshot, broker_epoch) =
            (json(&metadata).len(), metadata.nodes.broker_epoch(node).unwrap());
        let fence = Command::SetFencing { node, broker_epoch, fencing: Fencing::Fenced };
        let loss = Proposal::decide(&mut metadata, vec![fence], 1).0.size();
        println!("a snapshot has {snapshot} bytes, and the entry for a lost node has {loss}");
    }
}

#[test]
fn the_messages_and_bytes_of_a_change_do_not_grow_with_the_partitions() {
    let nodes = number("CHIPLOG_NODES").unwrap_or(10);
    let few = World::of_size(nodes, WIDTH.into()).costs();
    let mut large = World::of_size(nodes, number("CHIPLOG_PARTITIONS").unwrap_or(30_000));
    for (many, few) in large.costs().as_flattened().iter().zip(few.as_flattened()) {
        assert!(
            *many > 0 && 10 * many <= 11 * few,
            "{many} with many partitions, and {few} with few"
        );
    }
    large.print_limits();
}

/// Each fencing would be one more such change, and the cluster would never settle.
#[test]
fn nodes_that_follow_a_change_slowly_stop_serving_but_are_fenced_only_if_they_hang() {
    let mut world = World::of_size(3, 30_000);
    for (number, seconds, is_fenced) in [(100, 9, false), (101, 20, true)] {
        let (span, first) = (Duration::from_secs(seconds), NodeId(0));
        let end = world.step + steps(span);
        world.nodes.iter_mut().flat_map(|node| &mut node.process).for_each(|p| p.follow_at(end));
        let _proposal =
            world.node(first).process.as_ref().unwrap().propose(vec![create(number, 1)]);
        world.wait(span).unwrap();
        let process = world.node(first).process.as_ref().unwrap();
        assert!(!process.is_serving());
        assert_eq!(process.parts.view.metadata().nodes.is_unfenced(first), !is_fenced);
        world.wait(WINDOW).unwrap();
        assert!(world.nodes.iter().flat_map(|node| &node.process).all(|p| p.is_serving()));
    }
}
