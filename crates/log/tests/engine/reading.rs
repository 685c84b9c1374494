//! Segments, indexes and lookups.

use chiplog_log::internal::{End, Fetch, Patience};
use chiplog_log::{Codec, Error, Offset, Record, Timestamp};
use chiplog_record::Batches;
use tempfile::TempDir;

use crate::{BATCH, files, fill, numbers, open};

#[test]
fn records_come_back_as_they_went_in() {
    for codec in Codec::ALL.iter().map(|codec| codec.name().replace("none", "uncompressed")) {
        let dir = TempDir::new().unwrap();
        let log = open(dir.path(), &[("compression.type", &codec)]);
        let first =
            Record::new("").key("k").header("h", "1").header("h", "").timestamp(Timestamp(7));
        assert_eq!(
            log.append([first, Record::tombstone("")]).unwrap().wait().unwrap(),
            Offset(0)..Offset(2)
        );
        let read: Vec<_> = log.read(Offset(0)).map(Result::unwrap).collect();
        assert_eq!(
            (read[0].key.as_deref(), read[0].value.as_deref()),
            (Some(&b"k"[..]), Some(&b""[..]))
        );
        assert_eq!(
            read[0].headers,
            [("h".into(), Some(b"1".to_vec())), ("h".into(), Some(vec![]))]
        );
        assert_eq!(read[0].timestamp, Some(Timestamp(7)));
        assert_eq!((read[1].key.as_deref(), read[1].value.as_deref()), (Some(&b""[..]), None));
    }
}

#[test]
fn a_segment_rolls_by_size_by_record_time_and_by_a_full_index() {
    let cases: [(&[_], &[u64]); 4] = [
        (&[("segment.bytes", "1024")], &[0, 6, 12, 18]),
        (&[("segment.ms", "70")], &[0, 8, 16]),
        (&[("index.interval.bytes", "0"), ("segment.index.bytes", "120")], &[0, 10]),
        (&[], &[0]),
    ];
    for (settings, bases) in cases {
        let dir = TempDir::new().unwrap();
        fill(&open(dir.path(), settings), 0..20);
        let base = |path: &std::path::PathBuf| {
            path.file_stem().unwrap().to_str().unwrap().parse::<u64>().unwrap()
        };
        assert_eq!(
            files(dir.path(), "log").iter().map(base).collect::<Vec<_>>(),
            bases,
            "{settings:?}"
        );
        assert_eq!(numbers(&open(dir.path(), &[])), (0..20).collect::<Vec<_>>());
    }
}

#[test]
fn indexes_follow_kafkas_rules() {
    let dir = TempDir::new().unwrap();
    fill(&open(dir.path(), &[("index.interval.bytes", &(2 * BATCH).to_string())]), 0..8);
    let offsets =
        chiplog_log::internal::dump::offset_index(&files(dir.path(), "index")[0]).unwrap();
    let times =
        chiplog_log::internal::dump::time_index(&files(dir.path(), "timeindex")[0]).unwrap();
    // Strictly more than the interval since the last entry, and a final time entry at the close.
    let at = |n: u64| (n, n * BATCH as u64);
    assert_eq!(
        offsets.iter().map(|e| (e.offset.0, e.position.0)).collect::<Vec<_>>(),
        [at(3), at(6)]
    );
    assert_eq!(
        times.iter().map(|e| (e.timestamp.0, e.offset.0)).collect::<Vec<_>>(),
        [(30, 3), (60, 6), (70, 7)]
    );
}

