//! Directories that Kafka wrote.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use chiplog_log::inspect::{repair, verify};
use chiplog_log::internal::{BrokerStore, End, PartitionLog};
use chiplog_log::{Cleanup, LogConfig, Start, StoredRecord};
use chiplog_record::Header;
use serde_json::{Value, json};
use tempfile::TempDir;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn unpack(name: &str) -> (TempDir, PathBuf) {
    let temp = TempDir::new().unwrap();
    let archive =
        flate2::read::GzDecoder::new(File::open(fixture(&format!("{name}.tar.gz"))).unwrap());
    tar::Archive::new(archive).unpack(&temp).unwrap();
    let dir = temp.path().join(name);
    (temp, dir)
}

fn as_json(log: &PartitionLog, record: &StoredRecord) -> Value {
    let text =
        |bytes: &Option<Vec<u8>>| bytes.clone().map(|bytes| String::from_utf8(bytes).unwrap());
    json!({
        "topic": log.name().topic(),
        "partition": log.name().partition(),
        "offset": record.offset.0,
        "timestamp": record.timestamp.map(|time| time.0),
        "key": text(&record.key),
        "value": text(&record.value),
        "headers": record.headers.iter().map(|(name, value)| json!([name, text(value)])).collect::<Value>(),
    })
}

/// Reads every partition in order, then from each offset and each time.
fn check(dir: &Path, expected: &str) {
    let expected = fs::read_to_string(fixture(&format!("{expected}.expected.jsonl"))).unwrap();
    let expected: Vec<Value> =
        expected.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let (store, mut found) = (BrokerStore::open(dir).unwrap(), Vec::new());
    for name in store.log_names() {
        let log = store.log(name.topic(), name.partition()).unwrap();
        assert!(log.cuts().iter().all(|cut| cut.kept_in.is_none()), "{:?}", log.cuts());
        let records: Vec<_> = log.read(Start::Oldest).map(Result::unwrap).collect();
        let mut from = log.ends().start;
        for record in &records {
            assert_eq!(log.read(from).next().unwrap().unwrap(), *record, "{name} from {from}");
            from = record.offset.next();
        }
        // Transaction markers have times too, and a lookup counts them.
        if !name.topic().starts_with("__") && name.topic() != "payments" {
            for time in records.iter().filter_map(|record| record.timestamp) {
                let first = records.iter().find(|record| record.timestamp >= Some(time)).unwrap();
                let hit = log.find_time(time, End::HighWatermark).unwrap().unwrap();
                assert_eq!(
                    (hit.offset, Some(hit.timestamp)),
                    (first.offset, first.timestamp),
                    "{name}"
                );
            }
        }
        let committed: Vec<_> = log.read(Start::Oldest).committed().map(Result::unwrap).collect();
        assert!(name.topic() != "payments" || committed.len() < records.len());
        for (index, record) in committed.iter().enumerate() {
            let next = log.read(record.offset.next()).committed().next().map(Result::unwrap);
            assert_eq!(next.as_ref(), committed.get(index + 1), "{name}");
        }
        found.extend(
            committed.iter().filter(|_| !name.topic().starts_with("__")).map(|r| as_json(&log, r)),
        );
    }
    assert_eq!(found.len(), expected.len());
    found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(found, expected));
    store.close().unwrap();
}

const ARCHIVES: [(&str, &str); 3] =
    [("kraft-clean", "kraft"), ("kraft-killed", "kraft"), ("zookeeper-legacy", "zookeeper-legacy")];

#[test]
fn every_partition_has_the_expected_records_also_when_opened_again() {
    for (archive, expected) in ARCHIVES {
        let (_temp, dir) = unpack(archive);
        check(&dir, expected);
        check(&dir, expected);
    }
}

#[test]
fn segments_alone_are_enough_in_every_format() {
    for (archive, expected) in ARCHIVES {
        let (_temp, dir) = unpack(archive);
        let list = |dir: &Path| {
            dir.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>()
        };
        for path in list(&dir)
            .iter()
            .flat_map(|path| if path.is_dir() { list(path) } else { vec![path.clone()] })
        {
            let needed = path.extension().is_some_and(|e| e == "log")
                || path.ends_with("log-start-offset-checkpoint");
            if !needed {
                fs::remove_file(path).unwrap();
            }
        }
        check(&dir, expected);
    }
}

#[test]
fn kafkas_own_indexes_and_snapshots_are_believed() {
    let (_temp, dir) = unpack("kraft-clean");
    let contents = || {
        let files = dir
            .join("orders-0")
            .read_dir()
            .unwrap()
            .chain(dir.join("payments-0").read_dir().unwrap());
        let described = files
            .map(|entry| entry.unwrap())
            .filter(|entry| entry.file_name() != "chiplog.segments")
            .map(|e| (e.path(), e.metadata().unwrap().modified().unwrap()));
        described.collect::<BTreeMap<_, _>>()
    };
    let before = contents();
    check(&dir, "kraft");
    assert_eq!(contents(), before);
}

