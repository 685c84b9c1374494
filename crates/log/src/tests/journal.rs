//! What a commit costs, what recovery reads, and what a failed sync stops.

use std::path::Path;

use chiplog_record::BatchBuilder;

use super::{Rig, values};
use crate::fs::memory::{Faults, Memory};
use crate::internal::{Appends, End, PartitionLog};
use crate::{Codec, Error, Offset, Record, Timestamp};

const SEGMENT: &str = "t-0/00000000000000000000.log";

fn fail_next_sync_of(rig: &Rig, chosen: fn(&Path) -> bool) {
    rig.disk.set_faults(Faults { failing_sync: Some(chosen), ..Faults::default() });
}

fn is_segment(path: &Path) -> bool {
    path.ends_with(SEGMENT)
}

fn commit(rig: &Rig, log: &PartitionLog, value: &str) -> crate::Result<()> {
    let ticket = log.append([value])?;
    rig.commit();
    ticket.wait().map(drop)
}

fn with_small_journal() -> Rig {
    Rig::with(Memory::new(), 1_000_000, |options| {
        (options.journal_bytes, options.max_open_files) = (15 << 10, 100)
    })
    .unwrap()
}

#[test]
fn one_sync_commits_any_number_of_logs() {
    let rig = Rig::with(Memory::new(), 1_000_000, |options| options.max_open_files = 100).unwrap();
    let logs: Vec<_> = (0..64).map(|number| rig.log(&format!("t{number}"), &[])).collect();
    let waits: Vec<_> =
        logs.iter().map(|log| End::Durable.wait_for(log.append(["x"]).unwrap())).collect();
    let before = rig.disk.counts().syncs;
    rig.commit();
    assert_eq!(rig.disk.counts().syncs - before, 1);
    assert!(waits.iter().all(|wait| matches!(wait.outcome(), Some(Ok(())))));
    let after = rig.after_power_cut(1);
    assert!((0..64).all(|number| values(&after.log(&format!("t{number}"), &[])) == ["x"]));
}

#[test]
fn all_of_1600_acknowledged_writes_survive_a_power_cut() {
    let rig = Rig::new();
    let (log, written) = (rig.log("t", &[]), (0..1600).map(|n| n.to_string()).collect::<Vec<_>>());
    written.iter().for_each(|value| commit(&rig, &log, value).unwrap());
    assert!((0..4).all(|seed| values(&rig.after_power_cut(seed).log("t", &[])) == written));
}

#[test]
fn appends_that_are_made_together_are_committed_together() {
    let (rig, mut batch, mut together) = (Rig::new(), BatchBuilder::default(), Appends::default());
    batch.push(Timestamp(5), None, None, []);
    let (logs, batch) =
        (["a", "b"].map(|name| rig.log(name, &[])), batch.finish(Codec::None).unwrap());
    for log in &logs {
        together.append_batch(log, &batch, None).unwrap();
        rig.commit();
    }
    assert_eq!(logs.each_ref().map(|log| log.ends().durable), [Offset(0); 2]);
    drop(together);
    rig.commit();
    assert_eq!(logs.map(|log| log.ends().durable), [Offset(1); 2]);
}

#[test]
fn a_small_write_does_not_wait_for_a_log_that_syncs_its_own_segment() {
    let rig = Rig::new();
    let ([large, small], commits) =
        (["large", "small"].map(|name| rig.log(name, &[])), &rig.store.engine().commits);
    let durable = || [&large, &small].map(|log| log.ends().durable.0);
    large.append(["x".repeat(800 << 10)]).unwrap();
    for count in 1..=2 {
        small.append(["y"]).unwrap();
        commits.commit();
        assert_eq!(durable(), [0, count]);
        large.append(["z"]).unwrap();
    }
    assert!(commits.run_own_sync() && !commits.run_own_sync());
    assert_eq!(durable(), [3, 2]);
}

#[test]
fn an_append_during_a_logs_own_sync_is_committed_after_it() {
    let rig = Rig::new();
    let log = rig.log("t", &[]);
    log.append(["x".repeat(800 << 10)]).unwrap();
    let mut during = Some(log.clone());
    rig.disk.set_meanwhile(Some(Box::new(move |_| {
        if let Some(log) = during.take() {
            log.append(["y"]).unwrap();
            log.store().engine().commits.commit();
        }
    })));
    rig.commit();
    assert_eq!(log.ends().durable, Offset(1));
    rig.commit();
    assert_eq!(log.ends().durable, Offset(2));
}

