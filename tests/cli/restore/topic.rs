//! `chiplog topic restore` and `chiplog topic purge`.

use tempfile::TempDir;

use super::Bucket;
use crate::Server;
use crate::access::{ADA, ADMIN, guard};
use crate::cluster::until;

impl Server {
    /// Runs a command that deletes records, and returns the one that it offers for undoing that.
    #[track_caller]
    fn undoably(&self, line: &str) -> String {
        let ran = self.run(line, b"");
        let undo = ran.stderr.lines().find_map(|line| line.split_once("To undo this: chiplog "));
        undo.filter(|_| ran.status == Some(0)).unwrap_or_else(|| panic!("{ran:?}")).1.into()
    }
}

#[test]
fn a_deleted_topic_comes_back_with_its_offsets_configs_and_groups() {
    let bucket = Bucket::new();
    let mut server = bucket.serve();
    server.run("topic create t -p 2 -c max.message.bytes=5000", b"").ok();
    server.run("produce t -p 1", b"trimmed\nread\n").ok();
    server.run("topic trim t --before 1 -p 1", b"").ok();
    server.run("consume t --group g --to end", b"").ok();
    server.run("produce t -p 1", b"unread\n").ok();
    let records = server.records();
    server.run("topic restore t", b"").fails(1, &["t exists", "--as"]);

    let undo = server.undoably("topic delete t");
    server.run(&format!("{undo} --dry-run"), b"").ok();
    assert!(server.records().is_empty());
    server.run(&undo, b"").ok();
    assert_eq!(server.records(), records);
    assert_eq!(server.run("consume t --group g --to end", b"").ok(), b"unread\n");
    let described = server.run("topic describe t --json", b"").json().remove(0);
    assert_eq!(described["configs"]["max.message.bytes"], "5000");

    server.run("produce t -p 1", b"new\n").ok();
    bucket.stop(&mut server);
    assert_eq!(bucket.restored(&[]).values("t"), "read\nunread\nnew\n");
}

#[test]
fn a_trim_a_shorter_retention_and_compaction_can_each_be_undone() {
    let bucket = Bucket::new();
    let mut server = Server::on(TempDir::new().unwrap());
    server.launch(|command| {
        command.args(["--bucket", &bucket.url(), "--set=log.retention.check.interval.ms=50"]);
        command.arg("--set=log.cleaner.backoff.ms=50");
    });
    let compact = "cleanup.policy=compact -c max.compaction.lag.ms=1";
    for (topic, mistake) in [
        ("trimmed", "trim trimmed --before end".into()),
        ("expired", "alter expired -c retention.ms=1".into()),
        ("compacted", format!("alter compacted -c {compact} -c remote.log.delete.on.disable=true")),
    ] {
        server.run(&format!("produce {topic} --key-separator :"), b"k:old\nk:new\n").ok();
        let undo = server.undoably(&format!("topic {mistake} --yes"));
        until("the mistake has taken effect", || {
            server.values_if_stable(topic).is_some_and(|it| !it.contains("old"))
        });
        server.run(&undo, b"").ok();
        assert_eq!(server.values(&format!("{topic}-before")), "old\nnew\n");
    }
}

#[test]
fn deleting_either_of_two_topics_that_share_objects_leaves_the_other_whole() {
    for (deleted, kept) in [("t", "twin"), ("twin", "t")] {
        let bucket = Bucket::new();
        let mut server = bucket.serve();
        server.run("produce t", b"shared\n").ok();
        bucket.stop(&mut server);
        bucket.launch(&mut server);
        server.run("topic restore t --as twin", b"").ok();
        let first_points = bucket.objects_in("points");
        server.run(&format!("topic delete {deleted}"), b"").ok();
        bucket.stop(&mut server);

        bucket.launch_in_haste(&mut server);
        until("the old points are swept", || first_points.iter().all(|point| !point.exists()));
        assert_eq!(server.values(kept), "shared\n");
        bucket.stop(&mut server);
        assert_eq!(bucket.restored(&[]).values(kept), "shared\n");
    }
}

#[test]
fn a_purge_takes_a_deleted_topic_out_of_the_bucket_and_leaves_the_others() {
    let bucket = Bucket::new();
    let mut server = bucket.serve();
    server.run("produce secret", b"must not stay\n").ok();
    server.run("produce other", b"must stay\n").ok();
    let both = bucket.stop(&mut server);
    bucket.launch(&mut server);
    server.run("topic purge secret", b"").fails(1, &["only a deleted topic"]);
    server.run("topic purge unknown", b"").fails(1, &["no deleted topic"]);
    server.run("topic restore secret --as twin", b"").ok();
    server.run("topic delete secret", b"").ok();
    server.run("topic purge secret", b"").fails(1, &["twin", "shares its objects"]);
    server.run("topic delete twin", b"").ok();
    assert!(server.run("topic purge twin", b"").stderr.contains("shares with that topic stay"));
    assert!(bucket.has("must not stay"));

    server.run("topic purge secret", b"").ok();
    assert!(!bucket.has("must not stay"));
    server.run(&format!("topic restore secret --at {both}"), b"").fails(1, &["secret"]);
    let then = bucket.restored(&["--drill", "--at", &both]);
    assert_eq!(then.run("topic list", b"").ok(), b"other\n");
    assert_eq!(then.values("other"), "must stay\n");
}

