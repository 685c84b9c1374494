//! Copying the files of a log that is in use into another directory.
//!
//! The copy has the name of a directory that awaits deletion, so a crash leaves nothing behind.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::agenda::AT_ONCE;
use crate::error::if_found;
use crate::fs::{Mode, SYNC_STEP, Stat};
use crate::internal::BrokerStore;
use crate::layout::Fate;
use crate::log::{OpenLog, Pinned};
use crate::{LogName, Offset, Patience, Position, Result, layout};

/// With no more than this left to copy, the log may be closed for the rest.
const LAST_BYTES: u64 = 4 << 20;

pub(super) struct LogCopy {
    log: Arc<OpenLog>,
    /// Retention and compaction wait meanwhile.
    _pinned: Pinned,
    pub target: BrokerStore,
    staging: PathBuf,
    /// What is copied holds only while the log is not truncated.
    generation: u64,
    copied: BTreeMap<String, Copied>,
    planned: VecDeque<Piece>,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    pub bytes: u64,
    /// The copy has every record before this.
    pub end: Offset,
    pub is_nearly_done: bool,
}

struct Copied {
    bytes: u64,
    /// The original, before it was read.
    original: Stat,
}

struct Piece {
    file: String,
    bytes: Range<u64>,
    original: Stat,
    /// For a segment, the offset that it reaches with these bytes.
    end: Option<Offset>,
}

impl LogCopy {
    pub fn begin(log: Arc<OpenLog>, target: BrokerStore) -> Result<Self> {
        let staging = target.dir().join(log.state.home.name.retired(Fate::Delete));
        target.engine().env.disk.stat(target.dir())?;
        target.engine().env.disk.create_dir(&staging)?;
        let (_pinned, generation) = (Pinned::new(&log), log.state.ends().generation);
        let (copied, planned, progress) = Default::default();
        Ok(Self { log, _pinned, target, staging, generation, copied, planned, progress })
    }

    pub fn name(&self) -> &LogName {
        &self.log.state.home.name
    }

    /// Whether the log has been closed, or has failed.
    pub fn is_void(&self) -> bool {
        self.log.state.is_stopped()
    }

    /// Copies a little, and returns how many bytes that was.
    pub fn step(&mut self) -> Result<u64> {
        if self.planned.is_empty() {
            self.plan(false)?;
            let left = self.planned.iter().map(|piece| piece.bytes.end - piece.bytes.start);
            self.progress.is_nearly_done = left.sum::<u64>() <= LAST_BYTES;
        }
        match self.copy_next() {
            Err(error) if error.is_not_found() || self.is_truncated() => {
                self.planned.clear();
                self.target.engine().env.disk.stat(&self.staging).map(|_| 0)
            }
            copied => copied,
        }
    }

    /// Closes the log, copies the rest, and makes the copy a log of the target.
    pub fn finish(mut self, source: &BrokerStore) -> Result<()> {
        let (name, disk) = (self.name().clone(), self.target.engine().env.disk.clone());
        let recorded = source.inner().close_log(&name)?;
        self.plan(true)?;
        while !self.planned.is_empty() {
            self.copy_next()?;
        }
        for entry in disk.list(&self.staging)?.iter().filter(|e| !self.copied.contains_key(&e.name))
        {
            disk.remove(&self.staging.join(&entry.name))?;
        }
        disk.sync_dir(&self.staging)?;
        self.target.inner().receive(&name, &self.staging, recorded)
    }

    fn is_truncated(&self) -> bool {
        self.log.state.ends().generation != self.generation
    }

    fn source(&self) -> PathBuf {
        self.log.state.env().dir.join(self.name().to_string())
    }

    /// While the log is open, that leaves out the files which still change in other ways than by growing.
    fn plan(&mut self, is_closed: bool) -> Result<()> {
        let view = self.log.state.view();
        let (end, generation) = (view.marks.end(), view.marks.generation());
        let closed = view.segments.iter().take_while(|segment| segment.base < end.segment);
        let mut sizes = BTreeMap::from_iter(closed.map(|segment| (segment.base, segment.size().0)));
        sizes.insert(end.segment, end.position.0);
        drop(view);
        if std::mem::replace(&mut self.generation, generation) != generation {
            (self.copied, self.progress) = Default::default();
        }
        let (disk, dir) = (&self.log.state.env().disk, self.source());
        let mut files =
            Vec::from_iter(disk.list(&dir)?.into_iter().filter(|e| !e.is_dir).map(|e| e.name));
        files.retain(|file| !layout::is_void(file) && !file.ends_with(layout::CLEANED));
        files.sort();
        self.copied.retain(|file, _| files.binary_search(file).is_ok());
        self.planned.clear();
        for file in files {
            let Some(original) = if_found(disk.stat(&dir.join(&file)))? else { continue };
            let before = self.copied.get(&file).filter(|it| it.original.inode == original.inode);
            let (bytes, reach) = match layout::parse_file(&file) {
                Some((base, layout::LOG)) => {
                    // The file of a busy segment is longer than its batches.
                    let size = if is_closed { Some(&original.size) } else { sizes.get(&base) };
                    let Some(&size) = size else { continue };
                    let next = sizes.range(base..).nth(1).map_or(end.offset, |(&next, _)| next);
                    (before.map_or(0, |it| it.bytes).min(size)..size, Some(next))
                }
                Some((base, _)) if base < end.segment => (0..original.size, None),
                _ if is_closed => (0..original.size, None),
                _ => continue,
            };
            let is_unchanged = |it: &Copied| {
                (it.original.size, it.original.modified) == (original.size, original.modified)
            };
            let is_done = before
                .is_some_and(|it| it.bytes == bytes.end && (reach.is_some() || is_unchanged(it)));
            self.planned.extend((!is_done).then_some(Piece { file, bytes, original, end: reach }));
        }
        Ok(())
    }

    fn copy_next(&mut self) -> Result<u64> {
        let Some(mut piece) = self.planned.pop_front() else { return Ok(0) };
        let (at, env) = (piece.bytes.start, &self.target.engine().env);
        let mut buffer = vec![0; (piece.bytes.end - at).min(SYNC_STEP as u64) as usize];
        let (from, to) = (self.source().join(&piece.file), self.staging.join(&piece.file));
        let from = self.log.state.env().disk.open(&from, Mode::Read)?;
        from.read_at(Position(at), &mut buffer, Patience::Wait)?;
        env.space.admit(buffer.len())?;
        let to = if at == 0 { env.disk.recreate(&to) } else { env.disk.open(&to, Mode::Write) }?;
        to.write_at(Position(at), [&buffer, &[]])?;
        // Retention goes by this where records have no times.
        to.set_modified(piece.original.modified)?;
        to.sync()?;
        piece.bytes.start += buffer.len() as u64;
        self.copied.insert(
            piece.file.clone(),
            Copied { bytes: piece.bytes.start, original: piece.original },
        );
        self.progress.bytes += piece.end.map_or(0, |_| buffer.len() as u64);
        match piece.bytes.is_empty() {
            true => self.progress.end = piece.end.unwrap_or(self.progress.end),
            false => self.planned.push_front(piece),
        }
        Ok(buffer.len() as u64)
    }
}

impl Drop for LogCopy {
    fn drop(&mut self) {
        // One that was finished has another name.
        self.target.engine().env.deletions.add(AT_ONCE, vec![self.staging.clone()]);
    }
}
