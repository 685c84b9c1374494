//! The threads that drive a store's steps.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::engine::Engine;
use crate::fs::sys;
use crate::{Error, Result};

/// A thread that runs one step whenever its agenda may have something due.
struct Driver {
    name: &'static str,
    /// Set for a step that needs a core for long.
    gives_way: bool,
    wait: fn(&Engine) -> bool,
    step: fn(&Engine),
}

/// There are as many of these as the disk takes syncs at once.
const OWN_SYNCS: Driver = Driver {
    name: "chiplog-sync",
    gives_way: false,
    wait: |engine| engine.commits.own_syncs.wait(engine.env.now()),
    step: |engine| _ = engine.commits.run_own_sync(),
};

const DRIVERS: [Driver; 5] = [
    Driver {
        name: "chiplog-commit",
        gives_way: false,
        wait: |engine| engine.journal.commits.wait(engine.env.now()),
        step: |engine| engine.commits.commit(),
    },
    Driver {
        name: "chiplog-release",
        gives_way: false,
        wait: |engine| engine.journal.releases.wait(engine.env.now()),
        step: |engine| engine.releaser.release(),
    },
    Driver {
        name: "chiplog-tasks",
        gives_way: false,
        wait: |engine| engine.env.tasks.wait(engine.env.now()),
        step: |engine| engine.tasks.run_tasks(),
    },
    Driver {
        name: "chiplog-delete",
        gives_way: false,
        wait: |engine| engine.env.deletions.wait(engine.env.now()),
        step: |engine| engine.deleter.run_deletions(engine.env.now()),
    },
    Driver {
        name: "chiplog-compact",
        gives_way: true,
        wait: |engine| engine.env.compactions.wait(engine.env.now()),
        step: |engine| engine.cleaner.run_compactions(),
    },
];

/// Adds each thread to `threads` once it runs, so that a failure leaves none behind.
pub(super) fn start(engine: &Arc<Engine>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
    let own_syncs = (0..engine.env.disk.depth).map(|_| OWN_SYNCS);
    for Driver { name, gives_way, wait, step } in DRIVERS.into_iter().chain(own_syncs) {
        let driven = engine.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            if gives_way {
                sys::give_way();
            }
            while wait(&driven) {
                step(&driven);
            }
        });
        threads.push(thread.map_err(|e| Error::io("start a thread for", &engine.env.dir, e))?);
    }
    Ok(())
}

pub(super) fn stop(engine: &Engine, threads: Vec<JoinHandle<()>>) {
    engine.journal.commits.stop();
    engine.commits.own_syncs.stop();
    engine.journal.releases.stop();
    engine.env.tasks.stop();
    engine.env.deletions.stop();
    engine.env.compactions.stop();
    for thread in threads {
        // A completed ticket can wake a task that drops the last handle on that very thread.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}
