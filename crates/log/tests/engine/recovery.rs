//! Opening logs whose files are torn, damaged or missing.

use std::fs;
use std::path::Path;

use chiplog_log::internal::transfer::{Backup, Directory, StoreCut};
use chiplog_log::internal::{BrokerStore, End, Id, LeaderEpoch, PartitionLog};
use chiplog_log::{Error, Offset, Position, Record, Start, StoreOptions, Timestamp};
use tempfile::TempDir;

use crate::{BATCH, crash, edit, files, fill, numbers, open};

const SMALL: &[(&str, &str)] = &[("segment.bytes", "1700"), ("index.interval.bytes", "200")];

/// 25 records in segments of ten, closed cleanly.
fn closed() -> TempDir {
    let dir = TempDir::new().unwrap();
    fill(&open(dir.path(), SMALL), 0..25);
    dir
}

fn assert_whole(log: &PartitionLog, count: u64) {
    for n in 0..count {
        assert_eq!(log.read(Offset(n)).next().unwrap().unwrap().offset, Offset(n));
        let found = log.find_time(Timestamp(10 * n as i64 - 5), End::Written).unwrap();
        assert_eq!(found.unwrap().offset, Offset(n));
    }
    assert_eq!(numbers(log), (0..count).collect::<Vec<_>>());
}

#[test]
fn a_tail_torn_at_any_byte_moves_to_a_side_file() {
    for kept in (1..BATCH).step_by(7) {
        let dir = closed();
        crash(dir.path(), 20);
        let segment = &files(dir.path(), "log")[2];
        edit(segment, |bytes| bytes.truncate(4 * BATCH + kept));
        let torn = fs::read(segment).unwrap().split_off(4 * BATCH);

        let log = open(dir.path(), SMALL);
        let [cut] = log.cuts() else { panic!("{:?}", log.cuts()) };
        assert_eq!(
            (&cut.path, cut.position, cut.bytes),
            (segment, Position(4 * BATCH as u64), kept as u64)
        );
        let side = cut.kept_in.as_ref().map_or(vec![0; kept], |side| fs::read(side).unwrap());
        assert_eq!(side, torn);
        fill(&log, 24..30);
        assert_whole(&log, 30);
    }
}

#[test]
fn zeros_after_the_last_batch_are_dropped_even_after_a_clean_stop() {
    for (clean, segment) in [(true, 2), (false, 2), (false, 1)] {
        let dir = closed();
        if !clean {
            crash(dir.path(), 0);
        }
        edit(&files(dir.path(), "log")[segment], |bytes| bytes.extend([0; 100_000]));
        let log = open(dir.path(), SMALL);
        assert_eq!(
            log.cuts().iter().map(|cut| (cut.bytes, &cut.kept_in)).collect::<Vec<_>>(),
            [(100_000, &None)]
        );
        assert_whole(&log, 25);
    }
}

#[test]
fn segments_after_a_fault_are_set_aside_whole() {
    let dir = closed();
    crash(dir.path(), 10);
    edit(&files(dir.path(), "log")[1], |bytes| bytes[3 * BATCH + 100] ^= 1);
    let log = open(dir.path(), SMALL);
    assert_whole(&log, 13);
    let kept: u64 =
        files(dir.path(), "cut").iter().map(|side| side.metadata().unwrap().len()).sum();
    assert_eq!(kept, 12 * BATCH as u64);
}

#[test]
fn damage_to_flushed_data_is_reported_and_nothing_is_removed() {
    let dir = closed();
    crash(dir.path(), 24);
    let segment = &files(dir.path(), "log")[2];
    edit(segment, |bytes| bytes[2 * BATCH + 100] ^= 1);
    let before = fs::read(segment).unwrap();
    for _ in 0..2 {
        let log = open(dir.path(), SMALL);
        let error = log.append(["more"]).unwrap_err().to_string();
        assert!(error.contains("00000000000000000020.log is damaged at byte 340"), "{error}");
        let read = Vec::from_iter(log.read(Start::Oldest));
        assert!(matches!(read[21..], [Ok(_), Err(Error::Failed { .. })]));
        assert!(matches!(log.read(Offset(23)).next(), Some(Err(Error::Failed { .. }))));
    }
    assert_eq!(fs::read(segment).unwrap(), before);
}

