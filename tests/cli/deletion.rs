//! Nothing is deleted for its age by surprise. `interop/` has wrong clocks.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use chiplog_log::Timestamp;
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::cluster::Cluster;
use crate::{Ran, Server, unpack};

const PROMPT: &str = "log.retention.check.interval.ms=50";
/// The released backup has access rules.
const RULES: [&str; 2] = ["authorizer.class.name=StandardAuthorizer", "super.users=User:ANONYMOUS"];

fn released_backup() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/specimens/0.1.0/backup")
}

fn aged(days: u64) -> String {
    let time = Timestamp::now().minus(Duration::from_hours(24 * days));
    format!("{}\n", json!({ "value": days, "timestamp": time.0 }))
}

#[track_caller]
fn await_empty(ask: impl Fn(&str) -> Ran, topic: &str) {
    let deadline = Instant::now() + Duration::from_secs(90);
    let is_empty = || {
        let described = ask(&format!("topic describe {topic} --json")).json().remove(0);
        described["partitions"].as_array().unwrap().iter().all(|p| p["start"] == p["end"])
    };
    while !is_empty() {
        assert!(Instant::now() < deadline, "{topic} still has records");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Retention has run from start to end since the call began, and has deleted by size.
fn await_retention(ask: impl Fn(&str, &str) -> Ran, partitions: usize) {
    for _ in 0..2 {
        (0..partitions).for_each(|p| _ = ask(&format!("produce sized -p {p}"), "x").ok());
        await_empty(|line| ask(line, ""), "sized");
    }
}

#[test]
fn a_restored_broker_deletes_nothing_for_its_age_until_it_is_told_to() {
    let (source, place) = (Server::start(), TempDir::new().unwrap());
    source.run("topic create sized --config retention.bytes=0", b"").ok();
    source.run("topic create own --config retention.ms=9d", b"").ok();
    let mut server = Server::on(place);
    // It would take 30 seconds for the source to delete them.
    for topic in ["own", "default"] {
        source
            .run(&format!("produce {topic} --format json --allow-expired"), aged(10).as_bytes())
            .ok();
    }
    source.on_files("backup", &[server.dir()]).ok();
    assert_eq!(source.run("cluster resume-deletion --json", b"").json()[0]["resumed"], false);

    for signal in [Signal::KILL, Signal::TERM] {
        server.launch(|command| _ = command.args(["--set", PROMPT]));
        let waits = server.run("cluster resume-deletion --dry-run --json", b"").json().remove(0);
        await_retention(|line, input| server.run(line, input.as_bytes()), 1);
        for topic in ["own", "default"] {
            assert_eq!(server.run(&format!("consume {topic} --to end"), b"").ok(), b"10\n");
        }
        assert!(waits["waits"][0].as_str().unwrap().contains("was restored"));
        assert!(server.stop(signal).stderr.contains("chiplog cluster resume-deletion"));
    }

    server.launch(|_| ());
    server.run("topic alter own --config retention.ms=11d", b"").ok();
    assert_eq!(server.run("cluster resume-deletion --json", b"").json()[0]["resumed"], true);
    await_empty(|line| server.run(line, b""), "default");
    server.stop(Signal::KILL);
    server.launch(|_| ());
    assert_eq!(server.run("consume own --to end", b"").ok(), b"10\n");
    assert_eq!(server.run("cluster resume-deletion --json", b"").json()[0]["waits"], json!([]));
}

#[test]
fn every_node_that_joins_a_released_backup_waits_too() {
    let mut cluster = Cluster::new(3);
    unpack(&released_backup(), cluster.dir.path());
    cluster.settings.extend(RULES.into_iter().chain([PROMPT, "cluster.secret=shared"]));
    (1..=3).for_each(|node| cluster.launch(node));
    cluster.wait_until_healthy();
    cluster.run("topic create sized --partitions 3 --config retention.bytes=0", "").ok();
    cluster.run("topic create old --partitions 3", "").ok();
    for partition in 0..3 {
        cluster
            .run(&format!("produce old -p {partition} --format json --allow-expired"), &aged(10))
            .ok();
    }
    await_retention(|line, input| cluster.run(line, input), 3);
    assert_eq!(cluster.run("consume old --to end", "").ok(), b"10\n10\n10\n");
    cluster.run("cluster resume-deletion", "").ok();
    await_empty(|line| cluster.run(line, ""), "old");
}

#[test]
fn only_a_user_who_may_alter_the_cluster_resumes_deletion() {
    let (mut server, ada) =
        (Server::on_unpacked(&released_backup(), "1"), ("ada", "ada's password"));
    for (operation, may) in [("describe,alter-configs", false), ("alter", true)] {
        server.launch(|command| _ = command.args(RULES.map(|rule| format!("--set={rule}"))));
        server.run(&format!("acl allow ada --operation {operation} --cluster"), b"").ok();
        let waits = server.run("cluster resume-deletion --dry-run --json", b"").json().remove(0);
        assert_ne!(waits["waits"], json!([]));
        server.stop(Signal::TERM);
        server.launch(|command| {
            command.args(["--set=listeners=SASL_PLAINTEXT://:0", "--set", RULES[0]]);
        });
        match server.run_as(ada, "cluster resume-deletion --json", "") {
            ran if may => assert_eq!(ran.json()[0]["resumed"], true),
            ran => ran.fails(1, &["no ACL allows this operation"]),
        }
        if !may {
            // She may write to this topic, but cannot read its retention.
            let ran = server.run_as(ada, "produce orders --format json", &aged(30));
            ran.fails(1, &["cannot be read", "7d", "--allow-expired"]);
        }
        server.stop(Signal::TERM);
    }
}

#[test]
fn produce_stops_before_a_record_that_retention_would_delete_at_once() {
    let server = Server::start();
    let seconds = "{\"value\": 0, \"timestamp\": 1767225600}\n".to_owned();
    for (topic, line, words) in [
        ("a", seconds, ["dated 1970-01-21T", "retention.ms of 7d", "not in seconds"]),
        ("b", aged(30), ["dated 20", "retention.ms of 7d", "--allow-expired"]),
    ] {
        let input = [aged(6), line, aged(1)].concat();
        let ran = server.run(&format!("produce {topic} --format json"), input.as_bytes());
        ran.fails(1, &[&words[..], &["line 2", "1 record written"]].concat());
        assert_eq!(server.run(&format!("consume {topic} --to end"), b"").ok(), b"6\n");
    }
    for (config, is_taken) in [
        ("retention.ms=-1", true),
        ("retention.ms=31d", true),
        ("retention.ms=29d", false),
        ("cleanup.policy=compact", true),
        ("cleanup.policy=compact,delete", false),
        ("message.timestamp.type=LogAppendTime", true),
    ] {
        server.run(&format!("topic create t --config {config}"), b"").ok();
        let ran = server.run("produce t --format json --key k", aged(30).as_bytes());
        assert_eq!(ran.status, Some((!is_taken).into()), "{config}: {}", ran.stderr);
        server.run("produce t --format json --key k --allow-expired", aged(30).as_bytes()).ok();
        server.run("topic delete t", b"").ok();
    }
}
