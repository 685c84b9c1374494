//! What a store deletes and stamps when its wall clock is wrong.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use super::{Rig, offsets, reasons};
use crate::clock::Clocks;
use crate::{LeaderEpoch, Log, LogConfig, Offset, Record, Start, Timestamp};

const DAY: i64 = 86_400_000;
const WEEK: (&str, &str) = ("retention.ms", "604800000");

/// The true time, and by how much the wall clock is ahead of it.
pub(super) struct Settable {
    pub steady: AtomicI64,
    pub error: AtomicI64,
}

impl Clocks for Settable {
    fn wall(&self) -> Timestamp {
        Timestamp(self.steady.load(SeqCst) + self.error.load(SeqCst))
    }

    fn steady(&self) -> Timestamp {
        Timestamp(self.steady.load(SeqCst))
    }
}

impl Rig {
    fn after_a_year() -> Self {
        let rig = Self::new();
        rig.advance(365 * DAY);
        rig
    }

    fn agree(&self) {
        self.store.agree_on_time(Some(Timestamp(self.now())));
    }
}

fn tombstone(log: &Log) {
    log.append([Record::tombstone("key")]).unwrap();
    log.append([Record::new([0; 900]).key("other")]).unwrap();
}

#[test]
fn a_node_judges_age_only_by_the_last_agreed_time() {
    let rig = Rig::after_a_year();
    rig.store.agree_on_time(None);
    let log = rig.log("t", &[WEEK]);
    log.append(["x"]).unwrap();
    rig.agree();
    rig.set_clock_error(30 * DAY);
    rig.clean();
    rig.advance(8 * DAY);
    rig.clean();
    rig.agree();
    rig.store.agree_on_time(None);
    rig.clean();
    assert_eq!(offsets(&log), [0]);

    rig.set_clock_error(-30 * DAY);
    rig.agree();
    rig.clean();
    assert_eq!(offsets(&log), []);
}

#[test]
fn a_node_stamps_and_checks_by_the_agreed_time() {
    for error in [-90 * DAY, 90 * DAY] {
        let rig = Rig::after_a_year();
        rig.set_clock_error(error);
        rig.agree();
        rig.advance(200);
        let hour = ("message.timestamp.after.max.ms", "3600000");
        let created = rig.log("c", &[hour, ("message.timestamp.before.max.ms", "3600000")]);
        created.append([Record::new("x").timestamp(Timestamp(rig.now()))]).unwrap();
        let stamped = rig.log("s", &[("message.timestamp.type", "LogAppendTime")]);
        stamped.append(["x"]).unwrap();
        rig.commit();
        let record = stamped.read(Start::Oldest).next().unwrap().unwrap();
        assert_eq!(record.timestamp, Some(Timestamp(rig.now())));
    }
}

#[test]
fn background_steps_keep_their_pace_when_the_wall_clock_jumps() {
    for error in [-30 * DAY, 30 * DAY] {
        let rig = Rig::new();
        let log = rig.log("t", &[("retention.bytes", "0")]);
        log.append(["x"]).unwrap();
        rig.commit();
        rig.set_clock_error(error);
        for (millis, left) in [(29_999, vec![0]), (1, vec![])] {
            rig.advance(millis);
            rig.do_chores();
            assert_eq!(offsets(&log), left);
        }
    }
}

#[test]
fn only_a_leader_applies_retention() {
    for limit in [WEEK, ("retention.bytes", "0")] {
        let rig = Rig::after_a_year();
        let mut config = LogConfig { replicated: true, ..LogConfig::default() };
        config.set(limit.0, limit.1).unwrap();
        let log = rig.store.log_with("t", 0, config).unwrap();
        log.append(["x", "y"]).unwrap();
        log.set_high_watermark(Offset(2));
        rig.advance(8 * DAY);
        rig.clean();
        log.lead(LeaderEpoch(1)).unwrap();
        log.follow();
        rig.clean();
        assert_eq!(offsets(&log), [0, 1]);
        assert_eq!(reasons(&log), ["active segment; goes when the leader deletes it"]);

        log.trim(Offset(1)).unwrap();
        assert_eq!((rig.clean().deleted_bytes, offsets(&log)), (0, vec![1]));
        log.lead(LeaderEpoch(2)).unwrap();
        rig.clean();
        assert_eq!((offsets(&log), log.size()), (vec![], 0));
    }
}

#[test]
fn a_follower_expires_tombstones_by_its_leaders_time() {
    let rig = Rig::after_a_year();
    let log = rig.log("t", &[("cleanup.policy", "compact"), ("segment.bytes", "1024")]);
    tombstone(&log);
    log.follow();
    let began = rig.now();
    rig.clean();
    rig.advance(2 * DAY);
    rig.clean();
    log.limit_age(Timestamp(began + DAY - 1));
    assert_eq!((rig.clean().passes, offsets(&log)), (0, vec![0, 1]));
    log.limit_age(Timestamp(began + DAY));
    rig.clean();
    assert_eq!(offsets(&log), [1]);
}