#[test]
fn a_reader_reports_a_flipped_bit_and_can_be_started_past_it() {
    let dir = closed();
    edit(&files(dir.path(), "log")[0], |bytes| bytes[3 * BATCH + 100] ^= 1);
    let log = open(dir.path(), SMALL);
    let read: Vec<_> = log.read(Start::Oldest).collect();
    assert!(matches!(
        read[..],
        [Ok(_), Ok(_), Ok(_), Err(Error::Damaged { position: Position(510), .. })]
    ));
    assert_eq!(log.read(Offset(4)).count(), 21);
}

#[test]
fn indexes_that_are_missing_or_wrong_are_rebuilt() {
    type Fault = fn(&Path);
    let faults: [Fault; 7] = [
        |path| fs::remove_file(path).unwrap(),
        |path| edit(path, Vec::clear),
        |path| edit(path, |bytes| bytes.truncate(bytes.len() - 1)),
        |path| edit(path, |bytes| bytes.truncate(24)),
        |path| edit(path, |bytes| bytes.resize(2400, 0)),
        |path| edit(path, |bytes| bytes.fill(0xff)),
        |path| fs::copy(path.with_file_name("00000000000000000000.log"), path).map(drop).unwrap(),
    ];
    for extension in ["index", "timeindex"] {
        for fault in faults {
            let dir = closed();
            files(dir.path(), extension).iter().for_each(|path| fault(path));
            assert_whole(&open(dir.path(), SMALL), 25);
            let times = chiplog_log::internal::dump::time_index(&files(dir.path(), "timeindex")[1])
                .unwrap();
            assert_eq!(times.last().unwrap().timestamp, Timestamp(190));
            assert_eq!(files(dir.path(), extension).len(), 3);
        }
    }
}

#[test]
fn no_flipped_bit_in_an_index_changes_an_answer() {
    let dir = closed();
    for extension in ["index", "timeindex"] {
        let path = &files(dir.path(), extension)[1];
        let good = fs::read(path).unwrap();
        for bit in (0..8 * good.len()).step_by(3) {
            fs::write(path, &good).unwrap();
            edit(path, |bytes| bytes[bit / 8] ^= 1 << (bit % 8));
            assert_whole(&open(dir.path(), SMALL), 25);
        }
    }
}

#[test]
fn damaged_checkpoints_and_snapshots_are_rebuilt_from_the_log() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), SMALL);
    fill(&log, 0..12);
    log.lead(LeaderEpoch(3)).unwrap();
    fill(&log, 12..25);
    drop(log);
    crash(dir.path(), 9999);
    let epochs = dir.path().join("t-0/leader-epoch-checkpoint");
    let others = ["log-start-offset-checkpoint", "replication-offset-checkpoint"]
        .map(|name| dir.path().join(name));
    for path in files(dir.path(), "snapshot").iter().chain(&others).chain([&epochs]) {
        fs::write(path, b"0\n\xff").unwrap();
    }
    assert_whole(&open(dir.path(), SMALL), 25);
    assert_eq!(fs::read_to_string(epochs).unwrap(), "0\n2\n0 0\n3 12\n");
    let recovery_points = fs::read_to_string(dir.path().join("recovery-point-offset-checkpoint"));
    assert_eq!(recovery_points.unwrap(), "0\n1\nt 0 25\n");
}

