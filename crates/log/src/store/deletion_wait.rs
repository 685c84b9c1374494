//! Deletion by age waits for the operator when the evidence of age is in doubt.
//!
//! `chiplog.wait` keeps that across restarts. It exists once there has been a reason to wait.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use chiplog_record::TimestampExt;
use parking_lot::Mutex;

use super::state::StateFiles;
use crate::clock::{Doubts, Settling};
use crate::env::Env;
use crate::envelope::StateFile;
use crate::error::if_found;
use crate::fs::Disk;
use crate::task::Task;
use crate::{DeletionWait, Error, Result, Timestamp, layout};

const NAME: &str = "wait";
const FORMAT: u32 = 1;
/// While the clock is doubted, the old time is saved this often. A crash sets it back by as much.
const REFRESH: Duration = Duration::from_mins(1);

/// Logs and saves the clock's reasons for deletion to wait.
pub(crate) struct ClockWatch {
    env: Arc<Env>,
    states: StateFiles,
    published: Mutex<Published>,
}

/// The two differ after a start, and while the file cannot be written.
struct Published {
    logged: Doubts,
    saved: Doubts,
}

impl ClockWatch {
    pub fn new(env: Arc<Env>, states: StateFiles, saved: Doubts) -> Self {
        Self { env, states, published: Mutex::new(Published { logged: Doubts::default(), saved }) }
    }

    /// Ends every wait, and has retention run soon.
    pub fn resume_deletion(&self) -> Result<()> {
        self.env.clock.trust_wall();
        self.set_restored(false)?;
        self.env.tasks.hasten(|task| matches!(task, Task::Retention));
        Ok(())
    }

    pub fn set_restored(&self, is_restored: bool) -> Result<()> {
        self.env.clock.set_restored(is_restored);
        self.check()
    }

    /// Logs and saves what has changed.
    pub fn check(&self) -> Result<()> {
        self.publish(REFRESH)
    }

    /// The same, in the background.
    pub fn check_and_report(&self) {
        self.check().unwrap_or_else(|error| self.env.report(&error));
    }

    /// Saves the old time as it is now, for the next start to go on from.
    pub fn close(&self) -> Result<()> {
        self.publish(Duration::ZERO)
    }

    /// An old time is saved again once it has gone on by `refresh`.
    fn publish(&self, refresh: Duration) -> Result<()> {
        let (mut published, env) = (self.published.lock(), &self.env);
        let (doubts, reasons) =
            (env.clock.doubts(), |d: Doubts| (d.restored, d.old_time.is_some(), d.settling));
        if reasons(std::mem::replace(&mut published.logged, doubts)) != reasons(doubts) {
            let waits = env.clock.waits();
            for wait in &waits {
                let call = "a program that embeds the engine calls Store::resume_deletion";
                match wait {
                    DeletionWait::JustStarted => tracing::info!("{wait}; {}", wait.advice()),
                    _ => tracing::warn!("{wait}; {} ({call})", wait.advice()),
                }
            }
            if waits.is_empty() {
                tracing::info!("deletion by age no longer waits");
            }
        }
        let passed =
            doubts.old_time.zip(published.saved.old_time).map(|(now, then)| now.since(then));
        if reasons(published.saved) != reasons(doubts) || passed.is_some_and(|span| span >= refresh)
        {
            let path = layout::state_file(&env.dir, NAME);
            self.states.in_turn(&path, |_| write(&env.disk, &env.dir, doubts))?;
            published.saved = doubts;
        }
        Ok(())
    }
}

/// Has the directory wait as a restored one.
pub(super) fn mark_restored(disk: &Disk, dir: &Path) -> Result<()> {
    write(disk, dir, Doubts { restored: true, ..Doubts::default() })
}

/// Has age be judged by the time of the last run: for some minutes, or until the operator acts if
/// the stop was longer than `longest`. The clock may be wrong, or the directory may be an old copy.
pub(super) fn doubt_stop(
    disk: &Disk,
    dir: &Path,
    wall: Timestamp,
    longest: Option<Duration>,
) -> Result<()> {
    let ends = if_found(disk.stat(&dir.join(layout::ENDS)))?;
    let Some(settling) = ends.and_then(|ends| Settling::after(ends.modified, wall)) else {
        return Ok(());
    };
    let mut doubts = read(disk, dir)?;
    if longest.is_some_and(|longest| wall.since(settling.last_run) > longest) {
        doubts.old_time.get_or_insert(settling.last_run);
    } else if doubts.settling.is_none_or(|earlier| earlier.until <= wall) {
        // The last run may have had the same wrong clock. But a program that embeds the store may
        // never run for long enough to finish a wait, so only a broker doubts that run too.
        let unfinished = doubts.settling.filter(|_| longest.is_some());
        doubts.settling =
            Some(Settling { last_run: unfinished.unwrap_or(settling).last_run, ..settling });
    }
    write(disk, dir, doubts)
}

pub(super) fn read(disk: &Disk, dir: &Path) -> Result<Doubts> {
    let path = layout::state_file(dir, NAME);
    let read = StateFile::read(disk, &path).and_then(|state| {
        let Some(state) = state else { return Ok(Doubts::default()) };
        let contents = state.contents_if(FORMAT, &path)?;
        let Some((&restored, (&[old_time, last_run, until], []))) =
            contents.split_first().map(|(flag, times)| (flag, times.as_chunks()))
        else {
            return Err(Error::malformed(&path, "it has the wrong length"));
        };
        let time = |bytes| Timestamp::from_raw(i64::from_be_bytes(bytes));
        let settling =
            time(last_run).zip(time(until)).map(|(last_run, until)| Settling { last_run, until });
        Ok(Doubts { restored: restored != 0, old_time: time(old_time), settling })
    });
    match read {
        Err(damage @ Error::Malformed { .. }) => {
            tracing::warn!("{damage}; deletion by age waits as it does after a restore");
            mark_restored(disk, dir).map(|()| Doubts { restored: true, ..Doubts::default() })
        }
        read => read,
    }
}

fn write(disk: &Disk, dir: &Path, Doubts { restored, old_time, settling }: Doubts) -> Result<()> {
    let times = [old_time, settling.map(|s| s.last_run), settling.map(|s| s.until)];
    let mut contents = vec![u8::from(restored)];
    contents.extend(times.into_iter().flat_map(|time| Timestamp::raw(time).to_be_bytes()));
    StateFile::write(disk, &layout::state_file(dir, NAME), FORMAT, &contents)
}
