//! The data directory: its lock, its files, and logs coming and going.

use std::fs;

use chiplog_log::internal::{BrokerStore, Fetch, Id, PartitionError, Patience};
use chiplog_log::{Error, LogConfig, LogName, Offset, StoreOptions};
use tempfile::TempDir;

use crate::{BATCH, edit, fill, numbers, open};

#[test]
fn a_clean_stop_leaves_kafkas_files() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), &[]);
    fill(&log, 0..3);
    let id = log.topic_id();
    drop(log);
    let list = |path: &str| {
        let names =
            dir.path().join(path).read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.sort();
        names.join(" ").replace("0000000000000000000", "")
    };
    assert_eq!(
        list("."),
        ".kafka_cleanshutdown chiplog.ends chiplog.journal.0 chiplog.journal.1 chiplog.reserve \
         cleaner-offset-checkpoint log-start-offset-checkpoint meta.properties \
         recovery-point-offset-checkpoint replication-offset-checkpoint t-0"
    );
    assert_eq!(
        list("t-0"),
        "0.index 0.log 0.timeindex 3.snapshot leader-epoch-checkpoint partition.metadata"
    );
    let read = |path: &str| fs::read_to_string(dir.path().join(path)).unwrap();
    assert_eq!(read("t-0/partition.metadata"), format!("version: 0\ntopic_id: {id}"));
    assert_eq!(read("chiplog.journal.0") + &read("chiplog.journal.1"), "");
    assert_eq!(read("t-0/leader-epoch-checkpoint"), "0\n1\n0 0\n");
    assert_eq!(read("replication-offset-checkpoint"), "0\n1\nt 0 3\n");
}

#[test]
fn a_directory_has_one_owner() {
    let dir = TempDir::new().unwrap();
    let store = BrokerStore::open(&dir).unwrap();
    assert!(matches!(BrokerStore::open(&dir), Err(Error::Locked(_))));
    assert!(dir.path().join(".lock").exists());
    store.close().unwrap();
    let mut options = StoreOptions::default();
    options.internal.node_id = Some(2);
    assert!(
        BrokerStore::open_with(&dir, options)
            .unwrap_err()
            .to_string()
            .contains("belongs to node 1")
    );
    assert_eq!(
        BrokerStore::open(&dir).unwrap().identity().cluster_id(),
        store.identity().cluster_id()
    );
}

#[test]
fn a_log_that_was_not_recovered_keeps_the_directory_unclean() {
    let dir = TempDir::new().unwrap();
    fill(&open(dir.path(), &[]), 0..1);
    fs::remove_file(dir.path().join(".kafka_cleanshutdown")).unwrap();
    BrokerStore::open(&dir).unwrap().log("other", 0).unwrap();
    let store = BrokerStore::open(&dir).unwrap();
    assert!(!store.was_closed_cleanly());
    store.log_names().iter().for_each(|name| _ = store.log(name.topic(), 0).unwrap());
    drop(store);
    assert!(BrokerStore::open(&dir).unwrap().was_closed_cleanly());
}

#[test]
fn names_stay_inside_the_directory() {
    let dir = TempDir::new().unwrap();
    let store = BrokerStore::open(&dir).unwrap();
    for name in ["", ".", "..", "../x", "a/b", "a b", "é", "a\0", &"x".repeat(250)] {
        assert!(matches!(store.log(name, 0), Err(Error::Name { .. })), "{name:?}");
    }
    let longest = store.log(&"x".repeat(249), 99_999).unwrap();
    store.remove(longest.name()).unwrap();
    assert_eq!(store.log_names(), []);
}

#[test]
fn a_removed_log_is_gone_but_a_range_of_it_still_reads() {
    let dir = TempDir::new().unwrap();
    let old = open(dir.path(), &[]);
    fill(&old, 0..3);
    let range = old.fetch(Fetch::new(Offset(2), 1)).unwrap().batches.unwrap();
    old.store().remove(old.name()).unwrap();
    let new = old.broker_store().log("t", 0).unwrap();
    fill(&new, 7..8);
    assert_eq!(numbers(&new), [7]);
    assert!(new.topic_id() != old.topic_id() && old.append(["x"]).is_err());

    new.store().close().unwrap();
    assert_eq!(
        dir.path()
            .read_dir()
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().path().is_dir())
            .count(),
        1
    );
    let mut bytes = [0; BATCH];
    range.read(&mut bytes, Patience::Wait).unwrap();
    assert_eq!(bytes[..8], 2u64.to_be_bytes());
}

