//! A log whose history is kept elsewhere deletes only what is there.

use std::time::Duration;

use super::Rig;
use super::transactions::play;
use crate::fs::memory::Memory;
use crate::internal::{Limits, PartitionLog, ProducerTrail};
use crate::{Error, LogConfig, Offset, Record, Result, Retention};

const CAPACITY: usize = 16 << 20;

fn tiered(rig: &Rig, topic: &str, local: Limits, segment_bytes: u32) -> PartitionLog {
    let mut config = LogConfig { segment_bytes, retention_bytes: Some(0), ..LogConfig::default() };
    config.internal.local_retention = Some(local);
    rig.store.log_with(topic, 0, config).unwrap()
}

fn upload(log: &PartitionLog, offset: u64) {
    log.set_uploaded(Offset(offset), log.ends());
}

fn small_disk() -> Rig {
    let disk = Memory::new();
    disk.set_capacity(CAPACITY);
    Rig::on(disk, 1_000_000).unwrap()
}

/// Appends 50 KB, and lets the background steps run.
fn write(rig: &Rig, log: &PartitionLog) -> Result<()> {
    let appended = log.append([Record::new([1; 50_000])]).map(drop);
    rig.commit();
    rig.store.engine().releaser.release();
    rig.advance(100);
    rig.run_tasks();
    appended
}

#[test]
fn local_retention_waits_for_the_upload_and_forgets_it_in_a_restart() {
    let (rig, local) = (Rig::new(), Limits { age: None, bytes: Some(0) });
    let log = tiered(&rig, "t", local, 1024);
    play(&log, "| | | | |");
    for (uploaded, start) in [(0, 0), (2, 2)] {
        upload(&log, uploaded);
        rig.clean();
        assert_eq!(log.ends().start, Offset(start));
    }
    assert_eq!(log.explain().unwrap()[0].retention, Retention::NotUploaded);

    upload(&log, 4);
    let rig = rig.after_power_cut(1);
    let log = tiered(&rig, "t", local, 1024);
    rig.clean();
    assert_eq!(log.ends().start, Offset(2));
}

#[test]
fn an_active_segment_that_is_too_old_is_closed_for_its_upload() {
    let rig = Rig::new();
    let log = tiered(&rig, "t", Limits { age: Some(Duration::from_secs(1)), bytes: None }, 1024);
    play(&log, "a");
    rig.advance(2000);
    rig.clean();
    assert_eq!((log.ends().start, rig.files("t", ".log").len()), (Offset(0), 2));
}

#[test]
fn records_that_replace_truncated_ones_do_not_count_as_uploaded() {
    let rig = Rig::new();
    let log = tiered(&rig, "t", Limits { age: None, bytes: Some(0) }, 1024);
    play(&log, "| | | |");
    let before = log.ends();
    upload(&log, 4);
    log.truncate(Offset(1)).unwrap();
    play(&log, "| | |");
    log.set_uploaded(Offset(4), before);
    rig.clean();
    assert_eq!(log.ends().start, Offset(1));
}

#[test]
fn a_small_disk_takes_many_times_its_size_while_uploads_keep_up() {
    for segment_bytes in [1 << 20, 1 << 30] {
        let rig = small_disk();
        let log = tiered(&rig, "t", Limits::default(), segment_bytes);
        for count in 0..(4 * CAPACITY / 50_000) as u64 {
            write(&rig, &log).unwrap();
            assert!(log.ends().start.0 <= count.saturating_sub(11));
            upload(&log, count.saturating_sub(10));
        }
    }
}

#[test]
fn without_uploads_the_disk_fills_and_writes_resume_after_them() {
    let rig = small_disk();
    let log = tiered(&rig, "t", Limits::default(), 1 << 20);
    upload(&log, 0);
    let refusal = std::iter::repeat_with(|| write(&rig, &log)).find_map(Result::err);
    assert!(matches!(refusal, Some(Error::Full(_))));
    assert_eq!(log.ends().start, Offset(0));
    upload(&log, log.ends().end.0);
    assert!((0..10).any(|_| write(&rig, &log).is_ok()));
}

#[test]
fn eviction_takes_the_oldest_segments_of_tiered_logs_and_no_more_than_it_must() {
    let rig = small_disk();
    let plain = rig.log("plain", &[("segment.bytes", "1048576")]);
    let [old, new] = ["z", "a"].map(|topic| tiered(&rig, topic, Limits::default(), 1 << 20));
    for (log, count) in [(&plain, 30), (&old, 120)] {
        (0..count).for_each(|_| write(&rig, log).unwrap());
        upload(log, count);
    }
    while old.ends().start == Offset(0) {
        write(&rig, &new).unwrap();
        upload(&new, new.ends().end.0);
    }
    assert!(old.ends().start <= Offset(60), "{:?}", old.ends());
    assert_eq!([plain.ends().start, new.ends().start], [Offset(0); 2]);
}

#[test]
fn a_replica_that_begins_with_the_producers_of_a_history_keeps_them_through_a_crash() {
    let rig = Rig::new();
    let leader = rig.log("leader", &[("segment.bytes", "1024")]);
    play(&leader, "1a 1+ | 2b 1c");
    let (expected, end) = (leader.producers(), leader.ends().end);
    play(&leader, "1- | 2+ 3d");
    let snapshot = leader.producers_before(end).unwrap().encode();

    let mut config = LogConfig::default();
    config.internal.replicated = true;
    let follower = rig.store.log_with("follower", 0, config.clone()).unwrap();
    follower.continue_from(end, ProducerTrail::decode(&snapshot).unwrap()).unwrap();
    for seed in 0..10 {
        let follower =
            rig.after_power_cut(seed).store.log_with("follower", 0, config.clone()).unwrap();
        assert_eq!((follower.producers(), follower.ends().start), (expected.clone(), end));
    }
}
