//! Retention and compaction on their own threads, beside readers and writers.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use chiplog_log::internal::{BrokerStore, End, PartitionLog};
use chiplog_log::{
    Cleaned, Durability, Error, LogConfig, Offset, Record, Start, StoreOptions, Timestamp,
};
use tempfile::TempDir;

use crate::{files, fill, open};

const KEYS: u64 = 50;

/// A log that is cleaned without a pause, and the failures in its background.
fn busy(
    dir: &Path,
    settings: &[(&str, &str)],
    bytes_per_second: Option<u64>,
) -> (PartitionLog, mpsc::Receiver<Error>) {
    let ((sender, failures), mut options) = (mpsc::channel(), StoreOptions::default());
    options.on_failure(move |error| _ = sender.send(error.clone()));
    options.cleaner.retention_interval = Some(Duration::ZERO);
    options.cleaner.compaction_interval = Some(Duration::ZERO);
    options.cleaner.bytes_per_second = bytes_per_second;
    // So few that a reader has to open the segment that is being swapped.
    (options.max_open_files, options.max_maps) = (6, 2);
    let mut config = LogConfig::default();
    let usual = [
        ("segment.bytes", "4096"),
        ("index.interval.bytes", "200"),
        ("durability", "cached"),
        ("file.delete.delay.ms", "0"),
    ];
    usual.iter().chain(settings).for_each(|(name, value)| config.set(name, value).unwrap());
    (BrokerStore::open_with(dir, options).unwrap().log_with("t", 0, config).unwrap(), failures)
}

/// Offset `n` always has this key: a new one now and then, and otherwise one that comes again.
fn key_at(offset: u64) -> u64 {
    if offset.is_multiple_of(97) { KEYS + offset } else { offset % KEYS }
}

fn append(log: &PartitionLog) {
    let offsets = log.ends().end.0..log.ends().end.0 + 5;
    log.append(offsets.map(|n| {
        Record::new(format!("{n:060}")).key(key_at(n).to_string()).timestamp(Timestamp(n as i64))
    }))
    .unwrap();
}

/// Writes until segments have been replaced or deleted fifty times, while `read` runs again and again.
fn churn(dir: &Path, log: &PartitionLog, read: impl Fn() + Sync) {
    let (done, deadline) = (AtomicBool::new(false), Instant::now() + Duration::from_secs(120));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    read();
                }
            });
        }
        let (mut changes, mut seen) = (0, BTreeSet::new());
        while changes < 50 && Instant::now() < deadline {
            // Cleaning syncs, so it could never keep up with a writer that does not.
            (0..12).for_each(|_| append(log));
            log.sync().wait().unwrap();
            let identify = |path: PathBuf| Some((path.metadata().ok()?.ino(), path));
            let present: BTreeSet<_> = files(dir, "log").into_iter().filter_map(identify).collect();
            changes += usize::from(!seen.is_subset(&present));
            seen = present;
        }
        done.store(true, SeqCst);
        assert_eq!(changes, 50);
    });
}

#[test]
fn during_compaction_readers_miss_only_what_is_superseded() {
    let dir = TempDir::new().unwrap();
    let settings = [
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0"),
        ("segment.bytes", "8192"),
    ];
    let (log, failures) = busy(dir.path(), &settings, None);
    churn(dir.path(), &log, || {
        let (mut latest, mut next) = (BTreeMap::new(), 0);
        for record in log.read(Start::Oldest).map(Result::unwrap) {
            assert!(
                record.offset.0 >= next
                    && record.value == Some(format!("{:060}", record.offset.0).into())
            );
            latest.insert(key_at(record.offset.0), record.offset.0);
            next = record.offset.0 + 1;
        }
        assert!(latest == (0..next).map(|offset| (key_at(offset), offset)).collect());
        if next > 0 {
            let found = log
                .find_time(Timestamp((next / 2 / 97 * 97) as i64), End::Written)
                .unwrap()
                .unwrap();
            assert_eq!(found.offset.0 % 97, 0);
            log.explain().unwrap();
        }
    });
    assert!(failures.try_recv().is_err());
}

#[test]
fn during_retention_readers_see_no_gap() {
    let dir = TempDir::new().unwrap();
    let (log, failures) = busy(dir.path(), &[("retention.bytes", "20000")], None);
    churn(dir.path(), &log, || {
        let mut next = None;
        for record in log.read(Start::Oldest) {
            match record {
                Ok(record) => assert_eq!(
                    next.replace(record.offset.next()).unwrap_or(record.offset),
                    record.offset
                ),
                // A reader that retention overtakes is told so.
                Err(Error::OutOfRange { requested, available }) => {
                    assert!(next.is_some() && requested < available.start)
                }
                Err(error) => panic!("{error}"),
            }
        }
    });
    assert!(failures.try_recv().is_err());
}

