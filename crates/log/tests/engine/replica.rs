//! A follower's side: copying batches, leader epochs, truncation.

use std::fs;

use chiplog_log::internal::{
    BrokerStore, End, Fetch, LeaderEpoch, PartitionError, PartitionLog, Patience,
};
use chiplog_log::{Error, LogConfig, Offset, Start};
use tempfile::TempDir;

use crate::{BATCH, files, fill, numbers, open};

const SMALL: &[(&str, &str)] = &[("segment.bytes", "1024")];

fn bytes_at(log: &PartitionLog, offset: u64, most: usize) -> Vec<u8> {
    let range = log.fetch(Fetch::new(Offset(offset), most)).unwrap().batches.unwrap();
    let mut bytes = vec![0; range.size()];
    range.read(&mut bytes, Patience::Wait).unwrap();
    bytes
}

#[test]
fn a_follower_ends_up_with_the_leaders_bytes_and_epochs() {
    let dirs = [TempDir::new().unwrap(), TempDir::new().unwrap()];
    let [leader, follower] = dirs.each_ref().map(|dir| open(dir.path(), SMALL));
    for (epoch, numbers) in [(1, 0..8), (4, 8..20)] {
        leader.lead(LeaderEpoch(epoch)).unwrap();
        fill(&leader, numbers);
    }
    while follower.ends().end < Offset(20) {
        let bytes = bytes_at(&leader, follower.ends().end.0, 4 * BATCH);
        follower.append_replicated(&bytes).unwrap().wait().unwrap();
    }
    let [ours, theirs] = dirs.each_ref().map(|dir| {
        files(dir.path(), "log").iter().map(|f| fs::read(f).unwrap()).collect::<Vec<_>>()
    });
    assert_eq!(ours, theirs);
    assert_eq!(follower.epoch_end(LeaderEpoch(3)), Some((LeaderEpoch(1), Offset(8))));
    assert!(matches!(
        follower.lead(LeaderEpoch(3)),
        Err(Error::Partition(PartitionError::StaleLeader { .. }))
    ));
}

#[test]
fn a_follower_takes_gaps_of_any_width_but_no_overlap_or_damage() {
    let dir = TempDir::new().unwrap();
    fill(&open(dir.path(), SMALL), 0..1);
    let replica = || {
        let mut config = LogConfig::default();
        config.internal.replicated = true;
        let log = BrokerStore::open(&dir).unwrap().log_with("t", 0, config).unwrap();
        log.set_high_watermark(log.ends().end);
        log
    };
    let log = replica();
    let at = |offset: u64| [&offset.to_be_bytes(), &bytes_at(&log, 0, 1)[8..]].concat();
    let mut flipped = at(9);
    flipped[100] ^= 1;
    for bad in [[at(5), at(5)].concat(), [at(5), flipped].concat(), at(5)[..100].to_vec()] {
        assert!(matches!(log.append_replicated(&bad), Err(Error::Batch(_))));
        assert_eq!(log.ends().end, Offset(1));
    }
    log.append_replicated(&[at(5), at(1 << 40)].concat()).unwrap();
    drop(log);
    fs::remove_file(dir.path().join(".kafka_cleanshutdown")).unwrap();
    fs::write(dir.path().join("recovery-point-offset-checkpoint"), "0\n0\n").unwrap();
    let offsets: Vec<_> = replica().read(Start::Oldest).map(|r| r.unwrap().offset.0).collect();
    assert_eq!(offsets, [0, 5, 1 << 40]);
}

#[test]
fn truncation_fails_what_was_under_way_and_reuses_the_offsets() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), SMALL);
    fill(&log, 0..10);
    log.lead(LeaderEpoch(1)).unwrap();
    fill(&log, 10..20);
    let range = log.fetch(Fetch::new(Offset(9), 1)).unwrap().batches.unwrap();
    let wait = log.reach(End::HighWatermark, Offset(21));

    log.truncate(Offset(8)).unwrap();
    assert_eq!((log.ends().end, log.generation()), (Offset(8), 1));
    assert_eq!(log.epoch_end(LeaderEpoch(1)), None);
    fill(&log, 100..120);
    assert!(matches!(wait.wait(), Err(Error::Partition(PartitionError::Truncated(_)))));
    assert!(matches!(
        range.read(&mut [0; BATCH], Patience::Wait),
        Err(Error::Partition(PartitionError::Truncated(_)))
    ));
    drop(log);
    assert_eq!(numbers(&open(dir.path(), SMALL)), (0..8).chain(100..120).collect::<Vec<_>>());
}

#[test]
fn the_latest_batches_are_found_where_they_lie_after_a_truncation() {
    let dir = tempfile::tempdir().unwrap();
    let log = open(dir.path(), &[("durability", "cached")]);
    (0..4).for_each(|_| _ = log.append(["short"]).unwrap());
    log.truncate(Offset(1)).unwrap();
    log.append(["a longer one", "of two"]).unwrap();
    log.append(["last"]).unwrap();
    let first_from = |offset| log.read(Offset(offset)).next().unwrap().unwrap().value.unwrap();
    assert_eq!([1, 2, 3].map(first_from), [&b"a longer one"[..], b"of two", b"last"]);
}
