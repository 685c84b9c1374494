//! Removing files and directories that are out of use, at a pace that leaves the disk to writers.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Timestamp;
use crate::agenda::AT_ONCE;
use crate::checkpoint::Checkpoints;
use crate::env::Env;

/// Deletions that have gone on for this long no longer pause.
const LONGEST_PATIENCE: Duration = Duration::from_mins(1);

pub(crate) struct Deleter {
    pub env: Arc<Env>,
    pub checkpoints: Arc<Checkpoints>,
    /// What cannot be removed is tried again after this long.
    pub retry_interval: Duration,
    /// See [`BrokerOptions::removal_delay`](super::options::BrokerOptions::removal_delay).
    pub removal_delay: Option<Duration>,
}

impl Deleter {
    /// Takes the renamed directory of a log whose files are to stay for `delay`. That is not known
    /// of a log that was never opened.
    pub fn add_log(&self, dir: PathBuf, delay: Option<Duration>) {
        let usual = self.removal_delay.filter(|_| !self.env.space.is_full());
        let due = usual.map_or(AT_ONCE, |usual| self.env.after(delay.unwrap_or(usual)));
        self.env.deletions.add(due, vec![dir]);
    }

    /// Does what is left when the store closes, also what still waits for its time. Whoever has
    /// deleted a topic by mistake may stop the broker to save it, so a log's directory still waits.
    pub fn close(&self) {
        self.run_deletions(self.env.now());
        let (began, waiting) = (Instant::now(), self.env.deletions.take(Timestamp(i64::MAX)));
        for mut paths in waiting {
            paths.retain(|path| !(self.removal_delay.is_some() && self.is_log(path)));
            self.delete(&paths, began);
        }
    }

    fn is_log(&self, path: &Path) -> bool {
        path.parent() == Some(&self.env.dir)
    }

    /// Does the deletions that are due by `time`.
    pub fn run_deletions(&self, time: Timestamp) {
        let began = Instant::now();
        self.env.deletions.take(time).iter().for_each(|paths| self.delete(paths, began));
    }

    fn delete(&self, paths: &[PathBuf], began: Instant) {
        let remove = |path: &PathBuf| {
            if self.is_log(path) {
                // Until the table forgets a log, only its renamed directory shows that it is not lost.
                self.checkpoints.save_table()?;
            }
            // It takes a third of the disk's time, unless room is wanted now or it falls behind.
            let mut resumed = Instant::now();
            self.env.disk.remove_in_steps(path, || {
                if !self.env.space.is_full() && began.elapsed() < LONGEST_PATIENCE {
                    self.env.deletions.pause(2 * resumed.elapsed());
                }
                resumed = Instant::now();
            })
        };
        let failed =
            paths.iter().filter(|path| remove(path).inspect_err(|e| self.env.report(e)).is_err());
        let failed: Vec<_> = failed.cloned().collect();
        if !failed.is_empty() {
            self.env.deletions.add(self.env.after(self.retry_interval), failed);
        }
    }
}