#[test]
fn compaction_and_retention_share_a_log() {
    let dir = TempDir::new().unwrap();
    let settings = [
        ("cleanup.policy", "compact,delete"),
        ("min.cleanable.dirty.ratio", "0"),
        ("retention.bytes", "6000"),
    ];
    let (log, failures) = busy(dir.path(), &settings, None);
    churn(dir.path(), &log, || {
        let offsets: Vec<_> = log
            .read(Start::Oldest)
            .filter(|r| !matches!(r, Err(Error::OutOfRange { .. })))
            .map(|r| r.unwrap().offset)
            .collect();
        assert!(offsets.is_sorted_by(|a, b| a < b));
    });
    assert_eq!(failures.try_recv().map(|error| error.to_string()).ok(), None);
}

#[test]
fn a_throttled_pass_ends_with_its_store_and_leaves_nothing_behind() {
    let dir = TempDir::new().unwrap();
    let writer = open(dir.path(), &[("segment.bytes", "4096")]);
    (0..100).for_each(|_| append(&writer));
    drop(writer);
    // At one byte a second the pass would take days, so only an interruption lets this test end.
    let (log, failures) = busy(dir.path(), &[("cleanup.policy", "compact")], Some(1));
    thread::scope(|scope| {
        let pass = scope.spawn(|| log.store().clean());
        assert_eq!(log.read(Offset(0)).count(), 500);
        log.store().close().unwrap();
        assert_eq!(pass.join().unwrap().passes, 0);
    });
    assert!(failures.try_recv().is_err() && files(dir.path(), "cleaned").is_empty());
    assert_eq!(open(dir.path(), &[]).read(Offset(0)).count(), 500);
}

#[test]
#[cfg(target_os = "linux")]
fn preallocation_reserves_blocks_without_a_zero_tail_and_gives_them_back() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), &[("preallocate", "true"), ("segment.bytes", "8388608")]);
    fill(&log, 0..1);
    let usage = || {
        files(dir.path(), "log")[0]
            .metadata()
            .map(|file| (file.len(), file.blocks() * 512 >= 8 << 20))
            .unwrap()
    };
    assert_eq!(usage(), (170, true));
    drop(log);
    assert_eq!(usage(), (170, false));
}

/// Fills a log, starts a slow pass over it, and calls `interfere` until that has ended.
fn during_a_pass(dir: &Path, mut interfere: impl FnMut(&PartitionLog)) -> (PartitionLog, Cleaned) {
    let (mut options, mut config) = (StoreOptions::default(), LogConfig::default());
    (options.cleaner.compaction_interval, options.cleaner.bytes_per_second) = (None, Some(200_000));
    options.cleaner.retention_interval = Some(Duration::from_secs(3600));
    (config.segment_bytes, config.cleanup.compact, config.durability) =
        (2048, true, Durability::Cached);
    let log = BrokerStore::open_with(dir, options).unwrap().log_with("t", 0, config).unwrap();
    (0..200).for_each(|_| append(&log));
    let cleaned = thread::scope(|scope| {
        let pass = scope.spawn(|| log.store().clean());
        while !pass.is_finished() {
            if !files(dir, "cleaned").is_empty() {
                interfere(&log);
            }
        }
        pass.join().unwrap()
    });
    assert!(cleaned.failures.is_empty(), "{cleaned:?}");
    (log, cleaned)
}

#[test]
fn once_compaction_is_turned_off_a_running_pass_drops_nothing_more() {
    let (dir, mut left) = (TempDir::new().unwrap(), None);
    let (log, _) = during_a_pass(dir.path(), |log| {
        let mut config = LogConfig::clone(&log.config());
        config.cleanup.compact = false;
        log.configure(config).unwrap();
        left.get_or_insert_with(|| log.read(Start::Oldest).count());
    });
    assert_eq!(Some(log.read(Start::Oldest).count()), left);
    assert!(files(dir.path(), "cleaned").is_empty());
}

#[test]
fn a_pass_goes_on_when_its_oldest_segments_are_deleted() {
    let (dir, mut trimmed) = (TempDir::new().unwrap(), false);
    let (log, cleaned) = during_a_pass(dir.path(), |log| trimmed = log.trim(Offset(300)).is_ok());
    let active = log.explain().unwrap().pop().unwrap().base.0;
    let latest: BTreeMap<_, _> = (300..active).map(|offset| (key_at(offset), offset)).collect();
    let expected: BTreeSet<_> = latest.into_values().chain(active..1000).collect();
    assert_eq!(
        log.read(Start::Oldest).map(|record| record.unwrap().offset.0).collect::<BTreeSet<_>>(),
        expected
    );
    assert_eq!((trimmed, cleaned.passes), (true, 1));
}
