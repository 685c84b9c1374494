//! Several data directories on one broker. `interop/` has clusters, Kafka's tools and real disks.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Ran, Server, chiplog, run};

/// A broker with the topics `first` and `second`, each in the directory of that name.
struct TwoDisks {
    server: Server,
    dirs: [PathBuf; 2],
}

impl TwoDisks {
    /// It begins with one directory.
    fn start() -> Self {
        let server = Server::on(TempDir::new().unwrap());
        let dirs = ["first", "second"].map(|name| server.dir.path().join(name));
        let mut node = Self { server, dirs };
        for (count, topic) in [(1, "first"), (2, "second")] {
            node.launch(count);
            node.server.run(&format!("produce {topic}"), b"old\n").ok();
            node.server.stop(Signal::TERM).ok();
        }
        node.launch(2);
        assert!(node.dirs[1].join("second-0").exists());
        node
    }

    fn serve(&self, count: usize) -> Command {
        let mut command = chiplog(&["serve", "--json", "--listen", &self.server.address]);
        self.dirs[..count].iter().for_each(|dir| _ = command.arg("--data-dir").arg(dir));
        command
    }

    fn launch(&mut self, count: usize) {
        self.server.spawn(&mut self.serve(count));
    }

    /// Leaves an empty directory, as a disk that is not mounted does.
    fn unmount(&self, place: usize) {
        fs::rename(&self.dirs[place], self.dirs[place].with_extension("away")).unwrap();
        fs::create_dir(&self.dirs[place]).unwrap();
    }

    fn mount(&self, place: usize) {
        // This fails unless the directory is still empty.
        fs::rename(self.dirs[place].with_extension("away"), &self.dirs[place]).unwrap();
    }

    fn read(&self, topic: &str) -> Vec<u8> {
        self.server.run(&format!("consume {topic} --to end"), b"").ok()
    }

    fn change_metadata(&self, topic: &str, mark: u32) {
        self.server.run(&format!("topic alter {topic} --config segment.bytes={mark}"), b"").ok();
    }

    fn has_change(&self, topic: &str, mark: u32) -> bool {
        let described = self.server.run(&format!("topic describe {topic} --json"), b"").json();
        described[0].to_string().contains(&format!("\"{mark}\""))
    }

    fn offline(&self) -> Vec<bool> {
        let dirs = self.server.run("disk list --json", b"").json();
        dirs.iter().map(|dir| dir["offline"] == true).collect()
    }

    fn drop_disk(&self, place: usize, flags: &[&str]) -> Ran {
        let mut command = chiplog(&["disk", "drop", "--json"]);
        run(
            command.arg(&self.dirs[place]).arg("--data-dir").arg(&self.dirs[1 - place]).args(flags),
            b"",
        )
    }
}

#[test]
fn a_directory_that_is_not_mounted_starts_no_partition_empty_and_takes_no_metadata_along() {
    for (place, lost, kept) in [(0, "first", "second"), (1, "second", "first")] {
        let mut node = TwoDisks::start();
        node.server.stop(Signal::KILL);
        node.unmount(place);
        node.launch(2);
        assert_eq!(node.offline(), [place == 0, place == 1]);
        assert_eq!(node.read(kept), b"old\n");
        assert!(!node.dirs[1 - place].join(format!("{lost}-0")).exists());
        node.server.run("topic create later", b"").fails(1, &[lost, "disk drop"]);
        node.server.run("produce later", b"new\n").fails(1, &["its log says why"]);
        node.change_metadata(kept, 1234567);

        assert!(node.server.stop(Signal::TERM).stderr.contains("no partition is created"));
        node.mount(place);
        node.launch(2);
        assert_eq!([lost, kept].map(|topic| node.read(topic)), [b"old\n", b"old\n"]);
        node.server.run("produce later", b"new\n").ok();

        // The directory that returned has caught up, so the other can be lost.
        node.server.stop(Signal::KILL);
        node.unmount(1 - place);
        node.launch(2);
        assert_eq!(node.server.run("topic list", b"").ok(), b"first\nlater\nsecond\n");
        assert!(node.has_change(kept, 1234567));
    }
}

