//! Deleting uploaded segments early, oldest first, because the disk is low.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cleaner::Cleaner;
use super::logs::LogSet;
use crate::log::{OpenLog, surveying};
use crate::{Offset, Result, Timestamp};

/// A segment that may be evicted. These sort in the order of eviction.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    newest: Timestamp,
    end: Offset,
    /// Its log's place in the list of tiered logs.
    log: usize,
    size: u64,
}

/// The eviction step. A log that fails is reported, and the others go on.
pub(super) fn evict(logs: &LogSet, cleaner: &Cleaner) {
    let env = &logs.services.env;
    let mut shortfall = env.space.take_shortfall();
    if shortfall == 0 {
        return;
    }
    let mut tiered = logs.all_open();
    tiered.retain(|log| {
        log.state.home.config.load().internal.local_retention.is_some() && !log.state.is_stopped()
    });
    let report = |outcome: Result<()>| outcome.unwrap_or_else(|error| env.report(&error));

    let mut candidates = Vec::new();
    for (index, log) in tiered.iter().enumerate() {
        report(candidates_of(log, index).map(|found| candidates.extend(found)));
    }
    candidates.sort();
    let mut starts = BTreeMap::new();
    for Candidate { end, log, size, .. } in candidates {
        if shortfall > 0 {
            starts.insert(log, end);
            shortfall = shortfall.saturating_sub(size);
        }
    }
    if shortfall > 0 {
        tiered.iter().for_each(|log| report(log.retainer.roll_if_worthwhile()));
    }

    let evicted = Vec::from_iter(starts.keys().map(|&index| tiered[index].clone()));
    let begin = |(log, &start): (&Arc<OpenLog>, _)| log.retainer.begin_eviction(start);
    let begun = Vec::from_iter(evicted.iter().zip(starts.values()).map(begin));
    for (log, begun) in evicted.iter().zip(begun) {
        report(begun.and_then(|begun| log.retainer.finish_trim(begun)).map(drop));
    }
    cleaner.retain_routinely(evicted.clone());
    // The bucket has these, so they need not wait for `file.delete.delay.ms`.
    let is_evicted = |path: &std::path::PathBuf| {
        evicted.iter().any(|log| path.parent() == Some(&log.state.home.dir))
    };
    env.deletions.hasten(|paths| paths.first().is_some_and(is_evicted));
}

fn candidates_of(open: &OpenLog, log: usize) -> Result<Vec<Candidate>> {
    surveying(&open.state, |survey| {
        let evictable = survey.evictable()?.into_iter();
        Ok(evictable
            .map(|(newest, s)| Candidate { newest, end: s.end, log, size: s.size })
            .collect())
    })
}
