//! Searching and paging backwards, against a plain reader.

use chiplog_record::{BatchBuilder, Codec, RecordFilter};
use fastrand::Rng;

use super::{Rig, offsets};
use crate::internal::PartitionLog;
use crate::internal::explore::{self, RecordFacts};
use crate::{Offset, Start, StoredRecord, Timestamp};

/// With records of many sizes, times in any order, gaps, and a start inside a batch.
fn filled(rig: &Rig, rng: &mut Rng) -> PartitionLog {
    let segment_bytes = rng.choice(["300000", "3000000"]).unwrap();
    let settings = [
        ("segment.bytes", segment_bytes),
        ("cleanup.policy", "compact,delete"),
        ("retention.ms", "-1"),
    ];
    let log = rig.log("t", &settings);
    for _ in 0..120 {
        let (mut batch, size) = (BatchBuilder::default(), rng.choice([10, 1000, 20_000]).unwrap());
        for _ in 0..rng.usize(1..10) {
            let key = format!("k{}", rng.u32(..300));
            let value = String::from_iter((0..rng.usize(..size)).map(|_| rng.lowercase()));
            let header = (&b"h"[..], rng.choice([None, Some(&b"1"[..]), Some(b"12")]).unwrap());
            let value = Some(value.as_bytes()).filter(|_| rng.u8(..20) > 0);
            batch.push(Timestamp(rng.i64(1..1000)), Some(key.as_bytes()), value, [header]);
        }
        log.append_batch(&batch.finish(rng.choice([Codec::None, Codec::Lz4]).unwrap()).unwrap())
            .unwrap();
    }
    rig.commit();
    log.trim(Offset(rng.u64(..20))).unwrap();
    if rng.bool() {
        rig.clean();
    }
    log
}

/// The offsets that all steps find, the oldest first, and why any were left out.
fn found(log: &PartitionLog, filter: &RecordFilter, count: usize) -> (Vec<u64>, Vec<String>) {
    let (mut all, mut omissions, mut next) = (Vec::new(), Vec::new(), Some(u64::MAX));
    while let Some(before) = next {
        let step = explore::search(log, filter, Offset(before), count).unwrap();
        assert!(step.records.len() <= count && step.next < next);
        all.extend(step.records.iter().map(|record| record.offset));
        omissions.extend(step.omissions);
        next = step.next;
    }
    all.reverse();
    (all, omissions)
}

#[test]
fn a_search_finds_exactly_what_a_reader_finds() {
    for seed in 0..6 {
        let (rig, mut rng) = (Rig::new(), Rng::with_seed(seed));
        let log = filled(&rig, &mut rng);
        let records = Vec::from_iter(log.read(Start::Oldest).map(Result::unwrap));
        let has_text =
            |r: &StoredRecord| r.value.as_ref().is_some_and(|v| v.windows(3).any(|w| w == b"abc"));
        let has_header =
            |r: &StoredRecord| r.headers.iter().any(|header| header.1.as_deref() == Some(b"1"));
        let is_in_time = |r: &StoredRecord| (900..990).contains(&r.timestamp.unwrap().0);
        let key = records[records.len() / 2].key.clone().unwrap();
        for parts in 0..16 {
            let (mut filter, mut wanted) = (RecordFilter::default(), Vec::from_iter(&records));
            if parts & 1 > 0 {
                filter.require_key(&key);
                wanted.retain(|record| record.key.as_ref() == Some(&key));
            }
            if parts & 2 > 0 {
                filter.require_text(b"abc");
                wanted.retain(|record| has_text(record));
            }
            if parts & 4 > 0 {
                filter.require_header("h=1");
                wanted.retain(|record| has_header(record));
            }
            if parts & 8 > 0 {
                filter.require_times(Timestamp(900)..Timestamp(990));
                wanted.retain(|record| is_in_time(record));
            }
            let wanted = Vec::from_iter(wanted.iter().map(|record| record.offset.0));
            assert_eq!(
                found(&log, &filter, rng.usize(3..50)),
                (wanted, vec![]),
                "seed {seed}, parts {parts}"
            );
        }
    }
}

#[test]
fn pages_of_records_and_of_batches_meet_exactly_in_both_directions() {
    for seed in 0..6 {
        let (rig, mut rng) = (Rig::new(), Rng::with_seed(seed));
        let log = filled(&rig, &mut rng);
        let numbers = |records: &[RecordFacts]| Vec::from_iter(records.iter().map(|r| r.offset));
        let (mut backwards, mut earlier) = (Vec::new(), Some(u64::MAX));
        while let Some(before) = earlier {
            let page = explore::records_before(&log, Offset(before), 50).unwrap();
            let next =
                explore::records(&log, Offset(page.next), crate::End::HighWatermark, 1).unwrap();
            assert_eq!(numbers(&next.records).first(), backwards.first(), "seed {seed}");
            assert!(!page.records.is_empty());
            (backwards, earlier) = ([numbers(&page.records), backwards].concat(), page.earlier);
        }
        assert_eq!(backwards, offsets(&log), "seed {seed}");

        let all = explore::batches(&log, log.ends().start, usize::MAX).unwrap().batches;
        let places = Vec::from_iter(all.iter().map(|batch| batch.position));
        for (index, batch) in all.iter().enumerate().skip(7) {
            let page = explore::batches_before(&log, Offset(batch.base_offset), 7).unwrap().batches;
            assert_eq!(
                Vec::from_iter(page.iter().map(|batch| batch.position)),
                places[index - 7..index]
            );
        }
    }
}

#[test]
fn a_search_passes_a_damaged_batch_and_says_so() {
    for seed in 0..6 {
        let (rig, mut rng) = (Rig::new(), Rng::with_seed(seed));
        let (log, mut expected) = {
            let log = filled(&rig, &mut rng);
            let all = offsets(&log);
            (log, all)
        };
        let batches = explore::batches(&log, log.ends().start, usize::MAX).unwrap().batches;
        let hurt = &batches[rng.usize(1..batches.len())];
        rig.store.close().unwrap();
        let base: u64 = rig.files("t", ".log")[0].strip_suffix(".log").unwrap().parse().unwrap();
        rig.flip(&format!("t-0/{base:020}.log"), 8 * (hurt.position as usize + 30));
        let rig = rig.after_kill();
        let log = rig.log("t", &[("cleanup.policy", "compact")]);

        let (all, omissions) = found(&log, &RecordFilter::default(), 20);
        expected.retain(|offset| !(hurt.base_offset..=hurt.last_offset).contains(offset));
        assert_eq!(all, expected, "seed {seed}");
        assert!(
            !omissions.is_empty() && omissions.iter().all(|why| why.contains("cannot be read"))
        );
    }
}
