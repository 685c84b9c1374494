//! The cluster's timeouts.

use std::time::Duration;

use chiplog_log::Timestamp;

/// The cluster's timeouts, which all derive from the session timeout.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// `broker.session.timeout.ms`: a node that sends no heartbeat for this long is fenced.
    pub session: Duration,
    /// How often leadership returns to the preferred leaders. `None` means never.
    pub rebalance: Option<Duration>,
}

impl Timing {
    /// The time between two [beats](until_next_beat). On each beat, the nodes send heartbeats to
    /// the controller, and the controller sends Raft's heartbeats to the voters.
    pub fn heartbeat_interval(self) -> Duration {
        self.session / 3
    }

    /// How often a node checks the ISRs that it leads, and tries again what has failed.
    pub fn retry_interval(self) -> Duration {
        self.session / 8
    }

    /// How long a node serves after it last knew its metadata to be current. This is longer than
    /// the election of a new controller takes.
    pub fn lease(self) -> Duration {
        2 * self.session
    }
}

/// The time from `now` until the wall clock next shows a multiple of `period`. Timers that keep
/// this beat fire together, on all nodes, so a thread wakes once for many small messages.
pub fn until_next_beat(now: Timestamp, period: Duration) -> Duration {
    let millis = period.as_millis().max(1) as i64;
    Duration::from_millis((millis - now.0.rem_euclid(millis)) as u64)
}
