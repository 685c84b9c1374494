//! Logging why peers are refused, without letting their retries fill the log.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a message is not repeated.
const QUIET: Duration = Duration::from_mins(1);
/// How many different messages are logged in that time.
const MAX_MESSAGES: usize = 64;

/// The messages that were logged recently, and when.
#[derive(Default)]
pub(super) struct RefusalLog(Mutex<BTreeMap<String, Instant>>);

impl RefusalLog {
    /// Logs `error` if it is a refusal. The controller reports nodes that are merely down.
    pub fn report(&self, address: &str, error: &io::Error) {
        if error.kind() != ErrorKind::PermissionDenied {
            return;
        }
        let (message, mut recent) =
            (format!("refusing the peer at {address}: {error}"), self.0.lock());
        recent.retain(|_, at| at.elapsed() < QUIET);
        if recent.len() < MAX_MESSAGES && !recent.contains_key(&message) {
            tracing::error!("{message}");
            recent.insert(message, Instant::now());
        }
    }
}
