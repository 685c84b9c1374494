//! `chiplog backup`. The engine's tests have the files, and `interop/` has transactions.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Server, chiplog, run};

/// A running broker on a copy of `backup`, which must be without fault.
pub fn restore(backup: &str) -> Server {
    run(&mut chiplog(&["verify", backup]), b"").ok();
    let mut server = Server::on(TempDir::new().unwrap());
    let copied = Command::new("cp").args(["-Rp", &format!("{backup}/."), server.dir()]).status();
    assert!(copied.unwrap().success());
    server.launch(|_| ());
    server
}

#[test]
fn a_backup_has_topics_configs_records_and_positions_however_the_broker_stands() {
    let (mut server, place) = (Server::start(), TempDir::new().unwrap());
    let backup = place.path().join("a/b").to_str().unwrap().to_owned();
    server.run("topic create gone", b"").ok();
    server.run("topic create t --config retention.ms=9999999", b"").ok();
    for (round, signal) in
        [None, Some(Signal::KILL), Some(Signal::TERM), None].into_iter().enumerate()
    {
        server.run("produce t", b"read\n").ok();
        server.run("consume t --group g --to end", b"").ok();
        server.run("produce t", format!("{round}\n").as_bytes()).ok();
        let (records, topics) = (server.records(), server.run("topic list", b"").ok());
        signal.map(|signal| server.stop(signal));
        server.on_files("backup", &[&backup]).ok();

        let restored = restore(&backup);
        assert_eq!((restored.records(), restored.run("topic list", b"").ok()), (records, topics));
        assert_eq!(
            restored.run("consume t --group g --to end", b"").ok(),
            format!("{round}\n").as_bytes()
        );
        assert!(
            restored.run("topic describe t --json", b"").json()[0].to_string().contains("9999999")
        );
        restored.run("produce t", b"more\n").ok();
        signal.inspect(|_| server.launch(|_| ()));
        server.run("topic delete gone", b"");
    }
    assert!(!place.path().join("a/b/gone-0").exists());
    assert_eq!(place.path().join("a").read_dir().unwrap().count(), 1);
}

#[test]
fn a_backup_that_is_killed_at_any_moment_leaves_a_whole_one() {
    let (server, place) = (Server::start(), TempDir::new().unwrap());
    let backup = place.path().join("b").to_str().unwrap().to_owned();
    server.run("topic create t --partitions 20 --config segment.bytes=20000", b"").ok();
    server.on_files("backup", &[&backup]).ok();
    let (mut counts, lines) =
        (vec![0], String::from_iter((0..500).map(|n| format!("{n}:{n:0200}\n"))));
    for reached in ["t-0", "t-9", "meta.properties", "chiplog.backup"] {
        server.run("produce t --key-separator :", lines.as_bytes()).ok();
        counts.push(500 * counts.len());
        let mut child = chiplog(&["backup", server.dir(), &backup]).spawn().unwrap();
        let sign = place.path().join("b.chiplog-partial").join(reached);
        while !sign.exists() && child.try_wait().unwrap().is_none() {}
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(counts.contains(&restore(&backup).records().len()));
        let _ = fs::remove_dir_all(sign.parent().unwrap());
    }
    server.on_files("backup", &[&backup]).ok();
    assert_eq!(restore(&backup).records(), server.records());
}

#[test]
fn a_place_that_is_not_for_a_backup_is_left_alone() {
    let (server, place) = (Server::start(), TempDir::new().unwrap());
    let (path, kafka) = (place.path().to_str().unwrap(), Server::of_kafka("kraft-clean"));
    server.on_files("backup", &[&format!("{path}/new"), "--dry-run"]).ok();
    kafka.on_files("backup", &[path]).fails(1, &["last used by Kafka"]);
    kafka.on_files("adopt", &[]).ok();
    kafka.on_files("backup", &[path]).fails(1, &["is still Kafka's directory"]);
    assert_eq!(place.path().read_dir().unwrap().count(), 0);
    server
        .on_files("backup", &[&format!("{}/inside", server.dir())])
        .fails(1, &["must lie outside"]);
    let above = server.dir.path().parent().unwrap().to_str().unwrap();
    server.on_files("backup", &[above, "--dry-run"]).fails(1, &["must lie outside"]);
    fs::write(place.path().join("precious"), "x").unwrap();
    server.on_files("backup", &[path]).fails(1, &["is not empty, and is not a backup"]);
    assert_eq!(place.path().read_dir().unwrap().count(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_broker_is_reached_in_a_directory_whose_path_is_too_long_for_a_socket() {
    let mut server = Server::on(TempDir::with_prefix("long".repeat(40)).unwrap());
    let place = TempDir::new().unwrap();
    server.launch(|_| ());
    server.on_files("backup", &[place.path().to_str().unwrap()]).ok();
    server.stop(Signal::TERM).ok();
    assert!(!server.path("chiplog.socket").exists());
}

#[test]
fn a_fresh_volume_takes_a_backup_and_an_update_names_the_topics_that_it_drops() {
    let (server, volume) = (Server::start(), TempDir::new().unwrap());
    fs::create_dir(volume.path().join("lost+found")).unwrap();
    let back_up = |more: &[&str]| {
        server.on_files("backup", &[&[volume.path().to_str().unwrap()], more].concat())
    };
    for topic in ["kept", "gone", "again"] {
        server.run(&format!("produce {topic}"), b"x\n").ok();
    }
    back_up(&[]).ok();
    for line in ["topic delete gone", "topic delete again", "topic create again"] {
        server.run(line, b"").ok();
    }
    let warned = String::from_utf8(back_up(&["--dry-run"]).ok()).unwrap();
    assert!(warned.contains("Would drop the topic gone"), "{warned}");
    let report = back_up(&["--json"]).json().remove(0);
    assert_eq!(report["dropped_topics"], serde_json::json!(["again", "gone"]));
    assert_eq!(restore(report["path"].as_str().unwrap()).records(), server.records());
    assert!(volume.path().join("lost+found").is_dir());
}
