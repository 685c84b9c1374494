//! What the engine does to the page cache, and the files of a log that is written fast.

use std::fs::File;
use std::os::unix::fs::FileExt;

use chiplog_log::internal::explore::{self, Detail};
use chiplog_log::internal::{Fetch, FileRange, PartitionError, PartitionLog, Patience};
use chiplog_log::{Error, Offset, Record, inspect};
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

use super::{files, open};

const MIB: usize = 1 << 20;

/// Not in the usual place, which may be a file system that has no disk to drop pages to.
fn on_disk() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Sixteen batches for each MiB.
fn fill(log: &PartitionLog, mib: usize) {
    (0..16 * mib).for_each(|_| _ = log.append([Record::new(vec![7; MIB / 16 - 100])]).unwrap());
    log.sync().wait().unwrap();
}

#[test]
fn a_replay_is_loaded_whole_and_leaves_only_its_end_in_the_cache() {
    let dir = on_disk();
    fill(&open(dir.path(), &[("durability", "cached")]), 96);
    let log = open(dir.path(), &[]);
    let file = File::open(&files(dir.path(), "log")[0]).unwrap();
    let fetch = |mib: u64, patience| {
        let mut request = Fetch::new(Offset(16 * mib), MIB);
        request.patience = patience;
        log.fetch(request).map(|fetched| fetched.batches.unwrap())
    };
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();

    assert!(matches!(
        fetch(0, Patience::CacheOnly),
        Err(Error::Partition(PartitionError::NotCached))
    ));
    let read = |range: &FileRange| range.read(&mut vec![0; range.size()], Patience::CacheOnly);
    let ranges = (0..96).map(|mib| fetch(mib, Patience::Wait).unwrap());
    let ranges = Vec::from_iter(ranges.inspect(|range| read(range).unwrap()));
    read(&ranges[90]).unwrap();
    // A read cannot show that a page is gone. Even one that may not wait starts to load the page,
    // and succeeds if the disk is quick.
    let strip = explore::strip(&log, None, 1, Detail::Full).unwrap();
    let cached_mib = 96.0 * strip.segments[0].cached.unwrap();
    assert!((24.0..48.0).contains(&cached_mib), "{cached_mib} MiB are cached");
}

#[test]
fn what_this_process_wrote_is_checked_once_it_has_left_the_cache() {
    // The second reader finds its pages in the cache, because the first has read ahead.
    for first in [0, 8] {
        let dir = on_disk();
        let log = open(dir.path(), &[]);
        fill(&log, 1);
        let file = File::options().write(true).open(&files(dir.path(), "log")[0]).unwrap();
        file.write_all_at(&[8], (MIB / 2 + 1000) as u64).and_then(|()| file.sync_all()).unwrap();
        fadvise(&file, 0, None, Advice::DontNeed).unwrap();

        let fetch = |offset| log.fetch(Fetch::new(Offset(offset), 1));
        for offset in first..16 {
            assert_eq!(
                matches!(fetch(offset), Err(Error::Damaged { .. })),
                offset == 8,
                "{offset}"
            );
        }
    }
}

#[test]
fn a_busy_segment_can_be_inspected_and_verified_while_it_ends_in_zeros() {
    let dir = on_disk();
    let log = open(dir.path(), &[]);
    fill(&log, 3);
    let (path, mut count) = (&files(dir.path(), "log")[0], 0);
    assert!(path.metadata().unwrap().len() > log.size());
    chiplog_log::internal::dump::batches(path, |_, _| {
        count += 1;
        Ok::<_, Error>(())
    })
    .unwrap();
    assert_eq!(count, 48);
    assert_eq!(inspect::verify(dir.path(), &|_, _| ()).unwrap().findings, []);
}
