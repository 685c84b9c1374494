//! The zeros that a busy segment's file has after its batches.

use super::{Rig, values};
use crate::Offset;
use crate::fs::memory::Memory;
use crate::internal::PartitionLog;

const STRIDE: usize = 512;
const FIRST: &str = "t-0/00000000000000000000.log";
/// The size of each batch that `append` writes.
const BATCH: usize = 170;

fn open(disk: Memory) -> (Rig, PartitionLog) {
    let rig = Rig::with(disk, 1_000_000, |options| options.stride = STRIDE).unwrap();
    let log = rig.log("t", &[("segment.bytes", "6800")]);
    (rig, log)
}

fn append(rig: &Rig, log: &PartitionLog, count: usize) {
    (0..count).for_each(|_| _ = log.append(["x".repeat(100)]).unwrap());
    rig.commit();
}

fn checkpoint(rig: &Rig) {
    rig.advance(60_000);
    rig.run_tasks();
}

#[test]
fn only_a_busy_segment_has_zeros_and_only_while_it_is_busy() {
    let (rig, log) = open(Memory::new());
    append(&rig, &log, 10);
    assert_eq!(rig.read(FIRST).len(), 10 * BATCH);
    append(&rig, &log, 10);
    assert_eq!(rig.read(FIRST)[20 * BATCH..], [0; 7 * STRIDE - 20 * BATCH]);

    checkpoint(&rig);
    assert_eq!(rig.read(FIRST).len(), 7 * STRIDE);
    append(&rig, &log, 2);
    checkpoint(&rig);
    assert_eq!(rig.read(FIRST).len(), 22 * BATCH);
    assert_eq!(values(&log).len(), 22);
}

#[test]
fn a_segment_that_is_closed_and_flushed_has_none_after_any_power_cut() {
    let (rig, log) = open(Memory::new());
    append(&rig, &log, 41);
    assert_eq!(rig.read(FIRST).len(), 14 * STRIDE);
    rig.run_tasks();
    assert_eq!(log.ends().flushed, Offset(41));
    for seed in 0..20 {
        assert_eq!(rig.after_power_cut(seed).read(FIRST).len(), 40 * BATCH);
    }
}

#[test]
fn a_segment_that_was_flushed_just_before_it_closed_has_none_after_a_truncation() {
    let (rig, log) = open(Memory::new());
    append(&rig, &log, 40);
    checkpoint(&rig);
    append(&rig, &log, 2);
    assert_eq!((log.ends().flushed, rig.read(FIRST).len()), (Offset(40), 14 * STRIDE));
    log.truncate(Offset(41)).unwrap();
    assert_eq!(rig.after_power_cut(0).read(FIRST).len(), 40 * BATCH);
}

#[test]
fn a_clean_stop_leaves_none_and_a_start_drops_those_of_a_crash_as_no_loss() {
    let (rig, log) = open(Memory::new());
    append(&rig, &log, 60);
    let killed = rig.disk.after_kill(&mut fastrand::Rng::with_seed(0));
    rig.store.close().unwrap();
    for (rig, log) in [(rig, log), open(killed)] {
        let sizes = [FIRST, "t-0/00000000000000000040.log"].map(|file| rig.read(file).len());
        assert_eq!(
            (sizes, log.ends().end, log.cuts()),
            ([40 * BATCH, 20 * BATCH], Offset(60), &[][..])
        );
    }
}

#[test]
fn anything_but_zeros_in_them_is_kept_and_reported() {
    let (rig, log) = open(Memory::new());
    append(&rig, &log, 20);
    rig.flip(FIRST, 8 * (7 * STRIDE - 1));
    let (_rig, log) = open(rig.disk.after_kill(&mut fastrand::Rng::with_seed(0)));
    assert!(matches!(log.cuts(), [cut] if cut.kept_in.is_some()), "{:?}", log.cuts());
    assert_eq!(values(&log).len(), 20);
}

#[test]
fn a_disk_that_is_short_of_room_gets_none() {
    let disk = Memory::new();
    disk.set_capacity(160 << 10);
    let (rig, log) = open(disk);
    append(&rig, &log, 30);
    assert_eq!(rig.read(FIRST).len(), 30 * BATCH);
}

#[test]
fn blocks_that_are_set_aside_always_have_zeros_that_lead_a_start_to_them() {
    let (rig, log) = open(Memory::new());
    (0..4).for_each(|_| _ = log.append(["x".repeat(2 * STRIDE)]).unwrap());
    assert!(rig.read(FIRST).len() as u64 > log.size());
}
