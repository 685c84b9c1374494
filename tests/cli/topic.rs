//! `topic`.

use serde_json::{Value, json};

use crate::Server;

fn describe(server: &Server) -> Value {
    server.run("topic describe t --json", b"").json().remove(0)
}

#[test]
fn a_dry_run_changes_nothing() {
    let server = Server::start();
    for (command, listed) in [
        ("create t --dry-run", ""),
        ("create t", "t\n"),
        ("delete t --dry-run", "t\n"),
        ("delete t", ""),
    ] {
        server.run(&format!("topic {command}"), b"").ok();
        assert_eq!(server.run("topic list", b"").ok(), listed.as_bytes());
    }
    server.run("topic create a\x1b[2J", b"").fails(1, &["a\\u{1b}[2J"]);
}

#[test]
fn alter_warns_of_the_history_that_a_change_discards() {
    let server = Server::start();
    server.run("topic create t --config retention.ms=-1", b"").ok();
    server.run("produce t --format json", b"{\"value\": 1, \"timestamp\": 5}\n{\"value\": 2}").ok();
    let before = describe(&server);
    for (change, warning) in [
        ("--config cleanup.policy=compact", "all but the latest record of each key"),
        ("--config retention.ms=1h", "older than 1h will be deleted, which is up to 1 record now"),
        ("--unset retention.ms", "older than 7d "),
        ("--config retention.bytes=1KiB", "beyond 1.0 KiB"),
        ("--partitions 2", "another partition"),
    ] {
        let ran = server.run(&format!("topic alter t {change} --dry-run"), b"");
        assert!(
            ran.status == Some(0)
                && ran.stderr.starts_with("warning: ")
                && ran.stderr.contains(warning),
            "{ran:?}"
        );
    }
    server
        .run("topic alter t --partitions 2 --config segment.ms=0", b"")
        .fails(1, &["segment.ms", "from 1 to"]);
    server
        .run("topic alter t --partitions 1 --config segment.ms=5", b"")
        .fails(1, &["can only get more"]);
    server.run("topic alter t --unset retention.m", b"").fails(1, &["did you mean retention.ms"]);
    assert_eq!(describe(&server), before);
    assert_eq!(
        server.run("topic alter t --config segment.ms=1d", b"").stderr,
        "Altered t: segment.ms=86400000.\n"
    );
}

#[test]
fn describe_shows_sizes_and_the_worst_case() {
    let server = Server::start();
    server.run("topic create t --partitions 3 --config segment.bytes=1MiB", b"").ok();
    server.run("produce t --partition 1", b"x").ok();
    let described = describe(&server);
    assert_eq!(
        json!([
            described["bytes"],
            described["partitions"][1]["bytes"],
            described["worst_case_bytes"]
        ]),
        json!([69, 69, null])
    );
    server.run("topic alter t --config retention.bytes=2MiB", b"").ok();
    assert_eq!(describe(&server)["worst_case_bytes"], 9 << 20);
    assert!(
        String::from_utf8(server.run("topic describe t", b"").ok())
            .unwrap()
            .contains("at worst 9.0 MiB")
    );

    // A segment from before the limits were lowered stays until retention.bytes has followed it.
    server.run("produce t --partition 1", &[b'x'; 5000]).ok();
    server.run("topic alter t --config retention.bytes=100 --config segment.bytes=1KiB", b"").ok();
    let described = describe(&server);
    assert_eq!(
        described["worst_case_bytes"],
        described["bytes"].as_u64().unwrap() + 100 + 2 * 1124
    );
}

#[test]
fn describe_says_why_each_of_many_segments_is_kept() {
    let server = Server::start();
    server.run("topic create t --partitions 2 --config segment.bytes=1KiB", b"").ok();
    let lines = format!("{:600}\n", "").repeat(300);
    server.run("produce t --partition 1 --batch-size 700", lines.as_bytes()).ok();
    let kept = server.run("topic describe t --why -p 1 --json", b"").json();
    assert!(kept.iter().map(|segment| segment["base"].as_u64().unwrap()).eq(0..300));
    assert_eq!(kept[0]["topic"], "t");
    assert!(kept[0]["why"].as_str().unwrap().contains("old; is deleted on"));
    assert!(kept[299]["why"].as_str().unwrap().starts_with("active segment"));
    server.run("topic describe t --why -p 2", b"").fails(1, &["partition 2"]);
}

#[test]
fn trim_does_all_that_was_asked_or_nothing() {
    let server = Server::start();
    server.run("topic create t --partitions 2", b"").ok();
    server.run("produce t -p 0", b"a\nb\nc").ok();
    server.run("produce t -p 1", b"d").ok();
    server.run("topic trim t --before 2", b"").fails(1, &["partition 1", "nothing was deleted"]);
    assert!(
        server
            .run("topic trim t --before end --dry-run", b"")
            .stderr
            .contains("would delete 4 records")
    );
    assert_eq!(server.run("topic trim t --before 2 -p 0 --json", b"").json()[0]["start"], 2);
    assert_eq!(server.run("consume t --to end", b"").ok(), b"c\nd\n");
    server.run("topic alter t --config cleanup.policy=compact", b"").ok();
    server.run("topic trim t --before end --dry-run", b"").fails(1, &["compact,delete"]);
}
