//! What lookups cost at each index interval, on a log that is written for the purpose.

use chiplog_log::internal::explore;
use chiplog_log::{LogConfig, Offset, Timestamp};
use chiplog_record::HEADER_BYTES;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::partition::SandboxPartition;
use super::producer::SandboxProducer;
use super::settings::SandboxSettings;
use crate::http_error::HttpError;

const INTERVALS: [u32; 7] = [0, 256, 512, 1024, 2048, 4096, 8192];
const LOG_BYTES: usize = 48 << 10;
const LOOKUPS: usize = 100;
/// A reader at the tail is up to this many batches behind.
const TAIL: usize = 10;
const ENTRY_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LookupPattern {
    /// Batch after batch, from the start.
    Sequential,
    Random,
    Tail,
}

#[derive(Clone, Serialize)]
pub(super) struct Curve {
    log_bytes: usize,
    lookups: usize,
    points: Vec<CurvePoint>,
}

/// `scanned` and `probes` are means for one lookup.
#[derive(Clone, Serialize)]
struct CurvePoint {
    interval: u32,
    index_bytes: usize,
    scanned: f64,
    probes: f64,
}

pub(super) fn measure(
    settings: &SandboxSettings,
    pattern: LookupPattern,
) -> Result<Curve, HttpError> {
    let (now, mut rng) = (Timestamp::now(), Rng::with_seed(1));
    let (mut producer, mut batches, mut log_bytes) = (SandboxProducer::default(), Vec::new(), 0);
    // Where each batch begins, and where the log ends.
    let (mut starts, mut end) = (Vec::new(), 0);
    while log_bytes < LOG_BYTES {
        let chip = producer.generate(settings.keys, &mut rng);
        if !producer.has_room(&chip, now, settings.batch_bytes) {
            starts.push(end);
            end += producer.waiting().len() as u64;
            batches.extend(
                producer.take(settings.codec()?)?.inspect(|batch| log_bytes += batch.len()),
            );
        }
        producer.add(chip, now);
    }
    let target = |number: usize| match pattern {
        LookupPattern::Sequential => starts[number % starts.len()],
        LookupPattern::Random => rng.u64(..end),
        LookupPattern::Tail => starts[starts.len() - 1 - number % TAIL],
    };
    let targets: Vec<_> = (0..LOOKUPS).map(target).map(Offset).collect();
    let points = INTERVALS.into_iter().map(|interval| point(interval, &batches, &targets, now));
    Ok(Curve { log_bytes, lookups: LOOKUPS, points: points.collect::<Result<_, _>>()? })
}

fn point(
    interval: u32,
    batches: &[Vec<u8>],
    targets: &[Offset],
    now: Timestamp,
) -> Result<CurvePoint, HttpError> {
    let mut config = LogConfig::default();
    config.index_interval = interval;
    let partition = SandboxPartition::new(config, now)?;
    let log = &partition.log;
    batches.iter().try_for_each(|batch| log.append_batch(batch).map(drop))?;
    partition.run_due_tasks();
    let (mut scanned, mut probes) = (0, 0);
    for &target in targets {
        let trace = explore::trace(log, target, 2 * LOG_BYTES)?;
        if let Some(search) = trace.search.filter(|_| !trace.remembered) {
            scanned += (search.position - search.scan_start) as usize + HEADER_BYTES;
            probes += search.probes.len();
        }
    }
    let entries = partition.active_segment()?.index_entries;
    let mean = |sum: usize| sum as f64 / targets.len() as f64;
    Ok(CurvePoint {
        interval,
        index_bytes: entries * ENTRY_BYTES,
        scanned: mean(scanned),
        probes: mean(probes),
    })
}
