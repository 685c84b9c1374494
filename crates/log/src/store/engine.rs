//! What a store does to its directory when it opens and when it closes.

use std::path::Path;
use std::sync::Arc;

use super::cleaner::Cleaner;
use super::commit::GroupCommit;
use super::deletion::Deleter;
use super::deletion_wait::{self, ClockWatch};
use super::identity::DirectoryIdentity;
use super::logs::LogSet;
use super::options::StoreOptions;
use super::parking::Parking;
use super::release::Releaser;
use super::scrub::Scrubber;
use super::state::StateFiles;
use super::tasks::TaskRunner;
use crate::agenda::{AT_ONCE, Agenda};
use crate::cache::Cache;
use crate::census::Census;
use crate::checkpoint::{Checkpoints, Stored};
use crate::clock::{Clock, Clocks, Doubts};
use crate::env::Env;
use crate::fs::Disk;
use crate::identity::Meta;
use crate::journal::{Contents, Journal};
use crate::log::{Committer, Services};
use crate::space::{LOG_COVER, Space, SpaceLimits};
use crate::task::sync_each;
use crate::{Error, Result, layout, manifest};

/// The parts of a store. None of them knows this.
pub(crate) struct Engine {
    pub env: Arc<Env>,
    pub journal: Arc<Journal<Committer>>,
    pub logs: Arc<LogSet>,
    pub parking: Arc<Parking>,
    pub identity: DirectoryIdentity,
    pub states: StateFiles,
    pub clock_watch: Arc<ClockWatch>,
    pub commits: Arc<GroupCommit>,
    pub cleaner: Arc<Cleaner>,
    pub scrubber: Arc<Scrubber>,
    pub releaser: Releaser,
    pub deleter: Deleter,
    pub tasks: TaskRunner,
    /// Whether the last run closed the store.
    pub was_clean: bool,
}

impl Engine {
    /// Replays the journal, and records that the store is open. The caller holds the directory.
    pub(super) fn open(
        disk: Disk,
        clocks: Arc<dyn Clocks>,
        dir: &Path,
        options: StoreOptions,
    ) -> Result<Self> {
        let entries = disk.list(dir)?;
        let is_backup = entries.iter().any(|entry| entry.name == layout::BACKUP);
        if is_backup {
            manifest::restore(&disk, dir, || deletion_wait::mark_restored(&disk, dir))?;
        }
        let mut stored = Stored::read(&disk, dir, &entries)?;
        let mut contents = Contents::read(&disk, dir, &mut stored)?;
        let StoreOptions { reserve_bytes, min_free_bytes, .. } = options;
        let limits = SpaceLimits {
            has_reserve: !options.internal.is_temporary,
            reserve_bytes,
            min_free_bytes,
        };
        let tasks = Arc::new(Agenda::default());
        let space = Space::open(&disk, dir, limits, clocks.clone(), tasks.clone())?;
        // Before the table is written, which makes the last run seem recent. A backup has a wait of its own.
        if !is_backup {
            deletion_wait::doubt_stop(&disk, dir, clocks.wall(), options.internal.longest_stop)?;
        }
        space.cover(LOG_COVER * stored.table.logs.len() as u64);
        let meta = Meta::establish(&disk, dir, &stored.table.meta, options.internal.node_id)?;
        let offline = contents.replay(&disk, dir, &stored)?;

        let Stored { mut table, is_own, was_clean, mut names, vanished, flaws } = stored;
        // They are damaged, not new: their offsets must not be used again.
        vanished.iter().try_for_each(|name| disk.create_dir(&dir.join(name.to_string())))?;
        names.extend_from_slice(&vanished);
        let journal = Journal::open(&disk, dir, table.lap, options.journal_bytes, &space)?;
        if !is_own {
            // Whoever made the directory need not have synced its name.
            disk.sync_ancestors(dir)?;
        }
        if !(is_own && was_clean && vanished.is_empty()) {
            // The table will rely on the journal's files, and for what a killed run has renamed.
            disk.sync_dir(dir)?;
        }
        (table.closed, table.meta) = (false, meta.bytes.clone());
        table.lineage.advance();
        let doubts = deletion_wait::read(&disk, dir)?;
        let checkpoints = Arc::new(Checkpoints::new(&disk, dir, table, was_clean));
        let env = Env {
            dir: dir.into(),
            files: Cache::new(&disk, options.max_open_files),
            maps: Cache::new(&disk, options.max_maps),
            pins_left: isize::try_from(options.max_open_files / 2).unwrap_or(isize::MAX).into(),

            space,
            appended: 0.into(),
            flush_stride: (options.max_unflushed_bytes / 4).max(1),
            stride: options.stride,
            activity: Default::default(),
            tasks,
            deletions: Default::default(),
            compactions: Default::default(),
            on_failure: options.on_failure.clone(),
            meters: options.internal.meters.clone().unwrap_or_default(),
            place: options.internal.place,
            step_aside: options.internal.place.and(options.internal.step_aside),
            is_offline: false.into(),
            disk,
            clock: Clock::new(clocks, doubts),
        };
        flaws.iter().for_each(|flaw| tracing::warn!("{flaw}; writing the file again"));
        let vanished = vanished
            .iter()
            .map(|name| Error::malformed(&dir.join(name.to_string()), "the directory is missing"));
        std::mem::take(&mut contents.damage)
            .into_iter()
            .chain(vanished)
            .for_each(|error| env.report(&error));

        if flaws.is_empty() { checkpoints.save_table() } else { checkpoints.save() }?;
        contents.discard(&env.disk)?;
        // Kafka must not find the marker once anything has changed.
        if entries.iter().any(|entry| entry.name == layout::CLEAN_MARKER) {
            env.disk.remove(&dir.join(layout::CLEAN_MARKER))?;
            env.disk.sync_dir(dir)?;
        }
        let _ = env.space.look_for_room(0);
        let delay = options.internal.removal_delay.filter(|_| !env.space.is_full());
        let due = delay.map_or(AT_ONCE, |delay| env.after(delay));
        for entry in
            entries.iter().filter(|entry| entry.is_dir && layout::awaits_deletion(&entry.name))
        {
            env.deletions.add(due, vec![dir.join(&entry.name)]);
        }

        let services = Services {
            env: Arc::new(env),
            checkpoints,
            journal: Arc::new(journal),
            census: Census::new(options.internal.max_producers),
            history: Arc::default(),
        };
        let logs = Arc::new(LogSet::new(services, names, offline, was_clean));
        Ok(Self::assemble(logs, meta, doubts, was_clean, options))
    }

