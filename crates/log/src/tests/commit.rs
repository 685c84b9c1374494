//! When appends are committed, and when they are seen.

use super::{Rig, values};
use crate::internal::End;
use crate::{LogConfig, Offset, Record};

const CACHED: (&str, &str) = ("durability", "cached");

#[test]
fn one_sync_completes_a_whole_group_and_nothing_is_seen_before_it() {
    let rig = Rig::new();
    let log = rig.log("t", &[]);
    let waits: Vec<_> =
        (0..100).map(|_| End::Committed.wait_for(log.append(["x"]).unwrap())).collect();
    assert!(waits.iter().all(|wait| wait.outcome().is_none()));
    assert_eq!(values(&log).len(), 0);

    let before = rig.disk.counts().syncs;
    rig.commit();
    assert_eq!(rig.disk.counts().syncs - before, 1);
    assert!(waits.iter().all(|wait| matches!(wait.outcome(), Some(Ok(())))));
    assert_eq!(values(&log).len(), 100);
}

#[test]
fn a_cached_log_commits_at_once_and_syncs_when_asked() {
    let rig = Rig::new();
    let log = rig.log("t", &[CACHED]);
    assert_eq!(log.append(["a", "b"]).unwrap().wait().unwrap(), Offset(0)..Offset(2));
    rig.commit();
    assert_eq!((values(&log).len(), log.ends().durable), (2, Offset(0)));

    let sync = log.sync();
    rig.commit();
    sync.wait().unwrap();
    assert_eq!(values(&rig.after_power_cut(1).log("t", &[])), ["a", "b"]);
}

#[test]
fn flush_messages_holds_back_the_write_that_reaches_it() {
    let rig = Rig::new();
    let log = rig.log("t", &[CACHED, ("flush.messages", "3")]);
    let committed = || End::Committed.wait_for(log.append(["x"]).unwrap()).outcome().is_some();
    assert_eq!([committed(), committed(), committed()], [true, true, false]);
    rig.commit();
    assert_eq!([committed(), committed(), committed()], [true, true, false]);
}

#[test]
fn flush_ms_syncs_that_long_after_a_write() {
    let rig = Rig::new();
    let log = rig.log("t", &[CACHED, ("flush.ms", "500")]);
    for round in 0..2 {
        log.append(["x"]).unwrap().wait().unwrap();
        for (millis, durable) in [(499, round), (1, round + 1)] {
            rig.advance(millis);
            rig.commit();
            assert_eq!(log.ends().durable, Offset(durable));
        }
    }
}

#[test]
fn a_roll_leaves_its_syncs_to_the_flush() {
    let rig = Rig::new();
    let log = rig.log("t", &[CACHED, ("segment.bytes", "1024")]);
    let before = rig.disk.counts().syncs;
    for _ in 0..2 {
        log.append([Record::new([0; 600])]).unwrap();
    }
    assert_eq!((rig.disk.counts().syncs, log.ends().flushed), (before, Offset(0)));
    rig.run_tasks();
    assert_eq!((log.ends().flushed, log.ends().durable), (Offset(2), Offset(2)));
}

#[test]
fn a_replicated_log_shows_only_what_is_both_replicated_and_durable() {
    let rig = Rig::new();
    let open = |rig: &Rig| {
        let mut config = LogConfig::default();
        config.internal.replicated = true;
        rig.store.log_with("t", 0, config).unwrap()
    };
    let log = open(&rig);
    for value in ["a", "b", "c"] {
        log.append([value]).unwrap();
    }
    log.set_high_watermark(Offset(2));
    assert_eq!(values(&log).len(), 0);
    rig.commit();
    log.set_high_watermark(Offset(1));
    assert_eq!(values(&log), ["a", "b"]);

    rig.store.close().unwrap();
    assert_eq!(values(&open(&rig.after_power_cut(1))), ["a", "b"]);
}

#[test]
fn a_high_watermark_outlives_a_crash_after_five_seconds_even_if_a_flush_saw_it_first() {
    let mut config = LogConfig::default();
    config.internal.replicated = true;
    config.set("segment.bytes", "1024").unwrap();
    let rig = Rig::new();
    let log = rig.store.log_with("t", 0, config.clone()).unwrap();
    for _ in 0..2 {
        log.append([Record::new([0; 900])]).unwrap();
        rig.commit();
    }
    log.set_high_watermark(Offset(2));
    // The roll has asked for a flush.
    rig.run_tasks();
    rig.advance(5000);
    rig.run_tasks();
    let rig = rig.after_power_cut(1);
    assert_eq!(rig.store.log_with("t", 0, config).unwrap().ends().high_watermark, Offset(2));
}
