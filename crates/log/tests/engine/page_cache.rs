//! What the engine does to the page cache, and the files of a log that is written fast.

use std::fs::File;

use chiplog_log::{Error, Fetch, Log, Offset, Patience, Record, inspect};
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

use super::{files, open};

const MIB: usize = 1 << 20;

/// Not in the usual place, which may be a file system that has no disk to drop pages to.
fn on_disk() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Sixteen batches for each MiB.
fn fill(log: &Log, mib: usize) {
    (0..16 * mib).for_each(|_| _ = log.append([Record::new(vec![7; MIB / 16 - 100])]).unwrap());
    log.sync().wait().unwrap();
}

#[test]
fn a_replay_is_loaded_whole_and_leaves_only_its_end_in_the_cache() {
    let dir = on_disk();
    fill(&open(dir.path(), &[("durability", "cached")]), 96);
    let log = open(dir.path(), &[]);
    let file = File::open(&files(dir.path(), "log")[0]).unwrap();
    let range = |mib: u64| log.fetch(Fetch::new(Offset(16 * mib), MIB)).unwrap().batches.unwrap();
    let ranges: Vec<_> = (0..96).map(range).collect();
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();

    assert!(matches!(ranges[0].load(Patience::CacheOnly), Err(Error::NotCached)));
    for range in &ranges {
        range.load(Patience::Wait).unwrap();
        range.read(&mut vec![0; range.size()], Patience::CacheOnly).unwrap();
    }
    let is_cached = |mib: usize| ranges[mib].load(Patience::CacheOnly).is_ok();
    assert_eq!([90, 30, 10].map(is_cached), [true, false, false]);
}

#[test]
fn a_busy_segment_can_be_inspected_and_verified_while_it_ends_in_zeros() {
    let dir = on_disk();
    let log = open(dir.path(), &[]);
    fill(&log, 3);
    let (path, mut count) = (&files(dir.path(), "log")[0], 0);
    assert!(path.metadata().unwrap().len() > log.size());
    inspect::batches(path, |_, _| {
        count += 1;
        Ok::<_, Error>(())
    })
    .unwrap();
    assert_eq!(count, 48);
    assert_eq!(inspect::verify(dir.path(), &|_, _| ()).unwrap().findings, []);
}