#[test]
fn an_interrupted_swap_is_finished_only_if_it_was_committed() {
    for committed in [true, false] {
        let dir = closed();
        let logs = files(dir.path(), "log");
        // The first two segments merged, keeping the last record of each.
        let merged = [0, 1].map(|n| fs::read(&logs[n]).unwrap().split_off(9 * BATCH)).concat();
        fs::write(logs[0].with_extension("log.swap"), merged).unwrap();
        fs::write(
            logs[0].with_extension(if committed { "index.swap" } else { "index.cleaned" }),
            [],
        )
        .unwrap();
        // A swap begins by taking its segments off this list.
        fs::remove_file(logs[0].with_file_name("chiplog.segments")).unwrap();
        let survivors = (0..25).filter(|&n| !committed || n == 9 || n >= 19);
        assert_eq!(numbers(&open(dir.path(), SMALL)), survivors.collect::<Vec<_>>());
        assert!(files(dir.path(), "swap").is_empty() && files(dir.path(), "cleaned").is_empty());
    }
}

#[test]
fn a_flipped_bit_in_a_flushed_offset_is_damage_to_that_batch() {
    for (batch, clean) in [(0, false), (1, false), (4, false), (4, true)] {
        let dir = closed();
        if !clean {
            crash(dir.path(), 25);
        }
        edit(&files(dir.path(), "log")[2], |bytes| bytes[batch * BATCH + 5] ^= 1);
        let error = open(dir.path(), SMALL).failure().unwrap().to_string();
        assert!(
            error.contains(&format!("20.log is damaged at byte {}:", batch * BATCH)),
            "{error}"
        );
        assert!(files(dir.path(), "cut").is_empty());
    }
}

#[test]
fn flushed_records_that_are_simply_gone_are_reported() {
    let dir = closed();
    let logs = files(dir.path(), "log");
    fs::remove_file(&logs[1]).unwrap();
    edit(&logs[2], |bytes| bytes.truncate(2 * BATCH));
    let ((sender, failures), mut options) = (std::sync::mpsc::channel(), StoreOptions::default());
    options.on_failure(move |error| sender.send(error.to_string()).unwrap());
    let log = BrokerStore::open_with(&dir, options).unwrap().log("t", 0).unwrap();
    let read = |from| Vec::from_iter(log.read(Offset(from)).map(|record| record.is_ok()));
    assert_eq!(log.lost(), Some(Offset(22)..Offset(25)));
    assert_eq!([8, 8, 20].map(read), [[true, true, false]; 3]);
    let expected = [
        ("t-0 takes no writes until it is repaired, because: offsets 22 to 24", &logs[2]),
        ("offsets 10 to 19", &logs[0]),
    ];
    let expected =
        expected.map(|(what, path)| format!("{what} cannot be found next to {}", path.display()));
    assert_eq!(failures.try_iter().collect::<Vec<_>>(), expected);
}

#[test]
fn a_compacted_log_that_has_lost_a_segment_is_neither_backed_up_nor_restored_as_whole() {
    let (dir, settings) = (TempDir::new().unwrap(), [SMALL[0], ("cleanup.policy", "compact")]);
    let (source, copy) = (dir.path().join("data"), dir.path().join("backup"));
    let log = open(&source, &settings);
    for key in 0..20 {
        log.append([Record::new([0; 400]).key(format!("{key}"))]).unwrap().wait().unwrap();
    }
    assert!(log.store().clean().failures.is_empty());
    let back_up = |cut: &StoreCut| {
        let mut backup = Backup::begin(&copy, "cluster", false)?;
        backup.copy(cut, &|_, _| (), &|_| Ok(()))?;
        backup.finish(1, Id::random(), &[])
    };
    back_up(&log.broker_store().cut().unwrap().0).unwrap();
    log.store().close().unwrap();

    fs::remove_file(&files(&source, "log")[1]).unwrap();
    let refused = back_up(&Directory::ours(&source).unwrap().cut().unwrap());
    assert!(matches!(refused, Err(Error::Lost { .. })), "{refused:?}");
    fs::remove_file(&files(&copy, "log")[1]).unwrap();
    assert!(open(&copy, &settings).failure().is_some());
}

#[test]
fn a_backup_that_is_refused_does_not_make_a_lost_end_forgotten() {
    let dir = closed();
    fs::remove_file(&files(dir.path(), "log")[2]).unwrap();
    for _ in 0..2 {
        let log = open(dir.path(), SMALL);
        assert!(log.broker_store().cut().is_err() && log.append(["x"]).is_err());
    }
}
