//! Telling the operator of a slow disk and of a wrong clock.

use std::path::Path;
use std::time::Duration;

use chiplog_log::Timestamp;

use crate::clocks::CLOCK_TOLERANCE;

/// A write of the metadata that takes longer shows a slow disk.
const SLOW_WRITE: Duration = Duration::from_millis(200);
/// Just after an election, the controller has heard too few clocks.
const QUIET_BEATS: u32 = 16;

/// What has been said last, so that only changes are logged.
#[derive(Default)]
pub(super) struct Vitals {
    is_slow: bool,
    is_clock_wrong: bool,
    beats_without_time: u32,
}

impl Vitals {
    pub fn note_disk(&mut self, dir: &Path, write_time: Duration) {
        let is_slow = write_time > if self.is_slow { SLOW_WRITE / 2 } else { SLOW_WRITE };
        match (std::mem::replace(&mut self.is_slow, is_slow), is_slow) {
            (false, true) => tracing::warn!(
                "the disk of {dir:?} is slow: writing the metadata, with two syncs, takes {} ms or more; the cluster's timeouts grow with that",
                write_time.as_millis()
            ),
            (true, false) => tracing::info!("the disk of {dir:?} is quick again"),
            _ => {}
        }
    }

    pub fn has_time(&self) -> bool {
        self.beats_without_time < QUIET_BEATS
    }

    pub fn note_clock(&mut self, own: Timestamp, majority: Option<Timestamp>) {
        let Some(majority) = majority else {
            self.beats_without_time = self.beats_without_time.saturating_add(1);
            if self.beats_without_time == QUIET_BEATS {
                tracing::warn!(
                    "no majority of the nodes agrees on the time, so nothing is deleted by age; set their clocks"
                );
            }
            return;
        };
        self.beats_without_time = 0;
        let (ahead, behind) = (own.since(majority), majority.since(own));
        let is_wrong = ahead.max(behind) > CLOCK_TOLERANCE;
        match (std::mem::replace(&mut self.is_clock_wrong, is_wrong), is_wrong) {
            (false, true) => tracing::warn!(
                "this node's clock is {} s {} the majority's, which it goes by; set the clock",
                ahead.max(behind).as_secs(),
                if ahead > behind { "ahead of" } else { "behind" }
            ),
            (true, false) => tracing::info!("this node's clock agrees with the majority's again"),
            _ => {}
        }
    }
}
