//! Logging why peers are refused, without letting their retries fill the log.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// For how long a complaint is not repeated.
const QUIET: Duration = Duration::from_mins(1);
/// How many are logged in that time.
const MOST: usize = 64;

/// Those that were logged lately, and when.
#[derive(Default)]
pub(super) struct Complaints(Mutex<BTreeMap<String, Instant>>);

impl Complaints {
    /// Only refusals are worth a word. That a node is down, the controller says.
    pub fn make(&self, address: &str, error: &io::Error) {
        if error.kind() != ErrorKind::PermissionDenied {
            return;
        }
        let (complaint, mut lately) =
            (format!("refusing the peer at {address}: {error}"), self.0.lock());
        lately.retain(|_, at| at.elapsed() < QUIET);
        if lately.len() < MOST && !lately.contains_key(&complaint) {
            tracing::error!("{complaint}");
            lately.insert(complaint, Instant::now());
        }
    }
}
