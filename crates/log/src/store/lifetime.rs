//! What a store does to its directory when it opens and when it closes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Noted, Shared, Slot, StoreOptions, wait};
use crate::agenda::AT_ONCE;
use crate::cache::Cache;
use crate::census::Census;
use crate::checkpoint::{Checkpoints, Stored};
use crate::clock::{Clock, Clocks};
use crate::env::Env;
use crate::fs::Disk;
use crate::identity::Meta;
use crate::journal::{Contents, Journal};
use crate::log::Core;
use crate::space::{LOG_COVER, Space};
use crate::{Error, LogName, Result, layout, transfer};

impl Shared {
    /// Replays the journal, and records that the store is open. The caller holds the directory.
    pub(super) fn open(
        disk: Disk,
        clocks: Arc<dyn Clocks>,
        dir: &Path,
        options: StoreOptions,
    ) -> Result<Self> {
        let entries = disk.list(dir)?;
        // Before anything is written, which would make the last run seem recent.
        if let Some(longest) = options.longest_stop {
            wait::doubt_long_stop(&disk, dir, clocks.wall().minus(longest))?;
        }
        if entries.iter().any(|entry| entry.name == layout::BACKUP) {
            transfer::restore(&disk, dir, || wait::mark_restored(&disk, dir))?;
        }
        let mut stored = Stored::read(&disk, dir, &entries)?;
        let mut contents = Contents::read(&disk, dir, &mut stored)?;
        let space = Space::open(&disk, dir, &options)?;
        space.cover(LOG_COVER * stored.table.logs.len() as u64);
        let meta = Meta::establish(&disk, dir, &stored.table.meta, options.node_id)?;
        let mut failed = contents.replay(&disk, dir, &stored)?;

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
            // The table will vouch for the journal's files, and for what a killed run has renamed.
            disk.sync_dir(dir)?;
        }
        (table.closed, table.meta) = (false, meta.bytes.clone());
        let doubts = wait::read(&disk, dir)?;
        let env = Env {
            dir: dir.into(),
            files: Cache::new(&disk, options.max_open_files),
            maps: Cache::new(&disk, options.max_maps),
            pins_left: isize::try_from(options.max_open_files / 2).unwrap_or(isize::MAX).into(),
            history: Default::default(),
            census: Census::new(options.max_producers),
            checkpoints: Checkpoints::new(&disk, dir, table),
            journal,
            space,
            appended: 0.into(),
            flush_stride: (options.max_unflushed_bytes / 4).max(1),
            stride: options.stride,
            commits: Default::default(),
            releases: Default::default(),
            chores: Default::default(),
            deletions: Default::default(),
            compactions: Default::default(),
            on_failure: options.on_failure.clone(),
            meters: Default::default(),
            disk,
            clock: Clock::new(clocks, doubts),
        };
        flaws.iter().for_each(|flaw| tracing::warn!("{flaw}; writing it again"));
        let vanished =
            vanished.iter().map(|name| Error::malformed(&dir.join(name.to_string()), "it is gone"));
        std::mem::take(&mut contents.damage)
            .into_iter()
            .chain(vanished)
            .for_each(|error| env.report(&error));

        if flaws.is_empty() { env.checkpoints.save_table() } else { env.checkpoints.save() }?;
        contents.discard(&env.disk)?;
        // Kafka must not find the marker once anything has changed.
        if entries.iter().any(|entry| entry.name == layout::CLEAN_MARKER) {
            env.disk.remove(&dir.join(layout::CLEAN_MARKER))?;
            env.disk.sync_dir(dir)?;
        }
        let _ = env.look_for_room(0);
        for entry in
            entries.iter().filter(|entry| entry.is_dir && layout::awaits_deletion(&entry.name))
        {
            env.deletions.add(AT_ONCE, vec![dir.join(&entry.name)]);
        }

        let slot = |name: LogName| {
            let slot =
                failed.remove(&name).map_or(Slot::Unopened { clean: was_clean }, Slot::Offline);
            (name, slot)
        };
        Ok(Self {
            logs: Mutex::new(names.into_iter().map(slot).collect()),
            env: Arc::new(env),
            options,
            meta: Mutex::new(meta),
            was_clean,
            compacting: Mutex::default(),
            group: Mutex::default(),
            states: Mutex::default(),
            noted: Mutex::new(Noted::new(doubts)),
            scrubbing: Mutex::default(),
        })
    }

    /// Closes every log. If all are flushed then, says so and empties the journal.
    pub(super) fn close(&self) -> Result<()> {
        let env = &self.env;
        self.scrubbing.lock().take();
        self.note_doubts(Duration::ZERO).unwrap_or_else(|error| env.report(&error));
        let closed = self.sync_each(&self.open_logs(), Core::close);
        env.checkpoints.save()?;
        closed.into_iter().collect::<Result<()>>()?;
        let is_clean = |slot: &Slot| matches!(slot, Slot::Open(_) | Slot::Unopened { clean: true });
        // The marker speaks for every log, including those that this run never recovered.
        if !self.logs.lock().values().all(is_clean) {
            return Ok(());
        }
        env.disk.replace(&env.dir.join(layout::CLEAN_MARKER), layout::CLEAN_STOP)?;
        let lap = env.journal.unwritten_lap();
        env.checkpoints.change_table(|table| (table.closed, table.lap) = (true, lap));
        env.checkpoints.save_table()?;
        env.journal.empty()
    }
}
