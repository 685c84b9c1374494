//! What compaction keeps, when it runs, and what it costs.

use std::sync::mpsc;

use chiplog_record::{BatchBuilder, Producer, ProducerEpoch, ProducerId, Sequence};

use std::path::Path;

use super::{Rig, offsets, reasons};
use crate::fs::memory::Memory;
use crate::fs::{Disk, Fs, Mode};
use crate::internal::{Fetch, PartitionLog};
use crate::{Codec, LogConfig, Offset, Position, Record, Timestamp, layout};

const CLEAN: &str = "compacted; compaction keeps a record until its key comes again";
const COMPACT: (&str, &str) = ("cleanup.policy", "compact");
const SMALL: (&str, &str) = ("segment.bytes", "1024");

/// Appends one batch that takes a segment to itself. A key in upper case is a tombstone.
fn segment(log: &PartitionLog, keys: &str) {
    let record = |key: char| match key.is_uppercase() {
        true => Record::tombstone(key.to_lowercase().to_string()),
        false => Record::new(vec![0; 600 / keys.chars().filter(|key| key.is_lowercase()).count()])
            .key(key.to_string()),
    };
    log.append(keys.chars().map(record)).unwrap();
}

fn segments(log: &PartitionLog, batches: &[&str]) {
    batches.iter().for_each(|keys| segment(log, keys));
}

#[test]
fn only_segments_with_something_to_drop_are_rewritten() {
    let rig = Rig::new();
    let log = rig.log("t", &[COMPACT, SMALL]);
    segments(&log, &["ab", "cd", "ef", "cg", "z"]);
    let cleaned = rig.clean();
    assert_eq!(offsets(&log), [0, 1, 3, 4, 5, 6, 7, 8]);
    assert_eq!(rig.files("t", ".log.deleted"), ["2.log.deleted"]);
    assert_eq!((cleaned.passes, cleaned.replaced_bytes, cleaned.written_bytes), (1, 681, 371));
    assert_eq!(rig.clean().passes, 0);
}

#[test]
fn small_segments_merge_and_a_fetch_in_a_gap_gets_the_next_record() {
    let rig = Rig::new();
    let log = rig.log("t", &[COMPACT, SMALL]);
    segments(&log, &["abcdefgh", "bcdefghi", "cdefghij", "cdefgh", "z"]);
    rig.clean();
    assert_eq!(offsets(&log), [0, 8, 22, 23, 24, 25, 26, 27, 28, 29, 30]);
    assert_eq!(rig.files("t", ".log"), ["0.log", "16.log", "24.log", "30.log"]);
    for (from, next) in [(1, 8), (9, 22)] {
        assert_eq!(log.read(Offset(from)).next().unwrap().unwrap().offset, Offset(next));
    }
}

#[test]
fn every_record_with_a_lasting_key_stays() {
    let (rig, mut config) = (Rig::new(), LogConfig::default());
    [COMPACT, SMALL].iter().for_each(|(name, value)| config.set(name, value).unwrap());
    config.internal.lasting_keys = Some(*b"up");
    let log = rig.store.log_with("t", 0, config).unwrap();
    for key in ["up1", "snapshot", "up1", "snapshot", "up1", "end"] {
        log.append([Record::new(vec![0; 600]).key(key)]).unwrap();
    }
    rig.clean();
    assert_eq!(offsets(&log), [0, 2, 3, 4, 5]);
}

#[test]
fn the_ratio_decides_and_is_shown() {
    let rig = Rig::new();
    let log = rig.log("t", &[COMPACT, SMALL]);
    segments(&log, &["a", "b", "c"]);
    rig.commit();
    assert_eq!(reasons(&log)[0], "compacted at the next pass: dirty ratio 1.00");
    rig.clean();
    segment(&log, "a");
    assert_eq!(rig.clean().passes, 0);
    assert_eq!(reasons(&log), [CLEAN, CLEAN, "dirty ratio 0.33 of 0.5", "active segment"]);
    segments(&log, &["d", "e"]);
    assert_eq!((rig.clean().passes, offsets(&log)), (1, vec![1, 2, 3, 4, 5]));
}

#[test]
fn young_records_wait_for_the_least_lag() {
    let rig = Rig::new();
    let log = rig.log("t", &[COMPACT, SMALL, ("min.compaction.lag.ms", "5000")]);
    segments(&log, &["a", "a", "z"]);
    rig.advance(4999);
    assert_eq!(rig.clean().passes, 0);
    assert_eq!(
        reasons(&log)[1],
        "min.compaction.lag.ms keeps it from compaction until 1970-01-01T00:16:45Z"
    );
    rig.advance(1);
    assert_eq!((rig.clean().passes, offsets(&log)), (1, vec![1, 2]));
}

