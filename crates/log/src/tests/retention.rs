//! What retention deletes, and what it says of the rest.

use super::{Rig, offsets, reasons};
use crate::fs::PAGE;
use crate::internal::{Fetch, PartitionLog, Patience};
use crate::{Error, LogConfig, Offset, Record, Timestamp};

const SMALL: (&str, &str) = ("segment.bytes", "1024");
const DAY: i64 = 86_400_000;

/// Appends a segment of 670 bytes for each time.
fn segments(log: &PartitionLog, times: &[i64]) {
    times.iter().for_each(|&time| {
        _ = log.append([Record::new([0; 600]).timestamp(Timestamp(time))]).unwrap()
    });
}

#[test]
fn by_default_an_embedded_log_keeps_everything() {
    let rig = Rig::new();
    let log = rig.log("t", &[SMALL]);
    segments(&log, &[1, 2]);
    rig.advance(10_000 * DAY);
    assert_eq!(rig.clean().deleted_bytes, 0);
    assert_eq!(
        reasons(&log),
        ["no retention limit applies", "active segment; no retention limit applies"]
    );
}

#[test]
fn a_segment_goes_exactly_when_it_was_said_to() {
    let rig = Rig::new();
    let log = rig.log("t", &[SMALL, ("retention.ms", &(7 * DAY).to_string())]);
    rig.advance(2 * DAY - rig.now());
    segments(&log, &[0, DAY]);
    rig.commit();
    assert_eq!(
        reasons(&log),
        [
            "newest record is 2 days old; is deleted on 1970-01-08T00:00:00Z",
            "active segment; newest record is 1 day old; is deleted on 1970-01-09T00:00:00Z"
        ]
    );
    for (millis, left) in [(5 * DAY, vec![0, 1]), (1, vec![1]), (DAY, vec![])] {
        rig.advance(millis);
        rig.clean();
        assert_eq!(offsets(&log), left);
    }
    assert_eq!(reasons(&log), ["active segment"]);
    assert_eq!(
        rig.after_power_cut(1).log("t", &[]).append(["next"]).unwrap().offsets().start,
        Offset(2)
    );
}

#[test]
fn a_time_in_the_future_holds_back_what_follows_and_says_so() {
    let rig = Rig::new();
    let log = rig.log(
        "t",
        &[
            SMALL,
            ("retention.ms", "1000"),
            ("message.timestamp.after.max.ms", &i64::MAX.to_string()),
        ],
    );
    segments(&log, &[1, 1_924_992_000_000, 3]);
    rig.clean();
    assert_eq!(
        reasons(&log),
        [
            "newest record is dated 2031-01-01T00:00:00Z, in the future; is deleted on 2031-01-01T00:00:01Z",
            "active segment; waits behind segment 1, which has a timestamp of 2031-01-01T00:00:00Z; is deleted on 2031-01-01T00:00:01Z",
        ]
    );
}

#[test]
fn retention_bytes_is_a_floor() {
    let rig = Rig::new();
    let log = rig.log("t", &[SMALL, ("retention.bytes", "1341")]);
    segments(&log, &[1; 5]);
    assert_eq!((rig.clean().deleted_bytes, offsets(&log)), (2 * 670, vec![2, 3, 4]));
    assert!(
        reasons(&log)[0].ends_with("is deleted after 1 more bytes are written"),
        "{:?}",
        reasons(&log)
    );
}

#[test]
fn nothing_goes_before_it_is_replicated() {
    let rig = Rig::new();
    let mut config =
        LogConfig { retention_bytes: Some(0), segment_bytes: 1024, ..LogConfig::default() };
    config.internal.replicated = true;
    let log = rig.store.log_with("t", 0, config).unwrap();
    log.lead(crate::LeaderEpoch(0)).unwrap();
    segments(&log, &[1; 3]);
    log.set_high_watermark(Offset(1));
    rig.clean();
    assert_eq!(
        (log.ends().start, reasons(&log)[0].as_str()),
        (Offset(1), "waits for the high watermark to pass it")
    );
}

#[test]
fn files_are_renamed_and_unlinked_later_and_a_fetch_in_progress_finishes() {
    let rig = Rig::new();
    let log = rig.log("t", &[SMALL, ("retention.bytes", "1"), ("file.delete.delay.ms", "40000")]);
    segments(&log, &[1, 2]);
    rig.commit();
    let range = log.fetch(Fetch::new(Offset(0), 1)).unwrap().batches.unwrap();
    // The background's first pass.
    rig.advance(30_000);
    rig.run_tasks();
    for (millis, left) in [(39_999, 3), (1, 0)] {
        rig.advance(millis);
        rig.run_tasks();
        assert_eq!(
            (rig.files("t", ".deleted").len(), rig.files("t", ".log")),
            (left, vec!["1.log".into()])
        );
    }
    let mut bytes = [1; 670];
    range.read(&mut bytes, Patience::Wait).unwrap();
    assert_eq!(chiplog_record::Batch::parse(&bytes).unwrap().verify(), Ok(()));
}

