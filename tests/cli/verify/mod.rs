//! `verify` and `repair`.

mod serving;

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::{Ran, Server, chiplog, run};

const SEGMENT: &str = "t-0/00000000000000000000.log";

impl Server {
    /// Three batches of 69 bytes.
    fn with_abc() -> Self {
        let server = Self::start();
        ["a", "b", "c"].iter().for_each(|value| _ = server.run("produce t", value.as_bytes()).ok());
        server
    }
}

#[test]
fn damage_is_named_and_repair_says_which_offsets_are_gone() {
    let mut server = Server::with_abc();
    assert_eq!(
        server.on_files("verify", &[]).ok(),
        b"Checked 207 B in 1 segment of 1 partition: no damage.\n"
    );
    server.on_files("repair", &[]).fails(1, &["in use", "stop the process"]);
    server.stop(Signal::TERM);
    assert_eq!(server.on_files("repair", &[]).ok(), b"Nothing needs repair.\n");

    let path = server.dir.path().join(SEGMENT);
    let mut bytes = fs::read(&path).unwrap();
    bytes[69 + 67] ^= 1;
    fs::write(&path, &bytes).unwrap();
    let verified = server.on_files("verify", &["--json"]);
    verified.fails(1, &["1 fault", "chiplog repair"]);
    let found = Ran { status: Some(0), ..verified }.json().remove(0);
    assert_eq!(
        json!([found["file"], found["position"], found["offsets"]]),
        json!([path, 69, {"first": 1, "last": 1}])
    );

    let planned = String::from_utf8(server.on_files("repair", &["--dry-run"]).ok()).unwrap();
    assert!(planned.contains("gone: offset 1") && fs::read(&path).unwrap() == bytes, "{planned}");
    let change = server.on_files("repair", &["--json"]).json().remove(0);
    assert_eq!(change["lost"], json!({"first": 1, "last": 1}));
    assert_eq!(fs::read(change["kept_in"].as_str().unwrap()).unwrap(), bytes[69..138]);
    server.on_files("verify", &[]).ok();

    server.launch(|_| ());
    server.run("produce t", b"d").ok();
    let records = server.run("consume t --to end --json", b"").json();
    assert_eq!(
        records.iter().map(|r| json!([r["offset"], r["value"]])).collect::<Vec<_>>(),
        [json!([0, "a"]), json!([2, "c"]), json!([3, "d"])]
    );
}

#[test]
fn after_a_crash_the_file_commands_read_through_the_journal() {
    let mut server = Server::with_abc();
    server.stop(Signal::KILL);
    // As a power cut may leave it.
    let path = server.dir.path().join(SEGMENT);
    let kept = fs::read(&path).unwrap().len() as u64 - 10;
    fs::File::options().write(true).open(&path).unwrap().set_len(kept).unwrap();

    let lines = server.on_files("verify", &["--json"]).json();
    assert_eq!(
        json!([lines[0]["kind"], lines[0]["position"], lines[1]["batches"]]),
        json!(["note", kept, 3])
    );
    assert_eq!(run(chiplog(&["dump", "--json"]).arg(&path), b"").json().len(), 3);
    assert_eq!(run(chiplog(&["verify", "--json"]).arg(path.parent().unwrap()), b"").json(), lines);
    assert_eq!(path.metadata().unwrap().len(), kept);
}

#[test]
fn what_cannot_be_repaired_is_said_to_be_so_and_is_left() {
    let mut server = Server::with_abc();
    server.stop(Signal::TERM);
    let path = server.dir.path().join("chiplog.consensus");
    fs::write(&path, "neither copy").unwrap();
    for flags in [&["--dry-run"][..], &[]] {
        server.on_files("repair", flags).fails(1, &["1 fault cannot be repaired"]);
    }
    assert_eq!(fs::read(path).unwrap(), b"neither copy");
}

#[test]
fn repair_takes_a_relative_path_and_does_without_the_table_of_ends() {
    let mut server = Server::with_abc();
    server.stop(Signal::TERM);
    fs::write(server.dir.path().join("chiplog.ends"), "neither copy").unwrap();
    let (parent, name) =
        (server.dir.path().parent().unwrap(), server.dir.path().file_name().unwrap());
    run(chiplog(&["repair"]).arg(name).current_dir(parent), b"").ok();
    server.on_files("verify", &[]).ok();
}

#[test]
fn what_is_no_data_directory_is_refused() {
    let dir = tempfile::TempDir::new().unwrap();
    for command in ["verify", "repair"] {
        run(chiplog(&[command]).arg(dir.path()), b"").fails(1, &["neither a data directory"]);
        run(chiplog(&[command]).arg(dir.path().join("none")), b"").fails(1, &["none", "No such"]);
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}
