//! What time it is, for each of the three things that a store needs a time for.
//!
//! | For | Alone | In a cluster |
//! |---|---|---|
//! | Pacing the background steps | The steady clock | The steady clock |
//! | Stamping and checking records | The wall clock | The agreed time, advanced by the steady clock |
//! | Judging age | The wall clock, unless it has jumped forward or the store has just started | The last agreed time |
//!
//! The wall clock less the steady clock is a constant until someone sets the clock: time servers
//! slew both. So a jump, or the sum of many, is a change in that *offset*.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::Timestamp;
use crate::fs::sys;

/// By this time, nothing is old.
pub(crate) const NEVER: Timestamp = Timestamp(i64::MIN);
/// An agreed time is late by its journey. A wall clock that is this close to it is no worse, and
/// does not step back and forth with each message.
const CLOSE_ENOUGH: u64 = 1000;
/// A wall clock that has jumped further ahead than this is not believed.
const LONGEST_JUMP: Duration = Duration::from_mins(5);
/// A machine that boots with a wrong clock usually gets the right time within this long.
const SETTLING: Duration = Duration::from_mins(15);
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
    /// The wall clock's offset at the start or the last confirmation, or any lower one by which
    /// something was written since. So a clock that goes back and returns ages no record.
    trusted_offset: AtomicI64,
    /// The offset of the latest agreed time. Appends take no lock for either.
    agreed_offset: AtomicI64,
    authority: Mutex<Authority>,
    /// With the steady clock's time at the start.
    settling: Mutex<Option<(Settling, Timestamp)>>,
    is_restored: AtomicBool,
    /// The most that the wall clock was behind the agreed time at a write, and the date of the
    /// latest write at which it was behind.
    lag: Mutex<(Duration, Timestamp)>,
}

/// Who says what is old.
#[derive(Clone, Copy)]
enum Authority {
    Own,
    Cluster(Option<Timestamp>),
}

/// The reasons not to go by the wall clock that outlast a restart.
#[derive(Clone, Copy, Default)]
pub(crate) struct Doubts {
    pub restored: bool,
    /// What the wall clock would show if it had not jumped.
    pub old_time: Option<Timestamp>,
    pub settling: Option<Settling>,
}

/// The first minutes after a stop. Nothing tells a wrong clock from a real stop, so the stop does
/// not count until a time server has had its chance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Settling {
    pub last_run: Timestamp,
    /// By the wall clock, so that a restart neither ends the wait nor makes it longer.
    pub until: Timestamp,
}

impl Settling {
    /// For a start at `wall`, unless the stop was too short to matter.
    pub fn after(last_run: Timestamp, wall: Timestamp) -> Option<Self> {
        (wall.since(last_run) > LONGEST_JUMP)
            .then_some(Self { last_run, until: wall.plus(SETTLING) })
    }
}

/// Why deletion by age waits for [`Store::resume_deletion`](crate::Store::resume_deletion). It prints as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeletionWait {
    /// The directory was a backup. Nothing is deleted for its age.
    Restored,
    /// The wall clock has jumped forward. Age is judged by the old time, until the clock returns.
    #[non_exhaustive]
    ClockJumped {
        /// How far the wall clock is ahead of the old time.
        ahead: Duration,
    },
    /// The store has started in the last 15 minutes, and the time for which it was stopped does not
    /// count yet. This wait ends by itself.
    JustStarted,
}

impl DeletionWait {
    /// What the operator can do about it.
    pub(crate) fn advice(self) -> &'static str {
        match self {
            Self::Restored => {
                "raise retention.ms on the topics whose old records you need, and then run `chiplog cluster resume-deletion`"
            }
            Self::ClockJumped { .. } => {
                "set the clock back if it is wrong; if it is right, run `chiplog cluster resume-deletion`"
            }
            Self::JustStarted => "to end that early, run `chiplog cluster resume-deletion`",
        }
    }
}

impl fmt::Display for DeletionWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Restored => {
                f.write_str("the data was restored, so deletion by age waits")
            }
            Self::ClockJumped { ahead } => {
                let ahead = rough(*ahead + Duration::from_secs(1));
                write!(f, "the clock has jumped {ahead} ahead, so age is judged by the old time")
            }
            Self::JustStarted => f.write_str(
                "the clock may be wrong after a start, so for 15 minutes age is judged as if there had been no stop",
            ),
        }
    }
}

/// Both clocks at one moment.
#[derive(Clone, Copy)]
struct Reading {
    steady: Timestamp,
    wall: Timestamp,
}

impl Reading {
    /// In this order, a pause between the two can only make the offset seem too high, which
    /// nothing remembers.
    fn of(clocks: &dyn Clocks) -> Self {
        let steady = clocks.steady();
        Self { steady, wall: clocks.wall() }
    }

    fn offset_of(self, time: Timestamp) -> i64 {
        time.0.saturating_sub(self.steady.0)
    }

    fn time_at(self, offset: i64) -> Timestamp {
        Timestamp(self.steady.0.saturating_add(offset))
    }
}

