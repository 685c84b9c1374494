//! Directories that released versions wrote, which must open whole for good, and files of later
//! versions, which must be left alone. `interop/specimens` adds those of a release.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use chiplog_record::crc32c;
use rustix::process::Signal;
use serde_json::Value;

use crate::cluster::Cluster;
use crate::restore::Bucket;
use crate::{Ran, Server, adopt, chiplog, run, unpack};

/// The directories are older than the usual limit on a group's offsets, and have access rules.
const SETTINGS: [&str; 4] = [
    "log.retention.ms=-1",
    "offsets.retention.minutes=2147483647",
    "authorizer.class.name=StandardAuthorizer",
    "super.users=User:ANONYMOUS",
];

fn listed(directory: &str) -> Vec<PathBuf> {
    let all = Path::new(env!("CARGO_MANIFEST_DIR")).join(directory).read_dir().unwrap();
    all.map(|entry| entry.unwrap().path()).collect()
}

fn releases() -> Vec<PathBuf> {
    let mut all = listed("tests/specimens");
    all.retain(|path| !path.ends_with("buckets"));
    all.sort();
    assert!(all[0].ends_with("0.1.0"));
    all
}

/// Each node's directory is named after its id.
fn single(archive: &Path) -> Server {
    Server::on_unpacked(archive, "1")
}

fn launch(server: &mut Server) {
    server.launch(|command| _ = command.args(SETTINGS.map(|setting| format!("--set={setting}"))));
}

/// The file has commands, each with a line that it printed. Later versions may print more fields.
fn check_answers(file: &Path, ask: impl Fn(&str) -> Ran) {
    let (text, mut expected) = (fs::read_to_string(file).unwrap(), BTreeMap::<_, Vec<_>>::new());
    for (command, answer) in text.lines().map(|line| line.split_once('\t').unwrap()) {
        expected.entry(command).or_default().push(serde_json::from_str::<Value>(answer).unwrap());
    }
    assert!(expected.len() >= 9, "{file:?}");
    for (command, answers) in expected {
        let found = ask(&format!("{command} --json")).json();
        assert_eq!(found.len(), answers.len(), "{file:?}: {command}: {found:?}");
        for answer in answers {
            assert!(found.iter().any(|found| has(found, &answer)), "{answer} not in {found:?}");
        }
    }
    let configs = |topic| ask(&format!("topic describe {topic} --json")).json().remove(0);
    assert_eq!(configs("orders")["configs"]["max.message.bytes"], "5000");
    assert_eq!(configs("again")["configs"]["durability"], "cached");
}

fn has(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, part)| has(&whole[name], part)),
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(a, b)| has(a, b))
        }
        _ => whole == part,
    }
}

#[test]
fn a_stopped_broker_a_killed_one_and_a_backup_open_whole() {
    for (release, state) in
        releases().iter().flat_map(|r| ["clean", "killed", "backup"].map(|s| (r, s)))
    {
        let mut server = single(&release.join(state));
        server.on_files("verify", &[]).ok();
        launch(&mut server);
        check_answers(&release.join("single.txt"), |line| server.run(line, b""));
        server.run("produce orders", b"one more\n").ok();
        assert_eq!(server.stop(Signal::TERM).status, Some(0));
        server.on_files("verify", &[]).ok();

        server.launch(|command| {
            command.args(["--set=listeners=SASL_PLAINTEXT://:0", "--set=log.retention.ms=-1"]);
            command.arg("--set=authorizer.class.name=StandardAuthorizer");
        });
        server.run_as(("ada", "ada's password"), "produce orders", "and another\n").ok();
    }
}

#[test]
fn three_killed_nodes_open_whole() {
    for release in releases() {
        let mut cluster = Cluster::new(3);
        unpack(&release.join("cluster"), cluster.dir.path());
        cluster.settings.extend(SETTINGS.into_iter().chain(["cluster.secret=shared"]));
        (1..=3).for_each(|node| cluster.launch(node));
        cluster.wait_until_healthy();
        check_answers(&release.join("cluster.txt"), |line| cluster.run(line, ""));
    }
}

#[test]
fn a_bucket_is_restored_whole() {
    let releases = listed("tests/specimens/buckets");
    assert!(!releases.is_empty());
    for release in releases {
        let (bucket, mut server) = (Bucket::new(), Server::on(tempfile::tempdir().unwrap()));
        unpack(&release.join("bucket"), bucket.0.path());
        let url = format!("{}/1", bucket.url());
        run(&mut chiplog(&["restore", "--bucket", &url, "--data-dir", server.dir()]), b"").ok();
        server.launch(|command| {
            command.args(SETTINGS.map(|it| format!("--set={it}"))).args(["--bucket", &url]);
        });
        check_answers(&release.join("bucket.txt"), |line| server.run(line, b""));
    }
}

#[test]
fn a_directory_that_was_adopted_and_never_served_opens_whole() {
    for release in releases() {
        let mut server = Server::of_kafka("kraft-clean");
        fs::copy(release.join("chiplog.adoption"), server.path("chiplog.adoption")).unwrap();
        launch(&mut server);
        assert_eq!(server.records().len(), adopt::expected("kraft").len());
        assert_eq!(server.billing(), [10, 11, 12]);
    }
}

/// Raises the version of each envelope in a file, as `docs/storage-format.md` lays them out.
fn make_later(path: &Path) -> Vec<u8> {
    let mut bytes = fs::read(path).unwrap();
    let is_journal = path.to_str().unwrap().contains("chiplog.journal");
    let length = u32::from_be_bytes(bytes[16..20].try_into().unwrap()) as usize;
    let size = if is_journal { 32 } else { 20 + length };
    for at in [0, size.next_multiple_of(4096)] {
        bytes[at + 12..at + 16].copy_from_slice(&1000u32.to_be_bytes());
        let crc = crc32c(&bytes[at + 12..at + size]);
        bytes[at + 8..at + 12].copy_from_slice(&crc.to_be_bytes());
    }
    fs::write(path, &bytes).unwrap();
    bytes
}

#[test]
fn a_later_format_is_refused_and_not_taken_for_damage() {
    let release = &releases()[0];
    let names = ["ends", "journal.0", "consensus", "metadata", "backup", "adoption"];
    // A node of a cluster would replace damaged metadata.
    let peers =
        format!("1={},2={}", crate::cluster::free_address(), crate::cluster::free_address());
    let node = ["--node-id", "1", "--cluster", &peers];
    for (name, flags) in names.iter().flat_map(|name| [(name, &[][..]), (name, &node[..])]) {
        let server = match *name {
            "adoption" => Server::of_kafka("kraft-clean"),
            "backup" => single(&release.join("backup")),
            "journal.0" => single(&release.join("killed")),
            _ => single(&release.join("clean")),
        };
        let path = server.path(&format!("chiplog.{name}"));
        if *name == "adoption" {
            fs::copy(release.join("chiplog.adoption"), &path).unwrap();
        }
        let later = make_later(&path);
        // After a longer stop, the broker would log that too.
        let ends = fs::File::open(server.path("chiplog.ends"));
        ends.iter().for_each(|ends| ends.set_modified(std::time::SystemTime::now()).unwrap());
        let mut serve = chiplog(&["serve", "--listen", "127.0.0.1:0", "--data-dir", server.dir()]);
        run(serve.args(flags), b"").fails(1, &[name, "has format 1000", "or a later one"]);
        server.on_files("repair", &[]);
        assert!(fs::read(&path).unwrap() == later, "{name}");
    }
}
