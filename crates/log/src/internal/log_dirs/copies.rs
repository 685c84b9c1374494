//! The node's own state files, kept in every one of its directories.
//!
//! A change is written to all copies at once, and waits for the *current* ones. A copy that fails,
//! or lags behind the fastest, stops being current. The roster says so before the change is
//! acknowledged. Such a copy still gets every change, in order, and is current again once it has
//! caught up.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use parking_lot::Mutex;

use super::dir::LogDir;
use super::lane::PATIENCE;
use super::roster::{self, Roster};
use crate::error::shown;
use crate::store::StateFiles;
use crate::{Error, Id, Result};

/// A copy that lags by more changes gets no more, and is later written afresh.
const LONGEST_LAG: usize = 256;
/// A copy that cannot be written is tried again after so many calls of `mend`. The serial rises as often.
const MENDING_PAUSE: u32 = 10;

/// It returns false if the file must be written whole instead.
type Write = Arc<dyn Fn(&StateFiles) -> Result<bool> + Send + Sync>;

pub(super) struct StateCopies {
    copies: Vec<Copy>,
    /// As it was last saved.
    roster: Roster,
    /// Without the roster.
    names: Vec<&'static str>,
    /// The files that some copy cannot add to, because it got them whole from another.
    copied: BTreeSet<&'static str>,
    mends: u32,
    mends_to_skip: u32,
}

struct Copy {
    dir: Arc<LogDir>,
    states: StateFiles,
    is_current: bool,
    has_missed_changes: bool,
    /// The files whose last change did not reach it. Only jobs in its lane change this.
    lacking: Arc<Mutex<BTreeSet<String>>>,
}