#[test]
fn a_large_append_is_not_written_twice() {
    let rig = Rig::new();
    commit(&rig, &rig.log("t", &[]), &"x".repeat(800 << 10)).unwrap();
    assert!(rig.read("chiplog.journal.0").len() < 24 << 10);
    assert_eq!(rig.after_power_cut(1).log("t", &[]).ends().end, Offset(1));
}

#[test]
fn commits_go_on_and_the_journal_stays_small_if_no_lap_is_released() {
    let rig = with_small_journal();
    let log = rig.log("t", &[]);
    (0..200).for_each(|_| commit(&rig, &log, &"x".repeat(100)).unwrap());
    assert!(rig.read("chiplog.journal.0").len() + rig.read("chiplog.journal.1").len() < 26 << 10);
    assert_eq!(values(&rig.after_power_cut(1).log("t", &[])).len(), 200);
}

#[test]
fn recovery_reads_only_what_is_unflushed() {
    let rig = Rig::with(Memory::new(), 1_000_000, |options| {
        (options.max_unflushed_bytes, options.journaled_bytes) = (64 << 10, 0)
    })
    .unwrap();
    let log = rig.log("t", &[]);
    for _ in 0..4000 {
        // The time index then has one entry, which says nothing of where to go on.
        log.append([Record::new([0; 1000]).timestamp(Timestamp(5))]).unwrap();
        rig.commit();
        rig.run_tasks();
    }
    let after = rig.after_kill();
    assert_eq!(after.log("t", &[]).ends().end, Offset(4000));
    let read = after.disk.counts().bytes_read - rig.read("chiplog.journal.0").len();
    assert!(read < 300 << 10, "{read} bytes of {}", log.size());
    assert!(rig.files("t", ".snapshot").len() <= 2);
}

#[test]
fn a_bit_that_flips_in_a_synced_batch_before_a_kill_is_named_and_nothing_is_dropped() {
    let rig = Rig::with(Memory::new(), 1_000_000, |options| options.journaled_bytes = 0).unwrap();
    let log = rig.log("t", &[]);
    ["a", "b", "c"].iter().for_each(|value| commit(&rig, &log, value).unwrap());
    for (batch, position) in [0, 69, 138].into_iter().enumerate() {
        rig.flip(SEGMENT, 8 * (position + 67));
        let after = rig.after_kill();
        let log = after.log("t", &[]);
        let error = log.append(["d"]).unwrap_err().to_string();
        assert!(error.contains(&format!("{SEGMENT} is damaged at byte {position}")), "{error}");
        assert_eq!(
            (
                Vec::from_iter(log.read(Offset(0)).map(|r| r.is_ok())),
                log.cuts(),
                after.read(SEGMENT)
            ),
            ([vec![true; batch], vec![false]].concat(), &[][..], rig.read(SEGMENT))
        );
        rig.flip(SEGMENT, 8 * (position + 67));
    }
}

#[test]
fn a_bit_that_flips_in_a_batch_that_the_journal_has_is_put_right() {
    let rig = Rig::new();
    commit(&rig, &rig.log("t", &[]), "a").unwrap();
    rig.flip(SEGMENT, 8 * 67);
    assert_eq!(values(&rig.after_kill().log("t", &[])), ["a"]);
}

#[test]
fn no_bit_that_flips_in_the_journal_loses_a_record_in_silence() {
    let rig = Rig::with(Memory::new(), 1_000_000, |options| options.max_open_files = 100).unwrap();
    let log = rig.log("t", &[]);
    ["a", "b", "c"].iter().for_each(|value| commit(&rig, &log, value).unwrap());
    rig.advance(100);
    rig.commit();
    let (used, mut stopped) =
        (rig.read("chiplog.journal.0").iter().rposition(|&byte| byte != 0).unwrap(), 0);
    for bit in (0..8 * 32).chain(8 * 8192..8 * used).step_by(5) {
        rig.flip("chiplog.journal.0", bit);
        let after = rig.after_power_cut(bit as u64);
        let log = after.log("t", &[]);
        assert!(log.failure().is_some() || values(&log) == ["a", "b", "c"], "bit {bit}");
        stopped += usize::from(log.failure().is_some());
        rig.flip("chiplog.journal.0", bit);
    }
    assert!(stopped > 0);
}

