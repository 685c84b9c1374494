//! Reading all that is stored, slowly and again and again, to find damage before a reader does.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::identity::DirectoryIdentity;
use super::logs::LogSet;
use super::parking::Parking;
use super::state::StateFiles;
use crate::env::Env;
use crate::error::PartitionError;
use crate::log::{OpenLog, Scrubbing, Services};
use crate::task::Task;
use crate::{Error, LogName, Offset, Result, layout};

/// What opening a segment or a log counts as, in bytes.
const OVERHEAD: usize = 256 << 10;
/// The same for opening and closing a parked log.
const VISIT: usize = 4 * OVERHEAD;

/// How a store checks what it holds in the background.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScrubOptions {
    /// The rest between two passes. The first begins at most a minute after the store is opened.
    /// With `None`, there are only those of [`Store::scrub`](crate::Store::scrub).
    pub interval: Option<Duration>,
    /// The most that a pass reads in a second.
    pub bytes_per_second: u64,
}

impl Default for ScrubOptions {
    fn default() -> Self {
        Self { interval: Some(Duration::from_hours(24)), bytes_per_second: 8 << 20 }
    }
}

/// One pass over every log that was open or parked when it began.
struct Pass {
    /// The next is the last.
    logs: Vec<LogName>,
    /// That one, once it has been begun.
    current: Option<Arc<OpenLog>>,
    /// Where to go on in that one, once its small files are checked.
    from: Option<Offset>,
    segment: Option<Scrubbing>,
    bytes: u64,
    found: Vec<Error>,
    /// How many of those bytes and faults the meters have.
    counted: (u64, u64),
}

pub(crate) struct Scrubber {
    env: Arc<Env>,
    logs: Arc<LogSet>,
    parking: Arc<Parking>,
    identity: DirectoryIdentity,
    states: StateFiles,
    options: ScrubOptions,
    /// The background's pass, while one is under way.
    pass: Mutex<Option<Pass>>,
}

impl Scrubber {
    pub fn new(
        logs: Arc<LogSet>,
        parking: Arc<Parking>,
        identity: DirectoryIdentity,
        states: StateFiles,
        options: ScrubOptions,
    ) -> Self {
        Self {
            env: logs.services.env.clone(),
            logs,
            parking,
            identity,
            states,
            options,
            pass: Mutex::new(None),
        }
    }

    /// Makes a whole pass now, at full speed. Returns what was at fault.
    pub fn scrub(&self) -> Vec<Error> {
        let mut pass = self.begin_pass();
        while !pass.logs.is_empty() {
            self.advance(&mut pass, 4 << 20);
        }
        self.parking.end_visits();
        pass.found
    }

    pub fn schedule(&self, at_latest: Duration) {
        if let Some(interval) = self.options.interval {
            self.env.schedule(interval.min(at_latest), Task::Scrub);
        }
    }

    /// Gives up the background's pass, and the file that it has open.
    pub fn close(&self) {
        self.pass.lock().take();
    }

    /// The scrub step: does a tenth of a second's work, and schedules itself.
    pub fn scrub_a_little(&self) {
        let (mut slot, rate) = (self.pass.lock(), self.options.bytes_per_second.max(1));
        let (pass, slice) =
            (slot.get_or_insert_with(|| self.begin_pass()), (rate / 10).clamp(1, 16 << 20));
        let mut done = 0;
        while done < slice && !pass.logs.is_empty() {
            done += self.advance(pass, (slice - done) as usize) as u64;
        }
        let (meters, counted) = (&self.env.meters, pass.counted);
        pass.counted = (pass.bytes, pass.found.len() as u64);
        meters.scrubbed_bytes.add(pass.counted.0 - counted.0);
        meters.scrub_faults.add(pass.counted.1 - counted.1);
        let Some(Pass { bytes, found, .. }) = slot.take_if(|pass| pass.logs.is_empty()) else {
            return self
                .env
                .schedule(Duration::from_secs_f64(done as f64 / rate as f64), Task::Scrub);
        };
        tracing::info!("the scrub checked {bytes} bytes, and found {} faults", found.len());
        meters.scrubs.add(1);
        self.schedule(Duration::MAX);
    }

