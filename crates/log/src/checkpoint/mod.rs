//! Where each log starts and ends, as far as the disk knows.

mod gathering;
mod lineage;
mod migration;
mod segments;
mod stored;
mod table;
pub(crate) mod text;

use std::collections::BTreeSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

pub(crate) use self::gathering::Awaited;
use self::gathering::Gathering;
pub(crate) use self::lineage::Lineage;
pub(crate) use self::migration::Format;
pub(crate) use self::segments::{Expected, Listed, SegmentList};
pub(crate) use self::stored::Stored;
pub(crate) use self::table::{Logs, Recorded, Table};
use self::text::Digest;
use crate::envelope::{Extent, StateFile};
use crate::fs::Disk;
use crate::{Error, Id, LogName, Result, layout};

/// Logs change their entries, and a save appends those that have changed to `chiplog.ends`. Callers
/// who wait for one save share the next.
pub(crate) struct Checkpoints {
    disk: Disk,
    dir: PathBuf,
    current: Mutex<Current>,
    /// Held while writing, so that older values cannot overwrite newer ones. It is taken first.
    written: Mutex<Written>,
    /// How many writes of `chiplog.ends` have begun.
    begun: AtomicU64,
    savers: Gathering,
}

/// The table, and what the files lack of it.
#[derive(Default)]
struct Current {
    table: Table,
    /// The logs whose entries have changed or gone since `chiplog.ends` was written.
    changed: BTreeSet<LogName>,
    /// The logs that are gone, and that Kafka's files may still list.
    forgotten: BTreeSet<LogName>,
    text_lag: TextLag,
}

/// How far Kafka's files are behind the table.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum TextLag {
    #[default]
    None,
    /// They only know less.
    Harmless,
    /// They lack a trim, a truncation or a compaction.
    Misleading,
}

/// What the files are known to hold.
#[derive(Default)]
struct Written {
    table: Option<WrittenTable>,
    texts: [Option<Digest>; 4],
    /// The number of the last write of `chiplog.ends` that succeeded, from 1.
    completed: u64,
}

struct WrittenTable {
    format: Format,
    head: Vec<u8>,
    extent: Extent,
}

impl Current {
    fn put(&mut self, log: &LogName, entry: Recorded) {
        let before = self.table.logs.insert(log.clone(), entry);
        if before != Some(entry) {
            let removals = |log: Recorded| (log.generation, log.start, log.cleaned);
            let misleads = before.is_some_and(|before| removals(before) != removals(entry));
            self.note(log, if misleads { TextLag::Misleading } else { TextLag::Harmless });
        }
    }

    fn note(&mut self, log: &LogName, lag: TextLag) {
        self.changed.insert(log.clone());
        self.text_lag = self.text_lag.max(lag);
    }
}

impl Checkpoints {
    pub fn new(disk: &Disk, dir: &Path, table: Table, was_clean: bool) -> Self {
        let text_lag = if was_clean { TextLag::None } else { TextLag::Misleading };
        let current = Mutex::new(Current { table, text_lag, ..Current::default() });
        let (written, begun, savers) = Default::default();
        Self { disk: disk.clone(), dir: dir.into(), current, written, begun, savers }
    }

    pub fn get(&self, log: &LogName) -> Option<Recorded> {
        self.current.lock().table.logs.get(log).copied()
    }

    /// Lists a log that is being opened, and returns its entry.
    pub fn enlist(&self, log: &LogName, topic_id: Id) -> Recorded {
        // In one step, or a save in between would void the generation.
        let mut current = self.current.lock();
        let entry = current.table.logs.get(log).copied();
        let entry = entry.unwrap_or_else(|| Recorded::young(current.table.new_generation()));
        let entry = Recorded { topic_id: Some(topic_id), ..entry };
        current.put(log, entry);
        current.table.format = Format::WithLists;
        entry
    }

    /// Lists a log that comes from another store.
    pub fn receive(&self, log: &LogName, entry: Recorded) {
        let mut current = self.current.lock();
        current.put(log, entry);
        current.table.format = Format::WithLists;
    }

    /// Changes the entry of a log, if it is listed.
    pub fn change(&self, log: &LogName, change: impl FnOnce(&mut Recorded)) {
        let mut current = self.current.lock();
        if let Some(mut entry) = current.table.logs.get(log).copied() {
            change(&mut entry);
            current.put(log, entry);
        }
    }