#[test]
fn fetches_end_on_batch_boundaries_whatever_the_index_density() {
    for interval in ["0", "300", "100000"] {
        let dir = TempDir::new().unwrap();
        let settings = [("segment.bytes", "3400"), ("index.interval.bytes", interval)];
        fill(&open(dir.path(), &settings), 0..30);
        let log = open(dir.path(), &settings);
        fill(&log, 30..50);
        for from in 0..50 {
            for limit in [0, BATCH - 1, BATCH, 3 * BATCH - 1, 3 * BATCH, 1 << 20] {
                let fetched = log.fetch(Fetch::new(Offset(from), limit)).unwrap();
                let range = fetched.batches.unwrap();
                let mut bytes = vec![0; range.size()];
                range.read(&mut bytes, Patience::Wait).unwrap();
                let offsets: Vec<_> =
                    Batches(&bytes).map(|batch| batch.unwrap().header.base_offset.0).collect();
                let end = (from + (limit / BATCH).max(1) as u64).min(from / 20 * 20 + 20).min(50);
                assert_eq!(offsets, (from..end).collect::<Vec<_>>(), "{limit} bytes");
                assert_eq!(fetched.more, end < 50);
            }
        }
        let mut strict = Fetch::new(Offset(0), BATCH - 1);
        strict.at_least_one = false;
        assert!(log.fetch(strict).unwrap().batches.is_none());
        assert!(log.fetch(Fetch::new(Offset(50), 1)).unwrap().batches.is_none());
        assert!(matches!(log.fetch(Fetch::new(Offset(51), 1)), Err(Error::OutOfRange { .. })));
    }
}

#[test]
fn a_long_index_is_searched_in_its_file_and_in_memory() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), &[("index.interval.bytes", "0")]);
    for round in 1..=3 {
        fill(&log, 7000 * (round - 1)..7000 * round);
        for n in (0..7000 * round).step_by(331) {
            assert_eq!(log.read(Offset(n)).next().unwrap().unwrap().offset, Offset(n));
            assert_eq!(
                log.read(Timestamp(10 * n as i64 - 9)).next().unwrap().unwrap().offset,
                Offset(n)
            );
        }
    }
}

#[test]
fn the_latest_time_is_the_first_record_that_has_it() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), &[("segment.bytes", "1024")]);
    assert_eq!(log.find_latest_time(End::Written).unwrap(), None);
    for times in [[10, 20], [30, 90], [90, 5], [1, 2]] {
        log.append(times.map(|time| Record::new([0; 400]).timestamp(Timestamp(time)))).unwrap();
    }
    let found = log.find_latest_time(End::Written).unwrap().unwrap();
    assert_eq!((found.offset, found.timestamp), (Offset(3), Timestamp(90)));
}

#[test]
fn a_reader_from_a_future_time_starts_when_that_time_comes() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), &[]);
    fill(&log, 0..3);
    let mut reader = log.read(Timestamp(45));
    assert!(reader.next().is_none() && reader.arrival().outcome().is_none());
    fill(&log, 3..7);
    reader.arrival().wait().unwrap();
    assert_eq!(reader.map(|record| record.unwrap().offset.0).collect::<Vec<_>>(), [5, 6]);
}

#[test]
fn a_reader_lends_the_records_that_it_would_copy_from_any_offset() {
    for codec in ["uncompressed", "lz4"] {
        let dir = TempDir::new().unwrap();
        let log = open(dir.path(), &[("compression.type", codec)]);
        let record = |n: u8| Record::new([n]).key([n, n]).header("h", [n]);
        for first in [0, 3, 6] {
            log.append((first..first + 3).map(record)).unwrap().wait().unwrap();
        }
        for from in 0..9 {
            let mut reader = log.read(Offset(from.into()));
            for n in from..9 {
                if n % 2 == 0 {
                    assert_eq!(reader.next().unwrap().unwrap().value, Some(vec![n]));
                    // This begins again where the reader stands, also inside a batch.
                    reader = reader.committed();
                    continue;
                }
                let lent = reader.next_ref().unwrap().unwrap();
                assert_eq!((lent.offset.0, lent.key), (n.into(), Some(&[n, n][..])));
                assert_eq!(Vec::from_iter(lent.headers), [(&b"h"[..], Some(&[n][..]))]);
            }
            assert!(reader.next_ref().is_none());
        }
    }
}
