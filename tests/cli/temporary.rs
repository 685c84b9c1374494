//! `chiplog serve --temporary`.

use std::collections::BTreeSet;
use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Server, chiplog, run};

/// The server's `dir` is its `TMPDIR`.
fn temporary(flags: &[&str]) -> (Server, Value) {
    let mut server = Server::on(TempDir::new().unwrap());
    let mut command = chiplog(&["serve", "--temporary"]);
    command.args(flags).env_remove("CHIPLOG_CONSOLE").env("TMPDIR", server.dir());
    let started = server.spawn(&mut command);
    (server, started)
}

#[test]
fn fifty_run_at_once_and_leave_nothing() {
    let mut all = Vec::from_iter((0..50).map(|_| temporary(&["--topic", "orders:3"])));
    assert_eq!(BTreeSet::from_iter(all.iter().map(|(server, _)| &server.address)).len(), 50);
    for (server, started) in &mut all {
        let dir = Path::new(started["data_dir"].as_str().unwrap());
        assert!(dir.starts_with(server.dir()) && dir.join("orders-2").exists());
        assert!(!dir.join("chiplog.reserve").exists() && started["console"].is_null());
        server.run("produce orders -p 2", server.address.as_bytes()).ok();
        assert_eq!(
            server.run("consume orders --to end", b"").ok().trim_ascii(),
            server.address.as_bytes()
        );
        assert_eq!(server.stop(Signal::TERM).status, Some(0));
        assert_eq!(server.dir.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn settings_for_three_nodes_are_taken_and_a_real_directory_is_not_touched() {
    let real = TempDir::new().unwrap();
    let (server, _) = temporary(&[
        "--set=default.replication.factor=3",
        "--set=offsets.topic.replication.factor=3",
        "--set=min.insync.replicas=2",
        &format!("--set=log.dirs={}", real.path().display()),
    ]);
    server.run("topic create five --replication-factor 5 -c min.insync.replicas=3", b"").ok();
    for topic in ["five", "made-by-use"] {
        server.run(&format!("produce {topic}"), b"x\n").ok();
        assert_eq!(server.run(&format!("consume {topic} --group g --to end"), b"").ok(), b"x\n");
    }
    assert_eq!(real.path().read_dir().unwrap().count(), 0);
}

#[test]
fn what_cannot_work_is_refused() {
    let serve = |flag| run(&mut chiplog(&["serve", "--temporary", flag]), b"");
    serve("--topic=a/b:1").fails(2, &["--topic", "not a valid topic name"]);
    serve("--topic=a:0").fails(2, &["partitions of a", "from 1 to"]);
    serve("--topic=__consumer_offsets").fails(2, &["broker's own use"]);
    serve("--set=cluster=1=127.0.0.1:1").fails(2, &["cannot be a node"]);
    assert!(serve("--data-dir=x").stderr.contains("cannot be used with"));
    run(chiplog(&["serve", "--temporary"]).env("TMPDIR", "/dev/null"), b"").fails(1, &["TMPDIR"]);
}

#[test]
fn a_lasting_broker_keeps_a_topic_that_is_there() {
    let mut server = Server::start_with(|command| _ = command.arg("--topic=a:2"));
    server.run("produce a", b"x\n").ok();
    server.stop(Signal::TERM);
    server.launch(|command| _ = command.arg("--topic=a:5,b"));
    assert_eq!(server.run("consume a --to end", b"").ok(), b"x\n");
    assert_eq!(["a-1", "a-2", "b-0"].map(|name| server.path(name).exists()), [true, false, true]);
}
