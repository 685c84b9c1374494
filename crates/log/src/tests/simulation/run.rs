//! One store through several lives, each of which ends in a crash.

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::model::Model;
use crate::fs::memory::{Faults, Memory};
use crate::fs::{Disk, Fs, Mode};
use crate::inspect::{Scope, verify_on};
use crate::internal::{Id, PartitionError, PartitionLog};
use crate::tests::Rig;
use crate::{Error, Offset, Position, Result, StoreOptions, Timestamp};

const CAPACITY: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    Kill,
    PowerCut,
}

pub struct Run {
    pub disk: Memory,
    /// Chooses what is done. What the disk does with it is chosen apart from this.
    rng: Rng,
    options: StoreOptions,
    now: i64,
    /// Shared with what runs during syncs.
    models: Arc<Mutex<Vec<Model>>>,
    /// Whether the disk is ever filled.
    fills: bool,
}

/// A store and its logs, while they are open.
struct Life {
    rig: Rig,
    logs: Vec<PartitionLog>,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        let (mut rng, mut options, disk) =
            (Rng::with_seed(seed), StoreOptions::default(), Memory::new());
        options.max_open_files = *rng.choice(&[3, 100, 100]).unwrap();
        options.journal_bytes = *rng.choice(&[11 << 10, 23 << 10, 256 << 10]).unwrap();
        options.journaled_bytes = *rng.choice(&[300, 1 << 20, 1 << 20]).unwrap();
        options.max_unflushed_bytes = *rng.choice(&[4 << 10, 1 << 20]).unwrap();
        options.stride = *rng.choice(&[32, 128, 1 << 18]).unwrap();
        options.cleaner.memory = *rng.choice(&[150, 4096]).unwrap();
        options.on_failure(|error| assert!(!is_damage(error), "{error}"));
        let fills = rng.u8(..5) == 0;
        if fills {
            disk.set_capacity(CAPACITY);
        }
        let models = (0..rng.u32(1..=3)).map(|number| Model::new(number, &mut rng)).collect();
        Self { disk, rng, options, now: 1_000_000, models: Arc::new(Mutex::new(models)), fills }
    }

    /// Opens the store, checks it, and takes so many steps unless the power fails first.
    pub fn live(&mut self, steps: usize, faults: Faults) {
        self.disk.set_faults(faults);
        let life = self.open().inspect_err(|error| self.excuse(error));
        if let Ok(mut life) = life {
            for _ in 0..steps {
                if !self.disk.has_power() {
                    break;
                }
                self.step(&mut life);
            }
            if self.rng.u8(..4) == 0 {
                self.attempt(&mut life, |_, life| life.rig.store.close());
            }
            self.now = life.rig.now();
            // Dropping the store would close it.
            self.disk.fail_after(0);
        }
    }

    /// Afterwards `verify` must find no damage, although nothing has been recovered yet.
    pub fn crash(&mut self, crash: Crash, rng: &mut Rng) {
        self.disk = match crash {
            Crash::Kill => self.disk.after_kill(rng),
            Crash::PowerCut => {
                self.models.lock().iter_mut().for_each(|model| model.acknowledged = model.durable);
                self.disk.after_power_cut(rng)
            }
        };
        if self.disk.stat(Path::new("/data")).is_ok() {
            assert_eq!(self.verify().damage().next(), None);
        }
    }

    /// With nothing going wrong, the store must open, close, and leave no file at fault.
    pub fn finish(&mut self) {
        let _ = self.disk.remove(Path::new("/hog"));
        self.disk.set_faults(Faults::default());
        let life = self.open().unwrap();
        let found = life.rig.store.scrub();
        assert!(found.is_empty(), "{found:?}");
        life.rig.store.close().unwrap();
        assert_eq!(self.verify().findings, []);
    }

    fn verify(&self) -> crate::inspect::Report {
        verify_on(
            &Disk::new(self.disk.clone()),
            &Scope { dir: "/data".into(), only: None },
            &|_, _| (),
        )
        .unwrap()
    }

    fn open(&mut self) -> Result<Life> {
        let rig =
            Rig::with(self.disk.clone(), self.now, |options| *options = self.options.clone())?;
        let (names, mut logs) = (rig.store.log_names(), Vec::new());
        for model in self.models.lock().iter_mut() {
            if model.may_be_gone && !names.contains(&model.name) {
                model.forget();
            }
            if self.rng.u8(..3) == 0
                && let Some(parked) =
                    rig.store.park(&model.name, model.id, &model.config.clone().into())
            {
                parked.look();
            }
            let opened = rig.store.open_log(&model.name, Some(model.id), model.config.clone());
            // The store is dropped with the error, and must not be closed.
            let log = opened
                .and_then(|log| log.failure().map_or(Ok(log), Err))
                .inspect_err(|_| self.disk.fail_after(0))?;
            model.recover(&log);
            self.check(model, &log);
            logs.push(log);
        }
        Ok(Life { rig, logs })
    }

    fn check(&self, model: &Model, log: &PartitionLog) {
        if self.disk.has_power() && log.failure().is_none() {
            let faults = self.disk.set_faults(Faults::default());
            self.disk
                .set_faults(Faults { missing_syncs: faults.missing_syncs, ..Faults::default() });
            model.check(log, &mut self.rng.clone()).unwrap();
            self.disk.set_faults(faults);
        }
    }

    /// Only the disk may make anything fail, and it never damages what is synced.
    fn excuse(&self, error: &Error) {
        let is_explained = self.disk.counts().failures > 0 || matches!(error, Error::Full(_));
        let is_refusal = matches!(
            error,
            Error::Partition(PartitionError::OutOfSequence { .. }) | Error::Malformed { .. }
        );
        assert!(is_explained && !is_damage(error) && !is_refusal, "{error}");
    }

    fn step(&mut self, life: &mut Life) {
        let which = self.rng.usize(..life.logs.len());
        self.attempt(life, |run, life| {
            let log = &life.logs[which];
            match run.rng.u8(..100) {
                0..48 => {
                    run.models.lock()[which].append(log, Timestamp(life.rig.now()), &mut run.rng)?
                }
                48..58 => run.amid_appends(life, which, false, Rig::commit),
                // Apart, so that anything can happen while a log waits to sync its own segments.
                58..62 => {
                    run.amid_appends(life, which, false, |rig| rig.store.engine().commits.commit())
                }
                62..64 => run.amid_appends(life, which, true, |rig| {
                    rig.store.engine().commits.run_own_sync();
                }),
                64..70 => {
                    run.amid_appends(life, which, true, |rig| rig.store.engine().releaser.release())
                }
                70..77 => run.amid_appends(life, which, true, Rig::run_tasks),
                77..82 => run.amid_appends(life, which, true, |rig| {
                    assert!(!rig.store.clean().failures.iter().any(is_damage));
                }),
                82..87 => life.rig.advance(*run.rng.choice(&[100, 100, 60_000]).unwrap()),
                87..89 => drop(log.sync()),
                89..91 => {
                    let model = &mut run.models.lock()[which];
                    model.epoch.0 += 1;
                    log.lead(model.epoch)?;
                }
                91..96 => run.shorten(log, which)?,
                96..97 => run.recreate(life, which)?,
                97..99 if run.fills => run.fill_or_free(),
                _ => run.check(&run.models.lock()[which], log),
            }
            Ok(())
        });
    }

    fn attempt(
        &mut self,
        life: &mut Life,
        action: impl FnOnce(&mut Self, &mut Life) -> Result<()>,
    ) {
        let (failures, starts): (_, Vec<_>) =
            (self.disk.counts().failures, life.logs.iter().map(|log| log.ends().start).collect());
        action(self, life).unwrap_or_else(|error| self.excuse(&error));
        for ((model, log), start) in self.models.lock().iter_mut().zip(&life.logs).zip(starts) {
            // The model of a log that could not be made again is that of the new one.
            if log.topic_id() == model.id && log.ends().end.0 as usize <= model.entries.len() {
                log.set_high_watermark(log.ends().end);
                model.observe(log);
                if log.ends().start > start && self.disk.counts().failures == failures {
                    model.start.0 = log.ends().start;
                }
            }
        }
    }

    /// Runs a background step while a log is appended to, and perhaps committed, during its syncs.
    fn amid_appends(&mut self, life: &Life, which: usize, commits: bool, step: impl FnOnce(&Rig)) {
        let (log, models, now, mut rng) = (
            life.logs[which].clone(),
            self.models.clone(),
            Timestamp(life.rig.now()),
            self.rng.fork(),
        );
        // On one thread, closing a file to make room would wait for the very sync that it runs in.
        if self.options.max_open_files > 3 && self.rng.bool() {
            self.disk.set_meanwhile(Some(Box::new(move |synced| {
                if rng.u8(..4) == 0 {
                    let _ = models.lock()[which].append(&log, now, &mut rng);
                }
                if commits && rng.u8(..4) == 0 {
                    let commits = &log.store().engine().commits;
                    commits.commit();
                    // On one thread, this would wait for the very sync that it runs in.
                    while synced.extension().is_none_or(|kind| kind != "log")
                        && commits.run_own_sync()
                    {}
                }
            })));
        }
        step(&life.rig);
        self.disk.set_meanwhile(None);
    }

    /// Truncates or trims it, whichever suits its settings.
    fn shorten(&mut self, log: &PartitionLog, which: usize) -> Result<()> {
        let model = &mut self.models.lock()[which];
        if model.config.cleanup.compact || log.failure().is_some() {
            return Ok(());
        }
        if !model.config.internal.replicated || self.rng.u8(..3) == 0 {
            let start = Offset(self.rng.u64(..=log.ends().high_watermark.0));
            model.start.1 = model.start.1.max(start);
            return log.trim(start).map(drop);
        }
        let end = model.some_boundary(&mut self.rng);
        log.truncate(Offset(end as u64)).map(|()| model.entries.truncate(end))
    }

    fn recreate(&mut self, life: &mut Life, which: usize) -> Result<()> {
        let model = &mut self.models.lock()[which];
        model.may_be_gone = true;
        life.rig.store.remove(&model.name)?;
        model.forget();
        // With the same id, only the generation tells the journal's entries apart.
        if self.rng.bool() {
            model.id = Id(self.rng.u128(1..).to_be_bytes());
        }
        life.logs[which] =
            life.rig.store.open_log(&model.name, Some(model.id), model.config.clone())?;
        Ok(())
    }

    /// As another process would.
    fn fill_or_free(&self) {
        let (disk, path) = (&self.disk, Path::new("/hog"));
        let _ = disk.remove(path).or_else(|_| {
            let hog = disk.open(path, Mode::Create)?;
            hog.allocate(Position(0)..Position(disk.room(path)?.free))
        });
    }
}

fn is_damage(error: &Error) -> bool {
    match error {
        Error::Failed { cause, .. } | Error::Cleaning { cause, .. } => is_damage(cause),
        _ => matches!(error, Error::Damaged { .. } | Error::Lost { .. } | Error::Malformed { .. }),
    }
}
