//! `chiplog restore`.

use std::fs;

use tempfile::TempDir;

use super::Bucket;
use crate::cluster::until;
use crate::{Server, chiplog, run};

/// A bucket whose broker has stopped twice, and the times of those two points.
fn with_two_points() -> (Bucket, [String; 2]) {
    let bucket = Bucket::new();
    let mut server = bucket.serve();
    server.run("produce t", b"first\n").ok();
    let first = bucket.stop(&mut server);
    bucket.launch(&mut server);
    server.run("produce t", b"second\n").ok();
    let second = bucket.stop(&mut server);
    (bucket, [first, second])
}

#[test]
fn all_that_a_stopped_broker_had_comes_back_and_can_be_lost_again() {
    let bucket = Bucket::new();
    let mut server = bucket.serve();
    server.run("topic create orders -p 3 -c max.message.bytes=5000", b"").ok();
    server.run("topic create profiles -c cleanup.policy=compact", b"").ok();
    server.run("user set ada", b"ada's password\n").ok();
    for round in 0..3 {
        let lines = String::from_iter((0..30).map(|n| format!("{n}:{n} in round {round}\n")));
        server.run("produce orders --key-separator :", lines.as_bytes()).ok();
        server.run("produce profiles --key-separator :", lines.as_bytes()).ok();
        server.run("consume orders --group billing --to end", b"").ok();
        server.run("produce orders", b"unread\n").ok();
        let (records, users) = (server.records(), server.run("user list", b"").ok());
        bucket.stop(&mut server);

        server = bucket.restored(&[]);
        assert_eq!((server.records(), server.run("user list", b"").ok()), (records, users));
        assert_eq!(server.run("consume orders --group billing --to end", b"").ok(), b"unread\n");
        let described = server.run("topic describe orders --json", b"").json().remove(0);
        assert_eq!(described["configs"]["max.message.bytes"], "5000");
    }
}

#[test]
fn a_topic_that_is_kept_out_of_the_bucket_comes_back_empty_and_is_named() {
    let bucket = Bucket::new();
    let mut server = bucket.serve();
    server.run("topic create private -c remote.storage.enable=false", b"").ok();
    server.run("produce private", b"stays on the disk\n").ok();
    server.run("consume private --group g --to end", b"").ok();
    bucket.stop(&mut server);
    assert!(!bucket.has("stays on the disk"));

    let place = TempDir::new().unwrap();
    let ran = bucket.restore(&["--dry-run", "--data-dir", place.path().to_str().unwrap()]);
    assert!(ran.stderr.contains("remote.storage.enable=false: private"), "{ran:?}");
    assert_eq!(place.path().read_dir().unwrap().count(), 0);
    let restored = bucket.restored(&[]);
    assert_eq!(restored.values("private"), "");
    restored.run("produce private", b"new\n").ok();
    assert_eq!(restored.run("consume private --group g --to end", b"").ok(), b"new\n");
}

#[test]
fn an_earlier_point_can_be_chosen_and_a_later_one_is_still_there_afterwards() {
    let (bucket, [first, second]) = with_two_points();
    let mut early = bucket.restored(&["--at", &first]);
    early.run("produce t", b"other\n").ok();
    assert_eq!(early.values("t"), "first\nother\n");
    bucket.stop(&mut early);
    assert_eq!(bucket.restored(&["--at", &second]).values("t"), "first\nsecond\n");
}

#[test]
fn deletion_by_age_waits_for_the_operator() {
    let bucket = Bucket::new();
    let mut server = bucket.serve();
    server.run("produce t", b"old\n").ok();
    bucket.stop(&mut server);
    let mut server = Server::on(TempDir::new().unwrap());
    bucket.restore(&["--data-dir", server.dir()]).ok();
    server.launch(|command| {
        command.args(["--bucket", &bucket.url(), "--set=log.retention.check.interval.ms=20"]);
    });
    server.run("topic alter t -c retention.ms=1 --yes", b"").ok();
    // Deletion by size does not wait, and shows that retention has had its turn.
    server.run("topic create clock -c retention.bytes=0 -c segment.bytes=1024", b"").ok();
    (0..2).for_each(|_| _ = server.run("produce clock", &[b'x'; 900]).ok());
    until("retention has run", || {
        server.values_if_stable("clock").is_some_and(|it| it.len() < 1000)
    });
    assert_eq!(server.values("t"), "old\n");
    server.run("cluster resume-deletion", b"").ok();
    until("the record has expired", || {
        server.values_if_stable("t").is_some_and(|it| it.is_empty())
    });
}

#[test]
fn a_running_broker_is_replaced_only_by_force_and_then_leaves_the_bucket_alone() {
    let (bucket, _) = with_two_points();
    let mut old = bucket.restored(&[]);
    old.run("produce gone", b"x\n").ok();
    old.run("topic delete gone", b"").ok();
    let place = TempDir::new().unwrap();
    let ran = bucket.restore(&["--data-dir", place.path().to_str().unwrap()]);
    ran.fails(1, &["still seems to be running", "--force", "--drill"]);

    let mut new = bucket.restored(&["--force"]);
    new.run("produce t", b"of the new one\n").ok();
    bucket.stop(&mut new);
    old.run("produce t", b"of the old one\n").ok();
    bucket.stop(&mut old);
    assert_eq!(bucket.restored(&[]).values("t"), "first\nsecond\nof the new one\n");
}

#[test]
fn a_drill_serves_the_records_and_changes_no_object() {
    let (bucket, _) = with_two_points();
    let before = bucket.objects();
    let mut drill = bucket.restored(&["--drill"]);
    drill.run("produce t", b"rehearsed\n").ok();
    assert_eq!(drill.values("t"), "first\nsecond\nrehearsed\n");
    drill.run("topic delete t", b"").ok();
    drill.run("topic purge t", b"").fails(1, &["drill"]);
    bucket.stop(&mut drill);
    assert!(bucket.objects() == before);
}