    /// Changes anything but the entries of logs.
    pub fn change_table<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        change(&mut self.current.lock().table)
    }

    pub fn forget(&self, log: &LogName) {
        let mut current = self.current.lock();
        if current.table.logs.remove(log).is_some() {
            current.note(log, TextLag::Harmless);
            current.forgotten.insert(log.clone());
        }
    }

    /// Makes sure that the files exist, and say nothing of an earlier log with this name.
    pub fn free_name(&self, log: &LogName) -> Result<()> {
        self.forget(log);
        let mut written = self.written.lock();
        let is_listed =
            written.texts.contains(&None) || self.current.lock().forgotten.contains(log);
        if is_listed { self.write_all(&mut written) } else { Ok(()) }
    }

    /// Whether Kafka's files should not wait for the next checkpoint.
    pub fn are_texts_misleading(&self) -> bool {
        self.current.lock().text_lag == TextLag::Misleading
    }

    /// Makes every entry durable, in Kafka's files too. Those are written whole.
    pub fn save(&self) -> Result<()> {
        self.write_all(&mut self.written.lock())
    }

    /// Makes every entry durable in `chiplog.ends` alone, at the cost of those that have changed.
    pub fn save_table(&self) -> Result<()> {
        let begun = self.begun.load(SeqCst);
        let mut written = self.written.lock();
        // A write that began meanwhile has the caller's changes. Later ones are not the caller's concern.
        if written.completed > begun { Ok(()) } else { self.write_table(&mut written) }
    }

    /// Says that the caller will soon save. Callers who then arrive together share one write.
    pub fn announce_save(&self) -> Awaited<'_> {
        self.savers.announce()
    }

    fn write_all(&self, written: &mut Written) -> Result<()> {
        let logs = {
            let mut current = self.current.lock();
            current.forgotten.clear();
            let is_behind = mem::take(&mut current.text_lag) != TextLag::None;
            (is_behind || written.texts.contains(&None)).then(|| current.table.logs.clone())
        };
        // After a failure, nothing is known of the files that were not reached.
        let before = mem::take(&mut written.texts);
        self.write_table(written)?;
        let Some(texts) = logs.as_ref().map(text::render) else {
            written.texts = before;
            return Ok(());
        };
        for (index, ((file, ..), text)) in text::FILES.iter().zip(texts).enumerate() {
            let digest = Some(Digest::of(text.as_bytes()));
            if before[index] != digest {
                self.disk.replace(&self.dir.join(file), text.as_bytes())?;
            }
            written.texts[index] = digest;
        }
        Ok(())
    }

    fn write_table(&self, written: &mut Written) -> Result<()> {
        let number = self.begun.fetch_add(1, SeqCst) + 1;
        self.write_changes(written).map(|()| written.completed = number)
    }

    fn write_changes(&self, written: &mut Written) -> Result<()> {
        let (path, mut current) = (self.dir.join(layout::ENDS), self.current.lock());
        let (changed, table) = (mem::take(&mut current.changed), &current.table);
        let (format, head) = (table.format, table.encode_head());
        let known = written.table.take().filter(|known| known.format == format);
        if changed.is_empty() && known.as_ref().is_some_and(|known| known.head == head) {
            written.table = known;
            return Ok(());
        }
        // Format 1 has no additions.
        let addition = known
            .filter(|_| format == Format::WithLists && !table.closed)
            .map(|known| (known.extent, table.encode_changes(&changed)));
        drop(current);
        let added = addition.and_then(|(extent, bytes)| extent.add(&self.disk, &path, &bytes));
        written.table = Some(match added {
            Some(extent) => WrittenTable { format, head, extent },
            None => self.write_whole_table(&path)?,
        });
        Ok(())
    }

    fn write_whole_table(&self, path: &Path) -> Result<WrittenTable> {
        let (format, head, bytes) =
            self.change_table(|table| (table.format, table.encode_head(), table.encode()));
        let extent = Extent::write(&self.disk, path, format as u32, &bytes)?;
        Ok(WrittenTable { format, head, extent })
    }

    /// Finds the files that no longer hold what was written to them. The next save writes all again.
    pub fn check(&self) -> Result<Vec<Error>> {
        let (mut written, path) = (self.written.lock(), self.dir.join(layout::ENDS));
        let mut flaws = text::check(&self.disk, &self.dir, &written.texts)?;
        flaws.extend(match StateFile::read(&self.disk, &path) {
            Ok(Some(StateFile { flaw, is_torn, .. })) => {
                flaw.or((is_torn && written.table.is_some()).then(|| Error::changed(&path)))
            }
            Ok(None) => Some(Error::malformed(&path, "it is missing")),
            Err(error) => Some(error),
        });
        if !flaws.is_empty() {
            *written = Written::default();
        }
        Ok(flaws)
    }
}
