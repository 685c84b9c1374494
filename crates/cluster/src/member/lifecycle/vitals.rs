//! Watching this node's disk and clock, and warning the operator when either goes wrong.

use std::path::Path;
use std::time::Duration;

use chiplog_log::Timestamp;
use parking_lot::Mutex;

use crate::clocks::CLOCK_TOLERANCE;
use crate::member::local_store::LocalStore;
use crate::sabotage::{SafetyRule, is_broken};

/// A disk is slow if a write of the metadata takes longer than this.
const SLOW_WRITE: Duration = Duration::from_millis(100);
/// A new controller has too few clocks at first, so this many answers without a time are normal.
const GRACE_HEARTBEATS: u32 = 16;

/// Logs when the disk becomes slow, and when it recovers.
#[derive(Default)]
pub(super) struct DiskMonitor {
    is_slow: bool,
}

impl DiskMonitor {
    pub fn check(&mut self, dir: &Path, write_time: Duration) {
        let is_slow = write_time > if self.is_slow { SLOW_WRITE / 2 } else { SLOW_WRITE };
        match (std::mem::replace(&mut self.is_slow, is_slow), is_slow) {
            (false, true) => tracing::warn!(
                "the disk of {dir:?} is slow: writing the metadata takes {} ms or more; the cluster's timeouts grow to match",
                write_time.as_millis()
            ),
            (true, false) => tracing::info!("the disk of {dir:?} is fast again"),
            _ => {}
        }
    }
}

/// Gives the store the majority's time, and logs when this node's clock differs from it.
pub(in crate::member) struct ClockMonitor {
    store: LocalStore,
    status: Mutex<ClockStatus>,
}

#[derive(Default)]
struct ClockStatus {
    is_wrong: bool,
    heartbeats_without_time: u32,
}

impl ClockMonitor {
    pub fn new(store: LocalStore) -> Self {
        Self { store, status: Mutex::default() }
    }

    /// Whether a majority of the nodes has agreed on the time in recent heartbeats.
    pub fn has_agreed_time(&self) -> bool {
        self.status.lock().heartbeats_without_time < GRACE_HEARTBEATS
    }

    /// Takes the time from the answer to a heartbeat.
    pub fn follow_majority(&self, own: Timestamp, majority: Option<Timestamp>) {
        self.status.lock().update(own, majority);
        let trusts_own = is_broken(SafetyRule::JudgeAgeByMajority);
        self.store.set_majority_time(if trusts_own { Some(own) } else { majority });
    }
}

impl ClockStatus {
    fn update(&mut self, own: Timestamp, majority: Option<Timestamp>) {
        let Some(majority) = majority else {
            self.heartbeats_without_time = self.heartbeats_without_time.saturating_add(1);
            if self.heartbeats_without_time == GRACE_HEARTBEATS {
                tracing::warn!(
                    "no majority of the nodes agrees on the time, so nothing is deleted by age; set the nodes' clocks"
                );
            }
            return;
        };
        self.heartbeats_without_time = 0;
        let (ahead, behind) = (own.since(majority), majority.since(own));
        let is_wrong = ahead.max(behind) > CLOCK_TOLERANCE;
        match (std::mem::replace(&mut self.is_wrong, is_wrong), is_wrong) {
            (false, true) => tracing::warn!(
                "this node's clock is {} s {} the majority's clock, so it judges the age of records by the majority's; set this node's clock",
                ahead.max(behind).as_secs(),
                if ahead > behind { "ahead of" } else { "behind" }
            ),
            (true, false) => tracing::info!("this node's clock agrees with the majority's again"),
            _ => {}
        }
    }
}
