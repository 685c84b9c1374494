//! Returning leadership to the preferred leaders at intervals. No I/O and no clock.

use std::time::{Duration, Instant};

use crate::{Command, Metadata, PartitionChange};

/// Schedules preferred leader elections for one term of the controller.
pub(super) struct LeaderBalancer {
    interval: Option<Duration>,
    last_run: Instant,
}

impl LeaderBalancer {
    pub fn new(interval: Option<Duration>, now: Instant) -> Self {
        Self { interval, last_run: now }
    }

    /// Once in each interval: an election for each partition whose preferred leader is a follower
    /// in the ISR.
    pub fn preferred_elections(&mut self, metadata: &Metadata, now: Instant) -> Vec<Command> {
        if self.interval.is_none_or(|interval| now < self.last_run + interval) {
            return Vec::new();
        }
        self.last_run = now;
        let imbalanced = metadata.partitions().filter(|(.., partition)| {
            let preferred = partition.replicas[0];
            partition.leader != Some(preferred)
                && partition.successor.is_none()
                && partition.isr.contains(&preferred)
        });
        imbalanced.map(|(id, ..)| Command::Change(id, PartitionChange::ElectPreferred)).collect()
    }
}