impl StateCopies {
    /// Brings all copies in line with the current ones, and then saves `wanted` if it differs from
    /// the roster that was `found`. The `old_copies` are not current, whatever that says.
    pub fn open(
        dirs: &[Arc<LogDir>],
        (found, wanted): (Roster, Roster),
        old_copies: &BTreeSet<Id>,
        names: Vec<&'static str>,
    ) -> Result<Self> {
        let copy = |dir: &Arc<LogDir>| {
            let is_current = found.current.contains(&dir.id) && !old_copies.contains(&dir.id);
            let (states, lacking) = (dir.store()?.states().clone(), Arc::default());
            Some(Copy {
                dir: dir.clone(),
                states,
                is_current,
                has_missed_changes: !is_current,
                lacking,
            })
        };
        let copies = dirs.iter().filter_map(copy).collect();
        let (copied, mends, mends_to_skip) = Default::default();
        let mut all = Self { copies, roster: found, names, copied, mends, mends_to_skip };
        // The last roster, like the last change, may have reached only some of the current copies.
        all.send(roster::NAME, write_roster(&all.roster), false)?;
        all.settle()?;
        if wanted.members != all.roster.members {
            all.change_roster(|roster| roster.members = wanted.members)?;
        }
        all.copy_files(true)?;
        // From now on, a copy of a directory from before this start is known by its serial.
        (0..=roster::CRASH_LAG).try_for_each(|_| all.change_roster(|_| ()))?;
        all.admit().map(|()| all)
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// A copy to read from.
    pub fn source(&self) -> &StateFiles {
        let working = self.copies.iter().find(|copy| copy.is_current && copy.works());
        &working.unwrap_or(&self.copies[0]).states
    }

    /// Whether the loss of any working directory would leave a current copy.
    pub fn is_whole(&self) -> bool {
        self.copies.iter().all(|copy| copy.is_current || !copy.works())
    }

    pub fn write(&mut self, name: &str, version: u32, state: Vec<u8>) -> Result<()> {
        let file = name.to_owned();
        let write = move |states: &StateFiles| states.write(&file, version, &state).map(|()| true);
        self.send(name, Arc::new(write), false)?;
        self.copied.remove(name);
        self.settle()
    }

    /// As [`StateFiles::add`].
    pub fn add(&mut self, name: &str, addition: Vec<u8>) -> Result<bool> {
        if self.copied.contains(name) {
            return Ok(false);
        }
        let file = name.to_owned();
        let is_added =
            self.send(name, Arc::new(move |states| states.add(&file, &addition)), false)?;
        self.settle().map(|()| is_added)
    }

    pub fn change_roster(&mut self, change: impl FnOnce(&mut Roster)) -> Result<()> {
        self.save_roster(change).and_then(|()| self.settle())
    }

    /// Takes a step towards making every copy current. It waits for no slow disk.
    pub fn mend(&mut self) -> Result<()> {
        self.mends = self.mends.wrapping_add(1);
        if self.mends.is_multiple_of(MENDING_PAUSE) {
            self.change_roster(|_| ())?;
        }
        self.mends_to_skip = self.mends_to_skip.saturating_sub(1);
        let is_waiting = |copy: &&Copy| !copy.is_current && copy.works() && copy.dir.lane.is_idle();
        let (intact, broken): (Vec<_>, Vec<_>) =
            self.copies.iter().filter(is_waiting).partition(|copy| copy.is_intact());
        let is_quick = intact.iter().any(|copy| !copy.dir.lane.is_slow());
        if !broken.is_empty() && self.mends_to_skip == 0 {
            self.mends_to_skip = MENDING_PAUSE;
            self.copy_files(false)?;
        }
        let has_failed = self.copies.iter().any(|copy| copy.is_current && !copy.works());
        if is_quick || has_failed { self.admit() } else { Ok(()) }
    }

    /// Writes the files whole to the copies that lack changes, or else to `all`.
    fn copy_files(&mut self, all: bool) -> Result<()> {
        let mut writes = vec![(roster::NAME, write_roster(&self.roster))];
        let sources = Vec::from_iter(self.copies.iter().filter(|c| c.is_current && c.works()));
        for &name in &self.names {
            let read =
                |copy: &&Copy| copy.states.read_file(&StateFiles::path(copy.states.dir(), name));
            let mut reads = Vec::from_iter(sources.iter().map(read));
            match reads.iter_mut().find_map(|read| read.as_mut().ok()?.take()) {
                Some(file) => {
                    writes.push((name, Arc::new(move |to| to.put(name, &file).map(|()| true))))
                }
                None if !reads.is_empty() && reads.iter().all(Result::is_ok) => {}
                // Whoever reads the file finds the damage, and no older copy takes its place.
                None => return Ok(()),
            }
        }
        self.copied.extend(&self.names);
        let is_due = |copy: &&mut Copy| !copy.is_current && !copy.is_intact() && copy.works();
        for copy in self.copies.iter_mut().filter(is_due) {
            let (lacking, names) =
                (copy.lacking.clone(), Vec::from_iter(writes.iter().map(|w| w.0)));
            copy.dir
                .lane
                .run(move || *lacking.lock() = names.into_iter().map(Into::into).collect());
            copy.has_missed_changes = false;
            for (name, write) in writes.iter().filter(|_| !all) {
                copy.enqueue(name, write.clone(), |_, _| ());
            }
        }
        for (name, write) in writes.into_iter().filter(|_| all) {
            self.send(name, write, false)?;
        }
        self.settle()
    }

    /// Makes the copies current that have caught up.
    fn admit(&mut self) -> Result<()> {
        self.send(roster::NAME, write_roster(&self.roster), true)?;
        self.settle()
    }

    /// Saves the roster until it names the copies that are current.
    fn settle(&mut self) -> Result<()> {
        while self.current() != self.roster.current {
            self.save_roster(|_| ())?;
        }
        Ok(())
    }

    fn save_roster(&mut self, change: impl FnOnce(&mut Roster)) -> Result<()> {
        self.roster.serial += 1;
        let mut roster = Roster { current: self.current(), ..self.roster.clone() };
        change(&mut roster);
        // After a failure, nothing is known of what the disks say.
        self.roster.current.clear();
        self.send(roster::NAME, write_roster(&roster), false).map(|_| self.roster = roster)
    }

    fn current(&self) -> BTreeSet<Id> {
        self.copies.iter().filter(|copy| copy.is_current).map(|copy| copy.dir.id).collect()
    }

    /// Writes to every copy, and leaves those current that have the change in time. Another copy
    /// becomes current only if this `admits` them, or if no current one has the change.
    fn send(&mut self, name: &str, write: Write, admits: bool) -> Result<bool> {
        let ((answer, answers), mut awaited) = (mpsc::channel(), BTreeSet::new());
        for (place, copy) in self.copies.iter_mut().enumerate() {
            copy.has_missed_changes |= !copy.works() || copy.dir.lane.pending() > LONGEST_LAG;
            if !copy.has_missed_changes {
                awaited.extend((copy.is_current || admits).then_some(place));
                let answer = answer.clone();
                copy.enqueue(name, write.clone(), move |result, is_intact| {
                    _ = answer.send((place, result, is_intact))
                });
            }
        }
        drop(answer);
        let (mut done, mut deadline, mut failure) = (Vec::new(), None::<Instant>, None);
        while let Some((place, result, is_intact)) = match deadline {
            None => answers.recv().ok(),
            Some(_) if awaited.is_empty() => None,
            Some(end) => answers.recv_timeout(end.saturating_duration_since(Instant::now())).ok(),
        } {
            awaited.remove(&place);
            match result {
                Ok(is_done) if self.copies[place].is_current || is_intact => {
                    deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
                    done.push((place, is_done));
                }
                result => failure = result.err().or(failure),
            }
        }
        if done.is_empty() {
            let none = || Error::io("write to", self.source().dir(), ErrorKind::NotFound.into());
            return Err(failure.unwrap_or_else(none));
        } else if !admits && done.iter().any(|&(place, _)| self.copies[place].is_current) {
            done.retain(|&(place, _)| self.copies[place].is_current);
        }
        for (place, copy) in self.copies.iter_mut().enumerate() {
            copy.set_current(done.iter().any(|&(other, _)| other == place));
        }
        Ok(done.iter().all(|&(_, is_done)| is_done))
    }
}

impl Copy {
    fn works(&self) -> bool {
        self.dir.failure().is_none()
    }

