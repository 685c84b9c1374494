//! The frames of a replica fetcher's connection, and noticing that its other end is gone.

use std::time::{Duration, Instant};

use bytes::Bytes;
use chiplog_cluster::{Timing, until_next_beat};
use chiplog_log::Timestamp;
use chiplog_wire::{Frames, Malformed};
use tokio::time::{Interval, MissedTickBehavior, interval, interval_at};

/// Each end sends an empty frame on every second beat, which is three times in a lease, so silence means that it is gone.
pub(super) struct KeepAlive {
    heartbeats: Interval,
    timeout: Duration,
    last_received: Instant,
    has_received: bool,
}

impl KeepAlive {
    pub fn new(timing: Timing) -> Self {
        let period = 2 * timing.heartbeat_interval();
        let first = tokio::time::Instant::now() + until_next_beat(Timestamp::now(), period);
        let mut heartbeats = interval_at(first, period);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Skip);
        Self {
            heartbeats,
            timeout: timing.lease(),
            last_received: Instant::now(),
            has_received: true,
        }
    }

    /// The next frame that has arrived and is not empty.
    pub fn next_frame(&mut self, frames: &mut Frames) -> Result<Option<Bytes>, Malformed> {
        while let Some(frame) = frames.take()? {
            self.has_received = true;
            if !frame.is_empty() {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    /// Waits for the next heartbeat. Fails if the other end has been silent for too long.
    pub async fn tick(&mut self) -> Result<(), &'static str> {
        let now = self.heartbeats.tick().await.into_std();
        if std::mem::take(&mut self.has_received) {
            self.last_received = now;
        }
        if now > self.last_received + self.timeout {
            Err("the other node has sent no heartbeat in time")
        } else {
            Ok(())
        }
    }
}

/// The pace at which a connection tries again what has failed, or could not be done at once.
pub(super) fn retries(timing: Timing) -> Interval {
    let mut ticks = interval(timing.retry_interval());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

/// A leader's batch can be as large as a topic allows.
pub(super) fn frames() -> Frames {
    Frames::up_to(i32::MAX as usize)
}
