//! Nodes as processes: forming, joining, leaving and mending.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Ran, chiplog, run};

pub struct Cluster {
    pub dir: TempDir,
    /// For clients and for peers. Node 1 has the first pair.
    addresses: Vec<[String; 2]>,
    children: [Option<Child>; 4],
    /// How many of them `--cluster` lists.
    listed: usize,
    pub settings: Vec<&'static str>,
}

/// Below the range that outgoing connections use, so none is taken while its node is down.
pub fn free_address() -> String {
    static TRIED: AtomicU16 = AtomicU16::new(0);
    let next =
        || 10_000 + (std::process::id() as u16 % 50 * 200 + TRIED.fetch_add(1, Relaxed)) % 10_000;
    let addresses = std::iter::repeat_with(|| format!("127.0.0.1:{}", next()));
    addresses.take(10_000).find(|address| TcpListener::bind(address).is_ok()).unwrap()
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Cluster {
    pub fn new(listed: usize) -> Self {
        let addresses = (0..4).map(|_| [free_address(), free_address()]).collect();
        let settings = vec!["offsets.topic.num.partitions=3"];
        Self {
            dir: TempDir::new().unwrap(),
            addresses,
            children: Default::default(),
            listed,
            settings,
        }
    }

    fn of_three(settings: &[&'static str]) -> Self {
        let mut cluster = Self::new(3);
        cluster.settings.extend(settings);
        (1..=3).for_each(|node| cluster.launch(node));
        cluster.wait_until_healthy();
        cluster
    }

    fn path(&self, name: impl ToString) -> PathBuf {
        self.dir.path().join(name.to_string())
    }

    fn serve(&self, node: usize) -> Command {
        let peers =
            (1..).zip(&self.addresses[..self.listed]).map(|(id, [_, peer])| format!("{id}={peer}"));
        let (id, peers) = (node.to_string(), Vec::from_iter(peers).join(","));
        let mut command = chiplog(&["serve", "--node-id", &id, "--cluster", &peers]);
        command.args(["--listen", &self.addresses[node - 1][0], "--data-dir"]).arg(self.path(node));
        for setting in &self.settings {
            match setting.strip_prefix("cluster.secret=") {
                Some(secret) => command.env("CHIPLOG_CLUSTER_SECRET", secret),
                None => command.arg(format!("--set={setting}")),
            };
        }
        command
    }

    pub fn launch(&mut self, node: usize) {
        let path = self.path(format!("{node}.log"));
        fs::read_to_string(&path).iter().for_each(|log| println!("node {node}, earlier:\n{log}"));
        let log = fs::File::create(path);
        self.children[node - 1] = Some(self.serve(node).stderr(log.unwrap()).spawn().unwrap());
    }

    fn stop(&mut self, node: usize, signal: Signal) {
        let mut child = self.children[node - 1].take().unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().success(), signal == Signal::TERM, "node {node}");
    }

    #[track_caller]
    fn await_log(&self, node: usize, words: &str) {
        until(words, || {
            fs::read_to_string(self.path(format!("{node}.log"))).unwrap().contains(words)
        });
    }

    pub fn run(&self, line: &str, input: &str) -> Ran {
        let running =
            self.addresses.iter().zip(&self.children).filter(|(_, child)| child.is_some());
        let bootstrap = Vec::from_iter(running.map(|([address, _], _)| address.as_str())).join(",");
        run(chiplog(&Vec::from_iter(line.split(' '))).args(["-b", &bootstrap]), input.as_bytes())
    }

    /// Waits until every node that runs serves, and all is in sync. Returns the replicas of each.
    #[track_caller]
    pub fn wait_until_healthy(&self) -> Vec<u64> {
        for ([address, _], _) in
            self.addresses.iter().zip(&self.children).filter(|(_, c)| c.is_some())
        {
            run(&mut chiplog(&["cluster", "status", "--wait", "90s", "-b", address]), b"").ok();
        }
        let status = self.run("cluster status --wait 90s --json", "").json().remove(0);
        status["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|node| node["replicas"].as_u64().unwrap())
            .collect()
    }

    #[track_caller]
    fn read(&self, topic: &str) -> String {
        String::from_utf8(self.run(&format!("consume {topic} --to end"), "").ok()).unwrap()
    }

    fn first_segment(&self, node: usize) -> PathBuf {
        self.path(node).join("t-0/00000000000000000000.log")
    }

    fn damage(&self, node: usize) {
        let flipped = fs::read(self.first_segment(node)).unwrap()[65] ^ 1;
        let file = fs::File::options().write(true).open(self.first_segment(node)).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, &[flipped], 65).unwrap();
    }

    #[track_caller]
    fn assert_same_bytes(&self) {
        self.wait_until_healthy();
        let [one, two, three] = [1, 2, 3].map(|node| fs::read(self.first_segment(node)).unwrap());
        assert!(!one.is_empty() && one == two && two == three);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for (node, child) in (1..).zip(&mut self.children) {
            child.iter_mut().for_each(|child| _ = (child.kill(), child.wait()));
            let log = fs::read_to_string(self.dir.path().join(format!("{node}.log")));
            log.iter().for_each(|log| println!("node {node}:\n{log}"));
        }
    }
}

#[test]
fn a_cluster_forms_only_once_every_listed_node_is_there() {
    let mut cluster = Cluster::new(3);
    [3, 1].into_iter().for_each(|node| cluster.launch(node));
    cluster.await_log(1, "waiting for these nodes: 2");
    cluster.run("topic list", "").fails(1, &["cannot reach"]);
    cluster.stop(3, Signal::TERM);
    [2, 3].into_iter().for_each(|node| cluster.launch(node));
    cluster.wait_until_healthy();
    cluster.run("topic create t --partitions 4", "").ok();
    assert_eq!(cluster.wait_until_healthy(), [4, 4, 4]);
    cluster.run("topic create u --replication-factor 4", "").fails(1, &["from 1 to 3"]);
}

#[test]
fn records_and_positions_outlive_each_node_in_turn_and_its_disk() {
    let (mut cluster, mut all) = (Cluster::of_three(&[]), String::new());
    for node in 1..=3 {
        let [before, after] = ["before", "after"].map(|when| format!("{when} {node}\n"));
        cluster.run("produce t", &before).ok();
        assert_eq!(cluster.run("consume t --group g --to end", "").ok(), before.as_bytes());
        cluster.stop(node, Signal::KILL);
        cluster.run("produce t", &after).ok();
        assert_eq!(cluster.run("consume t --group g --to end", "").ok(), after.as_bytes());
        assert!(cluster.run("cluster status", "").stderr.contains(&format!("node {node} is down")));
        fs::remove_dir_all(cluster.path(node)).unwrap();
        cluster.launch(node);
        cluster.assert_same_bytes();
        all += &(before + &after);
    }
    assert_eq!(cluster.read("t"), all);
}

#[test]
fn a_single_broker_grows_into_a_cluster_and_nodes_come_and_go() {
    let mut cluster = Cluster::new(0);
    cluster.launch(1);
    cluster.wait_until_healthy();
    cluster.run("produce t", "a\nb\n").ok();
    cluster.run("consume t --group g --to end", "").ok();
    cluster.stop(1, Signal::TERM);

    cluster.listed = 3;
    (1..=3).for_each(|node| cluster.launch(node));
    assert_eq!(cluster.wait_until_healthy(), [4, 0, 0]);
    assert_eq!(
        cluster.run("cluster rebalance --replication-factor 3 --dry-run --json", "").json().len(),
        5
    );
    cluster.run("cluster rebalance --replication-factor 3", "").ok();
    cluster.assert_same_bytes();
    cluster.run("cluster remove 1", "").fails(1, &["4 partitions", "--fewer-replicas"]);

    cluster.listed = 4;
    cluster.launch(4);
    cluster.await_log(4, "run chiplog cluster add 4=");
    cluster.run(&format!("cluster add 4={}", cluster.addresses[3][1]), "").ok();
    cluster.wait_until_healthy();
    cluster.run("cluster rebalance", "").ok();
    assert_eq!(cluster.wait_until_healthy(), [3, 3, 3, 3]);
    cluster.run("cluster remove 1", "").ok();
    cluster.stop(1, Signal::TERM);
    assert_eq!(cluster.wait_until_healthy(), [4, 4, 4]);

    // Two of three are a majority only if node 1 has lost its vote.
    cluster.stop(2, Signal::KILL);
    cluster.run("produce t", "c\n").ok();
    assert_eq!(cluster.run("consume t --group g --to end", "").ok(), b"c\n");
    cluster.listed = 0;
    run(&mut cluster.serve(2), b"").fails(1, &["belongs to a cluster", "--cluster"]);
}

#[test]
fn a_damaged_replica_and_damaged_metadata_are_copied_from_the_others() {
    let mut cluster = Cluster::of_three(&["log.scrub.interval.ms=100"]);
    cluster.run("produce t", "a\nb\n").ok();
    for node in 1..=3 {
        cluster.damage(node);
        cluster.await_log(node, "t-0 is copied afresh; its old directory is kept as");
        cluster.assert_same_bytes();

        cluster.stop(node, Signal::TERM);
        let consensus = cluster.path(node).join("chiplog.consensus");
        if node == 1 { fs::remove_file(consensus) } else { fs::write(consensus, "neither copy") }
            .unwrap();
        cluster.launch(node);
        cluster.wait_until_healthy();
    }
    assert_eq!(cluster.read("t"), "a\nb\n");
}

#[test]
fn status_waits_for_a_wiped_controller_to_have_its_copy() {
    let mut cluster = Cluster::of_three(&[]);
    cluster.run("produce t", "a\n").ok();
    let node =
        cluster.run("cluster status --json", "").json()[0]["controller"].as_u64().unwrap() as usize;
    cluster.stop(node, Signal::KILL);
    fs::remove_dir_all(cluster.path(node)).unwrap();
    cluster.launch(node);
    let other = &cluster.addresses[node % 3][0];
    run(&mut chiplog(&["cluster", "status", "--wait", "90s", "-b", other]), b"").ok();
    assert!(cluster.first_segment(node).metadata().unwrap().len() > 0);
}

#[test]
fn a_node_can_move_and_an_impostor_cannot_take_its_address() {
    let mut cluster = Cluster::of_three(&[]);
    let (old, unchanged) = (cluster.addresses[2].clone(), cluster.serve(2));
    cluster.stop(3, Signal::TERM);
    cluster.addresses[2] = [free_address(), free_address()];
    cluster.launch(3);
    cluster.wait_until_healthy();
    cluster.stop(2, Signal::TERM);
    cluster.children[1] = Some({ unchanged }.stderr(Stdio::null()).spawn().unwrap());

    let mut impostor = Cluster::new(3);
    impostor.addresses = [&cluster.addresses[..2], &[old]].concat();
    impostor.launch(3);
    impostor.await_log(3, "another node 3 is up");
    impostor.stop(3, Signal::TERM);
    cluster.wait_until_healthy();
    cluster.run("topic create t --partitions 3", "").ok();
    (0..3).for_each(|index| _ = cluster.run(&format!("produce t --partition {index}"), "a\n").ok());
    assert_eq!(cluster.wait_until_healthy(), [3, 3, 3]);
}

#[test]
fn damage_on_the_leader_shows_when_a_follower_cannot_take_it() {
    let mut cluster = Cluster::of_three(&["log.scrub.enable=false"]);
    cluster.run("produce t", "a\nb\n").ok();
    cluster.damage(1);
    cluster.stop(3, Signal::TERM);
    fs::remove_dir_all(cluster.path(3)).unwrap();
    cluster.launch(3);
    cluster.await_log(1, "t-0 is copied afresh");
    cluster.assert_same_bytes();
    assert_eq!(cluster.read("t"), "a\nb\n");
}

#[test]
fn a_node_that_is_down_with_an_only_replica_is_not_removed() {
    let mut cluster = Cluster::of_three(&[]);
    cluster.run("topic create t --partitions 3 --replication-factor 1", "").ok();
    cluster.stop(3, Signal::TERM);
    cluster.run("cluster remove 3", "").fails(1, &["t-2", "no leader to copy from"]);
}

#[test]
fn an_old_copy_of_a_directory_is_not_trusted() {
    let mut cluster = Cluster::of_three(&[]);
    cluster.run("produce t", "a\n").ok();
    cluster.stop(3, Signal::TERM);
    assert!(
        Command::new("cp")
            .arg("-r")
            .args([cluster.path(3), cluster.path("old")])
            .status()
            .unwrap()
            .success()
    );
    cluster.launch(3);
    cluster.wait_until_healthy();
    // Nodes 1 and 3 have this record, and both are complete when all have stopped.
    cluster.stop(2, Signal::TERM);
    cluster.run("produce t", "b\n").ok();
    [1, 3].into_iter().for_each(|node| cluster.stop(node, Signal::KILL));
    fs::remove_dir_all(cluster.path(3))
        .and_then(|()| fs::rename(cluster.path("old"), cluster.path(3)))
        .unwrap();

    [1, 2].into_iter().for_each(|node| cluster.launch(node));
    cluster.launch(3);
    cluster.assert_same_bytes();
    assert_eq!(cluster.read("t"), "a\nb\n");
}

#[test]
fn no_deleted_key_returns_from_a_replica_that_was_away() {
    for wait in ["replica.compaction.wait.ms=3600000", "replica.compaction.wait.ms=1"] {
        let mut cluster = Cluster::of_three(&["log.cleaner.backoff.ms=20", wait]);
        let configs =
            "-c cleanup.policy=compact -c delete.retention.ms=1 -c max.compaction.lag.ms=1";
        cluster.run(&format!("topic create t {configs}"), "").ok();
        cluster.run("produce t --key gone", "old\n").ok();
        cluster.stop(3, Signal::TERM);
        cluster.run("produce t --format json", "{\"key\":\"gone\",\"value\":null}\n").ok();
        cluster.run("produce t --key kept", "new\n").ok();
        if wait.ends_with("=1") {
            until("the tombstone has gone", || cluster.read("t") == "new\n");
        }
        cluster.launch(3);
        cluster.wait_until_healthy();
        cluster.run("cluster remove 1 --fewer-replicas", "").ok();
        cluster.stop(1, Signal::TERM);
        cluster.run("cluster remove 2 --fewer-replicas", "").ok();
        cluster.stop(2, Signal::TERM);
        until("node 3 has compacted", || cluster.read("t") == "new\n");
    }
}

#[test]
fn a_copy_of_a_compacted_partition_has_gaps_that_are_no_damage() {
    let mut cluster = Cluster::of_three(&["log.cleaner.backoff.ms=20"]);
    cluster.run("topic create t -c cleanup.policy=compact -c max.compaction.lag.ms=1", "").ok();
    ["a:1\n", "b:1\n", "b:2\n", "c:1\n"]
        .iter()
        .for_each(|line| _ = cluster.run("produce t --key-separator :", line).ok());
    until("it is compacted", || cluster.read("t") == "1\n2\n1\n");
    cluster.settings.push("log.cleaner.enable=false");
    for signal in [Signal::KILL, Signal::TERM] {
        cluster.stop(3, Signal::TERM);
        fs::remove_dir_all(cluster.path(3)).unwrap();
        cluster.launch(3);
        cluster.wait_until_healthy();
        cluster.stop(3, signal);
        run(chiplog(&["verify"]).arg(cluster.path(3)), b"").ok();
        cluster.launch(3);
        cluster.wait_until_healthy();
    }
}

#[test]
fn a_replica_that_has_lost_a_segment_is_copied_afresh() {
    let mut cluster = Cluster::of_three(&["log.scrub.interval.ms=100"]);
    cluster.run("topic create t -c segment.bytes=1024", "").ok();
    (0..3).for_each(|_| _ = cluster.run("produce t", &"x".repeat(600)).ok());
    cluster.stop(1, Signal::TERM);
    let middle = cluster.path("1/t-0/00000000000000000001.log");
    fs::remove_file(&middle).unwrap();
    cluster.launch(1);
    cluster.await_log(1, "t-0 is copied afresh");
    until("it is back", || middle.exists());
}

#[test]
fn a_replica_that_retention_has_left_behind_starts_where_its_leader_does() {
    let mut cluster = Cluster::of_three(&[]);
    cluster.run("produce t", "a\n").ok();
    cluster.stop(3, Signal::TERM);
    cluster.run("produce t", "b\nc\nd\n").ok();
    cluster.run("topic trim t --before 2", "").ok();
    cluster.launch(3);
    cluster.wait_until_healthy();
    for node in [1, 2] {
        cluster.run(&format!("cluster remove {node} --fewer-replicas"), "").ok();
        cluster.stop(node, Signal::TERM);
    }
    assert_eq!(cluster.read("t"), "c\nd\n");
}

#[test]
fn a_node_with_another_secret_or_of_another_cluster_is_refused() {
    let mut cluster = Cluster::of_three(&["cluster.secret=right"]);
    cluster.stop(3, Signal::TERM);
    cluster.settings.push("cluster.secret=wrong");
    cluster.launch(3);
    [3, 1]
        .into_iter()
        .for_each(|node| cluster.await_log(node, "the peer has another cluster.secret"));
    cluster.stop(3, Signal::TERM);

    fs::remove_dir_all(cluster.path(3)).unwrap();
    cluster.settings.pop();
    cluster.listed = 0;
    cluster.launch(3);
    cluster.await_log(3, "is listening");
    cluster.stop(3, Signal::TERM);
    cluster.listed = 3;
    let refused = run(&mut cluster.serve(3), b"");
    assert!(
        refused.status == Some(1) && refused.stderr.contains("and the listed nodes to another"),
        "{refused:?}"
    );
}

#[test]
fn a_wrong_list_of_nodes_stops_the_start() {
    let dir = TempDir::new().unwrap();
    for (id, nodes, words) in [
        ("1", "1=0.0.0.1:9093,2=0.0.0.2:9093", "cluster.secret"),
        ("3", "1=127.0.0.1:1,2=127.0.0.1:2", "--node-id"),
        ("1", "1=127.0.0.1:1,1=127.0.0.1:2", "comes once"),
        ("1", "127.0.0.1:1", "ID=HOST:PORT"),
    ] {
        let mut serve = chiplog(&["serve", "--node-id", id, "--cluster", nodes, "--data-dir"]);
        run(serve.arg(dir.path().join("data")), b"").fails(2, &[words]);
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_backup_of_a_node_with_every_partition_is_restored_alone_and_grows_again() {
    let mut cluster = Cluster::of_three(&[]);
    cluster.run("produce t", "a\nb\n").ok();
    assert_eq!(cluster.run("consume t --group g --to end", "").ok(), b"a\nb\n");
    let back_up = |cluster: &Cluster, node: usize| {
        run(chiplog(&["backup"]).args([cluster.path(node), cluster.path("backup")]), b"")
    };
    cluster.run("topic create u --partitions 3 --replication-factor 1", "").ok();
    back_up(&cluster, 2).fails(1, &["node 2 has no replica of u-", "--replication-factor"]);
    cluster.run("topic delete u", "").ok();
    cluster.wait_until_healthy();
    back_up(&cluster, 2).ok();
    cluster.stop(2, Signal::TERM);
    back_up(&cluster, 2).fails(1, &["node 2 is not in the ISR"]);

    fs::remove_dir_all(cluster.path(2)).unwrap();
    fs::rename(cluster.path("backup"), cluster.path(2)).unwrap();
    // It may also have logged that it turned a peer away.
    let refused = run(&mut cluster.serve(2), b"");
    assert!(
        refused.status == Some(1) && refused.stderr.contains("restored separately from node"),
        "{refused:?}"
    );
    for node in [1, 3] {
        cluster.stop(node, Signal::KILL);
        fs::remove_dir_all(cluster.path(node)).unwrap();
    }
    (1..=3).for_each(|node| cluster.launch(node));
    until("every node has t and the offsets", || cluster.wait_until_healthy() == [4, 4, 4]);
    cluster.stop(2, Signal::KILL);
    cluster.run("produce t", "c\n").ok();
    assert_eq!(cluster.run("consume t --group g --to end", "").ok(), b"c\n");
}

#[tokio::test]
async fn a_follower_names_the_leader_and_describes_its_producers() {
    use chiplog_client::BrokerConnection;
    use chiplog_wire::messages::*;

    let cluster = Cluster::of_three(&[]);
    cluster.run("produce t", "x\n").ok();
    let mut client = chiplog_client::Client::connect(&cluster.addresses[0][0], Default::default())
        .await
        .unwrap();
    let topic = client.topic("t", false).await.unwrap();
    let leader = cluster.run("topic describe t --json", "").json()[0]["partitions"][0]["leader"]
        .as_u64()
        .unwrap() as usize;
    let mut follower = BrokerConnection::open(&cluster.addresses[leader % 3][0]).await.unwrap();
    let meant = (leader as i32, cluster.addresses[leader - 1][0].clone());

    let partitions = vec![produce_request::PartitionProduceData::default()];
    let data = produce_request::TopicProduceData::default()
        .with_topic_id(topic.id)
        .with_partition_data(partitions);
    let produced = follower
        .call(&ProduceRequest::default().with_acks(-1).with_topic_data(vec![data]))
        .await
        .unwrap();
    let (answer, node) =
        (&produced.responses[0].partition_responses[0], &produced.node_endpoints[0]);
    assert_eq!(
        (
            answer.error_code,
            (answer.current_leader.leader_id.0, format!("{}:{}", node.host, node.port))
        ),
        (6, meant.clone())
    );

    let wanted = fetch_request::FetchTopic::default()
        .with_topic_id(topic.id)
        .with_partitions(vec![Default::default()]);
    let fetched = follower.call(&FetchRequest::default().with_topics(vec![wanted])).await.unwrap();
    let (answer, node) = (&fetched.responses[0].partitions[0], &fetched.node_endpoints[0]);
    assert_eq!(
        (
            answer.error_code,
            (answer.current_leader.leader_id.0, format!("{}:{}", node.host, node.port))
        ),
        (6, meant)
    );

    let asked = describe_producers_request::TopicRequest::default()
        .with_name(topic.name)
        .with_partition_indexes(vec![0]);
    let described =
        follower.call(&DescribeProducersRequest::default().with_topics(vec![asked])).await.unwrap();
    assert_eq!(described.topics[0].partitions[0].active_producers.len(), 1);

    let quorum = describe_quorum_request::TopicData::default()
        .with_topic_name(chiplog_wire::text(chiplog_wire::QUORUM_TOPIC).into())
        .with_partitions(vec![Default::default()]);
    let quorum =
        follower.call(&DescribeQuorumRequest::default().with_topics(vec![quorum])).await.unwrap();
    let voter = &quorum.topics[0].partitions[0].current_voters[0];
    let removal =
        RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(voter.replica_id.0);
    assert_eq!(follower.call(&removal).await.unwrap().error_code, 127);
    let refused =
        follower.call(&removal.with_voter_directory_id(voter.replica_directory_id)).await.unwrap();
    assert!(refused.error_message.unwrap().contains("replica"));
}
