//! The record of who changed what, and what stands between an operator and a loss.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::Server;

const ADMIN: (&str, &str) = ("admin", "hunter2");

#[test]
fn every_change_is_logged_once_with_its_author_and_its_values_and_no_secret() {
    let mut server = Server::start_with(|command| {
        command.args(["--log-format=json", "--log-level=error"]).envs([
            ("CHIPLOG_LISTENERS", "SASL_PLAINTEXT://127.0.0.1:0"),
            ("CHIPLOG_AUTHORIZER_CLASS_NAME", "StandardAuthorizer"),
            ("CHIPLOG_SUPER_USERS", "User:admin"),
            ("CHIPLOG_SASL_INITIAL_USER", ADMIN.0),
            ("CHIPLOG_SASL_INITIAL_PASSWORD", ADMIN.1),
        ]);
    });
    for (line, input) in [
        ("topic create t --dry-run", ""),
        ("topic create t --config retention.ms=1h", ""),
        ("produce t", "a\nb\nc\n"),
        ("topic alter t --config retention.ms=2h --partitions 2", ""),
        ("consume t --group g --to end", ""),
        ("group reset g --to start", ""),
        ("topic trim t --before 1 -p 0", ""),
        ("group delete g", ""),
        ("acl allow ada --operation read --topic t", ""),
        ("acl allow ada --operation read --topic t", ""),
        ("acl remove ada --topic t", ""),
        ("topic delete --topic t", ""),
        ("user set ada", "hunter2\n"),
    ] {
        server.run_as(ADMIN, line, input).ok();
    }
    assert_eq!(server.run_as(("ada", ADMIN.1), "topic create refused", "").status, Some(1));

    let log = server.stop(Signal::TERM).stderr;
    assert!(!log.contains(ADMIN.1), "{log}");
    let lines =
        Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let text = |line: &Value, field: &str| line[field].as_str().unwrap().to_owned();
    let fields = ["message", "resource", "before", "after"];
    let changes =
        Vec::from_iter(lines.iter().map(|line| fields.map(|field| text(line, field)).join("|")));
    let grant = "allow read to User:ada from *";
    assert_eq!(
        changes,
        [
            "change: created user|admin||SCRAM-SHA-256, SCRAM-SHA-512",
            "change: created topic|t||partitions=1, replicas=1, retention.ms=3600000",
            "change: altered topic configs|t|retention.ms=3600000|retention.ms=7200000",
            "change: added partitions|t|1|2",
            "change: set offsets|g|t-0=3|t-0=0",
            "change: deleted records|t-0|0|1",
            "change: deleted group|g|t-0=0, t-1=0|",
            &format!("change: created ACL|topic t (literal)||{grant}"),
            &format!("change: deleted ACL|topic t (literal)|{grant}|"),
            "change: deleted topic|t|partitions=2, replicas=1, retention.ms=7200000|",
            "change: created user|ada||SCRAM-SHA-256",
            "change: changed credentials|ada|SCRAM-SHA-256|SCRAM-SHA-256, SCRAM-SHA-512",
        ]
    );
    for line in &lines[1..] {
        assert_eq!([text(line, "principal"), text(line, "client_id")], ["User:admin", "chiplog"]);
        assert!(text(line, "address").starts_with("127.0.0.1:"));
    }
}

#[test]
fn the_record_has_every_offset_of_a_large_group() {
    let (mut server, topic) = (Server::start(), "t".repeat(200));
    server.run(&format!("topic create {topic} --partitions 50"), b"").ok();
    server.run(&format!("group reset g --topic {topic} --to start"), b"").ok();
    let log = server.stop(Signal::TERM).stderr;
    assert!((0..50).all(|index| log.contains(&format!("{topic}-{index}=0"))), "{log}");
}

#[test]
fn a_deleted_topics_records_can_be_saved_by_stopping_the_broker() {
    let mut server = Server::start();
    server.run("topic create brief --config file.delete.delay.ms=0", b"").ok();
    server.run("produce --topic t", b"precious\n").ok();
    assert_eq!(server.run("consume --topic t --from-beginning --to end", b"").ok(), b"precious\n");
    ["t", "brief"].into_iter().for_each(|t| _ = server.run(&format!("topic delete {t}"), b"").ok());
    let left = |server: &Server| {
        let paths = fs::read_dir(server.dir()).unwrap().map(|entry| entry.unwrap().path());
        Vec::from_iter(paths.filter(|path| path.is_dir()))
    };
    crate::cluster::until("the brief topic is gone", || left(&server).len() == 1);
    server.stop(Signal::TERM).ok();
    let segment = fs::read(left(&server)[0].join("00000000000000000000.log")).unwrap();
    assert!(segment.windows(8).any(|bytes| bytes == b"precious"));
    server.on_files("verify", &[]).ok();
    server.launch(|_| ());
    server.run("topic list", b"").ok();
    server.stop(Signal::TERM).ok();
    assert_eq!(left(&server).len(), 1, "a start begins the wait again");
    server.launch(|command| _ = command.arg("--set=log.segment.delete.delay.ms=0"));
    crate::cluster::until("the wait is over", || left(&server).is_empty());
}

#[test]
fn only_a_start_on_an_empty_directory_says_that_it_is_new() {
    let mut server = Server::start();
    assert!(server.stop(Signal::TERM).stderr.contains("new, empty data directory"));
    server.launch(|_| ());
    assert!(!server.stop(Signal::TERM).stderr.contains("new, empty"));
}