#[test]
fn a_trim_is_durable_when_it_returns_even_on_a_cached_log() {
    let rig = Rig::new();
    let log = rig.log("t", &[("durability", "cached")]);
    log.append(["x"; 10]).unwrap();
    assert!(matches!(log.trim(Offset(11)), Err(Error::OutOfRange { .. })));
    assert_eq!([5, 3].map(|offset| log.trim(Offset(offset)).unwrap()), [Offset(5); 2]);
    for seed in 0..20 {
        assert_eq!(offsets(&rig.after_power_cut(seed).log("t", &[])), [5, 6, 7, 8, 9]);
    }
}

#[test]
fn a_trim_frees_a_large_active_segment_at_once_and_leaves_a_small_one_to_retention() {
    let rig = Rig::new();
    let log = rig.log("t", &[]);
    for (bytes, end, left) in [(1, 1, "0.log"), (300 << 10, 2, "2.log")] {
        log.append([vec![0; bytes]]).unwrap();
        rig.commit();
        log.trim(Offset(end)).unwrap();
        rig.run_tasks();
        assert_eq!(rig.files("t", ".log"), [left]);
        rig.clean();
        assert_eq!((log.size(), rig.files("t", ".log")), (0, vec![format!("{end}.log")]));
    }
}

#[test]
fn trims_that_go_together_append_only_their_own_entries_to_the_table() {
    let rig = Rig::new();
    let logs = Vec::from_iter((0..300).map(|n| rig.log(&format!("t{n}"), &[])));
    logs.iter().for_each(|log| _ = log.append(["a", "b"]).unwrap());
    rig.commit();
    rig.run_tasks();
    let checkpoints = &rig.store.engine().logs.services.checkpoints;
    // The additions now take as much room as they may, so the next save folds them in.
    while rig.read("chiplog.ends").len().is_multiple_of(PAGE) {
        checkpoints.change_table(|table| table.new_generation());
        checkpoints.save_table().unwrap();
    }
    checkpoints.save_table().unwrap();
    let before = rig.read("chiplog.ends");
    let trims = Vec::from_iter(logs[..20].iter().map(|log| (log.clone(), Offset(1))));
    assert!(PartitionLog::trim_together(&trims).iter().all(|start| matches!(start, Ok(Offset(1)))));
    let after = rig.read("chiplog.ends");
    // Only the size mark is overwritten.
    let changed = Vec::from_iter((0..before.len()).filter(|&at| before[at] != after[at]));
    assert!(changed.first().is_some_and(|first| changed.iter().all(|at| at / 16 == first / 16)));
    assert_eq!(after.len(), before.len().next_multiple_of(PAGE) + 2 * PAGE);
    let rig = rig.after_power_cut(0);
    assert_eq!([19, 20].map(|n| offsets(&rig.log(&format!("t{n}"), &[]))), [vec![1], vec![0, 1]]);
}

#[test]
fn a_removed_log_frees_its_space_even_if_the_power_fails_first() {
    let rig = Rig::new();
    let log = rig.log("t", &[]);
    rig.store.remove(log.name()).unwrap();
    let directories = |rig: &Rig| {
        rig.store
            .engine()
            .env
            .disk
            .list(rig.store.dir())
            .unwrap()
            .iter()
            .filter(|e| e.is_dir)
            .count()
    };
    let rig = rig.after_power_cut(1);
    assert_eq!((rig.store.log_names(), directories(&rig)), (vec![], 1));
    rig.run_tasks();
    assert_eq!(directories(&rig), 0);
}

#[test]
fn trimmed_records_stay_gone_at_whatever_step_their_deletion_fails() {
    for changes in 0..40 {
        let rig = Rig::new();
        let log = rig.log("t", &[SMALL]);
        segments(&log, &[1; 3]);
        rig.commit();
        log.trim(Offset(2)).unwrap();
        rig.disk.fail_after(changes);
        rig.store.clean();
        rig.disk.fail_after(usize::MAX);
        log.parts
            .flusher
            .flush()
            .and_then(|()| rig.store.engine().logs.services.checkpoints.save())
            .unwrap();
        let after = rig.after_power_cut(1);
        assert_eq!(offsets(&after.log("t", &[])), [2], "{changes}");
        // If it was a sync that failed, the rest is left to the next start.
        let rig = if log.failure().is_some() { after } else { rig };
        rig.clean();
        assert_eq!(rig.files("t", ".log"), ["2.log"], "{changes}");
    }
}
