//! A disk that fills up.

use std::path::Path;

use super::{Rig, values};
use crate::fs::memory::Memory;
use crate::fs::{Fs, Mode};
use crate::internal::{Marker, PartitionLog, ProducerEpoch, ProducerId};
use crate::{Error, LogConfig, Offset, Position, Record};

const CAPACITY: usize = 16 << 20;
const SETTINGS: [(&str, &str); 1] = [("segment.bytes", "1048576")];

fn free(rig: &Rig) -> u64 {
    rig.disk.room(Path::new("/")).unwrap().free
}

/// Takes the last byte, as another process would.
fn hog(rig: &Rig) {
    let file = rig.disk.open(Path::new(&format!("/hog{}", rig.disk.counts().calls)), Mode::Create);
    file.iter().for_each(|file| file.allocate(Position(0)..Position(free(rig))).unwrap());
}

fn essential(rig: &Rig) -> PartitionLog {
    let mut config = LogConfig::default();
    config.internal.essential = true;
    rig.store.log_with("offsets", 0, config).unwrap()
}

/// Appends until it is refused.
fn fill(rig: &Rig, log: &PartitionLog) -> Error {
    loop {
        match log.append([Record::new([1; 10_000])]) {
            Ok(_) => rig.commit(),
            Err(error) => return error,
        }
        rig.store.engine().releaser.release();
        rig.run_tasks();
    }
}

fn full() -> (Rig, PartitionLog) {
    let disk = Memory::new();
    disk.set_capacity(CAPACITY);
    let rig = Rig::on(disk, 1_000_000).unwrap();
    let log = rig.log("t", &SETTINGS);
    assert!(matches!(fill(&rig, &log), Error::Full(_)));
    (rig, log)
}

#[test]
fn appends_are_refused_before_the_last_byte_is_gone_and_resume_by_themselves() {
    let (rig, log) = full();
    assert_eq!((rig.disk.counts().failures, log.ends().durable), (0, log.ends().end));
    assert!(free(&rig) >= 256 << 10 && log.size() > CAPACITY as u64 * 3 / 4, "{}", log.size());
    assert!(matches!(rig.store.check_room(), Err(Error::Full(_))));
    rig.disk.set_capacity(2 * CAPACITY);
    log.append(["more"]).unwrap();
}

#[test]
fn what_must_work_does_when_another_process_has_taken_the_rest() {
    let (rig, log) = full();
    let end = log.ends().end;
    hog(&rig);
    let offsets = essential(&rig);
    let marker = Marker { committed: false, coordinator_epoch: 0 };
    log.end_transaction(ProducerId(1), ProducerEpoch(0), marker).unwrap();
    hog(&rig);
    let ticket = offsets.append(["7"]).unwrap();
    rig.commit();
    ticket.wait().unwrap();
    rig.store.states().write("metadata", 1, &[0; 10_000]).unwrap();

    // Essential appends leave enough for the rest.
    assert!(matches!(fill(&rig, &offsets), Error::Full(_)));
    hog(&rig);
    let rig = rig.after_power_cut(1);
    let log = rig.log("t", &SETTINGS);
    assert_eq!((values(&log).len(), &*values(&essential(&rig))[0]), (end.0 as usize, "7"));
    assert!(matches!(log.append(["x"]), Err(Error::Full(_))));

    hog(&rig);
    let log = rig.log("t", &[SETTINGS[0], ("retention.ms", "1")]);
    rig.advance(1000);
    rig.run_tasks();
    rig.advance(1);
    rig.run_tasks();
    rig.run_tasks();
    assert_eq!(log.ends().start, log.ends().end);
    log.append(["more"]).unwrap();
    assert!(rig.disk.stat(Path::new("/data/chiplog.reserve")).unwrap().size >= 1 << 20);
}

#[test]
fn compaction_gives_way_before_appends_do() {
    let (rig, log) = full();
    rig.disk.set_capacity(CAPACITY + (400 << 10));
    let settings = [("cleanup.policy", "compact"), ("segment.bytes", "1024")];
    let keyed = rig.log("keyed", &settings);
    (0..3).for_each(|_| _ = keyed.append([Record::new([0; 900]).key("k")]).unwrap());
    rig.commit();
    assert!(
        matches!(&rig.store.clean().failures[..], [Error::Cleaning { cause, .. }] if matches!(**cause, Error::Full(_)))
    );
    log.append(["more"]).unwrap();
    rig.disk.set_capacity(2 * CAPACITY);
    assert_eq!(rig.clean().passes, 1);
}

#[test]
fn a_write_that_the_system_refuses_is_undone_and_stops_nothing_for_good() {
    let disk = Memory::new();
    disk.set_capacity(CAPACITY);
    let rig = Rig::on(disk, 1_000_000).unwrap();
    let log = rig.log("t", &[]);
    log.append(["a"]).unwrap();
    hog(&rig);
    assert!(matches!(log.append(["b"]), Err(Error::Full(_))));
    // The journal cannot grow, so the segment is synced.
    rig.commit();
    assert_eq!(log.ends().durable, Offset(1));

    rig.disk.set_capacity(2 * CAPACITY);
    rig.advance(1000);
    log.append(["c"]).unwrap();
    rig.commit();
    assert_eq!(values(&rig.after_power_cut(1).log("t", &[])), ["a", "c"]);
}