#[test]
fn an_idle_log_is_compacted_in_time_and_loses_its_tombstones_also_across_a_restart() {
    let settings = [
        COMPACT,
        ("max.compaction.lag.ms", "5000"),
        ("delete.retention.ms", "9000"),
        ("min.cleanable.dirty.ratio", "1"),
    ];
    let rig = Rig::new();
    let log = rig.log("t", &settings);
    segments(&log, &["ab", "cA"]);
    assert_eq!(reasons(&log), ["active segment; rolls for compaction on 1970-01-01T00:16:45Z"]);
    rig.advance(5000);
    rig.clean();
    assert_eq!(offsets(&log), [1, 2, 3]);
    assert_eq!(reasons(&log)[0], "compacted; tombstones are deleted on 1970-01-01T00:16:54Z");

    let rig = rig.after_power_cut(1);
    let log = rig.log("t", &settings);
    for (millis, passes, left) in [(8999, 0, vec![1, 2, 3]), (1, 1, vec![1, 2]), (1, 0, vec![1, 2])]
    {
        rig.advance(millis);
        assert_eq!((rig.clean().passes, offsets(&log)), (passes, left));
    }
}

#[test]
fn the_last_batch_stays_as_a_header_so_that_readers_reach_the_end() {
    let rig = Rig::new();
    let log =
        rig.log("t", &[COMPACT, ("max.compaction.lag.ms", "1"), ("delete.retention.ms", "0")]);
    segments(&log, &["a", "A"]);
    rig.advance(1);
    assert_eq!((rig.clean().passes, rig.clean().passes, offsets(&log)), (1, 1, vec![]));
    let header = log
        .fetch(Fetch::new(Offset(0), 1))
        .unwrap()
        .batches
        .unwrap()
        .scan()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!((header.size, header.count, header.next_offset()), (61, 0, Offset(2)));
}

#[test]
fn a_producer_whose_records_are_all_gone_is_still_known_from_the_log_alone() {
    let rig = Rig::new();
    let log = rig.log("t", &[COMPACT, SMALL]);
    let batch = |sequence| {
        let mut batch = BatchBuilder::default();
        (0..2).for_each(|_| batch.push(Timestamp(5), Some(b"a"), Some(b"x"), []));
        batch.set_producer(Producer {
            id: ProducerId(7),
            epoch: ProducerEpoch(0),
            sequence: Sequence(sequence),
        });
        batch.finish(Codec::Lz4).unwrap()
    };
    [0, 2].iter().for_each(|&sequence| _ = log.append_batch(&batch(sequence)).unwrap());
    segments(&log, &["a", "z"]);
    assert_eq!((rig.clean().passes, offsets(&log)), (1, vec![4, 5]));
    rig.store.close().unwrap();

    let disk = Disk::new(rig.disk.clone());
    for name in rig.files("t", ".snapshot") {
        let base = Offset(name.trim_end_matches(".snapshot").parse().unwrap());
        disk.remove(&layout::file("/data/t-0".as_ref(), base, layout::SNAPSHOT)).unwrap();
    }
    let log = Rig::on(rig.disk.clone(), rig.now()).unwrap().log("t", &[COMPACT]);
    assert_eq!(log.append_batch(&batch(2)).unwrap().offsets(), Offset(2)..Offset(4));
    assert!(log.append_batch(&batch(5)).is_err());
}

/// Ten times as many keys as fit in the cleaner's memory.
fn with_many_keys(disk: Memory) -> (Rig, PartitionLog) {
    let rig = Rig::with(disk, 1_000_000, |options| options.cleaner.memory = 1600).unwrap();
    let log = rig.log("t", &[COMPACT, ("segment.bytes", "4096"), ("max.compaction.lag.ms", "1")]);
    (rig, log)
}

fn write_keys(rig: &Rig, log: &PartitionLog, keys: impl Iterator<Item = u64>) {
    for keys in Vec::from_iter(keys).chunks(50) {
        log.append(keys.iter().map(|key| Record::new("x").key(key.to_string()))).unwrap();
    }
    rig.advance(1);
}

