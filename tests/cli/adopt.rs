//! `chiplog adopt`, on directories that Kafka 3.9 wrote. `interop/` has Kafka itself.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{Ran, Server, chiplog, run};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/log/tests/fixtures").join(name)
}

impl Server {
    /// One on a directory of Kafka's.
    pub fn of_kafka(archive: &str) -> Self {
        Self::on_unpacked(&fixture(archive), archive)
    }

    pub fn adopt_and_launch(&mut self) {
        self.on_files("adopt", &[]).ok();
        self.launch(|_| ());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// All that is committed, in order.
    pub fn records(&self) -> Vec<Value> {
        let topics = String::from_utf8(self.run("topic list", b"").ok()).unwrap();
        let read =
            |topic| self.run(&format!("consume {topic} --to end --committed --json"), b"").json();
        let mut all =
            Vec::from_iter(topics.lines().filter(|t| !t.starts_with("__")).flat_map(read));
        all.sort_by_key(|r| {
            (r["topic"].to_string(), r["partition"].as_u64(), r["offset"].as_u64())
        });
        all
    }

    /// Where group `billing` goes on in each partition.
    pub fn billing(&self) -> Vec<u64> {
        let read = self.run("consume orders --group billing --to end --json", b"").json();
        let first = |index: u64| read.iter().find(|record| record["partition"] == index);
        (0..3).filter_map(first).map(|record| record["offset"].as_u64().unwrap()).collect()
    }

    /// Every file, with what it holds.
    pub fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let list = |dir: &Path| {
            Vec::from_iter(dir.read_dir().into_iter().flatten().map(|e| e.unwrap().path()))
        };
        let all =
            list(self.dir.path()).into_iter().flat_map(|path| [list(&path), vec![path]].concat());
        all.map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
    }

    fn serve_once(&self) -> Ran {
        run(&mut chiplog(&["serve", "--listen", "127.0.0.1:0", "--data-dir", self.dir()]), b"")
    }
}

