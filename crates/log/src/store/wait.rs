//! Deletion by age waits for the operator when the evidence of age is in doubt.
//!
//! `chiplog.wait` keeps that across restarts. It exists once there has been a reason to wait.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use super::{Shared, Store};
use crate::clock::Doubts;
use crate::env::Chore;
use crate::envelope::State;
use crate::error::if_found;
use crate::fs::Disk;
use crate::{Error, Result, Timestamp, layout};

const NAME: &str = "wait";
const FORMAT: u32 = 1;
/// While the clock is doubted, the old time is saved this often. A crash sets it back by as much.
const REFRESH: Duration = Duration::from_mins(1);

/// Why deletion by age waits for [`Store::resume_deletion`]. It prints as a sentence.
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
}

impl DeletionWait {
    /// What the operator can do about it.
    #[doc(hidden)]
    pub fn advice(self) -> &'static str {
        match self {
            Self::Restored => {
                "raise retention.ms on the topics whose old records you need, and then run `chiplog cluster resume-deletion`"
            }
            Self::ClockJumped { .. } => {
                "set the clock back if it is wrong; if it is right, run `chiplog cluster resume-deletion`"
            }
        }
    }
}

impl fmt::Display for DeletionWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Restored => {
                f.write_str("the data was restored from a backup, so deletion by age waits")
            }
            Self::ClockJumped { ahead } => {
                let ahead = crate::cleaning::rough(*ahead + Duration::from_secs(1));
                write!(f, "the clock has jumped {ahead} ahead, so age is judged by the old time")
            }
        }
    }
}

impl Store {
    /// Why deletion by age waits. Usually there is no reason. Deletion by size never waits.
    pub fn deletion_waits(&self) -> Vec<DeletionWait> {
        self.shared().env.clock.waits()
    }

    /// Confirms that the wall clock is right, and that whatever is too old by it may be deleted.
    /// The next pass of retention does that.
    pub fn resume_deletion(&self) -> Result<()> {
        let env = &self.shared().env;
        env.clock.trust_wall();
        self.set_restored(false)?;
        env.chores.hasten(|chore| matches!(chore, Chore::Retention));
        Ok(())
    }

    /// Begins or ends the wait after a restore, as the store's cluster has decided. That takes
    /// effect even if it cannot be saved.
    #[doc(hidden)]
    pub fn set_restored(&self, is_restored: bool) -> Result<()> {
        self.shared().env.clock.set_restored(is_restored);
        self.shared().note_doubts(REFRESH)
    }

    /// Logs and saves a jump of the clock now. Otherwise the next pass of cleaning does.
    #[doc(hidden)]
    pub fn watch_clock(&self) -> Result<()> {
        self.shared().note_doubts(REFRESH)
    }
}

/// What has been said and saved. They differ after a start, and while the file cannot be written.
pub(super) struct Noted {
    logged: Doubts,
    saved: Doubts,
}

impl Noted {
    pub fn new(saved: Doubts) -> Self {
        Self { logged: Doubts::default(), saved }
    }
}

impl Shared {
    /// Logs and saves what has changed. An old time is saved again once it has gone on by `refresh`.
    pub(super) fn note_doubts(&self, refresh: Duration) -> Result<()> {
        let (mut noted, env) = (self.noted.lock(), &self.env);
        let (doubts, reasons) =
            (env.clock.doubts(), |d: Doubts| (d.restored, d.old_time.is_some()));
        if reasons(std::mem::replace(&mut noted.logged, doubts)) != reasons(doubts) {
            let waits = env.clock.waits();
            for wait in &waits {
                let call = "a program that embeds the engine calls Store::resume_deletion";
                tracing::warn!("{wait}; {} ({call})", wait.advice());
            }
            if waits.is_empty() {
                tracing::info!("deletion by age no longer waits");
            }
        }
        let passed = doubts.old_time.zip(noted.saved.old_time).map(|(now, then)| now.since(then));
        if reasons(noted.saved) != reasons(doubts) || passed.is_some_and(|span| span >= refresh) {
            let _turn = self.states.lock();
            write(&env.disk, &env.dir, doubts)?;
            noted.saved = doubts;
        }
        Ok(())
    }

    /// The same, in the background.
    pub(super) fn watch_clock(&self) {
        self.note_doubts(REFRESH).unwrap_or_else(|error| self.env.report(&error));
    }
}

/// Has the directory wait as a restored one.
pub(super) fn mark_restored(disk: &Disk, dir: &Path) -> Result<()> {
    write(disk, dir, Doubts { restored: true, old_time: None })
}

/// Has age go by the time of the last run, if that was before `earliest`. The clock may be wrong,
/// or the directory an old copy. A backup has a wait of its own.
pub(super) fn doubt_long_stop(disk: &Disk, dir: &Path, earliest: Timestamp) -> Result<()> {
    let stat = |name| if_found(disk.stat(&dir.join(name)));
    let last_run = stat(layout::ENDS)?.map(|stat| stat.modified).filter(|&time| time < earliest);
    if last_run.is_none() || stat(layout::BACKUP)?.is_some() {
        return Ok(());
    }
    let doubts = read(disk, dir)?;
    write(disk, dir, Doubts { old_time: doubts.old_time.or(last_run), ..doubts })
}

pub(super) fn read(disk: &Disk, dir: &Path) -> Result<Doubts> {
    let path = Store::state_path(dir, NAME);
    let read = State::read(disk, &path).and_then(|state| {
        let Some(state) = state else { return Ok(Doubts::default()) };
        let contents = state.contents_if(FORMAT, &path)?;
        let Ok([restored, time @ ..]) = <[u8; 9]>::try_from(contents) else {
            return Err(Error::malformed(&path, "it has the wrong length"));
        };
        let old_time = Timestamp::from_raw(i64::from_be_bytes(time));
        Ok(Doubts { restored: restored != 0, old_time })
    });
    match read {
        Err(damage @ Error::Malformed { .. }) => {
            tracing::warn!("{damage}; deletion by age waits as it does after a restore");
            mark_restored(disk, dir).map(|()| Doubts { restored: true, old_time: None })
        }
        read => read,
    }
}

fn write(disk: &Disk, dir: &Path, Doubts { restored, old_time }: Doubts) -> Result<()> {
    let contents = [&[u8::from(restored)][..], &Timestamp::raw(old_time).to_be_bytes()].concat();
    State::write(disk, &Store::state_path(dir, NAME), FORMAT, &contents)
}
