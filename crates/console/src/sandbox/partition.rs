//! One log on a machine of its own, whose background steps run when they are asked for.

use std::time::Duration;

use chiplog_log::simulation::{self, Machine};
use chiplog_log::{Log, LogConfig, Result, StoreOptions, Timestamp};
use fastrand::Rng;

/// How many power cuts are tried for one that shows a torn write.
const TRIES: usize = 24;

pub(super) struct Partition {
    machine: Machine,
    pub log: Log,
    pub now: Timestamp,
}

impl Partition {
    pub fn new(config: LogConfig, now: Timestamp) -> Result<Self> {
        Self::open(Machine::new(now), config, now)
    }

    fn open(machine: Machine, config: LogConfig, now: Timestamp) -> Result<Self> {
        let mut options = StoreOptions::default();
        (options.journal_bytes, options.reserve_bytes) = (64 << 10, 0);
        (options.cleaner.memory, options.scrub.interval) = (64 << 10, None);
        options.checkpoint_interval = Duration::from_mins(30);
        machine.set_time(now);
        let log = machine.open(options)?.log_with("sandbox", 0, config)?;
        Ok(Self { machine, log, now })
    }

    pub fn advance(&mut self, span: Duration) {
        self.now = self.now.plus(span);
        self.machine.set_time(self.now);
    }

    /// Syncs what waits for that, and does what else is due but for cleaning.
    pub fn settle(&self) {
        simulation::commit(self.log.store());
        simulation::do_chores(self.log.store());
    }

    pub fn retain(&self) {
        simulation::retain(self.log.store());
    }

    /// The same log after recovery. What was not synced may or may not have reached the disk, so
    /// this takes the worst of several outcomes.
    pub fn after_power_cut(&self, rng: &mut Rng) -> Result<Self> {
        let (ends, config) = (self.log.ends(), self.log.config());
        let mut cut =
            || Self::open(self.machine.after_crash(true, rng), (*config).clone(), self.now);
        let harm = |after: &Self| {
            let is_torn = after.log.cuts().iter().any(|cut| cut.kept_in.is_some());
            (after.log.ends().end < ends.end, is_torn)
        };
        let mut worst = cut()?;
        for _ in (1..TRIES).filter(|_| ends.durable < ends.end) {
            if harm(&worst) == (true, true) {
                break;
            }
            worst = std::cmp::max_by_key(worst, cut()?, harm);
        }
        Ok(worst)
    }

    /// About the memory that its disk takes.
    pub fn footprint(&self) -> usize {
        self.machine.footprint()
    }

    /// The same log after a clean restart, on a disk that has forgotten its deleted files.
    pub fn restarted(&self, rng: &mut Rng) -> Result<Self> {
        self.log.store().close()?;
        Self::open(self.machine.after_crash(false, rng), (*self.log.config()).clone(), self.now)
    }
}
