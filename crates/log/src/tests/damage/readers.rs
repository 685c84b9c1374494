//! Readers that come to damage before the scrub does.

use fastrand::Rng;

use super::{SETTINGS, bits_of, closed, filled, visible};
use crate::internal::{End, Fetch, PartitionLog, Patience};
use crate::tests::Rig;
use crate::tests::transactions::{committed, play};
use crate::{Offset, Record, Result, Start, Timestamp};

/// The bytes that a consumer at `offset` is sent.
fn sent(log: &PartitionLog, offset: u64, max_bytes: usize) -> Result<Vec<u8>> {
    let batches = log.fetch(Fetch::new(Offset(offset), max_bytes))?.batches.unwrap();
    let mut bytes = vec![0; batches.size()];
    batches.read(&mut bytes, Patience::Wait).map(|()| bytes)
}

fn segments(rig: &Rig) -> Vec<String> {
    rig.all_files().into_iter().filter(|file| file.ends_with(".log")).collect()
}

#[test]
fn no_flipped_bit_is_sent_and_every_other_batch_is() {
    let (good, _) = closed();
    let log = good.after_kill().log("t", &SETTINGS);
    let expected =
        Vec::from_iter((1..31).map(|offset| (offset, sent(&log, offset, 9999).unwrap())));
    for file in segments(&good) {
        // The first batch is deleted.
        let deleted = if file.ends_with("00000.log") { 8 * 109 } else { 0 };
        for bit in bits_of(&good, &file).filter(|&bit| bit >= deleted) {
            let (rig, mut rng) = (good.copy(), Rng::with_seed(bit as u64));
            rig.flip(&file, bit);
            let damaged = rig.verify().damage().find_map(|found| found.offsets.clone()).unwrap();
            let (log, mut order) = (rig.after_kill().log("t", &SETTINGS), expected.clone());
            rng.shuffle(&mut order);
            for (offset, whole) in order {
                match sent(&log, offset, *rng.choice(&[1, 300, 9999]).unwrap()) {
                    Ok(bytes) => assert!(
                        whole.starts_with(&bytes) && !damaged.contains(&Offset(offset)),
                        "{file}, bit {bit}, offset {offset}"
                    ),
                    Err(error) => assert!(
                        damaged.contains(&Offset(offset)),
                        "{file}, bit {bit}, offset {offset}: {error}"
                    ),
                }
            }
            assert!(log.failure().is_some(), "{file}, bit {bit}");
        }
    }
}

#[test]
fn no_flipped_bit_in_any_file_makes_a_reader_or_a_search_by_time_wrong() {
    let (good, records) = closed();
    let times = Vec::from_iter((0..32).map(|offset| Timestamp(2_000_000 + offset)));
    let find =
        |log: &PartitionLog, time| log.find_time(time, End::Written).map(|f| f.map(|f| f.offset));
    let log = good.after_kill().log("t", &SETTINGS);
    let expected = Vec::from_iter(times.iter().map(|&time| find(&log, time).unwrap()));
    let is_read = |file: &&String| file.ends_with(".log") || file.ends_with("index");
    for file in good.all_files().iter().filter(is_read) {
        for bit in bits_of(&good, file) {
            let rig = good.copy();
            rig.flip(file, bit);
            let log = rig.after_kill().log("t", &SETTINGS);
            let read = Vec::from_iter(log.read(Start::Oldest).committed().map_while(Result::ok));
            let is_whole = read.len() == records.len();
            assert!(records.starts_with(&read), "{file}, bit {bit}");
            assert!(is_whole || log.failure().is_some(), "{file}, bit {bit}");
            assert!(is_whole || file.ends_with(".log"), "{file}, bit {bit}");

            let log = rig.after_kill().log("t", &SETTINGS);
            let first = bit % times.len();
            for (&time, &offset) in
                times.iter().zip(&expected).cycle().skip(first).take(times.len())
            {
                match find(&log, time) {
                    Ok(found) => assert_eq!(found, offset, "{file}, bit {bit}, {time:?}"),
                    Err(error) => assert!(file.ends_with(".log"), "{file}, bit {bit}: {error}"),
                }
            }
        }
    }
}

