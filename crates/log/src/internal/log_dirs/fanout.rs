//! What concerns all of a node's stores alike: their room, their clocks and their notices.

use std::future::poll_fn;
use std::mem::discriminant;
use std::pin::pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Poll;

use super::LogDirs;
use crate::activity::{Activity, Notices};
use crate::env::Env;
use crate::meters::Meters;
use crate::space::Space;
use crate::store::Engine;
use crate::{DeletionWait, Error, Id, Result, StoreOptions, Timestamp};

/// Their state.
impl LogDirs {
    /// Also of the stores that have gone offline, whose logs have failed and must be looked at.
    fn envs(&self) -> impl Iterator<Item = &Env> {
        self.all().filter_map(|dir| Some(&*dir.opened.as_ref()?.engine().env))
    }

    /// Runs `work` for each store that is online, whether or not it fails for another.
    fn for_each(&self, work: impl Fn(&Engine) -> Result<()>) -> Result<()> {
        Vec::from_iter(self.stores().map(|store| work(store.engine()))).into_iter().collect()
    }

    /// Whether the last run closed every store that is online, and they are as it left them.
    pub fn was_closed_cleanly(&self) -> bool {
        !self.0.has_old_copy && self.stores().all(|store| store.was_closed_cleanly())
    }

    /// Why no synced log takes writes, if none does: every journal is gone, or has failed.
    pub fn failure(&self) -> Option<Error> {
        self.stores().map(|store| store.failure()).reduce(Option::and)?
    }

    /// Fails with [`Error::Full`] if an append would now, in every directory. Of several disks it
    /// waits for none, and goes by their last probes.
    pub fn check_room(&self) -> Result<()> {
        if !self.are_several() {
            self.first().check_room()
        } else if self.stores().all(|store| store.is_full()) {
            Err(Error::Full(self.dir().into()))
        } else {
            Ok(())
        }
    }

    /// Whether any directory has refused its last ordinary write for lack of room.
    pub fn is_any_full(&self) -> bool {
        self.stores().any(|store| store.is_full())
    }

    /// Whether any disk is so low that uploaded segments are evicted.
    pub fn is_any_low(&self) -> bool {
        let is_low = if self.are_several() { Space::was_low } else { Space::is_low };
        self.stores().any(|store| is_low(&store.engine().env.space))
    }

    /// From now on, a low disk rolls the tiered logs, so that even small ones are uploaded.
    pub fn begin_evicting(&self) {
        self.envs().for_each(|env| env.space.begin_evicting());
    }

    /// What they have done in the background since they were opened.
    pub fn meters(&self) -> &Meters {
        &self.first().engine().env.meters
    }

    /// The bytes that all their logs have appended since they were opened.
    pub fn appended_bytes(&self) -> u64 {
        self.envs().map(|env| env.appended.load(Relaxed)).sum()
    }

    /// Takes the cleaner's options and the expiry of producers from `options`. The rest of them can
    /// only be given when a store is opened.
    pub fn reconfigure(&self, options: &StoreOptions) {
        for engine in self.stores().map(|store| store.engine()) {
            engine.cleaner.set_options(options.cleaner.clone());
            *engine.tasks.producer_expiry.lock() = options.internal.producer_expiry;
        }
    }
}

/// Their notices. Each names a log by topic id and partition.
impl LogDirs {
    fn take(&self, list: fn(&Activity) -> &Notices) -> Vec<(Id, u32)> {
        self.envs().flat_map(|env| list(&env.activity).take()).collect()
    }

    async fn arrival(&self, list: fn(&Activity) -> &Notices) {
        poll_fn(|context| {
            let has_any = |env: &Env| pin!(list(&env.activity).arrival()).poll(context).is_ready();
            if self.envs().any(has_any) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }

    /// The replicated logs that have been [stirred](crate::internal::PartitionLog::stir).
    pub fn take_stirred(&self) -> Vec<(Id, u32)> {
        self.take(|activity| &activity.stirred)
    }

    /// Completes when there is such a log. Only one task may wait for this.
    pub async fn await_stirred(&self) {
        self.arrival(|activity| &activity.stirred).await
    }

    /// Waits until tiered logs have rolled or have grown by some MiB, and returns them. Only one
    /// task may wait for this. It is safe to cancel.
    pub async fn next_grown(&self) -> Vec<(Id, u32)> {
        self.arrival(|activity| &activity.grown).await;
        self.take(|activity| &activity.grown)
    }

    /// The logs whose contents have changed since their ends were
    /// [noted](crate::internal::PartitionLog::note_ends). Changes count from the first call on.
    pub fn take_changed(&self) -> Vec<(Id, u32)> {
        self.envs().for_each(|env| env.activity.lists_changed.store(true, SeqCst));
        self.take(|activity| &activity.changed)
    }
}

/// Their clocks.
impl LogDirs {
    /// Gives the stores their cluster's time. From the first call on, they judge every age by the
    /// last time given, and by their own wall clock never again. After `None`, nothing is old.
    ///
    /// A node calls this before it opens a log, and then a few times a second.
    pub fn agree_on_time(&self, now: Option<Timestamp>) {
        self.envs().for_each(|env| env.clock.agree(now));
    }

    /// The date that they stamp: the latest agreed time, advanced by the steady clock. If they have
    /// never had one, or the wall clock is within a second of that, it is the wall clock's.
    pub fn time(&self) -> Timestamp {
        self.first().engine().env.clock.date()
    }

    /// The earliest time by which any of them judges age. With `None`, nothing is old.
    pub fn age_time(&self) -> Option<Timestamp> {
        self.stores().map(|store| store.engine().env.clock.age_time()).min()?
    }

    /// Why deletion by age waits, in any of them.
    pub fn deletion_waits(&self) -> Vec<DeletionWait> {
        let mut waits = Vec::<DeletionWait>::new();
        for wait in self.stores().flat_map(|store| store.deletion_waits()) {
            let is_new = waits.iter().all(|known| discriminant(known) != discriminant(&wait));
            waits.extend(is_new.then_some(wait));
        }
        waits
    }

    /// As [`Store::resume_deletion`](crate::Store::resume_deletion).
    pub fn resume_deletion(&self) -> Result<()> {
        self.for_each(|engine| engine.clock_watch.resume_deletion())
    }

    /// Begins or ends the wait after a restore, as the node's cluster has decided. That takes
    /// effect even if it cannot be saved.
    pub fn set_restored(&self, is_restored: bool) -> Result<()> {
        self.for_each(|engine| engine.clock_watch.set_restored(is_restored))
    }

    /// Logs and saves a jump of the clock now. Otherwise the next pass of cleaning does.
    pub fn watch_clock(&self) -> Result<()> {
        self.for_each(|engine| engine.clock_watch.check())
    }
}