#[test]
fn a_legacy_log_goes_on_in_the_current_format() {
    let (_temp, dir) = unpack("zookeeper-legacy");
    let offsets = BrokerStore::open(&dir)
        .unwrap()
        .log("v0", 0)
        .unwrap()
        .append(["new"])
        .unwrap()
        .wait()
        .unwrap();
    let log = BrokerStore::open(&dir).unwrap().log("v0", 0).unwrap();
    assert_eq!((offsets.start.0, log.read(Start::Oldest).count()), (64, 65));
}

#[test]
fn compaction_rewrites_legacy_entries_as_v2_and_they_read_the_same() {
    let (_temp, dir) = unpack("zookeeper-legacy");
    let (store, mut config) = (BrokerStore::open(&dir).unwrap(), LogConfig::default());
    // v2 headers are larger, so some of the output does not fit where its input did.
    (config.cleanup, config.segment_bytes, config.min_dirty_ratio) = (Cleanup::COMPACT, 2048, 0.0);
    config.max_compaction_lag = std::time::Duration::from_millis(1);
    for name in store.log_names().iter().filter(|name| !name.topic().starts_with("__")) {
        let log = store.open_log(name, None, config.clone()).unwrap();
        let all: Vec<_> = log.read(Start::Oldest).map(Result::unwrap).collect();
        let is_latest = |record: &&StoredRecord| {
            all.iter().rfind(|other| other.key == record.key) == Some(record)
        };
        let expected: Vec<_> =
            all.iter().filter(|record| record.key.is_some()).filter(is_latest).cloned().collect();
        assert!(store.clean().failures.is_empty());
        assert_eq!(
            log.read(Start::Oldest).map(Result::unwrap).collect::<Vec<_>>(),
            expected,
            "{name}"
        );

        let mut headers: Vec<Header> = Vec::new();
        for segment in log.explain().unwrap() {
            let path = dir.join(format!("{name}/{:020}.log", segment.base.0));
            chiplog_log::internal::dump::batches(&path, |_, batch| {
                batch
                    .verify()
                    .map(|()| headers.push(batch.header))
                    .map_err(chiplog_log::Error::from)
            })
            .unwrap();
        }
        assert!(!headers.is_empty() && headers.iter().all(|header| header.magic == 2), "{name}");
    }
}

/// Every file under `dir`, with what is in it.
fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let each = |path: PathBuf| {
        if path.is_dir() {
            contents(&path)
        } else {
            [(path.clone(), fs::read(path).unwrap())].into()
        }
    };
    paths.flat_map(each).collect()
}

#[test]
fn verify_finds_nothing_in_them_and_neither_it_nor_repair_changes_them() {
    for (archive, expected) in ARCHIVES {
        let (_temp, dir) = unpack(archive);
        let (mut before, report) = (contents(&dir), verify(&dir, &|_, _| ()).unwrap());
        assert!(report.findings.is_empty() && report.batches > 50, "{archive}: {report:?}");
        assert!(contents(&dir) == before, "{archive}");
        assert_eq!(repair(&dir, false, &|_, _| (), &mut |_| ()).unwrap().changes, []);
        before.remove(&dir.join(".lock"));
        assert!(contents(&dir) == before, "{archive}");

        check(&dir, expected);
        assert_eq!(verify(&dir, &|_, _| ()).unwrap().findings, [], "{archive}");
        let store = BrokerStore::open(&dir).unwrap();
        store
            .log_names()
            .iter()
            .for_each(|name| _ = store.log(name.topic(), name.partition()).unwrap());
        let found = store.scrub();
        assert!(found.is_empty(), "{archive}: {found:?}");
    }
}

#[test]
fn a_flipped_bit_in_each_of_kafkas_files_is_found_and_repair_leaves_the_directory_kafkas() {
    let (_temp, dir) = unpack("kraft-clean");
    let files =
        contents(&dir.join("payments-0")).into_iter().chain(contents(&dir.join("orders-0")));
    for (path, mut bytes) in files.filter(|(_, bytes)| !bytes.is_empty()) {
        // Kafka's directory has nothing to hold an id against.
        if path.ends_with("partition.metadata") {
            continue;
        }
        let (_temp, copy) = unpack("kraft-clean");
        let path = copy.join(path.strip_prefix(&dir).unwrap());
        let place = bytes.len()
            - if path.extension().is_some_and(|kind| kind == "txnindex") { 9 } else { 1 };
        bytes[place] ^= 0x40;
        fs::write(&path, bytes).unwrap();
        let report = verify(&copy, &|_, _| ()).unwrap();
        assert_eq!(report.damage().map(|finding| &finding.path).collect::<Vec<_>>(), [&path]);

        let marker = fs::read(copy.join(".kafka_cleanshutdown")).unwrap();
        assert_eq!(repair(&copy, false, &|_, _| (), &mut |_| ()).unwrap().left, [], "{path:?}");
        assert_eq!(verify(&copy, &|_, _| ()).unwrap().findings, []);
        assert_eq!(fs::read(copy.join(".kafka_cleanshutdown")).unwrap(), marker);
        assert!(contents(&copy).keys().all(|path| !path.to_str().unwrap().contains("chiplog.")));
    }
}
