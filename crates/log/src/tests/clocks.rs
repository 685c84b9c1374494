//! What a store deletes and stamps when its wall clock is wrong.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use super::{Rig, offsets, reasons};
use crate::clock::Clocks;
use crate::internal::{LeaderEpoch, PartitionLog};
use crate::{LogConfig, Offset, Record, Start, Timestamp};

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
        self.store.engine().env.clock.agree(Some(Timestamp(self.now())));
    }
}

fn tombstone(log: &PartitionLog) {
    log.append([Record::tombstone("key")]).unwrap();
    log.append([Record::new([0; 900]).key("other")]).unwrap();
}

#[test]
fn a_node_judges_age_only_by_the_last_agreed_time() {
    let rig = Rig::after_a_year();
    rig.store.engine().env.clock.agree(None);
    let log = rig.log("t", &[WEEK]);
    log.append(["x"]).unwrap();
    rig.agree();
    rig.set_clock_error(30 * DAY);
    rig.clean();
    rig.advance(8 * DAY);
    rig.clean();
    rig.agree();
    rig.store.engine().env.clock.agree(None);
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
            rig.run_tasks();
            assert_eq!(offsets(&log), left);
        }
    }
}

#[test]
fn only_a_leader_applies_retention() {
    for limit in [WEEK, ("retention.bytes", "0")] {
        let rig = Rig::after_a_year();
        let mut config = LogConfig::default();
        config.internal.replicated = true;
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
        assert_eq!(reasons(&log), ["active segment; is deleted when the leader deletes it"]);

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

fn is_waiting(rig: &Rig) -> bool {
    rig.store.deletion_waits().iter().any(|wait| *wait != crate::DeletionWait::JustStarted)
}

/// A store with one new record in a log that keeps it for a week.
fn with_a_record() -> (Rig, PartitionLog) {
    let rig = Rig::after_a_year();
    let log = rig.log("t", &[WEEK]);
    log.append(["x"]).unwrap();
    rig.commit();
    (rig, log)
}

#[test]
fn after_a_jump_age_goes_on_by_the_old_time_and_size_does_not_wait() {
    let (rig, log) = with_a_record();
    let sized = rig.log("s", &[("retention.bytes", "0")]);
    sized.append(["x"]).unwrap();
    rig.set_clock_error(30 * DAY);
    rig.advance(7 * DAY);
    rig.clean();
    assert_eq!((offsets(&log), offsets(&sized)), (vec![0], vec![]));
    assert_eq!(
        [reasons(&log).remove(0), rig.store.deletion_waits()[0].to_string()],
        [
            "active segment; is older than retention.ms, but deletion by age waits",
            "the clock has jumped 30 days ahead, so age is judged by the old time"
        ]
    );
    rig.advance(1);
    rig.clean();
    assert_eq!((offsets(&log), is_waiting(&rig)), (vec![], true));
}

#[test]
fn small_jumps_add_up_and_the_wait_ends_when_the_clock_returns() {
    let (rig, _log) = with_a_record();
    for minutes in (1..10).chain((0..10).rev()) {
        rig.set_clock_error(minutes * 60_000);
        rig.advance(DAY);
        rig.clean();
        assert_eq!(is_waiting(&rig), minutes > 5, "{minutes}");
    }
    assert!(!is_waiting(&rig.after_power_cut(1)));
}

#[test]
fn the_wait_outlasts_restarts_until_it_is_confirmed() {
    let (rig, _log) = with_a_record();
    rig.set_clock_error(30 * DAY);
    rig.clean();
    let restart = |rig: &Rig| {
        let disk = rig.disk.after_power_cut(&mut fastrand::Rng::with_seed(1));
        let rig = Rig::on(disk, rig.time.wall().0).unwrap();
        let log = rig.log("t", &[WEEK]);
        rig.clean();
        (rig, log)
    };
    let (rig, log) = restart(&restart(&rig).0);
    assert_eq!((offsets(&log), is_waiting(&rig)), (vec![0], true));
    rig.store.resume_deletion().unwrap();
    let (rig, log) = restart(&rig);
    assert_eq!((offsets(&log), is_waiting(&rig)), (vec![], false));
}

#[test]
fn a_start_long_after_the_last_run_counts_as_a_jump() {
    let (rig, _log) = with_a_record();
    rig.store.close().unwrap();
    for (days, left) in [(6, vec![]), (30, vec![0])] {
        let disk = rig.disk.after_kill(&mut fastrand::Rng::with_seed(1));
        let week = Some(std::time::Duration::from_hours(7 * 24));
        let rig = Rig::with_clock(disk, rig.now(), days * DAY, |o| o.internal.longest_stop = week)
            .unwrap();
        let log = rig.log("t", &[("retention.ms", "86400000")]);
        rig.advance(15 * 60_000);
        rig.clean();
        assert_eq!((is_waiting(&rig), offsets(&log)), (!left.is_empty(), left));
    }
}

#[test]
fn a_broker_that_stops_during_its_wait_begins_the_wait_again() {
    let (mut rig, _log) = with_a_record();
    for _ in 0..2 {
        rig.store.close().unwrap();
        let disk = rig.disk.after_kill(&mut fastrand::Rng::with_seed(1));
        let week = Some(std::time::Duration::from_hours(7 * 24));
        let later = rig.now() + 20 * 60_000;
        rig = Rig::with_clock(disk, later, 3 * DAY, |o| o.internal.longest_stop = week).unwrap();
        let log = rig.log("t", &[("retention.ms", "86400000")]);
        rig.clean();
        assert_eq!(offsets(&log), [0]);
    }
}

#[test]
fn a_clock_that_is_wrong_at_the_start_and_is_soon_set_right_deletes_nothing() {
    let (rig, _log) = with_a_record();
    rig.store.close().unwrap();
    let disk = rig.disk.after_kill(&mut fastrand::Rng::with_seed(1));
    let rig = Rig::with_clock(disk, rig.now(), 3 * DAY, |_| ()).unwrap();
    rig.advance(60_000);
    rig.store.close().unwrap();
    // A restart does not end the wait.
    let disk = rig.disk.after_kill(&mut fastrand::Rng::with_seed(1));
    let rig = Rig::with_clock(disk, rig.now(), 3 * DAY, |_| ()).unwrap();
    let log = rig.log("t", &[("retention.ms", "86400000")]);
    rig.advance(13 * 60_000);
    rig.clean();
    assert_eq!(rig.store.deletion_waits(), [crate::DeletionWait::JustStarted]);
    rig.set_clock_error(0);
    rig.advance(60 * 60_000);
    rig.clean();
    assert_eq!((is_waiting(&rig), offsets(&log)), (false, vec![0]));
}

#[test]
fn a_clock_that_goes_back_and_returns_ages_nothing_that_was_written_meanwhile() {
    for writes in [false, true] {
        let rig = Rig::after_a_year();
        let log = rig.log("t", &[WEEK]);
        rig.set_clock_error(-30 * DAY);
        writes.then(|| log.append(["x"]).unwrap());
        rig.clean();
        rig.set_clock_error(0);
        rig.clean();
        assert_eq!((offsets(&log).len(), is_waiting(&rig)), (writes.into(), writes));
    }
}

#[test]
fn a_wait_whose_file_is_damaged_goes_on() {
    let (rig, _log) = with_a_record();
    rig.set_clock_error(30 * DAY);
    rig.clean();
    [20, 4096 + 20].into_iter().for_each(|byte| rig.flip("chiplog.wait", 8 * byte));
    assert!(is_waiting(&rig.after_power_cut(1).after_power_cut(2)));
}

#[test]
fn a_node_whose_clock_was_behind_keeps_records_without_timestamps_for_their_time() {
    let rig = Rig::after_a_year();
    rig.set_clock_error(-30 * DAY);
    rig.agree();
    let log = rig.log("t", &[WEEK]);
    log.append([Record::new("x").timestamp(Timestamp(-1))]).unwrap();
    for (error, days, left) in [(-30, 0, 1), (0, 6, 1), (30, 0, 1), (0, 2, 0)] {
        rig.set_clock_error(error * DAY);
        rig.advance(days * DAY);
        rig.agree();
        rig.clean();
        assert_eq!(offsets(&log).len(), left, "{error}, {days}");
    }
}

/// Whatever the wall clock does, alone or in a cluster, nothing is deleted more than five minutes before
/// its true time is up. Once the clock is right and confirmed, everything is deleted.
#[test]
fn no_wrong_clock_deletes_anything_early() {
    const MINUTE: i64 = 60_000;
    const KEPT: i64 = DAY;
    let errors =
        [0, 0, 4 * MINUTE, -4 * MINUTE, 6 * MINUTE, 2 * DAY, -2 * DAY, 90 * DAY, -90 * DAY];
    let (mut waited, mut deleted) = (0, 0);
    for seed in 0..200 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let (is_node, mut rig) = (rng.bool(), Rig::after_a_year());
        let open = |rig: &Rig| {
            is_node.then(|| rig.agree());
            let (kept, small) = (KEPT.to_string(), ("segment.bytes", "1024"));
            let compact = [("cleanup.policy", "compact"), ("delete.retention.ms", &kept), small];
            [rig.log("d", &[("retention.ms", &kept), small]), rig.log("c", &compact)]
        };
        // For each log, the true time at which each offset was written.
        let (mut logs, mut written) = (open(&rig), [Vec::new(), Vec::new()]);
        for step in 0..100 {
            let error = rig.time.error.load(SeqCst);
            match rng.u8(..100) {
                0..35 => {
                    let which = rng.usize(..2);
                    logs[which].append([Record::tombstone([step; 400])]).unwrap();
                    written[which].push(rig.now());
                    rig.commit();
                }
                35..55 => rig.advance(rng.i64(0..DAY / 2)),
                55..65 => rig.set_clock_error(*rng.choice(&errors).unwrap()),
                65..70 => rig.set_clock_error(error + 3 * MINUTE),
                70..80 if is_node => rig.store.engine().env.clock.agree(None),
                80..90 if is_node => rig.agree(),
                // Alone, a store that has no doubts must believe the clock that it starts with.
                90.. if is_node || is_waiting(&rig) => {
                    let disk = rig.disk.after_power_cut(&mut rng);
                    rig = Rig::with_clock(disk, rig.now(), error, |_| ()).unwrap();
                    logs = open(&rig);
                }
                _ => {}
            }
            rig.clean();
            waited += usize::from(is_waiting(&rig));
            for (log, written) in logs.iter().zip(&written) {
                let left = offsets(log);
                for (_, &time) in (0..).zip(written).filter(|(offset, _)| !left.contains(offset)) {
                    assert!(rig.now() - time >= KEPT - 5 * MINUTE, "{} at {step}", log.name());
                    deleted += 1;
                }
            }
        }
        rig.set_clock_error(0);
        rig.store.resume_deletion().unwrap();
        for _ in 0..3 {
            rig.advance(200 * DAY);
            is_node.then(|| rig.agree());
            rig.clean();
        }
        assert_eq!(logs.each_ref().map(offsets), [[], []]);
    }
    assert!(waited > 1000 && deleted > 1000, "{waited} and {deleted}");
}
