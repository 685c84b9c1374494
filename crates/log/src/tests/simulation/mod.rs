//! The real engine on a disk that fails and loses power, held against a model after each crash.
//!
//! `CHIPLOG_CRASHES` sets how many crashes the long runs go through, and `CHIPLOG_SEED` the first seed.

mod model;
mod run;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;

use fastrand::Rng;
use rustix::io::Errno;

use self::run::{Crash, Run};
use crate::fs::memory::Faults;

type Paths = fn(&Path) -> bool;

const LIVES: u64 = 10;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// If `run` fails, says how to run it again.
fn named(what: std::fmt::Arguments<'_>, run: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(run)) {
        eprintln!("this was {what}");
        resume_unwind(panic);
    }
}

fn long_run(seed: u64, missing_syncs: Option<Paths>) {
    let (mut run, mut rng) = (Run::new(seed), Rng::with_seed(!seed));
    for _ in 0..LIVES {
        // The short ones end during recovery.
        let (changes, errno) = (
            *rng.choice(&[30, 200, 1000]).unwrap(),
            *rng.choice(&[Errno::IO, Errno::NOSPC]).unwrap(),
        );
        let error = rng.bool().then(|| (rng.usize(..2 * changes), errno));
        run.live(
            rng.usize(..120),
            Faults { power: Some(rng.usize(..changes)), error, missing_syncs, ..Faults::default() },
        );
        run.crash(if rng.u8(..3) == 0 { Crash::Kill } else { Crash::PowerCut }, &mut rng);
    }
    run.finish();
}

#[test]
fn long_runs_crash_at_random() {
    let (first, crashes) = (setting("CHIPLOG_SEED", 0), setting("CHIPLOG_CRASHES", 2000));
    for seed in first..first + crashes.div_ceil(LIVES) {
        named(format_args!("CHIPLOG_SEED={seed}"), || long_run(seed, None));
    }
    println!("{crashes} crashes passed, from seed {first} on");
}

/// Two lives, so that the faults fall in a recovery too. Returns what the second did to the disk.
fn short_run(seed: u64, faults: Faults, crash: Crash, chance: u64) -> crate::fs::memory::Counts {
    let mut run = Run::new(seed);
    run.live(30, Faults::default());
    run.crash(Crash::PowerCut, &mut Rng::with_seed(seed));
    let before = run.disk.counts();
    run.live(25, faults);
    let (mut counts, mut rng) = (run.disk.counts(), Rng::with_seed(chance));
    (counts.calls, counts.changes) = (counts.calls - before.calls, counts.changes - before.changes);
    run.crash(crash, &mut rng);
    if crash == Crash::Kill {
        // What the page cache alone held must have been made safe before it was served.
        run.live(0, Faults::default());
        run.crash(Crash::PowerCut, &mut rng);
    }
    run.finish();
    counts
}

fn short_seeds() -> std::ops::Range<u64> {
    let first = setting("CHIPLOG_SEED", 0);
    first..first + (setting("CHIPLOG_CRASHES", 2000) / 1000).clamp(1, 100)
}

#[test]
fn short_runs_crash_at_every_change_to_the_disk() {
    for seed in short_seeds() {
        for change in 0..short_run(seed, Faults::default(), Crash::PowerCut, 0).changes {
            for crash in [Crash::PowerCut, Crash::Kill] {
                let faults = Faults { power: Some(change), ..Faults::default() };
                named(format_args!("CHIPLOG_SEED={seed}, {crash:?} at change {change}"), || {
                    _ = short_run(seed, faults, crash, change as u64)
                });
            }
        }
    }
}

#[test]
fn short_runs_have_every_call_fail() {
    for seed in short_seeds() {
        for call in 0..short_run(seed, Faults::default(), Crash::PowerCut, 0).calls {
            let (errno, crash) =
                ([Errno::IO, Errno::NOSPC][call % 2], [Crash::Kill, Crash::PowerCut][call / 2 % 2]);
            let faults = Faults { error: Some((call, errno)), ..Faults::default() };
            named(format_args!("CHIPLOG_SEED={seed}, {errno:?} at call {call}"), || {
                _ = short_run(seed, faults, crash, call as u64)
            });
        }
    }
}

#[test]
fn each_kind_of_sync_is_missed_if_it_is_left_out() {
    fn has(path: &Path, ending: &str) -> bool {
        path.to_str().unwrap().ends_with(ending)
    }
    let kinds: [(&str, Paths); 12] = [
        ("the journal", |path| has(path, "journal.0") || has(path, "journal.1")),
        ("the journal's side files", |path| has(path, ".side.tmp")),
        ("segments", |path| has(path, ".log")),
        ("offset indexes", |path| has(path, ".index")),
        ("time indexes", |path| has(path, ".timeindex")),
        ("transaction indexes", |path| has(path, ".txnindex")),
        ("snapshots", |path| has(path, ".snapshot.tmp")),
        ("compacted segments", |path| has(path, ".log.cleaned")),
        ("epoch checkpoints", |path| has(path, "epoch-checkpoint.tmp")),
        ("chiplog.ends", |path| has(path, "chiplog.ends.tmp")),
        ("partitions' directories", |path| {
            has(path.parent().unwrap_or(path), "/data") && path.extension().is_none()
        }),
        ("the data directory", |path| has(path, "/data")),
    ];
    for (kind, missing) in kinds {
        let caught =
            (0..2000).find(|&seed| catch_unwind(|| long_run(seed, Some(missing))).is_err());
        let seed = caught.unwrap_or_else(|| panic!("nothing depends on the syncs of {kind}"));
        // The same run passes with them.
        long_run(seed, None);
        println!("without the syncs of {kind}, seed {seed} fails");
    }
}