#[test]
fn a_failed_sync_of_the_journal_stops_every_synced_log_and_no_other() {
    let rig = Rig::new();
    let (log, idle, cached) =
        (rig.log("t", &[]), rig.log("idle", &[]), rig.log("c", &[("durability", "cached")]));
    commit(&rig, &log, "kept").unwrap();
    fail_next_sync_of(&rig, |path| path.ends_with("chiplog.journal.0"));
    for refused in [
        commit(&rig, &log, "in doubt"),
        idle.failure().map_or(Ok(()), Err),
        commit(&rig, &rig.log("new", &[]), "x"),
    ] {
        let error = refused.unwrap_err().to_string();
        assert!(
            error.contains("takes no writes")
                && error.contains("cannot sync /data/chiplog.journal.0"),
            "{error}"
        );
    }
    cached.append(["fine"]).unwrap();
    let sync = cached.sync();
    rig.commit();
    sync.wait().unwrap();
    assert_eq!(values(&log), ["kept"]);
    assert!(rig.store.close().is_err());
    assert_eq!(values(&rig.after_power_cut(1).log("c", &[])), ["fine"]);
}

#[test]
fn a_log_whose_sync_failed_stops_alone_and_its_entries_move_out_of_the_journal() {
    let rig = with_small_journal();
    let (log, other) = (rig.log("t", &[]), rig.log("other", &[]));
    commit(&rig, &log, "kept").unwrap();
    fail_next_sync_of(&rig, is_segment);
    for _ in 0..100 {
        commit(&rig, &other, "x").unwrap();
        rig.store.engine().releaser.release();
    }
    assert!(matches!(log.append(["more"]), Err(Error::Failed { .. })));
    assert!(rig.read("chiplog.journal.0.side").len() < 9 << 10);
    let before = rig.disk.counts().syncs;
    other.append(["x"]).unwrap();
    rig.log("third", &[]).append(["x"]).unwrap();
    let (made, _) = (rig.disk.counts().syncs - before, rig.commit());
    assert_eq!(rig.disk.counts().syncs - before - made, 1);

    rig.flip("chiplog.journal.0.side", 8 * 8268);
    assert!(rig.store.scrub().iter().any(|fault| fault.to_string().contains(".side")));
    rig.flip("chiplog.journal.0.side", 8 * 8268);

    for seed in 0..8 {
        let after = rig.after_power_cut(seed);
        assert_eq!(
            (values(&after.log("t", &[])), values(&after.log("other", &[])).len()),
            (vec!["kept".into()], 101)
        );
        assert!(after.try_read("chiplog.journal.0.side").is_err());
    }
}

#[test]
fn a_log_that_cannot_be_replayed_stays_closed_and_loses_nothing() {
    let rig = Rig::new();
    ["t", "other"].iter().for_each(|name| commit(&rig, &rig.log(name, &[]), "kept").unwrap());
    let disk = rig.disk.after_power_cut(&mut fastrand::Rng::with_seed(1));
    disk.set_faults(Faults { failing_sync: Some(is_segment), ..Faults::default() });
    let rig = Rig::on(disk, rig.now()).unwrap();
    assert!(rig.try_log("t", &[]).unwrap_err().to_string().contains("cannot sync"));
    commit(&rig, &rig.log("other", &[]), "more").unwrap();
    rig.store.close().unwrap();
    assert!((0..8).all(|seed| values(&rig.after_power_cut(seed).log("t", &[])) == ["kept"]));
}

#[test]
fn what_only_the_page_cache_has_after_a_failed_sync_is_written_again() {
    for journaled_bytes in [0, 1 << 20] {
        let rig = Rig::with(Memory::new(), 1_000_000, |options| {
            options.journaled_bytes = journaled_bytes
        })
        .unwrap();
        let (log, value) = (rig.log("t", &[]), "x".repeat(10_000));
        fail_next_sync_of(&rig, is_segment);
        let _ = commit(&rig, &log, &value);
        assert!(rig.store.close().is_err());

        let rig = rig.after_kill();
        assert_eq!(values(&rig.log("t", &[])), [value.as_str()]);
        rig.store.close().unwrap();
        assert_eq!(values(&rig.after_power_cut(1).log("t", &[])), [value]);
    }
}
