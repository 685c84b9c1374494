//! `chiplog export`, into directories that Kafka 3.9 wrote. `interop/` has Kafka serve the result.

use std::fs;

use rustix::process::Signal;

use crate::{Ran, Server};

fn export(source: &Server, kafka: &Server, flags: &[&str]) -> Ran {
    source.on_files("export", &[&["--into", kafka.dir()], flags].concat())
}

/// Adopting has said that there are none, which only a running Kafka could be told.
fn forget_size_limits(server: &Server) {
    for topic in String::from_utf8(server.run("topic list", b"").ok()).unwrap().lines() {
        server.run(&format!("topic alter {topic} --unset retention.bytes"), b"").ok();
    }
}

#[test]
fn the_kafka_that_the_data_came_from_takes_it_back_with_what_is_new() {
    for archive in ["kraft-clean", "kraft-killed"] {
        let (mut source, mut kafka) = (Server::of_kafka(archive), Server::of_kafka(archive));
        source.adopt_and_launch();
        source.run("produce trimmed", b"new\n").ok();
        source.run("topic alter trimmed --config local.retention.ms=5", b"").ok();
        forget_size_limits(&source);
        let records = source.records();
        export(&source, &kafka, &[])
            .fails(1, &["in use", "stop the process that uses the directory first"]);
        source.stop(Signal::KILL);
        export(&source, &kafka, &[]).fails(1, &["not stopped cleanly"]);
        source.launch(|_| ());
        source.stop(Signal::TERM).ok();

        let (ours, theirs) = (source.contents(), kafka.contents());
        export(&source, &source, &[]).fails(1, &["another directory"]);
        export(&source, &kafka, &["--dry-run"]).ok();
        assert!(kafka.contents() == theirs);
        export(&source, &kafka, &[]).ok();
        // As an export leaves it that is interrupted between two partitions.
        fs::create_dir(kafka.path("chiplog.export")).unwrap();
        fs::rename(kafka.path("orders-1"), kafka.path("chiplog.export/orders-1")).unwrap();
        export(&source, &kafka, &[]).ok();
        assert!(source.contents() == ours && !kafka.path("chiplog.export").exists());

        kafka.on_files("verify", &[]).ok();
        kafka.adopt_and_launch();
        assert_eq!((kafka.records(), kafka.billing()), (records, vec![10, 11, 12]));
    }
}

#[test]
fn nothing_is_changed_while_kafka_lacks_a_topic_or_has_other_records() {
    let (mut source, kafka) = (Server::of_kafka("kraft-clean"), Server::of_kafka("kraft-clean"));
    let before = kafka.contents();
    let mut after = |commands: &[&str]| {
        source.adopt_and_launch();
        forget_size_limits(&source);
        commands.iter().for_each(|line| _ = source.run(line, b"other\n").ok());
        source.stop(Signal::TERM).ok();
        export(&source, &kafka, &[])
    };
    let needs = after(&[
        "topic create new --partitions 2 --config durability=cached --config segment.bytes=2048",
        "topic alter stamped --config cleanup.policy=compact,delete",
        "topic alter profiles --config cleanup.policy=delete --config retention.bytes=-1",
    ]);
    needs.fails(1, &["run the 3 commands above"]);
    let printed = String::from_utf8(needs.stdout).unwrap();
    let endings = [
        "--create --topic=new --partitions 2 --replication-factor 1 --config cleanup.policy=delete --config retention.bytes=-1 --config retention.ms=-1 --config segment.bytes=1048576",
        "--alter --topic=profiles --add-config cleanup.policy=delete,retention.bytes=-1",
        "--alter --topic=stamped --add-config 'cleanup.policy=[compact,delete]'",
    ];
    assert!(printed.lines().zip(endings).all(|(line, end)| line.ends_with(end)), "{printed}");

    let same_name =
        ["topic delete new", "topic delete stamped", "topic delete again", "produce again"];
    after(&same_name).fails(1, &["records that chiplog does not have, in again-0 at offset 0"]);
    after(&["topic alter again --partitions 2"])
        .fails(1, &["again has 1 partitions in Kafka but 2 in chiplog"]);
    assert!(kafka.contents() == before);
}