#[test]
fn a_directory_that_is_left_out_is_offline_until_it_is_dropped() {
    let mut node = TwoDisks::start();
    node.drop_disk(1, &[]).fails(1, &["in use"]);
    node.server.stop(Signal::TERM).ok();
    assert_eq!(node.drop_disk(1, &["--dry-run"]).json()[0]["lost"][0], "second-0");
    node.launch(1);
    assert_eq!(node.offline(), [false, true]);
    assert!(!node.dirs[0].join("second-0").exists());

    node.server.stop(Signal::TERM).ok();
    assert_eq!(node.drop_disk(1, &[]).json()[0]["dropped"], true);
    node.drop_disk(1, &[]).fails(1, &["has no directory"]);
    run(&mut node.serve(2), b"").fails(1, &["second", "dropped"]);
    node.unmount(1);
    node.launch(2);
    assert_eq!(
        (node.offline(), node.read("first"), node.read("second")),
        (vec![false; 2], b"old\n".into(), vec![])
    );
}

#[test]
fn directories_that_were_each_used_alone_stop_the_start_until_one_is_chosen() {
    let mut node = TwoDisks::start();
    for (place, topic) in [(0, "second"), (1, "first")] {
        node.server.stop(Signal::TERM).ok();
        if place == 1 {
            node.mount(0);
        }
        node.unmount(place);
        node.launch(2);
        node.change_metadata(topic, 1234567);
    }
    node.server.stop(Signal::TERM).ok();
    node.mount(1);
    run(&mut node.serve(2), b"").fails(1, &["each used without the other", "chiplog.disks"]);
    fs::remove_file(node.dirs[0].join("chiplog.disks")).unwrap();
    node.launch(2);
    assert_eq!(["first", "second"].map(|topic| node.read(topic)), [b"old\n", b"old\n"]);
    assert_eq!(["first", "second"].map(|topic| node.has_change(topic, 1234567)), [false, true]);
}

#[test]
fn a_backup_of_two_directories_is_one_and_follows_a_move() {
    let (mut node, place) = (TwoDisks::start(), TempDir::new().unwrap());
    let (backup, dirs) = (place.path().join("backup"), node.dirs.clone());
    let back_up =
        |dirs: &[PathBuf]| run(chiplog(&["backup", "--json"]).args(dirs).arg(&backup), b"");
    for signal in [None, Some(Signal::KILL), Some(Signal::TERM), None] {
        node.server.run("produce first", b"more\n").ok();
        node.server.run("produce second", b"more\n").ok();
        let records = node.server.records();
        signal.map(|signal| node.server.stop(signal));
        back_up(&dirs[..1]).fails(1, &["second", "was not given"]);
        assert!(back_up(&dirs).json()[0]["kept"].is_null());
        assert_eq!(crate::backup::restore(backup.to_str().unwrap()).records(), records);
        signal.inspect(|_| node.launch(2));
    }
    node.server.run(&format!("disk move second-0 --to {}", dirs[0].display()), b"").ok();
    assert!(back_up(&dirs[..1]).json()[0]["kept"].is_null());
    assert_eq!(crate::backup::restore(backup.to_str().unwrap()).records(), node.server.records());
}

#[test]
fn the_backup_that_has_the_partitions_of_a_dropped_disk_is_kept() {
    for place in [0, 1] {
        let (mut node, backups) = (TwoDisks::start(), TempDir::new().unwrap());
        let (backup, records) = (backups.path().join("backup"), node.server.records());
        let back_up =
            |dirs: &[PathBuf]| run(chiplog(&["backup", "--json"]).args(dirs).arg(&backup), b"");
        node.server.stop(Signal::TERM).ok();
        back_up(&node.dirs).ok();
        node.drop_disk(place, &[]).ok();
        let report = back_up(&node.dirs[1 - place..][..1]).json();
        let kept = report[0]["kept"]["path"].as_str().unwrap();
        assert_eq!(crate::backup::restore(kept).records(), records);
    }
}

