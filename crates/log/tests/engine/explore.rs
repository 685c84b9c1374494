//! What the console is told of a log.

use chiplog_log::internal::End;
use chiplog_log::internal::explore::{self, Detail};
use chiplog_log::{Offset, Record, Timestamp};
use tempfile::TempDir;

use crate::{BATCH, edit, files, fill, open};

/// Twenty batches to a segment, and an index entry for every third.
const SMALL: &[(&str, &str)] = &[("segment.bytes", "3400"), ("index.interval.bytes", "400")];

#[test]
fn every_offset_and_time_is_traced_to_its_batch() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), SMALL);
    fill(&log, 0..90);
    for offset in 0..90 {
        let (segment, position) = (offset / 20 * 20, offset % 20 * BATCH as u64);
        let trace = explore::trace(&log, Offset(offset), BATCH).unwrap();
        let by_time = explore::trace_time(&log, Timestamp(10 * offset as i64)).unwrap();
        assert_eq!(trace.sent, Some([position, position + BATCH as u64]));
        assert_eq!(by_time.found, Some((offset, 10 * offset as i64)));
        for search in [trace.search.unwrap(), by_time.search.unwrap()] {
            assert_eq!((search.segment, search.position), (segment, position), "{offset}");
            assert_eq!(search.scan_start, search.headers[0].position);
            assert!(search.header_count <= 4, "{offset}: {search:?}");
        }
    }
    assert!(explore::trace(&log, Offset(90), BATCH).unwrap().search.is_none());
    assert!(explore::trace(&log, Offset(91), BATCH).is_err());
    assert_eq!(explore::trace_time(&log, Timestamp(900)).unwrap().found, None);
}

#[test]
fn pages_of_segments_lead_to_each_other() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), SMALL);
    fill(&log, 0..90);
    let page = |from: Option<u64>| {
        let strip = explore::strip(&log, from.map(Offset), 2, Detail::Full).unwrap();
        (Vec::from_iter(strip.segments.iter().map(|s| s.base)), strip.earlier, strip.later)
    };
    assert_eq!(page(None), (vec![60, 80], Some(20), None));
    assert_eq!(page(Some(25)), (vec![20, 40], Some(0), Some(60)));
    assert_eq!(page(Some(0)), (vec![0, 20], None, Some(40)));
}

#[test]
fn a_batch_that_expands_too_far_is_named_and_passed() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), &[("max.message.bytes", "33554432")]);
    log.append([Record::new(vec![0; 17 << 20])]).unwrap();
    fill(&log, 1..2);
    let page = explore::records(&log, Offset(0), End::HighWatermark, 9).unwrap();
    assert_eq!((page.records.len(), page.next, page.more), (0, 1, true));
    assert!(page.omission.unwrap().contains("chiplog consume"));
    assert_eq!(explore::records(&log, Offset(1), End::HighWatermark, 9).unwrap().records.len(), 1);
}

#[test]
fn damage_hides_only_what_it_touches() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), SMALL);
    fill(&log, 0..50);
    edit(&files(dir.path(), "log")[0], |bytes| bytes[3 * BATCH - 2] ^= 1);
    let batches = explore::batches(&log, Offset(0), 4).unwrap().batches;
    let faults = Vec::from_iter(batches.iter().map(|batch| batch.fault.is_some()));
    assert_eq!(faults, [false, false, true, false]);
    let page = explore::records(&log, Offset(0), End::HighWatermark, 9).unwrap();
    assert_eq!((page.records.len(), page.omission.is_some()), (2, true));
}
