//! When appends are committed, and when they are seen.

use super::{Rig, values};
use crate::{End, LogConfig, Offset, Record};

const CACHED: (&str, &str) = ("durability", "cached");

#[test]
fn one_sync_completes_a_whole_group_and_nothing_is_seen_before_it() {
    let rig = Rig::new();
    let log = rig.log("t", &[]);
    let waits: Vec<_> =
        (0..100).map(|_| log.append(["x"]).unwrap().until(End::Committed)).collect();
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
    let committed = || log.append(["x"]).unwrap().until(End::Committed).outcome().is_some();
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
    rig.do_chores();
    assert_eq!((log.ends().flushed, log.ends().durable), (Offset(2), Offset(2)));
}

#[test]
fn a_replicated_log_shows_only_what_is_both_replicated_and_durable() {
    let rig = Rig::new();
    let open = |rig: &Rig| {
        let config = LogConfig { replicated: true, ..LogConfig::default() };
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