#[test]
fn more_keys_than_fit_are_sorted_on_the_disk_in_one_pass() {
    let (rig, log) = with_many_keys(Memory::new());
    write_keys(&rig, &log, (0..1500).map(|n| n % 500));
    assert_eq!((rig.clean().passes, offsets(&log)), (1, Vec::from_iter(1000..1500)));

    // These supersede records in the clean part.
    write_keys(&rig, &log, (0..500).step_by(2));
    let left = (1001..1500).step_by(2).chain(1500..1750);
    assert_eq!((rig.clean().passes, offsets(&log)), (1, Vec::from_iter(left)));
    assert_eq!(rig.files("t", "tmp"), [""; 0]);
}

#[test]
fn without_room_on_the_disk_more_keys_than_fit_take_more_passes() {
    let disk = Memory::new();
    disk.set_capacity(1 << 20);
    let (rig, log) = with_many_keys(disk);
    write_keys(&rig, &log, (0..1500).map(|n| n % 500));
    rig.commit();
    let hog = rig.disk.open(Path::new("/hog"), Mode::Create).unwrap();
    let mut taken = 0;
    while rig.store.engine().env.space.can_afford(1500 * 20) {
        hog.allocate(Position(taken)..Position(taken + 1000)).unwrap();
        taken += 1000;
    }
    rig.advance(1000);
    assert!(rig.clean().passes > 10);
    assert_eq!(offsets(&log), Vec::from_iter(1000..1500));
}

#[test]
fn output_that_outgrows_its_segment_is_split_and_safe_at_every_step() {
    let settings = [COMPACT, SMALL];
    for changes in 0.. {
        let rig = Rig::new();
        let log = rig.log("t", &settings);
        // Setting the horizon lengthens every record's time delta.
        (0..15).for_each(|n| {
            _ = log.append([Record::tombstone([n]), Record::tombstone([n, n])]).unwrap()
        });
        rig.commit();
        rig.disk.fail_after(changes);
        let cleaned = rig.store.clean();
        for seed in 0..8 {
            assert_eq!(
                offsets(&rig.after_power_cut(seed).log("t", &settings)),
                (0..30).collect::<Vec<_>>(),
                "{changes}"
            );
        }
        if cleaned.passes == 1 && cleaned.failures.is_empty() {
            assert!(cleaned.written_bytes > 1024 && cleaned.replaced_bytes <= 1024, "{cleaned:?}");
            assert!(log.explain().unwrap().iter().all(|segment| segment.bytes <= 1024));
            break;
        }
    }
}

#[test]
fn a_log_that_fails_is_reported_and_tried_again_and_the_others_go_on() {
    let (sender, failures) = mpsc::channel();
    let listen = |options: &mut crate::StoreOptions| {
        _ = options.on_failure(move |error| sender.send(error.to_string()).unwrap())
    };
    let rig = Rig::with(Memory::new(), 1_000_000, listen).unwrap();
    let (bad, good) = (rig.log("bad", &[COMPACT, SMALL]), rig.log("good", &[COMPACT, SMALL]));
    [&bad, &good].iter().for_each(|log| segments(log, &["a", "a", "z"]));
    rig.commit();
    let file = Disk::new(rig.disk.clone())
        .open("/data/bad-0/00000000000000000000.log".as_ref(), Mode::Write)
        .unwrap();
    let tick = || {
        rig.advance(15_000);
        rig.store.engine().cleaner.run_compactions();
        failures.try_iter().count()
    };

    file.write_at(Position(100), [&[1], &[]]).unwrap();
    assert_eq!([tick(), tick(), tick(), tick()], [1, 1, 0, 1]);
    assert_eq!(offsets(&good), [1, 2]);
    let reason = &reasons(&bad)[0];
    assert!(
        reason.contains(
            "compaction of bad-0 failed: /data/bad-0/00000000000000000000.log is damaged at byte 0"
        ),
        "{reason}"
    );

    file.write_at(Position(100), [&[0], &[]]).unwrap();
    assert_eq!([tick(), tick(), tick(), tick()], [0; 4]);
    assert_eq!((offsets(&bad), reasons(&bad)[0].as_str()), (vec![1, 2], CLEAN));
}

#[test]
fn a_tombstone_on_an_idle_log_expires_wherever_it_lies() {
    for batches in [["zA", "y"], ["y", "zA"]] {
        let rig = Rig::new();
        let log = rig.log(
            "t",
            &[COMPACT, SMALL, ("delete.retention.ms", "9000"), ("min.cleanable.dirty.ratio", "1")],
        );
        segment(&log, "a");
        segments(&log, &batches);
        for (millis, passes, left) in [(9000, 0, 4), (1, 1, 3), (9000, 1, 2), (1 << 40, 0, 2)] {
            rig.advance(millis);
            assert_eq!((rig.clean().passes, offsets(&log).len()), (passes, left), "{batches:?}");
        }
    }
}
