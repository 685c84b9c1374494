//! What a broker answers when its files have changed or gone, and no scrub has come by.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use chiplog_client::BrokerConnection;
use chiplog_record::{BatchBuilder, Batches, Codec, Timestamp};
use chiplog_wire::messages::fetch_request::{FetchPartition, FetchTopic};
use chiplog_wire::messages::produce_request::{PartitionProduceData, TopicProduceData};
use chiplog_wire::messages::{FetchRequest, ProduceRequest};
use chiplog_wire::{Request, text};
use rustix::process::Signal;
use tempfile::TempDir;

use super::SEGMENT;
use crate::Server;

const STORAGE_ERROR: i16 = 56;

impl Server {
    /// In a version that names its topics, and without the retries of the commands.
    fn ask_once<R: Request>(&self, request: &R) -> R::Response {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let mut connection = BrokerConnection::open(&self.address).await.unwrap();
            connection.send_as(11, request).await.unwrap().response().await.unwrap()
        })
    }

    /// The base offsets of the batches that a fetch of `t` gets, or its error.
    fn fetch_once(&self, offset: i64) -> Result<Vec<u64>, i16> {
        let partition =
            FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default().with_topic(text("t").into());
        let request = FetchRequest::default().with_max_bytes(1 << 20);
        let request = request.with_topics(vec![topic.with_partitions(vec![partition])]);
        let answer = self.ask_once(&request).responses.remove(0).partitions.remove(0);
        let bytes = answer.records.unwrap_or_default();
        let bases = Batches(&bytes).map(|batch| batch.unwrap().header.base_offset.0);
        if answer.error_code == 0 { Ok(bases.collect()) } else { Err(answer.error_code) }
    }

    /// Writes a record to `t`, so large that a segment of 1 KiB has only one. Returns the error code.
    fn produce_once(&self, key: &str) -> i16 {
        let mut batch = BatchBuilder::default();
        batch.push(Timestamp::now(), Some(key.as_bytes()), Some(&[7; 600]), []);
        let records = Some(batch.finish(Codec::None).unwrap().into());
        let topic = TopicProduceData::default().with_name(text("t").into());
        let data = vec![PartitionProduceData::default().with_records(records)];
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(20_000);
        let request = request.with_topic_data(vec![topic.with_partition_data(data)]);
        self.ask_once(&request).responses[0].partition_responses[0].error_code
    }
}

#[track_caller]
fn until(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "it did not come about that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_changed_byte_is_a_storage_error_for_its_batch_alone() {
    // In the offset, the length, the epoch, the format and the value.
    for byte in [7, 11, 15, 16, 67] {
        let mut server = Server::with_abc();
        server.stop(Signal::TERM);
        let path = server.dir.path().join(SEGMENT);
        let mut bytes = fs::read(&path).unwrap();
        bytes[69 + byte] ^= 0x24;
        fs::write(&path, bytes).unwrap();
        server.launch(|_| ());
        let answers = [0, 1, 2].map(|offset| server.fetch_once(offset));
        assert_eq!(answers, [Ok(vec![0]), Err(STORAGE_ERROR), Ok(vec![2])], "byte {byte}");
    }
}

#[test]
fn a_segment_that_was_removed_is_a_storage_error_at_once() {
    for (policy, gone) in ["delete", "compact"].iter().flat_map(|p| [0, 1, 3].map(|at| (p, at))) {
        let mut server = Server::start();
        let configs = format!("--config segment.bytes=1024 --config cleanup.policy={policy}");
        server.run(&format!("topic create t {configs}"), b"").ok();
        assert_eq!(["a", "b", "c", "d"].map(|key| server.produce_once(key)), [0; 4]);
        server.stop(Signal::TERM);
        for file in server.dir.path().join("t-0").read_dir().unwrap().map(Result::unwrap) {
            if file.file_name().to_str().unwrap().starts_with(&format!("{gone:020}.")) {
                fs::remove_file(file.path()).unwrap();
            }
        }
        assert_eq!(server.on_files("verify", &[]).status, Some(1), "{policy} {gone}");
        server.launch(|_| ());
        assert_eq!(server.produce_once("e"), STORAGE_ERROR, "{policy} {gone}");
        for offset in 0..4 {
            let expected =
                if offset == gone { Err(STORAGE_ERROR) } else { Ok(vec![offset as u64]) };
            assert_eq!(server.fetch_once(offset), expected, "{policy} {gone}");
        }
    }
}

#[test]
fn writes_stop_when_their_files_are_removed() {
    for gone in ["t-0", SEGMENT, "chiplog.journal.0", ""] {
        let server = Server::with_abc();
        let path = server.dir.path().join(gone);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
        until("writes are refused", || server.produce_once("k") == STORAGE_ERROR);
    }
}

#[test]
fn a_journal_without_its_heads_is_reported_and_still_replayed() {
    let mut server = Server::with_abc();
    server.stop(Signal::KILL);
    let path = server.dir.path().join("chiplog.journal.0");
    let mut bytes = fs::read(&path).unwrap();
    bytes[..8192].fill(0);
    fs::write(&path, bytes).unwrap();
    // As a power cut may leave it.
    fs::write(server.dir.path().join(SEGMENT), []).unwrap();

    let (verified, report) =
        (server.on_files("verify", &[]), "both copies of its head are damaged");
    assert!(
        verified.status == Some(1) && String::from_utf8_lossy(&verified.stdout).contains(report)
    );
    server.launch(|_| ());
    assert_eq!(server.fetch_once(0), Ok(vec![0, 1, 2]));
    assert!(server.stop(Signal::TERM).stderr.contains(report));
    server.on_files("verify", &[]).ok();
}

#[test]
fn a_deleted_topic_leaves_no_records_behind_a_symbolic_link() {
    let (mut server, disk) = (Server::with_abc(), TempDir::new().unwrap());
    server.stop(Signal::TERM);
    let (link, target) = (server.dir.path().join("t-0"), disk.path().join("moved"));
    fs::rename(&link, &target).and_then(|()| symlink(&target, &link)).unwrap();
    fs::create_dir(target.join("lost+found")).unwrap();
    let others = ["00000000000000000000.log.bak", "lost+found/00000000000000000000.log", "notes"];
    others.iter().for_each(|name| fs::write(target.join(name), "kept").unwrap());

    server.launch(|command| _ = command.arg("--set=log.segment.delete.delay.ms=0"));
    server.run("topic delete t", b"").ok();
    let names = |dir: &std::path::Path| {
        let names = dir.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        Vec::from_iter(names.map(|name| name.into_string().unwrap()))
    };
    until("the link is gone", || !names(server.dir.path()).iter().any(|n| n.starts_with("t-0")));
    assert_eq!(names(&target).len(), others.len(), "{:?}", names(&target));
    assert!(others.iter().all(|name| fs::read(target.join(name)).unwrap() == b"kept"));
}