#[test]
fn another_topics_directory_is_refused_until_it_is_set_aside() {
    let dir = TempDir::new().unwrap();
    fill(&open(dir.path(), &[]), 0..3);
    let (store, name, id) =
        (BrokerStore::open(&dir).unwrap(), LogName::new("t", 0).unwrap(), Id::random());
    assert!(matches!(
        store.open_log(&name, Some(id), LogConfig::default()),
        Err(Error::Partition(PartitionError::OtherTopic { .. }))
    ));
    let stray = store.set_aside(&name).unwrap().unwrap();
    assert_eq!(
        store.open_log(&name, Some(id), LogConfig::default()).unwrap().ends().end,
        Offset(0)
    );
    drop(store);
    drop(BrokerStore::open(&dir).unwrap());
    assert_eq!(stray.join("00000000000000000000.log").metadata().unwrap().len(), 3 * BATCH as u64);
}

#[test]
fn state_files_notice_damage_and_other_versions() {
    let dir = TempDir::new().unwrap();
    let store = BrokerStore::open(&dir).unwrap();
    assert_eq!(store.states().read("notes", 1).unwrap(), None);
    store.states().write("notes", 1, b"hello").unwrap();
    assert_eq!(store.states().read("notes", 1).unwrap().unwrap().contents, b"hello");
    assert!(store.states().read("notes", 2).unwrap_err().to_string().contains("has format 1"));
    let flip = |places: &[usize]| {
        edit(&dir.path().join("chiplog.notes"), |bytes| {
            places.iter().for_each(|&at| bytes[at] ^= 1)
        })
    };
    // Each is repaired before the next.
    for place in (0..30).chain(4090..4121) {
        flip(&[place]);
        assert_eq!(store.states().read("notes", 1).unwrap().unwrap().contents, b"hello");
    }
    flip(&[17, 4113]);
    assert!(
        store.states().read("notes", 1).unwrap_err().to_string().contains("both of its copies")
    );
    assert!(
        ["../notes", "ends", "journal.0"]
            .iter()
            .all(|name| store.states().write(name, 1, b"").is_err())
    );
}

#[test]
fn settings_are_checked_and_errors_say_what_would_do() {
    let mut config = LogConfig::default();
    let mut refusal = |name, value| config.set(name, value).unwrap_err().to_string();
    assert_eq!(
        refusal("segment.bytes", "1023"),
        "segment.bytes cannot be \"1023\": it must be a whole number from 1024 to 2147483647"
    );
    assert_eq!(
        refusal("segment.byte", "1"),
        "there is no setting \"segment.byte\"; did you mean segment.bytes?"
    );
    assert_eq!(
        refusal("durability", "\x1b"),
        "durability cannot be \"\\u{1b}\": it must be one of synced, cached"
    );
    assert_eq!(config, LogConfig::default());
    config.segment_bytes = 5;
    assert!(config.check().is_err());
}

#[test]
fn logs_that_are_opened_together_each_get_their_own_answer() {
    let dir = tempfile::tempdir().unwrap();
    let (store, [id, other]) = (BrokerStore::open(&dir).unwrap(), [Id::random(), Id::random()]);
    let wanted =
        |partition, id| (LogName::new("t", partition).unwrap(), Some(id), LogConfig::default());
    let all = (0..40)
        .rev()
        .map(|partition| wanted(partition, id))
        .chain([wanted(7, id), wanted(8, other)]);
    let mut logs = store.open_logs(&Vec::from_iter(all));
    assert!(matches!(logs.pop(), Some(Err(Error::Partition(PartitionError::OtherTopic { .. })))));
    let ends = logs
        .into_iter()
        .map(Result::unwrap)
        .map(|log| (log.name().partition(), log.append(["x"]).unwrap().offsets().end.0));
    assert!(ends.eq((0..40).rev().map(|partition| (partition, 1)).chain([(7, 2)])));
}