    /// Whether it will have every change once its lane is idle, as far as is known.
    fn is_intact(&self) -> bool {
        !self.has_missed_changes && self.lacking.lock().is_empty()
    }

    /// `done` is also told whether the copy then has every change up to this one.
    fn enqueue(
        &self,
        name: &str,
        write: Write,
        done: impl FnOnce(Result<bool>, bool) + Send + 'static,
    ) {
        let (name, states, lacking) = (name.to_owned(), self.states.clone(), self.lacking.clone());
        self.dir.lane.run(move || {
            let (result, mut lacking) = (write(&states), lacking.lock());
            // An addition never succeeds after a failure, so a success means that the file is whole.
            lacking.remove(&name);
            lacking.extend((!matches!(result, Ok(true))).then_some(name));
            let is_intact = lacking.is_empty();
            drop(lacking);
            done(result, is_intact);
        });
    }

    fn set_current(&mut self, is_current: bool) {
        let dir = shown(self.dir.path());
        match (std::mem::replace(&mut self.is_current, is_current), is_current) {
            (true, false) if self.works() => {
                tracing::warn!(
                    "the disk of {dir} is slow or failing, so its copy of the metadata falls behind"
                )
            }
            (false, true) => tracing::info!("{dir} has a current copy of the metadata"),
            _ => {}
        }
    }
}

fn write_roster(roster: &Roster) -> Write {
    let bytes = roster.encode();
    Arc::new(move |states| states.write(roster::NAME, roster::FORMAT, &bytes).map(|()| true))
}
