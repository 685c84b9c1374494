//! `chiplog bench`.

use std::io::BufRead;

use rustix::process::{Pid, Signal, kill_process};

use super::{Server, finish};

#[test]
fn what_a_load_reports_is_what_the_topic_holds_and_what_each_consumer_reads() {
    let server = Server::start();
    let shape = "-p 3 --record-size 100 --batch-size 1000 --connections 2 --compression lz4";
    let written =
        &server.run(&format!("bench produce --topic t --size 60000 {shape} --json"), b"").json()[0];
    let records = written["records"].as_u64().unwrap();
    // Both connections may send the last request at once.
    assert!([600, 630].contains(&records), "{written}");
    assert_eq!(
        (&written["bytes"], &written["requests"]),
        (&(100 * records).into(), &(records / 30).into())
    );
    let lines = server.run("consume t --from start --to end --json", b"").ok().lines().count();
    assert_eq!(lines as u64, records);

    let read = &server.run("bench consume t --consumers 3 --fetch-size 2KiB --json", b"").json()[0];
    assert_eq!(read["records"], 3 * records);
    let again = &server.run("bench consume t --repeat --size 1MiB --json", b"").json()[0];
    assert!(again["bytes"].as_u64() >= Some(1 << 20), "{again}");
}

#[test]
fn a_fixed_rate_is_never_exceeded() {
    let server = Server::start();
    for load in ["produce -p 1 --batch-size 1", "latency"] {
        let report =
            &server.run(&format!("bench {load} --rate 100 --size 20KiB --json"), b"").json()[0];
        assert_eq!(report["records"], 20);
        assert!(report["seconds"].as_f64() >= Some(0.189), "{report}");
        assert!(report["latency_us"]["p50"].as_f64() > Some(0.0), "{report}");
    }
}

#[test]
fn its_own_topic_goes_after_an_interrupt_and_after_a_refusal() {
    let server = Server::start();
    let load = server.command("bench latency --duration 1h").spawn().unwrap();
    while server.run("topic list", b"").ok().is_empty() {}
    kill_process(Pid::from_child(&load), Signal::INT).unwrap();
    finish(load).ok();
    for load in ["produce", "latency"] {
        server
            .run(&format!("bench {load} -c max.message.bytes=500"), b"")
            .fails(1, &["partition 0"]);
    }
    server.run("bench produce --batch-size 1GiB", b"").fails(2, &["smaller batches"]);
    assert_eq!(server.run("topic list", b"").ok(), b"");
}

#[test]
fn a_damaged_batch_fails_the_load_that_reads_it() {
    let server = Server::start();
    server.run("bench produce --topic t -p 1 --size 64KiB", b"").ok();
    server.run("bench produce --topic t -c durability=cached", b"").fails(2, &["t exists"]);
    server.run("bench produce --topic t -p 2", b"").fails(2, &["t exists", "1 partition"]);
    assert_eq!(server.run("bench produce --size 1 --record-size 0", b"").status, Some(2));
    let segment = server.dir.path().join("t-0/00000000000000000000.log");
    let file = std::fs::File::options().write(true).open(segment).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"!", 20_000).unwrap();
    server.run("bench consume t", b"").fails(1, &["partition 0 of topic t", "CRC"]);
}

#[test]
fn values_are_cut_from_a_payload_file() {
    let (server, dir) = (Server::start(), tempfile::TempDir::new().unwrap());
    let file = dir.path().join("payload");
    let load = "bench produce --topic t -p 1 --record-size 5 --batch-size 10 --size 10";
    let command = format!("{load} --payload-file {}", file.display());
    let is_refused = |reason| {
        let ended = server.run(&command, b"");
        ended.status == Some(2) && ended.stderr.contains(reason)
    };
    assert!(is_refused("No such file"));
    std::fs::write(&file, "").unwrap();
    assert!(is_refused("the file is empty"));
    std::fs::write(&file, "ab").unwrap();
    server.run(&command, b"").ok();
    let values = server.run("consume t --from start --to end", b"").ok();
    assert!([&b"ababa\nbabab\n"[..], b"babab\nababa\n"].contains(&&values[..]), "{values:?}");
}
