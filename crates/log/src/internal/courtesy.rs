//! Short pauses in background work that would keep a core busy for milliseconds.
//!
//! A low priority is not enough. A thread that has had its share lately does not preempt anybody
//! when it wakes up, and so waits for the scheduler's next tick, which may be 4 ms away.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::PartitionLog;

/// How long the work goes on between two pauses.
const BURST: Duration = Duration::from_micros(100);

/// It pauses only once the store has been written to, so an idle store's work is not slowed.
pub struct Courtesy<'a> {
    log: &'a PartitionLog,
    appended: u64,
    last_pause: Instant,
}

impl<'a> Courtesy<'a> {
    /// For work that begins now, in the store of `log`.
    pub fn new(log: &'a PartitionLog) -> Self {
        Self { log, appended: appended_beside(log), last_pause: Instant::now() }
    }

    /// Lets the threads run that wait for this core, if it is time to.
    pub fn give_way(&mut self) {
        if appended_beside(self.log) != self.appended && self.last_pause.elapsed() > BURST {
            // A yield would give up the rest of the time slice, and starve the work on a busy machine.
            thread::sleep(Duration::from_micros(1));
            self.last_pause = Instant::now();
        }
    }
}

fn appended_beside(log: &PartitionLog) -> u64 {
    log.parts.state.env().appended.load(Relaxed)
}
