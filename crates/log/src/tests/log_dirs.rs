//! One node with two disks, which fail, stall and lose power. No other node makes up for a loss.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use fastrand::Rng;

use crate::clock::SystemClocks;
use crate::fs::Disk;
use crate::fs::memory::{Faults, Memory};
use crate::internal::log_dirs::open::{Listed, Opening};
use crate::internal::{LogDirs, PartitionLog};
use crate::store::OpenStore;
use crate::{Id, LogConfig, LogName, Offset, Result, Store, StoreOptions};

const PATHS: [&str; 2] = ["/a", "/b"];
const STATE: &str = "state";
const LOGS: u32 = 3;

fn open(disks: &[Memory; 2], has_threads: bool) -> Result<LogDirs> {
    let listed =
        [0, 1].map(|at| Listed { disk: Disk::new(disks[at].clone()), path: PATHS[at].into() });
    let open = &|one: &Listed, options| {
        let store = OpenStore::without_threads(
            one.disk.clone(),
            Arc::new(SystemClocks),
            &one.path,
            options,
        )?;
        Ok(Store(Arc::new(store)).into())
    };
    let mut options = StoreOptions::default();
    (options.journal_bytes, options.reserve_bytes) = (1 << 16, 0);
    Opening { options, copied: &[STATE], open, has_threads }.run(&listed)
}

fn name(number: u32) -> LogName {
    LogName::new("t", number).unwrap()
}

fn open_log(dirs: &LogDirs, number: u32) -> Result<PartitionLog> {
    let mut config = LogConfig::default();
    config.set("segment.bytes", "1024").unwrap();
    dirs.open_log(&name(number), Some(Id([1; 16])), config)
}

/// The state is a number, which each write and each addition replaces.
fn read_state(dirs: &LogDirs) -> u64 {
    let Some(state) = dirs.read_state(STATE, 2).unwrap() else { return 0 };
    u64::from_be_bytes(state.additions.last().unwrap_or(&state.contents)[..].try_into().unwrap())
}

fn save_state(dirs: &LogDirs, number: u64) -> Result<()> {
    match dirs.add_to_state(STATE, number.to_be_bytes().into())? {
        true => Ok(()),
        false => dirs.write_state(STATE, 2, number.to_be_bytes().into()),
    }
}

/// Each record's value is its offset.
#[derive(Default)]
struct Acknowledged {
    ends: [u64; LOGS as usize],
    state: u64,
    moves: usize,
}

impl Acknowledged {
    fn check(&self, dirs: &LogDirs) {
        assert!(read_state(dirs) >= self.state);
        for (number, &end) in (0..).zip(&self.ends).filter(|(_, end)| **end > 0) {
            assert!(dirs.has_log(&name(number)));
            let Ok(log) = open_log(dirs, number) else {
                assert!(dirs.dir_of(&name(number)).unwrap().failure().is_some());
                continue;
            };
            let records = Vec::from_iter(log.read(Offset(0)).map(Result::unwrap));
            assert!(records.len() as u64 >= end && log.failure().is_none());
            for (offset, record) in records.iter().enumerate() {
                assert_eq!(record.value.as_deref(), Some(format!("{offset:0100}").as_bytes()));
            }
        }
    }

    fn step(&mut self, dirs: &LogDirs, rng: &mut Rng) -> Result<()> {
        let number = rng.u32(..LOGS);
        match rng.u8(..10) {
            0..3 => {
                let log = open_log(dirs, number)?;
                let end = log.ends().end.0;
                let ticket = log.append([format!("{end:0100}")])?;
                log.store().engine().commits.commit_and_sync();
                ticket.wait().map(|_| self.ends[number as usize] = end + 1)?
            }
            3 => save_state(dirs, self.state + 1).map(|()| self.state += 1)?,
            4 => _ = dirs.begin_move(&name(number), PATHS[rng.usize(..2)].as_ref()),
            5..8 => {
                if let Some((_, number)) =
                    dirs.copy_for_move().and_then(|step| step.ready).filter(|_| rng.bool())
                {
                    let home = || dirs.dir_of(&name(number)).map(|dir| dir.path().to_owned());
                    let before = home();
                    dirs.finish_move(&name(number));
                    self.moves += usize::from(home() != before);
                }
            }
            8 => dirs.watch(Duration::MAX)?,
            _ => {
                for engine in dirs.stores().map(|store| store.engine()) {
                    engine.releaser.release();
                    engine.deleter.run_deletions(engine.env.now());
                    engine.tasks.run_tasks();
                }
            }
        }
        Ok(())
    }
}

/// Returns how many logs moved.
fn run(seed: u64) -> usize {
    let (rng, mut known) = (&mut Rng::with_seed(seed), Acknowledged::default());
    let (mut disks, mut broken) = ([Memory::new(), Memory::new()], None::<usize>);
    let break_disk =
        |disk: &Memory| disk.set_faults(Faults { is_broken: true, ..Faults::default() });
    for _ in 0..12 {
        broken = broken.filter(|_| rng.bool());
        broken.map(|at| break_disk(&disks[at]));
        let dirs = open(&disks, false).unwrap();
        known.check(&dirs);
        assert!(dirs.has_all_copies());
        let failing = broken.map_or(rng.usize(..2), |at| 1 - at);
        disks[failing].fail_after(rng.usize(..400));
        let breaks = broken.is_none() && rng.bool();
        for _ in 0..150 {
            let _ = known.step(&dirs, rng);
            // Either one disk has failed and the node goes on, or the whole node has lost power.
            if !disks[failing].has_power() && !breaks {
                break;
            }
        }
        broken = broken.or((!disks[failing].has_power()).then_some(failing));
        disks = disks.each_ref().map(|disk| disk.after_power_cut(rng));
    }
    known.check(&open(&disks, false).unwrap());
    known.moves
}