    fn begin_pass(&self) -> Pass {
        let (mut logs, mut found): (Vec<_>, _) =
            (self.logs.names().into_iter().rev().collect(), Vec::new());
        // So that a store which never runs for a whole pass still gets to every log.
        let first = self.env.now().0.unsigned_abs() as usize % logs.len().max(1);
        logs.rotate_left(first);
        if let Err(error) = self.scrub_own_files(&mut found) {
            self.env.report(&error);
            found.push(error);
        }
        Pass { logs, current: None, from: None, segment: None, bytes: 0, found, counted: (0, 0) }
    }

    fn scrub_own_files(&self, found: &mut Vec<Error>) -> Result<()> {
        let Services { env, journal, checkpoints, .. } = &self.logs.services;
        let disk = &env.disk;
        let mut report = |flaw: Error| {
            tracing::warn!("{flaw}; writing the file again");
            found.push(flaw);
        };
        if let Some(flaw) = journal.check(disk)? {
            report(flaw);
            journal.end_lap();
        }
        if checkpoints.check()?.into_iter().map(&mut report).count() > 0 {
            checkpoints.save()?;
        }
        self.identity.scrub(report)?;
        found
            .extend(journal.check_side_files(disk)?.into_iter().inspect(|fault| env.report(fault)));
        for entry in disk.list(&env.dir)?.iter().filter(|entry| layout::holds_state(&entry.name)) {
            found.extend(
                self.states.read_file(&env.dir.join(&entry.name))?.and_then(|state| state.flaw),
            );
        }
        Ok(())
    }

    /// Does the next thing that is to do, of about so many `bytes` at most. Returns what it cost.
    fn advance(&self, pass: &mut Pass, bytes: usize) -> usize {
        if let (None, [.., name]) = (&pass.current, &pass.logs[..]) {
            self.parking.end_visits();
            let was_open = self.logs.get(name).is_some();
            pass.current = self.parking.visit(std::slice::from_ref(name)).pop();
            if pass.current.is_some() && !was_open {
                return VISIT;
            }
        }
        let Some(log) = pass.current.clone() else {
            pass.next_segment(None);
            return 0;
        };
        let outcome = match (&mut pass.segment, pass.from) {
            (Some(segment), _) => log
                .auditor
                .scrub(segment, bytes, &mut pass.found)
                .inspect(|&read| pass.bytes += read as u64),
            (None, Some(from)) => log
                .auditor
                .begin_scrub(from, &mut pass.found)
                .map(|segment| pass.segment = Some(segment))
                .map(|()| OVERHEAD),
            (None, None) => log.auditor.scrub_small_files(&mut pass.found).map(|()| OVERHEAD),
        };
        match (&pass.segment, pass.from) {
            (Some(segment), _) if outcome.is_err() || segment.is_done() => {
                pass.next_segment(segment.next())
            }
            (None, Some(from)) => pass.next_segment(log.auditor.base_after(from)),
            (None, None) => pass.from = Some(Offset(0)),
            _ => {}
        }
        outcome.unwrap_or_else(|error| {
            // A segment that has left the log needs no check, and a log says itself why it has stopped.
            if !matches!(
                error,
                Error::Closed(_)
                    | Error::Partition(PartitionError::Truncated(_))
                    | Error::Failed { .. }
            ) {
                self.env.report(&error);
                pass.found.push(error);
            }
            OVERHEAD
        })
    }
}

impl Pass {
    /// With `None`, goes on to the next log.
    fn next_segment(&mut self, base: Option<Offset>) {
        (self.from, self.segment) = (base, None);
        if base.is_none() {
            self.logs.pop();
            self.current = None;
        }
    }
}