impl Clock {
    /// An old time goes on from where it was saved, because nothing tells how long ago that was.
    pub fn new(clocks: Arc<dyn Clocks>, doubts: Doubts) -> Self {
        let now = Reading::of(&*clocks);
        let trusted = doubts.old_time.map_or(now.wall, |old| old.min(now.wall));
        Self {
            clocks,
            trusted_offset: now.offset_of(trusted).into(),
            agreed_offset: NO_OFFSET.into(),
            authority: Mutex::new(Authority::Own),
            settling: doubts.settling.map(|settling| (settling, now.steady)).into(),
            is_restored: doubts.restored.into(),
            lag: Mutex::new((Duration::ZERO, NEVER)),
        }
    }

    /// For due times and durations. It is no date.
    pub fn steady(&self) -> Timestamp {
        self.clocks.steady()
    }

    /// The date for what is about to be written: to stamp on it, or to hold its timestamps against.
    pub fn time(&self) -> Timestamp {
        let now = self.read();
        let (offset, date) = (now.offset_of(now.wall), self.correct(now));
        if offset < self.trusted_offset.load(Relaxed) {
            self.trusted_offset.fetch_min(offset, Relaxed);
        }
        if date > now.wall {
            let mut lag = self.lag.lock();
            *lag = (lag.0.max(date.since(now.wall)), lag.1.max(date));
        }
        date
    }

    /// The same date, for a caller that writes nothing.
    pub fn date(&self) -> Timestamp {
        self.correct(self.read())
    }

    /// False in a cluster that has not told the time yet.
    pub fn knows_time(&self) -> bool {
        self.agreed_offset.load(Relaxed) != NO_OFFSET
            || matches!(*self.authority.lock(), Authority::Own)
    }

    /// The time by which things are old, if any may be.
    pub fn age_time(&self) -> Option<Timestamp> {
        let (authority, now) = (*self.authority.lock(), self.read());
        match authority {
            _ if self.is_restored.load(Relaxed) => None,
            Authority::Own => {
                let trusted = self.old_time(now).unwrap_or(now.wall);
                Some(self.settling(now).map_or(trusted, |(_, time)| trusted.min(time)))
            }
            Authority::Cluster(agreed) => agreed,
        }
    }

    /// The date of a moment on the steady clock.
    pub fn date_of(&self, moment: Timestamp) -> Timestamp {
        self.date().minus(self.steady().since(moment))
    }

    /// The latest date that a file's time can stand for. The wall clock gave it, and may have been
    /// behind then: as far as it is now, or as it was at any write.
    pub fn date_of_file(&self, modified: Timestamp) -> Timestamp {
        let (now, (lag, until)) = (self.read(), *self.lag.lock());
        modified.plus(self.correct(now).since(now.wall)).max(modified.plus(lag).min(until))
    }

    pub fn agree(&self, time: Option<Timestamp>) {
        let mut authority = self.authority.lock();
        if let Some(time) = time {
            self.agreed_offset.store(self.read().offset_of(time), Relaxed);
        }
        *authority = Authority::Cluster(time);
    }

    pub fn trust_wall(&self) {
        let now = self.read();
        self.trusted_offset.store(now.offset_of(now.wall), Relaxed);
        *self.settling.lock() = None;
    }

    pub fn set_restored(&self, is_restored: bool) {
        self.is_restored.store(is_restored, Relaxed);
    }

    pub fn doubts(&self) -> Doubts {
        let (now, restored) = (self.read(), self.is_restored.load(Relaxed));
        let settling = self.settling(now).map(|(settling, _)| settling);
        Doubts { restored, old_time: self.old_time(now), settling }
    }

    pub fn waits(&self) -> Vec<DeletionWait> {
        let now = self.read();
        let jump = self.old_time(now).map(|old| now.wall.since(old));
        let restored = self.is_restored.load(Relaxed).then_some(DeletionWait::Restored);
        let jumped = jump.map(|ahead| DeletionWait::ClockJumped { ahead });
        let settles = self.settling(now).filter(|_| restored.or(jumped).is_none());
        [restored, jumped, settles.map(|_| DeletionWait::JustStarted)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Set while the last stop does not count, with the time that it would be without the stop.
    fn settling(&self, now: Reading) -> Option<(Settling, Timestamp)> {
        let (settling, started) = (*self.settling.lock())?;
        let running = now.steady.since(started);
        let is_alone = matches!(*self.authority.lock(), Authority::Own);
        (is_alone && running < SETTLING && now.wall < settling.until)
            .then(|| (settling, settling.last_run.plus(running)))
    }

    fn read(&self) -> Reading {
        Reading::of(&*self.clocks)
    }

    /// Set if age would go by the wall clock, and that has jumped.
    fn old_time(&self, now: Reading) -> Option<Timestamp> {
        let old = now.time_at(self.trusted_offset.load(Relaxed));
        let is_alone = matches!(*self.authority.lock(), Authority::Own);
        (is_alone && now.wall.since(old) > LONGEST_JUMP).then_some(old)
    }

    fn correct(&self, now: Reading) -> Timestamp {
        let offset = Some(self.agreed_offset.load(Relaxed)).filter(|&offset| offset != NO_OFFSET);
        let agreed = offset.map(|offset| now.time_at(offset));
        agreed.filter(|agreed| agreed.0.abs_diff(now.wall.0) >= CLOSE_ENOUGH).unwrap_or(now.wall)
    }
}

/// A span in its largest unit.
pub fn rough(span: Duration) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (seconds, unit) =
        units.into_iter().find(|&(seconds, _)| span.as_secs() >= seconds).unwrap_or((1, "second"));
    let count = span.as_secs() / seconds;
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}
