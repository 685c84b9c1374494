//! `group`.

use std::io::{BufRead, BufReader, Read};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::Server;

fn lags(server: &Server) -> Value {
    let described = server.run("group describe g --json", b"").json().remove(0);
    described["partitions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|partition| partition["lag"].clone())
        .collect()
}

#[test]
fn a_group_is_reset_described_and_deleted() {
    let server = Server::start();
    server.run("topic create t --partitions 2 --config retention.ms=-1", b"").ok();
    server
        .run(
            "produce t -p 0 --format json",
            b"{\"value\": 1, \"timestamp\": 5}\n{\"value\": 2}\n{\"value\": 3}",
        )
        .ok();
    server.run("group describe g", b"").fails(1, &["does not exist"]);
    server.run("group reset g --to start", b"").fails(1, &["--topic"]);
    for (how, expected) in [
        ("--to start --topic t", json!([3, 0])),
        ("--to end --dry-run", json!([3, 0])),
        ("--to 1h", json!([2, 0])),
        ("--to 2 --partition 0", json!([1, 0])),
        ("--to end", json!([0, 0])),
    ] {
        server.run(&format!("group reset g {how}"), b"").ok();
        assert_eq!(lags(&server), expected, "{how}");
    }
    server.run("group reset g --to 1", b"").fails(1, &["partition 1", "no offset 1"]);
    assert_eq!(lags(&server), json!([0, 0]));

    for (command, listed) in [
        ("delete g --dry-run", vec![json!({"group": "g", "state": "Empty", "type": "classic"})]),
        ("delete g", vec![]),
    ] {
        server.run(&format!("group {command}"), b"").ok();
        assert_eq!(server.run("group list --json", b"").json(), listed);
    }
}

#[test]
fn a_share_group_follows_its_configs() {
    let server = Server::start();
    server.run("produce t", b"a\nb\n").ok();
    server.run("group alter g -c share.delivery.count.limit=99", b"").fails(1, &["limit"]);
    server
        .run("group alter g -c share.auto.offset.reset=earliest --unset share.isolation.level", b"")
        .ok();
    server.run("consume t --share-group g --limit 1", b"").ok();
    assert_eq!(lags(&server), json!([1]));
}

#[test]
fn a_consumer_goes_on_where_its_group_stopped() {
    let server = Server::start();
    server.run("produce t", b"a\nb\nc\nd\ne").ok();
    for (range, expected) in
        [("--from 1 --to 2", "b\n"), ("--to 1", ""), ("--from start --to 3", "c\n")]
    {
        assert_eq!(
            server.run(&format!("consume t --group g {range}"), b"").ok(),
            expected.as_bytes(),
            "{range}"
        );
    }
    server.run("topic trim t --before 4", b"").ok();
    let ran = server.run("consume t --group g --from 1 --to end", b"");
    assert!(ran.stderr.contains("Offsets 3 to 3 of partition 0 were deleted"), "{}", ran.stderr);
    assert_eq!(ran.ok(), b"e\n");
    assert_eq!(lags(&server), json!([0]));
    server.run("group delete g", b"").ok();
    server.run("consume t --group g --from 1", b"").fails(1, &["no offset 1"]);
}

#[test]
fn what_could_not_be_printed_is_not_committed() {
    let server = Server::start();
    server.run("topic create t", b"").ok();
    let mut consumer = server.command("consume t --group g").spawn().unwrap();
    drop(consumer.stdout.take());
    server.run("produce t", b"a").ok();
    crate::finish(consumer).ok();
    assert_eq!(server.run("consume t --group g --to end", b"").ok(), b"a\n");
}

#[test]
fn a_member_takes_on_partitions_that_are_added() {
    let server = Server::start();
    server.run("produce t", b"old").ok();
    let mut consumer = server.command("consume t --group g").spawn().unwrap();
    let mut output = BufReader::new(consumer.stdout.take().unwrap()).lines();
    assert_eq!(output.next().unwrap().unwrap(), "old");
    server.run("topic alter t --partitions 2", b"").ok();
    server.run("produce t --partition 1", b"new").ok();
    assert_eq!(output.next().unwrap().unwrap(), "new");
    kill_process(Pid::from_child(&consumer), Signal::INT).unwrap();
    crate::finish(consumer).ok();
    assert_eq!(lags(&server), json!([0, 0]));
}

#[test]
fn a_signal_ends_a_member_whose_output_nobody_reads() {
    let server = Server::start();
    server.run("produce t", &[b'x'; 500_000]).ok();
    let mut consumer = server.command("consume t --group g").spawn().unwrap();
    let mut output = consumer.stdout.take().unwrap();
    output.read_exact(&mut [0]).unwrap();
    kill_process(Pid::from_child(&consumer), Signal::TERM).unwrap();
    assert_eq!(crate::finish(consumer).status, Some(1));
}

#[test]
fn partitions_without_a_commit_are_listed_and_make_the_lag_incomplete() {
    let server = Server::start();
    server.run("topic create t --partitions 3", b"").ok();
    server.run("produce t -p 1", b"a\nb").ok();
    server.run("group reset g --to start --topic t --partition 0", b"").ok();
    assert_eq!(lags(&server), json!([0, null, null]));
    let text = String::from_utf8(server.run("group describe g", b"").ok()).unwrap();
    assert!(text.contains("at least 0 (incomplete: 2 partitions without a commit)"), "{text}");
    assert_eq!(text.matches("no commit").count(), 2, "{text}");

    let summary = || {
        let described = server.run("group describe g --json", b"").json().remove(0);
        ["lag", "lag_complete", "uncommitted_partitions"].map(|name| described[name].clone())
    };
    assert_eq!(summary(), [json!(0), json!(false), json!(2)]);
    server.run("group reset g --to start", b"").ok();
    assert_eq!(summary(), [json!(2), json!(true), json!(0)]);
}
