//! The release step: getting the journal's batches into their segments, to free its files.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::logs::LogSet;
use crate::Result;
use crate::env::Env;
use crate::journal::{Journal, ReleaseWork};
use crate::log::Committer;
use crate::task::sync_each;

/// How long a release that failed waits for its next try.
const RETRY: Duration = Duration::from_secs(10);

pub(crate) struct Releaser {
    env: Arc<Env>,
    journal: Arc<Journal<Committer>>,
    logs: Arc<LogSet>,
}

impl Releaser {
    pub fn new(logs: Arc<LogSet>) -> Self {
        let (env, journal) = (logs.services.env.clone(), logs.services.journal.clone());
        Self { env, journal, logs }
    }

    /// Writes back what has collected, and frees the file of the lap before if that is due.
    pub fn release(&self) {
        for work in self.journal.releases.take(self.env.now()) {
            match work {
                ReleaseWork::WriteBack(log) => {
                    log.upgrade().inspect(|log| log.write_back_step());
                }
                ReleaseWork::ReleasePreviousLap => {
                    if let Err(error) = self.release_previous_lap() {
                        self.env.report(&error);
                        self.journal.releases.add(self.env.now().plus(RETRY), work);
                    }
                }
            }
        }
    }

    fn release_previous_lap(&self) -> Result<()> {
        let (env, checkpoints) = (&self.env, &self.logs.services.checkpoints);
        let Some((lap, holders)) = self.journal.previous() else { return Ok(()) };
        let (open, logs): (Vec<_>, Vec<_>) = holders
            .iter()
            .filter_map(|(generation, (_, log))| Some((*generation, log.upgrade()?)))
            .unzip();
        let outcomes =
            open.into_iter().zip(sync_each(&logs, env.disk.depth, Committer::sync_segments));
        let synced: BTreeSet<_> = outcomes
            .filter_map(|(generation, outcome)| outcome.ok().map(|()| generation))
            .collect();
        let is_stuck = |generation: &u64, name| {
            !synced.contains(generation)
                && checkpoints.get(name).is_some_and(|log| log.generation == *generation)
        };
        let stuck = holders.iter().filter(|(generation, (name, _))| is_stuck(generation, name));
        let stuck: BTreeSet<_> = stuck.map(|(generation, _)| *generation).collect();
        if !stuck.is_empty() {
            self.journal.set_aside(&env.disk, lap, &stuck)?;
        }
        self.logs.active().iter().for_each(|log| log.recorder.record_durable_end());
        checkpoints.change_table(|table| table.lap = lap + 1);
        checkpoints.save_table()?;
        self.journal.release();
        Ok(())
    }
}
