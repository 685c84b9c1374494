//! Seeded mixes of appends, tombstones, rolls, cleaning, retention, trims, reopening and power
//! cuts, held against a plain list of records.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::Rig;
use crate::fs::memory::Memory;
use crate::internal::{End, PartitionLog};
use crate::{Offset, Record, Result, SegmentStatus, Start, StoredRecord, Timestamp};

const TOMBSTONE_MS: i64 = 5000;
const RETENTION_MS: i64 = 40_000;

/// A record, and when it may go if it is a tombstone that has been compacted.
#[derive(Clone, Debug)]
struct Entry {
    record: StoredRecord,
    horizon: Option<i64>,
}

#[derive(Clone, Default)]
struct Model {
    entries: Vec<Entry>,
    /// Those before the start. As in Kafka, they still count for their segment's age.
    hidden: Vec<Entry>,
    start: Offset,
}

impl Model {
    fn trim(&mut self, start: Offset) {
        self.start = self.start.max(start);
        self.hidden.extend(self.entries.extract_if(.., |entry| entry.record.offset < start));
    }

    /// Deletes whole segments from the front while all their records are too old.
    fn retain(&mut self, segments: &[SegmentStatus], now: i64) {
        for segment in segments {
            let all =
                self.entries.iter().chain(self.hidden.iter().filter(|_| self.start < segment.end));
            let mut inside =
                all.filter(|entry| (segment.base..segment.end).contains(&entry.record.offset));
            if inside.any(|entry| now - entry.record.timestamp.unwrap().0 <= RETENTION_MS) {
                break;
            }
            self.trim(segment.end);
        }
    }

    /// Before `end`, keeps the last record of each key, unless it is an expired tombstone.
    fn compact(&mut self, end: Offset, now: i64) {
        let cleanable =
            self.entries.iter().map(|entry| &entry.record).filter(|record| record.offset < end);
        let latest: BTreeMap<_, _> =
            cleanable.map(|record| (record.key.clone(), record.offset)).collect();
        self.entries.retain_mut(|Entry { record, horizon }| {
            if record.offset >= end {
                return true;
            }
            let expired =
                record.value.is_none() && *horizon.get_or_insert(now + TOMBSTONE_MS) <= now;
            latest[&record.key] == record.offset && !expired
        });
    }

    fn records(&self) -> Vec<StoredRecord> {
        self.entries.iter().map(|entry| entry.record.clone()).collect()
    }
}

struct Run {
    rng: Rng,
    settings: Vec<(&'static str, String)>,
    memory: usize,
    compacts: bool,
    last_write: i64,
    model: Model,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let compacts = rng.u8(..4) > 0;
        let mut pick = |options: &[&str]| rng.choice(options).unwrap().to_string();
        let settings = vec![
            ("cleanup.policy", if compacts { "compact" } else { "delete" }.into()),
            ("retention.ms", RETENTION_MS.to_string()),
            ("delete.retention.ms", TOMBSTONE_MS.to_string()),
            ("min.cleanable.dirty.ratio", "0".into()),
            ("segment.bytes", pick(&["1024", "3000"])),
            ("segment.ms", pick(&["3000", "1000000"])),
            ("index.interval.bytes", pick(&["0", "300"])),
            ("compression.type", pick(&["producer", "producer", "lz4", "snappy"])),
        ];
        // From room for two keys to room for all.
        let memory = *rng.choice(&[80, 300, 1 << 20]).unwrap();
        Self { rng, settings, memory, compacts, last_write: 0, model: Model::default() }
    }

    fn open(&self, disk: Memory, now: i64) -> (Rig, PartitionLog) {
        let rig = Rig::with(disk, now, |options| options.cleaner.memory = self.memory).unwrap();
        let log = rig.log(
            "t",
            &self.settings.iter().map(|(name, value)| (*name, value.as_str())).collect::<Vec<_>>(),
        );
        (rig, log)
    }

