//! A parked log stays closed, and is looked after all the same.

use std::sync::Arc;

use super::{Rig, offsets};
use crate::internal::{ParkedLog, PartitionLog};
use crate::{LogConfig, LogName, Record, Timestamp};

const DAY: i64 = 86_400_000;
const MINUTES: i64 = 60_000;

fn config(retention_days: i64) -> LogConfig {
    let mut config = LogConfig::default();
    config.set("segment.bytes", "1024").unwrap();
    config.set("retention.ms", &(retention_days * DAY).to_string()).unwrap();
    config
}

fn name() -> LogName {
    LogName::new("t", 0).unwrap()
}

impl Rig {
    /// A store whose power failed when its log had three segments, from days 0, 1 and 2.
    fn crashed_on_day_2() -> Self {
        let rig = Self::new();
        let log = rig.reopen(7);
        rig.advance(2 * DAY - rig.now());
        for day in 0..3 {
            log.append([Record::new([0; 600]).timestamp(Timestamp(day * DAY))]).unwrap();
        }
        rig.commit();
        rig.after_power_cut(1)
    }

    fn park(&self, retention_days: i64) -> Option<ParkedLog> {
        let id = self.store.recorded_topic_id(&name()).unwrap();
        self.store.park(&name(), id, &Arc::new(config(retention_days)))
    }

    fn reopen(&self, retention_days: i64) -> PartitionLog {
        self.store.open_log(&name(), None, config(retention_days)).unwrap()
    }

    fn is_open(&self) -> bool {
        self.store.engine().logs.get(&name()).is_some()
    }

    /// Lets the time pass, and then the steps run that follow from each other.
    fn work_after(&self, millis: i64) {
        for millis in [millis, 1, 1] {
            self.advance(millis);
            self.run_tasks();
        }
    }
}

fn extent(parked: &ParkedLog) -> (u64, u64, usize) {
    let health = parked.health().unwrap().unwrap();
    (health.start, health.end, health.segments)
}

#[test]
fn it_is_recovered_in_the_background_and_closed_again() {
    let rig = Rig::crashed_on_day_2();
    let parked = rig.park(7).unwrap();
    assert!(parked.health().is_none());
    rig.work_after(0);
    assert_eq!((extent(&parked), rig.is_open()), ((0, 3, 3), false));
    rig.store.close().unwrap();
    assert!(rig.after_power_cut(2).store.engine().was_clean);
}

#[test]
fn a_stop_before_its_first_visit_recovers_it() {
    let rig = Rig::crashed_on_day_2();
    rig.park(7).unwrap();
    rig.store.close().unwrap();
    let rig = rig.after_power_cut(2);
    assert!(rig.store.engine().was_clean);
    assert_eq!(offsets(&rig.reopen(7)), [0, 1, 2]);
}

#[test]
fn retention_deletes_from_it_by_its_latest_settings() {
    let rig = Rig::crashed_on_day_2();
    let parked = rig.park(7).unwrap();
    rig.work_after(0);
    rig.work_after(5 * DAY - 10 * MINUTES);
    assert_eq!(extent(&parked), (0, 3, 3));
    rig.work_after(20 * MINUTES);
    assert_eq!((extent(&parked), rig.is_open()), ((1, 3, 2), false));

    rig.park(30).unwrap();
    rig.work_after(10 * DAY);
    rig.work_after(10 * MINUTES);
    assert_eq!(extent(&parked), (1, 3, 2));
    rig.park(1).unwrap();
    rig.work_after(0);
    rig.work_after(10 * MINUTES);
    assert_eq!((extent(&parked), rig.is_open()), ((3, 3, 1), false));
}

#[test]
fn once_it_is_opened_no_visit_closes_it() {
    let rig = Rig::crashed_on_day_2();
    rig.park(7).unwrap();
    drop(rig.store.engine().parking.visit_all());
    drop(rig.reopen(7));
    rig.work_after(10 * MINUTES);
    assert!(rig.is_open() && rig.park(7).is_none());
}

#[test]
fn the_scrub_finds_damage_in_it_and_the_damage_stays_in_sight() {
    let rig = Rig::crashed_on_day_2();
    let parked = rig.park(7).unwrap();
    rig.work_after(0);
    assert!(rig.store.scrub().is_empty());
    rig.flip("t-0/00000000000000000000.log", 8 * 300);
    assert_eq!(rig.store.scrub().len(), 1);
    rig.work_after(10 * MINUTES);
    assert!(parked.health().unwrap().unwrap().failure.is_some());
}

#[test]
fn a_backup_has_it_and_keeps_it_open_meanwhile() {
    let rig = Rig::crashed_on_day_2();
    rig.park(7).unwrap();
    let (_, hold) = rig.store.cut().unwrap();
    rig.work_after(10 * MINUTES);
    assert!(rig.is_open());
    drop(hold);
    rig.work_after(10 * MINUTES);
    rig.work_after(10 * MINUTES);
    assert!(!rig.is_open());
}