#[test]
fn in_a_compacted_log_a_damaged_batch_is_not_taken_for_a_gap() {
    let good = Rig::new();
    let settings = [SETTINGS[0], SETTINGS[1], ("cleanup.policy", "compact")];
    play(&good.log("t", &settings), "ab cd ef gh ij kl | a | x");
    good.clean();
    good.store.close().unwrap();
    let file = "t-0/00000000000000000000.log";
    let at = good.batch_positions(file)[2];
    // What says where the batch ends, in bytes and in offsets.
    for bit in (8 * 8..8 * 12).chain(8 * 23..8 * 27).chain([8 * 7 + 2]) {
        let rig = good.copy();
        rig.flip(file, 8 * at + bit);
        let log = rig.after_kill().log("t", &settings);
        assert!(sent(&log, 5, 9999).is_err() && sent(&log, 6, 9999).is_ok(), "bit {bit}");
    }
}

#[test]
fn what_was_lately_written_or_checked_is_sent_without_being_read() {
    let rig = Rig::with(crate::fs::memory::Memory::new(), 0, |o| o.max_open_files = 9).unwrap();
    let log = rig.log("t", &[]);
    (0..50).for_each(|_| _ = log.append([Record::new([0; 10_000])]).unwrap());
    rig.commit();
    let is_read = || {
        let before = rig.disk.counts().bytes_read;
        log.fetch(Fetch::new(Offset(0), 1 << 20)).unwrap();
        rig.disk.counts().bytes_read - before > 10_000
    };
    let mut reads = vec![is_read()];
    for _ in 0..3 {
        rig.advance(60_000);
        rig.run_tasks();
        reads.extend([is_read(), is_read()]);
    }
    assert_eq!(reads, [false, false, false, true, false, true, false]);
}

#[test]
fn an_index_of_aborts_that_changes_in_use_is_rebuilt_by_its_reader() {
    let indexes = filled().0.all_files().into_iter().filter(|file| file.ends_with(".txnindex"));
    for (file, bit) in indexes.flat_map(|file| [8 * 9, 8 * 17 + 3].map(|bit| (file.clone(), bit))) {
        let (rig, log) = filled();
        rig.flip(&file, bit);
        assert_eq!(visible(&log), closed().1, "{file}, bit {bit}");
    }
}

#[test]
fn a_transaction_whose_abort_is_in_a_lost_segment_is_not_shown_as_committed() {
    let rig = Rig::new();
    play(&rig.log("t", &SETTINGS), "x | 1a | 1- | y");
    rig.store.close().unwrap();
    ["log", "txnindex"].iter().for_each(|kind| rig.lose(&format!("t-0/{:020}.{kind}", 4)));
    let log = rig.after_kill().log("t", &SETTINGS);
    let read =
        Vec::from_iter(log.read(Start::Oldest).committed().map(|r| r.ok().map(|r| r.offset.0)));
    assert_eq!(read, [Some(0), Some(1), None]);
    rig.repair();
    assert_eq!(committed(&rig.after_kill().log("t", &SETTINGS)), "x0 y6");
}

#[test]
fn compaction_does_not_let_a_batch_with_a_damaged_offset_supersede_later_records() {
    let settings = [SETTINGS[0], ("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
    let rig = Rig::new();
    play(&rig.log("t", &settings), "x a | a | y");
    rig.store.close().unwrap();
    let file = "t-0/00000000000000000000.log";
    // From offset 1 to offset 4.
    let last_byte = 8 * (rig.batch_positions(file)[1] + 7);
    [0, 2].iter().for_each(|bit| rig.flip(file, last_byte + bit));
    let rig = rig.after_kill();
    let log = rig.log("t", &settings);
    rig.store.clean();
    assert!(log.failure().is_some());
    rig.repair();
    assert_eq!(committed(&rig.after_kill().log("t", &settings)), "x0 a1 a3 y5");
}