#[test]
fn nothing_that_was_acknowledged_is_lost_and_no_log_starts_empty() {
    let seeds = std::env::var("CHIPLOG_SEEDS").map_or(40, |count| count.parse().unwrap());
    let moves = (0..seeds).map(|seed| {
        std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed}"))
    });
    assert!(moves.sum::<usize>() as u64 > seeds);
}

#[test]
fn a_disk_that_hangs_holds_up_neither_the_state_nor_new_logs_and_catches_up_afterwards() {
    let disks = [Memory::new(), Memory::new()];
    let dirs = open(&disks, true).unwrap();
    let (release, released) = mpsc::channel::<()>();
    disks[0].set_meanwhile(Some(Box::new(move |_| _ = released.recv())));
    (1..=5).for_each(|number| save_state(&dirs, number).unwrap());
    assert!(!dirs.has_all_copies());
    for number in 0..LOGS {
        assert_eq!(open_log(&dirs, number).unwrap().store().dir().to_str(), Some(PATHS[1]));
    }

    drop(release);
    while !dirs.has_all_copies() {
        dirs.watch(Duration::MAX).unwrap();
        std::thread::yield_now();
    }
    let after = disks.each_ref().map(|disk| disk.after_power_cut(&mut Rng::with_seed(0)));
    after[1].set_faults(Faults { is_broken: true, ..Faults::default() });
    let alone = open(&after, false).unwrap();
    assert_eq!((read_state(&alone), alone.log_names().len()), (5, LOGS as usize));
}

#[test]
fn a_new_log_goes_to_the_disk_with_the_fewest_among_those_with_room() {
    let disks = [Memory::new(), Memory::new()];
    let dirs = open(&disks, false).unwrap();
    let place =
        |number| open_log(&dirs, number).unwrap().store().dir().to_str().unwrap().to_owned();
    assert_eq!([0, 1, 2].map(place), ["/a", "/b", "/a"]);
    disks[1].set_capacity(0);
    dirs.watch(Duration::MAX).unwrap();
    assert_eq!([3, 4].map(place), ["/a", "/a"]);
}

#[test]
fn the_largest_log_leaves_a_full_disk_but_only_for_one_with_ample_room() {
    let disks = [Memory::new(), Memory::new()];
    let dirs = open(&disks, false).unwrap();
    let logs = [0, 1, 2].map(|number| open_log(&dirs, number).unwrap());
    for (log, bytes) in logs.iter().zip([100, 100, 900]) {
        log.append([vec![0; bytes]]).unwrap();
    }
    let moving = || {
        dirs.relieve_disk(Duration::MAX);
        Vec::from_iter(dirs.future_logs().into_iter().map(|future| future.name))
    };
    assert_eq!(moving(), []);

    disks.iter().for_each(|disk| disk.set_capacity(0));
    dirs.watch(Duration::MAX).unwrap();
    assert!(dirs.check_room().is_err());
    assert_eq!(moving(), []);

    disks[1].set_capacity(usize::MAX);
    assert_eq!(moving(), [name(2)]);
}

#[test]
fn a_log_leaves_a_disk_that_has_been_slow_for_long_enough() {
    let disks = [Memory::new(), Memory::new()];
    let dirs = open(&disks, true).unwrap();
    let _logs = [0, 1].map(|number| open_log(&dirs, number).unwrap());
    let moving = |patience| {
        dirs.watch(Duration::MAX).unwrap();
        dirs.relieve_disk(patience);
        Vec::from_iter(dirs.future_logs().into_iter().map(|future| future.name))
    };
    disks[0].set_meanwhile(Some(Box::new(|_| std::thread::sleep(Duration::from_millis(130)))));
    assert_eq!(moving(Duration::MAX), []);
    let moved = std::iter::repeat_with(|| moving(Duration::ZERO)).find(|all| !all.is_empty());
    disks[0].set_meanwhile(None);
    assert_eq!(moved.unwrap(), [name(0)]);
}

#[test]
fn only_a_disk_that_saw_the_other_fail_is_sure_of_all_logs() {
    let rng = &mut Rng::with_seed(0);
    let broken = || Faults { is_broken: true, ..Faults::default() };
    let disks = [Memory::new(), Memory::new()];
    let dirs = open(&disks, false).unwrap();
    disks[0].set_faults(broken());
    (0..2).for_each(|_| dirs.watch(Duration::MAX).unwrap());
    save_state(&dirs, 1).unwrap();
    dirs.check_knows_all_logs().unwrap();

    for (missing, is_sure) in [(0, true), (1, false)] {
        let mut after = disks.each_ref().map(|disk| disk.after_power_cut(rng));
        for _start in 0..2 {
            after[missing].set_faults(broken());
            let dirs = open(&after, false).unwrap();
            assert_eq!(dirs.check_knows_all_logs().is_ok(), is_sure);
            after = after.each_ref().map(|disk| disk.after_power_cut(rng));
        }
    }
}
