//! Which files belong to a cut, and how much of each an earlier copy has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Backup;
use crate::checkpoint::Recorded;
use crate::error::if_found;
use crate::fs::{Disk, Mode};
use crate::internal::transfer::StoreCut;
use crate::internal::transfer::cut::Extent;
use crate::manifest::{Copy, Original};
use crate::{Error, LogName, Offset, Patience, Position, Result, layout, parallel};

/// A segment is taken to have only grown if also so much before the old end is the same.
const COMPARED: u64 = 64 << 10;

/// One file to copy.
pub(super) struct Part {
    pub name: String,
    pub source: PathBuf,
    /// For a segment, its base.
    pub segment: Option<Offset>,
    pub size: u64,
    /// Whether `size` is that of the whole file, whatever it is when it is read.
    pub is_whole: bool,
    pub original: Option<Original>,
    /// A copy of its first bytes.
    pub earlier: Option<(PathBuf, Copy)>,
}

impl Part {
    pub fn kept(&self) -> u64 {
        self.earlier.as_ref().map_or(0, |(_, copy)| copy.size)
    }

    /// Whether it is a segment that had not been flushed when its directory crashed.
    pub fn may_be_torn(&self) -> bool {
        self.original.is_none()
    }

    /// Whether `copy`, which is at `path`, has what this file begins with.
    fn goes_on_from(&self, disk: &Disk, copy: &Copy, path: &Path) -> Result<bool> {
        let Some((now, then)) = self.original.zip(copy.original) else { return Ok(false) };
        if path.metadata().map_or(true, |found| found.len() < copy.size) {
            return Ok(false);
        } else if (now, self.size) == (then, copy.size) {
            return Ok(true);
        } else if self.segment.is_none() || now.identity != then.identity || self.size < copy.size {
            return Ok(false);
        }
        let tail = |path| {
            let mut bytes = vec![0; copy.size.min(COMPARED) as usize];
            let at = Position(copy.size - bytes.len() as u64);
            disk.open(path, Mode::Read)?.read_at(at, &mut bytes, Patience::Wait).map(|()| bytes)
        };
        Ok(tail(&self.source)? == tail(path)?)
    }
}

impl Backup {
    pub(super) fn plan(&self, cut: &StoreCut) -> Result<Vec<(LogName, Vec<Part>)>> {
        let plan = |&(name, recorded): &(&LogName, &Recorded)| {
            let mut parts = parts(cut, name, recorded)?;
            let built = self.built.lock().0.get(name).cloned();
            let (dir, copies) = match &built {
                Some(built) => (&self.partial, Some(built)),
                None => (&self.destination, self.previous.0.get(name)),
            };
            for part in &mut parts {
                let path = dir.join(name.to_string()).join(&part.name);
                if let Some(copy) = copies.and_then(|copies| copies.get(&part.name))
                    && part.goes_on_from(cut.source_of(name).0, copy, &path)?
                {
                    part.earlier = Some((path, *copy));
                }
            }
            Ok((name.clone(), parts))
        };
        parallel::map(&Vec::from_iter(&cut.logs), self.disk.depth, plan).into_iter().collect()
    }
}

fn parts(cut: &StoreCut, log: &LogName, recorded: &Recorded) -> Result<Vec<Part>> {
    let ((disk, dir), mut parts) = (cut.source_of(log), Vec::new());
    let names = match &cut.extent {
        Extent::Live(logs) => live_files(disk, &dir, &logs[log], recorded)?,
        Extent::Stopped { .. } => stopped_files(disk, &dir)?,
    };
    for (name, limit) in names {
        let (source, parsed) = (dir.join(&name), layout::parse_file(&name));
        let segment = parsed.filter(|(_, rest)| *rest == layout::LOG).map(|(base, _)| base);
        let is_flushed = |base| recorded.place.is_some_and(|place| base < place.segment);
        let is_final = !matches!(cut.extent, Extent::Stopped { was_clean: false })
            || segment.is_none_or(is_flushed);
        let original = source.metadata().ok().map(|file| Original::of(&file, recorded.generation));
        let size = match if_found(disk.stat(&source))? {
            Some(stat) if segment.is_some() => limit.unwrap_or(stat.size),
            Some(stat) => limit.unwrap_or(u64::MAX).min(stat.size),
            // Recovery derives it again.
            None if segment.is_none() => continue,
            None => return Err(Error::io("open", &source, std::io::ErrorKind::NotFound.into())),
        };
        let (is_whole, original) = (limit.is_none(), original.filter(|_| is_final));
        parts.push(Part { name, source, segment, size, is_whole, original, earlier: None });
    }
    Ok(parts)
}

/// Each with how much of it belongs to the cut, unless all does.
type FileLimits = Vec<(String, Option<u64>)>;

/// All that recovery would not remove at once.
fn stopped_files(disk: &Disk, dir: &Path) -> Result<FileLimits> {
    let files =
        disk.list(dir)?.into_iter().filter(|entry| !entry.is_dir && !layout::is_void(&entry.name));
    Ok(files.map(|entry| (entry.name, None)).collect())
}

/// The segments, and what had been derived from them by the last flush.
fn live_files(
    disk: &Disk,
    dir: &Path,
    segments: &BTreeMap<Offset, u64>,
    recorded: &Recorded,
) -> Result<FileLimits> {
    let flushed = recorded.flushed.unwrap_or_default();
    let unflushed = segments.range(..=flushed).next_back().map(|(&base, _)| base);
    let unflushed = recorded.place.map(|place| place.segment).or(unflushed).unwrap_or_default();
    let limit = |name: &str| {
        let Some((offset, rest)) = layout::parse_file(name) else {
            return [layout::EPOCHS, layout::TOPIC_ID, layout::SEGMENTS]
                .contains(&name)
                .then_some(None);
        };
        let Some(index) = layout::INDEXES.iter().position(|extension| *extension == rest) else {
            return (rest == layout::SNAPSHOT && offset <= flushed).then_some(None);
        };
        let place = recorded.place.filter(|place| place.segment == offset);
        match place.map(|place| place.index_bytes()[index] as u64) {
            Some(0) if rest == layout::TXN_INDEX => None,
            Some(bytes) => Some(Some(bytes)),
            None => (offset < unflushed && segments.contains_key(&offset)).then_some(None),
        }
    };
    let derived = disk.list(dir)?.into_iter().filter_map(|e| limit(&e.name).map(|at| (e.name, at)));
    let segment = |(base, size): (&Offset, &u64)| (format!("{:020}.log", base.0), Some(*size));
    Ok(segments.iter().map(segment).chain(derived).collect())
}