    fn assemble(
        logs: Arc<LogSet>,
        meta: Meta,
        doubts: Doubts,
        was_clean: bool,
        options: StoreOptions,
    ) -> Self {
        let Services { env, checkpoints, journal, .. } = &logs.services;
        let identity = DirectoryIdentity::new(&env.disk, &env.dir, checkpoints.clone(), meta);
        let states = StateFiles::new(&env.disk, &env.dir, checkpoints.clone());
        let clock_watch = Arc::new(ClockWatch::new(env.clone(), states.clone(), doubts));
        let commits = Arc::new(GroupCommit::new(logs.clone(), options.journaled_bytes));
        let cleaner = Arc::new(Cleaner::new(logs.clone(), clock_watch.clone(), options.cleaner));
        let parking = Arc::new(Parking::new(logs.clone()));
        let scrubber = Arc::new(Scrubber::new(
            logs.clone(),
            parking.clone(),
            identity.clone(),
            states.clone(),
            options.scrub,
        ));
        let deleter = Deleter {
            env: env.clone(),
            checkpoints: checkpoints.clone(),
            retry_interval: options.checkpoint_interval,
            removal_delay: options.internal.removal_delay,
        };
        let tasks = TaskRunner {
            env: env.clone(),
            logs: logs.clone(),
            parking: parking.clone(),
            commits: commits.clone(),
            cleaner: cleaner.clone(),
            scrubber: scrubber.clone(),
            checkpoint_interval: options.checkpoint_interval,
            producer_expiry: options.internal.producer_expiry.into(),
            max_producers: options.internal.max_producers,
        };
        let (env, journal) = (env.clone(), journal.clone());
        Self {
            env,
            journal,
            releaser: Releaser::new(logs.clone()),
            logs,
            parking,
            identity,
            states,
            clock_watch,
            commits,
            cleaner,
            scrubber,
            deleter,
            tasks,
            was_clean,
        }
    }

    /// Closes every log. If all are flushed then, says so and empties the journal.
    pub(super) fn close(&self) -> Result<()> {
        let Services { env, checkpoints, journal, .. } = &self.logs.services;
        self.scrubber.close();
        self.parking.recover_all();
        self.clock_watch.close().unwrap_or_else(|error| env.report(&error));
        let closed = sync_each(&self.logs.all_open(), env.disk.depth, |log| log.flusher.close());
        checkpoints.change_table(|table| table.lineage.advance());
        checkpoints.save()?;
        closed.into_iter().collect::<Result<()>>()?;
        // The marker speaks for every log, including those that this run never recovered.
        if !self.logs.are_all_recovered() {
            return Ok(());
        }
        env.disk.replace(&env.dir.join(layout::CLEAN_MARKER), layout::CLEAN_STOP)?;
        let lap = journal.unwritten_lap();
        checkpoints.change_table(|table| (table.closed, table.lap) = (true, lap));
        checkpoints.save_table()?;
        journal.empty()
    }
}
