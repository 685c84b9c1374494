//! When a load sends, and when it ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// When a load ends. Clones share what is left of it.
#[derive(Clone, Debug)]
pub struct Limit {
    time: Option<Duration>,
    bytes: Arc<AtomicU64>,
    stopped: Arc<AtomicBool>,
}

impl Limit {
    /// After this long or so many bytes, whichever comes first.
    pub fn new(time: Option<Duration>, bytes: Option<u64>) -> Self {
        Self { time, bytes: Arc::new(bytes.unwrap_or(u64::MAX).into()), stopped: Arc::default() }
    }

    /// Ends the load now. What is in flight is still waited for.
    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    /// Whether a load that has run for this long may go on.
    pub(crate) fn allows(&self, elapsed: Duration) -> bool {
        !self.stopped.load(Relaxed)
            && self.time.is_none_or(|time| elapsed < time)
            && self.bytes.load(Relaxed) > 0
    }

    pub(crate) fn spend(&self, bytes: u64) {
        let _ = self.bytes.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(bytes)));
    }
}

/// A timetable of requests at a fixed rate.
///
/// A request is timed from when it was due, so a stall counts against every request that it held
/// back, and not only against the one that met it. Only the load's own oversleeping is left out.
pub(crate) struct Timetable {
    began: Instant,
    rate: f64,
    /// The next request's place in the timetable.
    place: f64,
    woke: Instant,
}

impl Timetable {
    /// No wait is longer than this, so that a slow load still stops promptly.
    const LONGEST_WAIT: Duration = Duration::from_millis(100);

    /// `phase`, from 0 to 1, keeps connections that share a rate from sending all at once.
    pub fn new(began: Instant, rate: f64, phase: f64) -> Self {
        Self { began, rate, place: phase, woke: began }
    }

    /// If the next request is due, the moment from which to time it. If not, until when to wait.
    pub fn next(&mut self, now: Instant) -> Result<Instant, Instant> {
        let due = self.began + Duration::from_secs_f64(self.place / self.rate);
        if now < due {
            return Err(due.min(now + Self::LONGEST_WAIT));
        }
        self.place += 1.0;
        Ok(due.max(self.woke))
    }

    /// Notes that a wait for the timetable, and not for the broker, has ended.
    pub fn woke(&mut self, now: Instant) {
        self.woke = now;
    }
}

#[test]
fn a_stall_counts_against_every_request_that_it_held_back() {
    let began = Instant::now();
    let at = |millis| began + Duration::from_millis(millis);
    let mut timetable = Timetable::new(began, 100.0, 0.0);
    assert_eq!([timetable.next(at(0)), timetable.next(at(1))], [Ok(at(0)), Err(at(10))]);
    // The load overslept, which is not the broker's fault.
    timetable.woke(at(12));
    assert_eq!(timetable.next(at(12)), Ok(at(12)));
    // Then the broker held it up for three turns.
    let after_stall = [(); 4].map(|()| timetable.next(at(45)));
    assert_eq!(after_stall, [Ok(at(20)), Ok(at(30)), Ok(at(40)), Err(at(50))]);
}
