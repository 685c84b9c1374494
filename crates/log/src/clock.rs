//! What time it is, for each of the three things that a store needs a time for.
//!
//! | For | Alone | In a cluster |
//! |---|---|---|
//! | Pacing the background steps | The steady clock | The steady clock |
//! | Stamping and checking records | The wall clock | The agreed time, advanced by the steady clock |
//! | Judging age | The wall clock | The last agreed time |

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::Timestamp;
use crate::fs::sys;

/// By this time, nothing is old.
pub(crate) const NEVER: Timestamp = Timestamp(i64::MIN);
/// An agreed time is late by its journey. A wall clock that is this close to it is no worse, and
/// does not step back and forth with each message.
const CLOSE_ENOUGH: u64 = 1000;
const NO_OFFSET: i64 = i64::MIN;

/// A machine's two clocks, which are the engine's only sources of the time.
pub(crate) trait Clocks: Send + Sync {
    /// It can be set, to anything.
    fn wall(&self) -> Timestamp;
    /// It starts anywhere, never jumps, and goes on while the machine sleeps.
    fn steady(&self) -> Timestamp;
}

pub(crate) struct SystemClocks;

impl Clocks for SystemClocks {
    fn wall(&self) -> Timestamp {
        Timestamp::now()
    }

    fn steady(&self) -> Timestamp {
        Timestamp(0).plus(sys::uptime())
    }
}

/// A clock that nobody sets serves as both.
impl<F: Fn() -> Timestamp + Send + Sync> Clocks for F {
    fn wall(&self) -> Timestamp {
        self()
    }

    fn steady(&self) -> Timestamp {
        self()
    }
}

pub(crate) struct Clock {
    clocks: Arc<dyn Clocks>,
    /// The latest agreed time less the steady clock's, in milliseconds. Appends take no lock for it.
    agreed_offset: AtomicI64,
    authority: Mutex<Authority>,
}

/// Who says what is old.
#[derive(Clone, Copy)]
enum Authority {
    Own,
    Cluster(Option<Timestamp>),
}

impl Clock {
    pub fn new(clocks: Arc<dyn Clocks>) -> Self {
        Self { clocks, agreed_offset: NO_OFFSET.into(), authority: Mutex::new(Authority::Own) }
    }

    /// For due times and durations. It is no date.
    pub fn steady(&self) -> Timestamp {
        self.clocks.steady()
    }

    /// The date to stamp on what is written, and to hold producers' timestamps against.
    pub fn time(&self) -> Timestamp {
        let wall = self.clocks.wall();
        Timestamp(wall.0.saturating_sub(self.error(wall)))
    }

    /// False in a cluster that has not told the time yet.
    pub fn knows_time(&self) -> bool {
        self.agreed_offset.load(Relaxed) != NO_OFFSET
            || matches!(*self.authority.lock(), Authority::Own)
    }

    /// The time by which things are old, if any may be.
    pub fn age_time(&self) -> Option<Timestamp> {
        match *self.authority.lock() {
            Authority::Own => Some(self.clocks.wall()),
            Authority::Cluster(agreed) => agreed,
        }
    }

    /// The date of a moment on the steady clock.
    pub fn date_of(&self, moment: Timestamp) -> Timestamp {
        self.time().minus(self.steady().since(moment))
    }

    /// The latest date that a file's time can stand for. The wall clock gave it, and may have been
    /// as wrong then as it is now, or right.
    pub fn date_of_file(&self, modified: Timestamp) -> Timestamp {
        Timestamp(modified.0.saturating_sub(self.error(self.clocks.wall()).min(0)))
    }

    pub fn agree(&self, now: Option<Timestamp>) {
        let mut authority = self.authority.lock();
        if let Some(now) = now {
            self.agreed_offset.store(now.0.saturating_sub(self.steady().0), Relaxed);
        }
        *authority = Authority::Cluster(now);
    }

    /// By how many milliseconds `wall` is ahead of the agreed time.
    fn error(&self, wall: Timestamp) -> i64 {
        let error = match self.agreed_offset.load(Relaxed) {
            NO_OFFSET => 0,
            offset => wall.0.saturating_sub(self.steady().0.saturating_add(offset)),
        };
        if error.unsigned_abs() < CLOSE_ENOUGH { 0 } else { error }
    }
}
