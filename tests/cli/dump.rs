//! `dump`.

use std::fs;

use chiplog_log::Timestamp;
use chiplog_log::internal::{BrokerStore, Marker, ProducerEpoch, ProducerId};
use chiplog_record::{BatchBuilder, Codec, Producer, Sequence};
use rustix::process::Signal;
use serde_json::json;

use crate::{Server, chiplog, run};

#[test]
fn each_kind_of_file_is_shown_and_damage_is_named() {
    let mut server = Server::start();
    server.run("topic create t --config index.interval.bytes=0", b"").ok();
    for (time, codec) in [(5, "none"), (6, "gzip")] {
        let line = format!(r#"{{"value": "\u001b", "timestamp": {time}}}"#);
        server
            .run(
                &format!("produce t --format json --allow-expired --compression {codec}"),
                line.as_bytes(),
            )
            .ok();
    }
    server.stop(Signal::TERM);
    let path = |name: &str| format!("{}/t-0/0000000000000000000{name}", server.dir());
    let dump = |name: &str, flags: &[&str]| run(chiplog(&["dump", &path(name)]).args(flags), b"");

    let batches = dump("0.log", &["--json", "--records"]).json();
    assert_eq!(
        json!([batches[1]["position"], batches[1]["codec"], batches[1]["records"][0]["value"]]),
        json!([69, "gzip", "\x1b"])
    );
    assert_eq!(dump("0.index", &["--json"]).json(), [json!({"offset": 1, "position": 69})]);
    assert_eq!(dump("0.timeindex", &[]).ok(), b"timestamp=1970-01-01T00:00:00.006Z offset=1\n");
    assert_eq!(dump("2.snapshot", &["--json"]).json()[1]["last_offset"], 1);
    assert!(
        String::from_utf8(dump("0.log", &["--records"]).ok())
            .unwrap()
            .contains(r#"value="\u{1b}""#)
    );

    let mut bytes = fs::read(path("0.log")).unwrap();
    bytes[65] ^= 1;
    fs::write(path("0.log"), &bytes).unwrap();
    let damaged = dump("0.log", &[]);
    damaged.fails(1, &["0.log is damaged at byte 0", "CRC"]);
    assert_eq!(damaged.stdout.iter().filter(|&&byte| byte == b'\n').count(), 2);
    dump("0.txt", &[]).fails(2, &[".log"]);
    dump("9.log", &[]).fails(1, &["9.log"]);
}

#[test]
fn an_abort_is_shown_as_its_marker_and_in_the_transaction_index() {
    let dir = tempfile::TempDir::new().unwrap();
    let (id, epoch, mut batch) = (ProducerId(7), ProducerEpoch(0), BatchBuilder::default());
    batch.push(Timestamp::now(), None, Some(b"x"), []);
    batch.set_producer(Producer { id, epoch, sequence: Sequence(0) });
    batch.set_transactional();
    let log = BrokerStore::open(&dir).unwrap().log("t", 0).unwrap();
    log.append_batch(&batch.finish(Codec::None).unwrap()).unwrap();
    log.end_transaction(id, epoch, Marker { committed: false, coordinator_epoch: 0 }).unwrap();
    drop(log);

    let dump = |extension: &str| {
        let path = dir.path().join("t-0/00000000000000000000").with_extension(extension);
        run(chiplog(&["dump", "--json"]).arg(path), b"").json()
    };
    assert_eq!(dump("log")[1]["marker"], "abort");
    assert_eq!(
        dump("txnindex"),
        [json!({"producer_id": 7, "first_offset": 0, "marker_offset": 1, "last_stable_offset": 2})]
    );
}
