//! Appending, scanning and looking up.

use chiplog_log::internal::{BrokerStore, End, Fetch, PartitionLog};
use chiplog_log::{Codec, Durability, LogConfig, Offset, Record, Timestamp};
use commitlog::message::{MessageBuf, MessageSet};
use commitlog::{CommitLog, LogOptions, ReadLimit};
use divan::Bencher;
use divan::counter::BytesCount;
use tempfile::TempDir;

use crate::{BATCH, VALUE_BYTES, values};

/// The records in a log that is read: 256 MB.
const RECORDS: usize = 16_000 * BATCH;

fn ours(dir: &TempDir) -> PartitionLog {
    let mut config = LogConfig::default();
    config.durability = Durability::Cached;
    BrokerStore::open(dir).unwrap().log_with("bench", 0, config).unwrap()
}

fn theirs(dir: &TempDir) -> CommitLog {
    CommitLog::new(LogOptions::new(dir)).unwrap()
}

/// Each batch is dated by its number.
fn ours_filled(dir: &TempDir) -> PartitionLog {
    let (log, values) = (ours(dir), values(BATCH));
    for number in 0..RECORDS / BATCH {
        let record =
            |value: &Vec<u8>| Record::new(value.clone()).timestamp(Timestamp(number as i64));
        log.append(values.iter().map(record)).unwrap();
    }
    log.sync().wait().unwrap();
    log
}

fn theirs_filled(dir: &TempDir) -> CommitLog {
    let (mut log, values) = (theirs(dir), values(BATCH));
    for _ in 0..RECORDS / BATCH {
        log.append(&mut MessageBuf::from_iter(&values)).unwrap();
    }
    log
}

#[divan::bench_group(sample_size = 100, sample_count = 200)]
mod append {
    use super::*;

    #[divan::bench(args = [1, BATCH])]
    fn chiplog(bencher: Bencher, count: usize) {
        let (dir, values) = (TempDir::new().unwrap(), values(count));
        let log = ours(&dir);
        let append = || log.append(values.iter().cloned().map(Record::new)).unwrap().offsets();
        bencher.counter(BytesCount::new(count * VALUE_BYTES)).bench_local(append);
    }

    #[divan::bench(args = [1, BATCH])]
    fn commitlog(bencher: Bencher, count: usize) {
        let (dir, values) = (TempDir::new().unwrap(), values(count));
        let mut log = theirs(&dir);
        let append = || log.append(&mut MessageBuf::from_iter(&values)).unwrap();
        bencher.counter(BytesCount::new(count * VALUE_BYTES)).bench_local(append);
    }

    /// A batch that a producer has encoded, as the broker appends it.
    #[divan::bench]
    fn chiplog_encoded(bencher: Bencher) {
        let (dir, batch) =
            (TempDir::new().unwrap(), crate::batches::build(&values(BATCH), Codec::None));
        let log = ours(&dir);
        let append = || log.append_batch(&batch).unwrap().offsets();
        bencher.counter(BytesCount::new(BATCH * VALUE_BYTES)).bench_local(append);
    }
}

/// Both check every CRC.
#[divan::bench_group(sample_size = 1, sample_count = 9, bytes_count = RECORDS * VALUE_BYTES)]
mod scan {
    use super::*;

    #[divan::bench]
    fn chiplog(bencher: Bencher) {
        let dir = TempDir::new().unwrap();
        let log = ours_filled(&dir);
        bencher.bench_local(|| {
            let (mut reader, mut bytes) = (log.read(Offset(0)), 0);
            while let Some(record) = reader.next_ref() {
                bytes += record.unwrap().value.unwrap().len();
            }
            assert_eq!(bytes, RECORDS * VALUE_BYTES);
        });
    }

    #[divan::bench]
    fn chiplog_owned(bencher: Bencher) {
        let dir = TempDir::new().unwrap();
        let log = ours_filled(&dir);
        bencher.bench_local(|| {
            let sizes = log.read(Offset(0)).map(|record| record.unwrap().value.unwrap().len());
            assert_eq!(sizes.sum::<usize>(), RECORDS * VALUE_BYTES);
        });
    }

    #[divan::bench]
    fn commitlog(bencher: Bencher) {
        let dir = TempDir::new().unwrap();
        let log = theirs_filled(&dir);
        bencher.bench_local(|| {
            let (mut next, mut bytes) = (0, 0);
            while next < RECORDS as u64 {
                for message in log.read(next, ReadLimit::max_bytes(256 << 10)).unwrap().iter() {
                    (next, bytes) = (message.offset() + 1, bytes + message.payload().len());
                }
            }
            assert_eq!(bytes, RECORDS * VALUE_BYTES);
        });
    }
}

#[divan::bench_group(min_time = 1)]
mod lookup {
    use super::*;

    fn at_random<T>(bencher: Bencher, below: usize, find: impl Fn(u64) -> T) {
        let mut random = fastrand::Rng::with_seed(1);
        bencher.bench_local(|| find(random.u64(..below as u64)));
    }

    /// Where the batch is, which is all that a fetch needs.
    #[divan::bench]
    fn chiplog_batch(bencher: Bencher) {
        let dir = TempDir::new().unwrap();
        let log = ours_filled(&dir);
        at_random(bencher, RECORDS, |at| {
            log.fetch(Fetch::new(Offset(at), 1)).unwrap().batches.unwrap()
        });
    }

    /// One record, for which its whole batch is read and checked.
    #[divan::bench]
    fn chiplog_record(bencher: Bencher) {
        let dir = TempDir::new().unwrap();
        let log = ours_filled(&dir);
        at_random(bencher, RECORDS, |at| {
            assert_eq!(log.read(Offset(at)).next_ref().unwrap().unwrap().offset.0, at)
        });
    }

    #[divan::bench]
    fn chiplog_time(bencher: Bencher) {
        let dir = TempDir::new().unwrap();
        let log = ours_filled(&dir);
        let find = |at| log.find_time(Timestamp(at as i64), End::Written).unwrap().unwrap().offset;
        at_random(bencher, RECORDS / BATCH, |at| assert_eq!(find(at).0, at * BATCH as u64));
    }

    /// It has an index entry and a CRC for each record.
    #[divan::bench]
    fn commitlog_record(bencher: Bencher) {
        let dir = TempDir::new().unwrap();
        let log = theirs_filled(&dir);
        let read = |at| log.read(at, ReadLimit::max_bytes(2 * VALUE_BYTES)).unwrap();
        at_random(bencher, RECORDS, |at| assert_eq!(read(at).iter().next().unwrap().offset(), at));
    }
}