#[test]
fn bad_input_is_named_with_the_nearest_good_point_and_changes_nothing() {
    let (bucket, [first, second]) = with_two_points();
    let place = TempDir::new().unwrap();
    let dir = place.path().join("new").to_str().unwrap().to_owned();
    let refuses = |flags: &[&str], words: &[&str]| {
        let before = bucket.objects();
        bucket.restore(&[&["--data-dir", &dir, "--force"], flags].concat()).fails(1, words);
        assert!(bucket.objects() == before && place.path().read_dir().unwrap().count() == 0);
    };
    refuses(&["--at", "2001-01-01T00:00Z"], &["2001-01-01", "before the window", "the oldest"]);
    refuses(&["--at", "2201-01-01T00:00Z"], &["2201-01-01", "in the future", &second]);
    Bucket::new().restore(&["--data-dir", &dir]).fails(1, &["no restore point", "prefix"]);

    let objects = bucket.objects();
    let pack = bucket.objects_with("second").remove(0);
    for object in [pack, bucket.objects_in("points").pop().unwrap()] {
        let name = object.file_name().unwrap().to_str().unwrap();
        fs::write(&object, Vec::from_iter(objects[&object].iter().map(|byte| byte ^ 1))).unwrap();
        refuses(&[], &[name, "damaged", "--at"]);
        if object.parent().unwrap().ends_with("packs") {
            fs::remove_file(&object).unwrap();
            refuses(&[], &[name, "missing", "--at"]);
        }
        assert_eq!(bucket.restored(&["--drill", "--at", &first]).values("t"), "first\n");
        fs::write(&object, &objects[&object]).unwrap();
    }

    fs::write(bucket.0.path().join("points/v2.anything"), "").unwrap();
    refuses(&[], &["v2.anything", "later format", &second]);
}

#[test]
fn what_is_left_after_a_loss_of_objects_is_restored_on_request() {
    let bucket = Bucket::new();
    let mut server = bucket.serve();
    for (topic, record) in [("holed", "in a hole"), ("holed", "behind it"), ("lost", "all of it")] {
        server.run(&format!("produce {topic}"), record.as_bytes()).ok();
        bucket.stop(&mut server);
        bucket.launch(&mut server);
    }
    server.run("produce intact", b"untouched\n").ok();
    bucket.stop(&mut server);
    for record in ["in a hole", "all of it"] {
        bucket.objects_with(record).iter().for_each(|pack| fs::remove_file(pack).unwrap());
    }

    let mut restored = Server::on(TempDir::new().unwrap());
    bucket.restore(&["-d", restored.dir()]).fails(1, &["is missing", "--accept-losses"]);
    let result = bucket.restore(&["-d", restored.dir(), "--accept-losses", "--json"]).json();
    let damaged = result[0]["findings"]["damaged_partitions"].as_array().unwrap();
    let mut damaged = Vec::from_iter(damaged.iter().map(|entry| entry[0].as_str().unwrap()));
    damaged.sort_unstable();
    assert_eq!(damaged, ["holed-0", "lost-0"]);
    bucket.launch(&mut restored);
    restored.run("topic trim holed --before 1", b"").ok();
    let values = ["holed", "lost", "intact"].map(|topic| restored.values(topic));
    assert_eq!(values, ["behind it\n", "", "untouched\n"]);
}

#[test]
fn a_running_broker_copies_again_what_the_bucket_has_lost() {
    let (bucket, mut server) = (Bucket::new(), Server::on(TempDir::new().unwrap()));
    bucket.launch_in_haste(&mut server);
    server.run("produce quiet", b"written once\n").ok();
    bucket.stop(&mut server);
    bucket.objects_with("written once").iter().for_each(|pack| fs::remove_file(pack).unwrap());
    bucket.launch_in_haste(&mut server);
    until("it is copied again", || bucket.has("written once"));
    bucket.stop(&mut server);
    assert_eq!(bucket.restored(&[]).values("quiet"), "written once\n");
}

#[test]
fn a_directory_with_files_is_never_replaced() {
    let (bucket, place) = (with_two_points().0, TempDir::new().unwrap());
    fs::write(place.path().join("precious"), "mine").unwrap();
    bucket.restore(&["--data-dir", place.path().to_str().unwrap()]).fails(1, &["not empty"]);
    assert_eq!(place.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_restore_that_is_killed_is_not_served_and_can_be_run_again() {
    let bucket = Bucket::new();
    let mut server = bucket.serve();
    server.run("topic create t -p 200", b"").ok();
    let lines = String::from_iter((0..1000).map(|n| format!("{n}:{n}\n")));
    server.run("produce t --key-separator :", lines.as_bytes()).ok();
    let records = server.records();
    bucket.stop(&mut server);

    let mut restored = Server::on(TempDir::new().unwrap());
    let (url, dir) = (bucket.url(), restored.dir().to_owned());
    until("a restore was interrupted", || {
        fs::remove_dir_all(&dir).unwrap();
        let mut child = chiplog(&["restore", "--bucket", &url, "-d", &dir]).spawn().unwrap();
        while !restored.path("t-1").exists() && child.try_wait().unwrap().is_none() {}
        child.kill().and_then(|()| child.wait()).unwrap();
        restored.path("unfinished-restore").exists()
    });
    run(&mut chiplog(&["serve", "--listen", "127.0.0.1:0", "--data-dir", &dir]), b"")
        .fails(1, &["has not finished", "chiplog restore"]);
    bucket.restore(&["--data-dir", &dir]).ok();
    bucket.launch(&mut restored);
    assert_eq!(restored.records(), records);
}