pub fn expected(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(fixture(&format!("{name}.expected.jsonl"))).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_archive_serves_exactly_its_records_from_the_same_segments() {
    let archives = [
        ("kraft-clean", "kraft"),
        ("kraft-killed", "kraft"),
        ("zookeeper-legacy", "zookeeper-legacy"),
    ];
    for (archive, records) in archives {
        let mut server = Server::of_kafka(archive);
        let before = server.contents();
        server.serve_once().fails(1, &["`chiplog adopt`"]);
        server.on_files("adopt", &["--dry-run"]).ok();
        assert!(server.contents() == before);
        server.on_files("adopt", &[]).ok();
        let mut adopted = server.contents();
        assert!(adopted.remove(&server.path("chiplog.adoption")).is_some() && adopted == before);

        server.on_files("adopt", &[]).ok();
        // These would delete all of it.
        let harsh =
            ["log.retention.ms=1", "log.retention.bytes=0", "log.retention.check.interval.ms=1"];
        server.launch(|command| _ = command.args(harsh.map(|setting| format!("--set={setting}"))));
        assert_eq!(server.records(), expected(records), "{archive}");
        server.on_files("adopt", &[]).fails(1, &["in use", "nothing was changed"]);
        server.stop(Signal::KILL);
        assert!(
            server.on_files("adopt", &[]).ok().ends_with(b"is already a chiplog data directory.\n")
        );
        let now = server.contents();
        let mut segments =
            before.iter().filter(|(path, _)| path.extension() == Some("log".as_ref()));
        assert!(segments.all(|(path, bytes)| now[path] == *bytes), "{archive}");

        server.launch(|_| ());
        assert_eq!(server.records(), expected(records), "{archive}");
        assert!(records != "kraft" || server.billing() == [10, 11, 12]);
        server.stop(Signal::TERM).ok();
        server.on_files("verify", &[]).ok();
    }
}

#[test]
fn what_kafka_left_half_done_is_finished_or_left_alone() {
    let mut server = Server::of_kafka("kraft-killed");
    let named = |fate| server.path(&format!("orders-0.{}-{fate}", "a".repeat(32)));
    let [deleted, future, stray] = ["delete", "future", "stray"].map(named);
    for dir in [&deleted, &future, &stray, &server.path("unknown-0")] {
        fs::create_dir(dir).unwrap();
        fs::write(dir.join("00000000000000000000.log"), []).unwrap();
    }
    for extension in ["log", "index", "timeindex"] {
        let file = server.path(&format!("profiles-0/00000000000000000221.{extension}"));
        fs::rename(&file, file.with_added_extension("swap")).unwrap();
        fs::write(file, "what the swap replaces").unwrap();
    }
    fs::remove_file(server.path("stamped-0/partition.metadata")).unwrap();
    fs::remove_file(server.path("cleaner-offset-checkpoint")).unwrap();

    let notes = server.on_files("adopt", &["--json"]).json()[0]["notes"].to_string();
    assert!(
        ["deleting", "-future", "-stray", "unknown-0"].iter().all(|w| notes.contains(w)),
        "{notes}"
    );
    server.launch(|command| _ = command.arg("--set=log.segment.delete.delay.ms=0"));
    assert_eq!(server.records(), expected("kraft"));
    crate::cluster::until("the deletion is finished", || !deleted.exists());
    server.stop(Signal::TERM).ok();
    assert!(future.exists() && stray.exists());
    assert!(server.contents().keys().any(|path| path.to_string_lossy().contains("/unknown-0.")));
    server.on_files("verify", &[]).ok();
}

#[test]
fn partitions_that_are_not_here_are_done_without_only_on_request() {
    for (archive, reason) in
        [("kraft-clean", "another log directory"), ("zookeeper-legacy", "other brokers")]
    {
        let mut server = Server::of_kafka(archive);
        let (topic, gone) =
            if archive == "kraft-clean" { ("orders", "orders-0") } else { ("v0", "v0-0") };
        let elsewhere = if archive == "kraft-clean" { "elsewhere" } else { "v0-1" };
        fs::rename(server.path(gone), server.path(elsewhere)).unwrap();
        let before = server.contents();
        server.on_files("adopt", &[]).fails(1, &[gone, reason, "--take-what-is-here"]);
        assert!(server.contents() == before);

        let report = server.on_files("adopt", &["--take-what-is-here", "--json"]).json().remove(0);
        assert!(report["not_carried_over"].to_string().contains(gone));
        server.launch(|_| ());
        let records = server.records();
        let count = |index: u64| {
            records.iter().filter(|r| r["topic"] == topic && r["partition"] == index).count()
        };
        assert!(count(0) == 0 && count(1) > 0);
    }
}

#[test]
fn users_and_rules_in_zookeeper_are_not_dropped_without_a_word() {
    let server = Server::of_kafka("zookeeper-legacy");
    let file = tempfile::NamedTempFile::new().unwrap();
    let config = ["--config", file.path().to_str().unwrap()];
    for settings in ["authorizer.class.name=x", "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512"] {
        fs::write(&file, settings).unwrap();
        server.on_files("adopt", &config).fails(1, &["--drop-access-control"]);
    }
    fs::write(&file, "listeners=IN://:1\nlistener.security.protocol.map=IN:PLAINTEXT,SSL:SSL\nlog.retention.hours=1").unwrap();
    // A topic may have had a longer retention in ZooKeeper.
    let report = server.on_files("adopt", &[config[0], config[1], "--json"]).json().remove(0);
    assert_eq!(
        report["topics"][1]["configs"],
        json!({"retention.bytes": "-1", "retention.ms": "-1"})
    );
}

#[test]
fn a_kafka_that_has_run_since_is_noticed_before_and_after_the_first_start() {
    let mut server = Server::of_kafka("kraft-clean");
    let (marker, metadata) =
        (server.path(".kafka_cleanshutdown"), server.path("__cluster_metadata-0"));
    server.on_files("adopt", &[]).ok();
    fs::remove_file(&marker).unwrap();
    server.serve_once().fails(1, &["Kafka has run", "`chiplog adopt` again"]);
    server.adopt_and_launch();
    server.run("produce stamped", b"under chiplog\n").ok();
    let records = server.records();
    server.stop(Signal::KILL);

    fs::write(metadata.join("00000000000000099999.log"), []).unwrap();
    server.serve_once().fails(1, &["since chiplog served it"]);
    server.adopt_and_launch();
    assert_eq!(server.records(), records);
    server.stop(Signal::TERM).ok();
    fs::remove_dir_all(metadata).unwrap();
    server.launch(|_| ());
    assert_eq!(server.records(), records);
}

#[test]
fn records_that_the_metadata_has_forgotten_are_set_aside_only_on_request() {
    let server = Server::of_kafka("kraft-clean");
    fs::write(server.path("__cluster_metadata-0/00000000000000000000.log"), []).unwrap();
    server.on_files("adopt", &[]).fails(1, &["does not know", "lost its end"]);
    let report = server.on_files("adopt", &["--take-what-is-here", "--json"]).json().remove(0);
    assert!(report["not_carried_over"].to_string().contains("orders-2"));
}

#[test]
fn the_settings_of_another_broker_are_refused() {
    let (server, file) = (Server::of_kafka("kraft-clean"), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, "node.id=77").unwrap();
    server.on_files("adopt", &["--config", file.path().to_str().unwrap()]).fails(1, &["node 77"]);
}

#[test]
fn a_directory_from_before_cluster_ids_gets_one_and_keeps_it() {
    let (mut usual, mut old) =
        (Server::of_kafka("zookeeper-legacy"), Server::of_kafka("zookeeper-legacy"));
    fs::write(old.path("meta.properties"), "version=0\nbroker.id=1\n").unwrap();
    usual.adopt_and_launch();
    old.adopt_and_launch();
    let status = |server: &Server| server.run("cluster status --json", b"").json().remove(0);
    let first = status(&old)["cluster_id"].take();
    assert_eq!(first.as_str().unwrap().len(), 22);
    old.stop(Signal::KILL);
    old.launch(|_| ());
    assert_eq!((status(&old)["cluster_id"].take(), old.records()), (first, usual.records()));
}