#[test]
fn the_topics_that_a_restore_has_left_behind_can_be_restored_and_purged() {
    let bucket = Bucket::new();
    let mut server = bucket.serve();
    ["secret", "other"].iter().for_each(|it| _ = server.run(&format!("produce {it}"), b"x\n").ok());
    let before = bucket.stop(&mut server);
    bucket.launch(&mut server);
    server.run("topic restore secret --as twin", b"").ok();
    server.run("produce late", b"created later\n").ok();
    server.run("produce brief", b"deleted again\n").ok();
    server.run("topic delete brief", b"").ok();
    let with_twin = bucket.stop(&mut server);

    let server = bucket.restored(&["--at", &before]);
    for (topic, value) in [("late", "created later\n"), ("brief", "deleted again\n")] {
        server.run(&format!("topic restore {topic}"), b"").ok();
        assert_eq!(server.values(topic), value);
        server.run(&format!("topic delete {topic}"), b"").ok();
        server.run(&format!("topic purge {topic}"), b"").ok();
        assert!(!bucket.has(value.trim()));
    }
    server.run("topic delete secret", b"").ok();
    server.run("topic purge secret", b"").fails(1, &["twin", "purge that topic first"]);
    server.run("topic purge twin", b"").ok();
    server.run("topic purge secret", b"").ok();
    let later = bucket.restored(&["--drill", "--at", &with_twin]);
    assert_eq!((later.records().len(), later.values("other")), (1, "x\n".into()));
}

#[test]
fn what_is_deleted_leaves_the_bucket_although_a_restored_history_shares_its_pack() {
    let bucket = Bucket::new();
    let mut server = bucket.serve();
    until("the start has made its point", || !bucket.restore(&["--list"]).stdout.is_empty());
    server.run("topic create t -p 2", b"").ok();
    server.run("produce t -p 0", b"must stay\n").ok();
    server.run("produce t -p 1", b"must not stay after a trim\n").ok();
    server.run("produce secret", b"must not stay after a deletion\n").ok();
    bucket.stop(&mut server);
    let mut server = bucket.restored(&[]);
    server.run("topic trim t -p 1 --before end", b"").ok();
    server.run("topic delete secret", b"").ok();
    bucket.stop(&mut server);
    assert_eq!(bucket.objects_with("must not stay"), bucket.objects_with("must stay"));

    bucket.launch_in_haste(&mut server);
    server.run("cluster resume-deletion", b"").ok();
    until("those records are gone", || !bucket.has("must not stay"));
    bucket.stop(&mut server);
    assert_eq!(bucket.restored(&[]).values("t"), "must stay\n");
}

#[test]
fn the_old_records_of_a_restored_topic_stay_until_its_retention_is_shortened() {
    let bucket = Bucket::new();
    let mut server = bucket.serve();
    server.run("topic create t -c retention.ms=2", b"").ok();
    server.run("produce t", b"old\n").ok();
    let point = bucket.stop(&mut server);
    server.launch(|command| {
        command.args(["--bucket", &bucket.url(), "--set=log.retention.check.interval.ms=50"]);
    });
    let ran = server.run(&format!("topic restore t --at {point} --as twin"), b"");
    assert!(ran.stderr.contains("retention.ms deletes nothing in twin"), "{ran:?}");
    server.run("topic alter twin -c retention.ms=3", b"").ok();
    for _ in 0..2 {
        server.run("produce t", b"expires\n").ok();
        until("retention has run", || server.values_if_stable("t").is_some_and(|it| it.is_empty()));
    }
    assert_eq!(server.values("twin"), "old\n");
    server.run("topic alter twin -c retention.ms=2", b"").ok();
    until("the record has expired", || {
        server.values_if_stable("twin").is_some_and(|it| it.is_empty())
    });
}

#[test]
fn restoring_takes_the_rights_to_read_the_old_topic_and_to_create_the_new_one() {
    let bucket = Bucket::new();
    let server = Server::start_with(|command| guard(command.args(["--bucket", &bucket.url()])));
    server.run_as(ADMIN, "user set ada", ADA.1).ok();
    for topic in ["readable", "hidden"] {
        server.run_as(ADMIN, &format!("produce {topic}"), "x\n").ok();
        server.run_as(ADMIN, &format!("topic delete {topic}"), "").ok();
    }
    server.run_as(ADMIN, "acl allow ada --consumer --topic readable --group g", "").ok();
    server.run_as(ADMIN, "acl allow ada --producer --topic mine", "").ok();
    for line in ["restore hidden --as mine", "restore readable --as theirs", "purge readable"] {
        server.run_as(ADA, &format!("topic {line}"), "").fails(1, &["no ACL allows"]);
    }
    server.run_as(ADA, "topic restore readable --as mine", "").ok();
    assert_eq!(server.run_as(ADMIN, "consume mine --to end", "").ok(), b"x\n");
}

#[test]
fn what_cannot_be_restored_is_refused_with_its_cause() {
    Server::start().run("topic restore t", b"").fails(1, &["without --bucket"]);
    let bucket = Bucket::new();
    let server = bucket.serve();
    server.run("produce t", b"x\n").ok();
    server.run("topic delete t", b"").ok();
    for (line, cause) in [
        ("never", "never"),
        ("t --at 2001-01-01T00:00Z", "before the window"),
        ("t --as __consumer_offsets", "own use"),
        ("t --as ../t", "../t"),
    ] {
        server.run(&format!("topic restore {line}"), b"").fails(1, &[cause]);
    }
    assert!(server.records().is_empty());
}
