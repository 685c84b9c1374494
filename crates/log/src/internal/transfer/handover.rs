//! Changing a directory of Kafka's: to take it over, and to give it logs. Both can be done again
//! after a crash.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Directory;
use crate::checkpoint::{Logs, Stored, text};
use crate::layout::Fate;
use crate::{Error, Id, LogName, Offset, Result, identity, layout};

impl Directory {
    /// Readies the directory for a store, which will go by Kafka's checkpoints. The `unnamed` logs
    /// get their topic ids, and gaps in the `compacted` ones will not be taken for losses.
    pub fn take_over(self, unnamed: &[(LogName, Id)], compacted: &[LogName]) -> Result<()> {
        let disk = &self.disk;
        for entry in disk.list(&self.path)? {
            let path = self.path.join(&entry.name);
            // Replaying it would write over what Kafka has written since.
            if layout::is_journal(&entry.name) && disk.stat(&path)?.size > 0 {
                disk.rename(&path, &self.path.join(format!("before-kafka.{}", entry.name)))?;
            } else if entry.name == layout::ENDS || layout::holds_state(&entry.name) {
                disk.remove(&path)?;
            }
        }
        for (name, id) in unnamed {
            identity::write_topic_id(disk, &self.dir_of(name), *id)?;
        }
        let mut logs = self.stored.table.logs.clone();
        for name in compacted {
            logs.entry(name.clone()).and_modify(|log| _ = log.cleaned.get_or_insert(Offset(0)));
        }
        self.write_checkpoints(&logs)?;
        disk.sync_dir(&self.path)
    }

    /// Moves here the logs of the closed store in `staging`, in the place of any with their names.
    /// `staging` is removed last: Kafka does not start beside it.
    pub fn receive(self, staging: &Path) -> Result<()> {
        let disk = &self.disk;
        let staged = Stored::read(disk, staging, &disk.list(staging)?)?;
        let mut logs = self.stored.table.logs.clone();
        logs.extend(staged.table.logs);
        self.write_checkpoints(&logs)?;
        for name in &staged.names {
            let (new, place) = (staging.join(name.to_string()), self.dir_of(name));
            for entry in disk.list(&new)? {
                self.pass_to_owner(&new.join(entry.name))?;
            }
            self.pass_to_owner(&new)?;
            if self.stored.names.binary_search(name).is_ok() {
                disk.rename(&place, &staging.join(name.retired(Fate::Delete)))?;
            }
            disk.rename(&new, &place)?;
        }
        disk.sync_dir(&self.path)?;
        disk.remove(staging)?;
        disk.sync_dir(&self.path)
    }

    /// Writes those of Kafka's checkpoints that `logs` change.
    fn write_checkpoints(&self, logs: &Logs) -> Result<()> {
        let texts = text::render(logs).into_iter().zip(text::render(&self.stored.table.logs));
        for ((file, ..), (after, before)) in text::FILES.iter().zip(texts) {
            if after != before {
                self.disk.replace(&self.path.join(file), after.as_bytes())?;
                self.pass_to_owner(&self.path.join(file))?;
            }
        }
        Ok(())
    }

    /// What root makes must belong to the user that the broker runs as.
    pub(super) fn pass_to_owner(&self, path: &Path) -> Result<()> {
        if !rustix::process::geteuid().is_root() {
            return Ok(());
        }
        let pass = |own: std::fs::Metadata| {
            std::os::unix::fs::chown(path, Some(own.uid()), Some(own.gid()))
        };
        self.path.metadata().and_then(pass).map_err(|e| Error::io("set the owner of", path, e))
    }
}
