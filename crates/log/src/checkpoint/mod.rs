//! Where each log starts and ends, as far as the disk knows.

mod lineage;
mod migration;
mod segments;
mod stored;
mod table;
pub(crate) mod text;

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

pub(crate) use self::lineage::Lineage;
pub(crate) use self::migration::Format;
pub(crate) use self::segments::{Expected, Listed, SegmentList};
pub(crate) use self::stored::Stored;
pub(crate) use self::table::{Logs, Recorded, Table};
use crate::envelope::StateFile;
use crate::fs::Disk;
use crate::{Error, Id, LogName, Result, layout};

/// Logs change their entries, and a save writes the files that would differ.
pub(crate) struct Checkpoints {
    disk: Disk,
    dir: PathBuf,
    table: Mutex<Table>,
    /// Held while writing, so that older values cannot overwrite newer ones.
    written: Mutex<Written>,
    /// Whether the files may still list a log that is gone. Held while that is put right, so that
    /// a second caller cannot go on before the first has saved. It is taken before the others.
    stale: Mutex<bool>,
}

/// What the files are known to hold.
#[derive(Default)]
struct Written {
    table: Option<(Format, Vec<u8>)>,
    texts: [Option<String>; 4],
}

impl Checkpoints {
    pub fn new(disk: &Disk, dir: &Path, table: Table) -> Self {
        let (disk, dir, written) = (disk.clone(), dir.into(), Mutex::default());
        Self { disk, dir, table: Mutex::new(table), written, stale: Mutex::new(true) }
    }

    pub fn get(&self, log: &LogName) -> Option<Recorded> {
        self.table.lock().logs.get(log).copied()
    }

    /// Lists a log that is being opened, and returns its entry.
    pub fn enlist(&self, log: &LogName, topic_id: Id) -> Recorded {
        // In one step, or a save in between would void the generation.
        let mut table = self.table.lock();
        let entry = table.logs.get(log).copied();
        let entry = entry.unwrap_or_else(|| Recorded::young(table.new_generation()));
        let entry = Recorded { topic_id: Some(topic_id), ..entry };
        table.logs.insert(log.clone(), entry);
        table.format = Format::WithLists;
        entry
    }

    /// Changes the entry of a log, if it is listed.
    pub fn change(&self, log: &LogName, change: impl FnOnce(&mut Recorded)) {
        self.table.lock().logs.get_mut(log).map(change);
    }

    pub fn change_table<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        change(&mut self.table.lock())
    }

    pub fn forget(&self, log: &LogName) {
        let mut stale = self.stale.lock();
        *stale |= self.table.lock().logs.remove(log).is_some();
    }

    /// Makes sure that the files exist, and list no log that is gone.
    pub fn save_removals(&self) -> Result<()> {
        let mut stale = self.stale.lock();
        if *stale {
            self.save()?;
            *stale = false;
        }
        Ok(())
    }

    /// Makes every entry durable, in Kafka's files too.
    pub fn save(&self) -> Result<()> {
        let mut written = self.written.lock();
        let table = self.table.lock().clone();
        self.write_table(&mut written, (table.format, table.encode()))?;
        let texts = text::FILES.iter().zip(text::render(&table.logs));
        for (((file, ..), text), before) in texts.zip(&mut written.texts) {
            if before.take().as_ref() != Some(&text) {
                self.disk.replace(&self.dir.join(file), text.as_bytes())?;
            }
            *before = Some(text);
        }
        Ok(())
    }

    /// Makes every entry durable in `chiplog.ends` alone.
    pub fn save_table(&self) -> Result<()> {
        let mut written = self.written.lock();
        let encoded = self.change_table(|table| (table.format, table.encode()));
        self.write_table(&mut written, encoded)
    }

    fn write_table(&self, written: &mut Written, table: (Format, Vec<u8>)) -> Result<()> {
        if written.table.take().as_ref() != Some(&table) {
            StateFile::write(&self.disk, &self.dir.join(layout::ENDS), table.0 as u32, &table.1)?;
        }
        written.table = Some(table);
        Ok(())
    }

    /// Finds the files that no longer hold what was written to them. The next save writes all again.
    pub fn check(&self) -> Result<Vec<Error>> {
        let (mut written, path) = (self.written.lock(), self.dir.join(layout::ENDS));
        let mut flaws = text::check(&self.disk, &self.dir, &written.texts)?;
        flaws.extend(match StateFile::read(&self.disk, &path) {
            Ok(Some(state)) => state.flaw,
            Ok(None) => Some(Error::malformed(&path, "it is missing")),
            Err(error) => Some(error),
        });
        if !flaws.is_empty() {
            *written = Written::default();
        }
        Ok(flaws)
    }
}
