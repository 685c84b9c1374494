//! The cluster's timeouts.

use std::time::Duration;

/// The cluster's timeouts, which all derive from the session timeout.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// `broker.session.timeout.ms`: a node that sends no heartbeat for this long is fenced.
    pub session: Duration,
    /// How often leadership returns to the preferred leaders. `None` means never.
    pub rebalance: Option<Duration>,
}

impl Timing {
    /// How often a node sends a heartbeat to the controller, and checks the ISRs that it leads.
    pub fn heartbeat_interval(self) -> Duration {
        self.session / 8
    }

    /// How long a node serves after it last knew its metadata to be current. This is longer than
    /// the election of a new controller takes.
    pub fn lease(self) -> Duration {
        2 * self.session
    }
}