    fn append(&mut self, rig: &Rig, log: &PartitionLog) {
        let record = |rng: &mut Rng| {
            let key = [rng.u8(..12)];
            let record = if rng.u8(..5) == 0 {
                Record::tombstone(key)
            } else {
                Record::new(vec![rng.u8(..); rng.usize(..100)]).key(key)
            };
            record.header("h", [rng.u8(..)]).timestamp(Timestamp(rig.now() - rng.i64(0..2000)))
        };
        let records: Vec<_> = (0..self.rng.u8(1..6)).map(|_| record(&mut self.rng)).collect();
        let first = log.append(records.clone()).unwrap().offsets().start;
        rig.commit();
        self.last_write = rig.now();
        for (offset, Record { timestamp, key, value, headers }) in
            (first.0..).map(Offset).zip(records)
        {
            self.model.entries.push(Entry {
                record: StoredRecord { offset, timestamp, key, value, headers },
                horizon: None,
            });
        }
    }

    /// What the model holds after a whole round of cleaning.
    fn cleaned(&self, rig: &Rig, log: &PartitionLog) -> Model {
        let (mut model, segments) = (self.model.clone(), log.explain().unwrap());
        // An active segment with a tombstone is rolled once the log has been idle for long enough.
        let active = &segments[segments.len() - 1];
        let is_stranded =
            |entry: &Entry| entry.record.offset >= active.base && entry.record.value.is_none();
        let rolls =
            rig.now() - self.last_write > TOMBSTONE_MS && model.entries.iter().any(is_stranded);
        match self.compacts {
            true => model.compact(if rolls { active.end } else { active.base }, rig.now()),
            false => model.retain(&segments, rig.now()),
        }
        model
    }

    fn check(&self, log: &PartitionLog) {
        let expected = self.model.records();
        assert_eq!(log.read(Start::Oldest).collect::<Result<Vec<_>>>().unwrap(), expected);
        assert_eq!(log.ends().start, self.model.start);
        let from = Offset(self.rng.clone().u64(self.model.start.0..=log.ends().end.0));
        assert_eq!(
            log.read(from).next().transpose().unwrap().as_ref(),
            expected.iter().find(|record| record.offset >= from)
        );
        for time in expected.iter().step_by(5).filter_map(|record| record.timestamp) {
            let first = expected
                .iter()
                .find(|record| record.timestamp >= Some(time))
                .map(|record| record.offset);
            assert_eq!(log.find_time(time, End::Written).unwrap().map(|found| found.offset), first);
        }
    }
}

#[test]
fn the_log_agrees_with_the_model() {
    let mut interrupted = 0;
    for seed in 0..150 {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        let (mut rig, mut log) = run.open(Memory::new(), 1_000_000);
        for _ in 0..120 {
            match run.rng.u8(..100) {
                0..60 => run.append(&rig, &log),
                60..75 => rig.advance(run.rng.i64(0..6000)),
                75..85 => {
                    run.model = run.cleaned(&rig, &log);
                    rig.clean();
                }
                85..88 if !run.compacts => {
                    let start = log.trim(Offset(run.rng.u64(..=log.ends().end.0))).unwrap();
                    run.model.trim(start);
                }
                88..92 => {
                    rig.store.close().unwrap();
                    (rig, log) = run.open(rig.disk.clone(), rig.now());
                }
                _ => {
                    // The power fails during cleaning. What is left lies between before and after.
                    let (before, after) = (run.model.records(), run.cleaned(&rig, &log));
                    rig.disk.fail_after(run.rng.usize(..70));
                    interrupted += usize::from(
                        !rig.store.clean().failures.is_empty() || log.failure().is_some(),
                    );
                    let disk = rig.disk.after_power_cut(&mut run.rng);
                    (rig, log) = run.open(disk, rig.now());
                    let found: Vec<_> = log.read(Start::Oldest).map(Result::unwrap).collect();
                    assert!(
                        found.iter().all(|record| before.contains(record))
                            && found.is_sorted_by(|a, b| a.offset < b.offset)
                    );
                    assert!(after.records().iter().all(|record| found.contains(record)));
                    assert!(
                        !run.compacts || table(&found) == table(&before),
                        "a key changed its value"
                    );
                    run.model = after;
                    rig.clean();
                }
            }
            run.check(&log);
        }
    }
    assert!(interrupted > 200, "only {interrupted} rounds were interrupted");
}

/// What a consumer that applies the records in order ends up with.
fn table(records: &[StoredRecord]) -> BTreeMap<&Option<Vec<u8>>, &Vec<u8>> {
    let latest: BTreeMap<_, _> =
        records.iter().map(|record| (&record.key, &record.value)).collect();
    latest.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).collect()
}
