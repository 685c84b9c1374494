//! A durable key-value store: a map in memory, rebuilt from a compacted log at each start.
//!
//! `cargo run --example key_value`

use std::collections::HashMap;
use std::path::Path;

use chiplog_log::{Cleanup, Log, LogConfig, Record, Result, Start, Store};

struct Table {
    log: Log,
    entries: HashMap<Vec<u8>, Vec<u8>>,
}

impl Table {
    fn open(dir: &Path) -> Result<Self> {
        let mut config = LogConfig::default();
        config.cleanup = Cleanup::COMPACT;
        // Only closed segments are compacted. Real ones would be far larger.
        config.segment_bytes = 1024;
        let log = Store::open(dir)?.log_with("table", 0, config)?;

        let mut entries = HashMap::new();
        for record in log.read(Start::Oldest) {
            let record = record?;
            let key = record.key.unwrap_or_default();
            match record.value {
                Some(value) => entries.insert(key, value),
                None => entries.remove(&key),
            };
        }
        Ok(Self { log, entries })
    }

    fn get(&self, key: &str) -> Option<&[u8]> {
        self.entries.get(key.as_bytes()).map(Vec::as_slice)
    }

    /// The map changes only once the disk has, so nothing is read that a crash could undo.
    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        self.log.append([Record::new(value).key(key)])?.wait()?;
        self.entries.insert(key.into(), value.into());
        Ok(())
    }

    fn delete(&mut self, key: &str) -> Result<()> {
        self.log.append([Record::tombstone(key)])?.wait()?;
        self.entries.remove(key.as_bytes());
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let mut table = Table::open(dir.path())?;
    table.put("colour", "green")?;
    table.put("size", "large")?;
    table.delete("size")?;
    for visits in 1..=200 {
        table.put("visits", &visits.to_string())?;
    }

    // Compaction also runs by itself, in the background.
    let written = table.log.size();
    table.log.store().clean();
    println!("compacted {written} bytes to {}", table.log.size());
    assert!(table.log.size() < written / 4);
    drop(table);

    let table = Table::open(dir.path())?;
    assert_eq!(table.get("colour"), Some("green".as_bytes()));
    assert_eq!(table.get("visits"), Some("200".as_bytes()));
    assert_eq!(table.get("size"), None);
    Ok(())
}
