//! `chiplog cluster status`.

use std::time::Duration;

use chiplog_client::{
    Client, ClusterStatus, Placement, TopicDescription, TopicPartitionInfo, admin,
};
use chiplog_record::Timestamp;
use chiplog_wire::restore::{RestoreRequest, RestoreResponse};
use serde_json::json;

use crate::cli::output::{Output, counted, say};
use crate::cli::{Result, units};

pub struct ClusterOverview {
    pub cluster: ClusterStatus,
    topics: Vec<TopicDescription>,
    moving: Placement,
    /// `None` if the cluster makes no restore points.
    points: Option<RestoreResponse>,
}

impl ClusterOverview {
    pub async fn of(client: &mut Client) -> Result<Self> {
        let (cluster, moving) =
            (admin::describe_cluster(client).await?, admin::list_reassignments(client).await?);
        let points = admin::use_restore_points(client, &RestoreRequest::Status, true).await?;
        let points = points.filter(|points| points.window_ms.is_some());
        Ok(Self { cluster, moving, points, topics: client.topics().await? })
    }

    fn partitions(&self) -> impl Iterator<Item = ((String, i32), &TopicPartitionInfo)> {
        let topics = self.topics.iter();
        topics.flat_map(|t| {
            (0..).zip(&t.partitions).map(|(index, p)| ((t.name.to_string(), index), p))
        })
    }

    /// Where each partition is, or is on its way to.
    pub fn placement(&self) -> Placement {
        let present = self.partitions().map(|(id, partition)| (id, partition.replicas.clone()));
        present.chain(self.moving.clone()).collect()
    }

    /// The replicas that have yet to be copied, for these `moves` and for those in progress.
    pub fn copies_for(&self, moves: &Placement) -> Placement {
        let copies = self.partitions().filter_map(|(id, now)| {
            let is_new = |node: &i32| match self.moving.contains_key(&id) {
                true => !now.isr.contains(node),
                false => !now.replicas.contains(node),
            };
            let to = moves.get(&id).or(self.moving.get(&id))?;
            let new = Vec::from_iter(to.iter().copied().filter(is_new));
            (!new.is_empty()).then_some((id, new))
        });
        copies.collect()
    }

    /// The partitions that have a replica on `node`, and no leader to copy from.
    pub fn offline_on(&self, node: i32) -> Vec<String> {
        let is_up = |id: i32| self.cluster.nodes.get(&id).is_some_and(|node| node.is_live);
        let held = self
            .partitions()
            .filter(|(_, p)| p.replicas.contains(&node) && !p.leader.is_some_and(is_up));
        held.map(|((topic, index), _)| format!("{topic}-{index}")).collect()
    }

    fn count(&self, is_counted: impl Fn(&TopicPartitionInfo) -> bool) -> usize {
        self.topics.iter().flat_map(|topic| &topic.partitions).filter(|p| is_counted(p)).count()
    }

    /// What is wrong or unfinished. If this is empty, one node can safely be stopped.
    pub fn problems(&self) -> Vec<String> {
        let nodes =
            self.cluster.nodes.iter().filter(|(_, node)| node.address.is_some() && !node.is_live);
        let awaited = self
            .cluster
            .nodes
            .iter()
            .filter(|(_, node)| node.address.is_none() && (node.is_chiplog || !node.is_voter));
        let partitions = [
            (self.count(|p| p.leader.is_none()), "without a leader"),
            (self.count(|p| p.isr.len() < p.replicas.len()), "with replicas outside the ISR"),
            (self.moving.len(), "being reassigned"),
        ];
        let partitions = partitions.into_iter().filter(|&(count, _)| count > 0);
        (self.cluster.controller.clone().err().into_iter())
            .chain(nodes.map(|(id, _)| format!("node {id} is down")))
            .chain(awaited.map(|(id, _)| format!("node {id} has not joined")))
            .chain(
                partitions.map(|(count, what)| format!("{} {what}", counted(count, "partition"))),
            )
            .collect()
    }

