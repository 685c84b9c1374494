//! The engine through its public API, on real files and threads.

mod backup;
mod cleaning;
mod explore;
mod fixtures;
#[cfg(target_os = "linux")]
mod page_cache;
mod reading;
mod recovery;
mod replica;
mod sharing;
mod store;

use std::path::{Path, PathBuf};

use chiplog_log::internal::{BrokerStore, PartitionLog};
use chiplog_log::{LogConfig, Record, Start, Timestamp};

/// The log `t-0` in `dir`, with these settings.
fn try_open(dir: &Path, settings: &[(&str, &str)]) -> chiplog_log::Result<PartitionLog> {
    let mut config = LogConfig::default();
    settings.iter().try_for_each(|(name, value)| config.set(name, value))?;
    BrokerStore::open(dir)?.log_with("t", 0, config)
}

fn open(dir: &Path, settings: &[(&str, &str)]) -> PartitionLog {
    try_open(dir, settings).unwrap()
}

/// Appends one batch for each number: 100 bytes of value, dated ten times the number.
fn fill(log: &PartitionLog, numbers: std::ops::Range<u64>) {
    for n in numbers {
        log.append([Record::new(format!("{n:0100}")).timestamp(Timestamp(10 * n as i64))]).unwrap();
    }
    log.sync().wait().unwrap();
}

/// The size of each batch that [`fill`] appends.
const BATCH: usize = 170;

fn numbers(log: &PartitionLog) -> Vec<u64> {
    let number = |value: Vec<u8>| String::from_utf8(value).unwrap().parse().unwrap();
    log.read(Start::Oldest).map(|record| number(record.unwrap().value.unwrap())).collect()
}

/// The files of `t-0` with this extension, in order.
fn files(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = dir.join("t-0").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|e| e == extension)).collect();
    paths.sort();
    paths
}

/// Makes it look as if Kafka had had the directory, and died with `flushed` as its recovery point.
fn crash(dir: &Path, flushed: u64) {
    std::fs::remove_file(dir.join(".kafka_cleanshutdown")).unwrap();
    std::fs::write(dir.join("recovery-point-offset-checkpoint"), format!("0\n1\nt 0 {flushed}\n"))
        .unwrap();
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(path).unwrap();
    change(&mut bytes);
    std::fs::write(path, bytes).unwrap();
}