#[test]
fn verify_and_repair_go_through_each_directory() {
    let mut node = TwoDisks::start();
    node.server.stop(Signal::TERM).ok();
    let on_both = |command| run(chiplog(&[command]).args(&node.dirs), b"");
    on_both("verify").ok();
    let segment = node.dirs[1].join("second-0/00000000000000000000.log");
    let mut bytes = fs::read(&segment).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&segment, bytes).unwrap();
    on_both("verify").fails(1, &["fault"]);
    on_both("repair").ok();
    on_both("verify").ok();
}

#[test]
fn wrong_directories_are_refused_and_nothing_changes() {
    let (mut node, mut other) = (TwoDisks::start(), Server::start());
    node.server
        .run("disk move first-0 --to /nowhere", b"")
        .fails(1, &["no data directory", "/nowhere"]);
    let to = node.dirs[1].display();
    node.server
        .run(&format!("disk move first-9 --to {to}"), b"")
        .fails(1, &["first-9", "no replica"]);
    node.server.stop(Signal::TERM).ok();
    other.stop(Signal::TERM).ok();

    let with = |dir: PathBuf| run(node.serve(2).arg("--data-dir").arg(dir), b"");
    with(node.dirs[0].join(".")).fails(2, &["log.dirs", "twice"]);
    with(node.dirs[0].join("inner")).fails(2, &["log.dirs", "inside"]);
    with(other.dir().into()).fails(1, &["do not belong to the same node"]);
    other.launch(|_| ());
    node.launch(2);
    assert_eq!(["first", "second"].map(|topic| node.read(topic)), [b"old\n"; 2]);
}

#[test]
fn an_older_copy_of_one_directory_stops_the_start_until_the_operator_accepts_it() {
    for place in [0, 1] {
        let mut node = TwoDisks::start();
        let (dir, old) = (node.dirs[place].clone(), node.dirs[place].with_extension("old"));
        node.server.stop(Signal::TERM).ok();
        assert!(Command::new("cp").arg("-a").args([&dir, &old]).status().unwrap().success());
        node.launch(2);
        node.server.run("topic create later", b"").ok();
        node.server.stop(Signal::TERM).ok();
        fs::remove_dir_all(&dir).unwrap();
        fs::rename(&old, &dir).unwrap();

        run(&mut node.serve(2), b"").fails(1, &[dir.to_str().unwrap(), "is an older copy"]);
        run(chiplog(&["verify"]).args(&node.dirs), b"").fails(1, &["1 fault"]);
        fs::remove_file(dir.join("chiplog.disks")).unwrap();
        node.launch(2);
        assert_eq!(node.server.run("topic list", b"").ok(), b"first\nlater\nsecond\n");
    }
}

#[test]
fn a_directory_that_has_lost_its_list_of_homes_is_not_used_alone() {
    let (mut node, backup) = (TwoDisks::start(), TempDir::new().unwrap());
    node.server.stop(Signal::TERM).ok();
    fs::remove_file(node.dirs[0].join("chiplog.homes")).unwrap();
    let alone = run(&mut node.serve(1), b"");
    assert!(alone.status == Some(1) && alone.stderr.contains("chiplog.homes"), "{alone:?}");
    run(chiplog(&["backup"]).arg(&node.dirs[0]).arg(backup.path()), b"")
        .fails(1, &["chiplog.homes"]);
    node.launch(2);
    assert_eq!(node.read("second"), b"old\n");
}

#[test]
fn repair_takes_the_metadata_from_the_other_directory_and_verify_names_one_that_is_left_out() {
    let mut node = TwoDisks::start();
    node.server.stop(Signal::TERM).ok();
    let alone = run(chiplog(&["verify"]).arg(&node.dirs[0]), b"").ok();
    assert!(String::from_utf8(alone).unwrap().contains("second\" belongs to the same node"));
    for file in ["chiplog.consensus", "chiplog.homes", "chiplog.disks"] {
        fs::write(node.dirs[1].join(file), b"").unwrap();
        let on_both = |command: &[&str]| run(chiplog(command).args(&node.dirs), b"");
        on_both(&["repair", "--dry-run"]).ok();
        on_both(&["verify"]).fails(1, &["fault"]);
        on_both(&["repair"]).ok();
        on_both(&["verify"]).ok();
    }
    node.launch(1);
    assert_eq!(node.read("first"), b"old\n");
}