    pub fn print(&self, as_json: bool, out: &mut Output) -> Result<()> {
        let ClusterStatus { id, controller, nodes, warnings } = &self.cluster;
        let rows = nodes.iter().map(|(&id, node)| {
            let state = match (&node.address, node.is_live) {
                (None, _) if node.is_voter => "voter",
                (None, _) => "awaited",
                (_, true) => "up",
                (_, false) => "down",
            };
            let held = self.count(|p| p.replicas.contains(&id));
            let behind = self.count(|p| p.replicas.contains(&id) && !p.isr.contains(&id));
            (id, node, state, [self.count(|p| p.leader == Some(id)), held, behind])
        });
        if as_json {
            let nodes = rows.map(|(id, node, state, [leads, replicas, behind])| {
                json!({
                    "node": id,
                    "state": state,
                    "address": node.address,
                    "peer_address": node.peer_address,
                    "rack": node.rack,
                    "voter": node.is_voter,
                    "leads": leads,
                    "replicas": replicas,
                    "behind": behind,
                })
            });
            let (nodes, controller) = (Vec::from_iter(nodes), controller.as_ref().ok());
            return Ok(out.json(&json!({
                "cluster_id": id,
                "controller": controller,
                "nodes": nodes,
                "restore_point": self.points.as_ref().and_then(|points| {
                    let (time, partial) = (points.point?, points.is_partial);
                    Some(json!({ "time": time, "age_ms": (points.time - time).max(0), "partial": partial }))
                }),
                "troubles": self.problems(),
                "warnings": warnings,
            }))?);
        }
        let controller = controller.as_ref().map_or("none".into(), |node| format!("node {node}"));
        out.line(format!("Cluster {id}, controller: {controller}"))?;
        if nodes.values().any(|node| node.is_chiplog && node.address.is_some() && !node.is_voter) {
            let voters = nodes.iter().filter(|(_, node)| node.is_voter);
            let voters = Vec::from_iter(voters.map(|(id, _)| id.to_string())).join(", ");
            out.line(format!("Voters: {voters}. The other nodes are observers."))?;
        }
        if let Some(points) = &self.points {
            out.line(format!("Newest restore point: {}", describe_point(points)))?;
            points.warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
        }
        let rows = rows.map(|(id, node, state, counts)| {
            let [address, peer, rack] = [&node.address, &node.peer_address, &node.rack]
                .map(|a| a.clone().unwrap_or("-".into()));
            let [leads, replicas, behind] = counts.map(|count| count.to_string());
            [id.to_string(), state.into(), address, peer, leads, replicas, behind, rack]
        });
        let heads =
            ["NODE", "STATE", "ADDRESS", "PEER ADDRESS", "LEADS", "REPLICAS", "BEHIND", "RACK"];
        match nodes.values().any(|node| node.rack.is_some()) {
            true => out.table(heads, rows)?,
            false => out.table(without_last(heads), rows.map(without_last))?,
        }
        out.flush()?;
        warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
        Ok(())
    }
}

fn without_last<T>([kept @ .., _]: [T; 8]) -> [T; 7] {
    kept
}

fn describe_point(points: &RestoreResponse) -> String {
    let Some(time) = points.point else { return "none yet".into() };
    let age = humantime::format_duration(Duration::from_secs(
        Timestamp(points.time).since(Timestamp(time)).as_secs(),
    ));
    let partial = if points.is_partial { ", partial" } else { "" };
    format!("{}, {age} ago{partial}", units::show_time(Some(Timestamp(time))))
}

#[test]
fn a_voter_that_serves_no_clients_yet_is_a_problem_unless_it_is_kafkas() {
    let problems = |is_chiplog| {
        let node = chiplog_client::NodeStatus { is_voter: true, is_chiplog, ..Default::default() };
        let cluster = ClusterStatus {
            id: String::new(),
            controller: Ok(1),
            nodes: [(4, node)].into(),
            warnings: Vec::new(),
        };
        ClusterOverview { cluster, topics: Vec::new(), moving: Placement::new(), points: None }
            .problems()
    };
    assert_eq!((problems(true), problems(false)), (vec!["node 4 has not joined".into()], vec![]));
}
