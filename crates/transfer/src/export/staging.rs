//! Translating every log into a store in a subdirectory of Kafka's, where the engine derives its
//! indexes and producer state. Only when all are there do they take their places.

use std::path::{Path, PathBuf};

use chiplog_coordinator::SHARE_STATES;
use chiplog_log::Offset;
use chiplog_log::internal::{BrokerStore, PartitionLog};
use chiplog_record::Batch;

use super::shares::KafkasShareStates;
use super::{ExportedLog, Translation};
use crate::configs::{filling_config, filling_options};
use crate::history::{Histories, for_each_batch};
use crate::{Result, empty_out};

/// Kafka refuses to start beside an unknown subdirectory, so it cannot start on an unfinished export.
const STAGING: &str = "chiplog.export";
const APPENDED_TOGETHER: usize = 1 << 20;

/// Returns the store's directory. `progress` is told how many bytes have been read.
pub(super) fn stage(
    logs: &[ExportedLog<'_>],
    histories: Option<&dyn Histories>,
    into: &Path,
    translation: &Translation,
    progress: &dyn Fn(u64),
) -> Result<PathBuf> {
    let (staging, mut done) = (into.join(STAGING), 0);
    let mut count = |bytes| {
        done += bytes;
        progress(done);
    };
    // An earlier export may have placed some logs, and then the directory must stay.
    let is_new = !staging.exists();
    let shares = KafkasShareStates::read(logs, translation)?;
    let staged = open_staging(&staging).and_then(|store| {
        for exported @ ExportedLog { name, configs, .. } in logs {
            let log = store.open_log(name, translation.topic_id(name), filling_config(configs)?)?;
            match name.topic() {
                SHARE_STATES => shares.fill(&log)?,
                _ => fill(&log, histories, exported, translation, &mut count)?,
            }
        }
        Ok(store.close()?)
    });
    if staged.is_err() && is_new {
        let _ = std::fs::remove_dir_all(&staging);
    }
    staged.map(|()| staging)
}

fn open_staging(staging: &Path) -> Result<BrokerStore> {
    empty_out(staging, |_| false)?;
    Ok(BrokerStore::open_with(staging, filling_options())?)
}

/// Appends our history and our log to `log`, which is empty, as a follower would.
fn fill(
    log: &PartitionLog,
    histories: Option<&dyn Histories>,
    &ExportedLog { source, id, placed, .. }: &ExportedLog<'_>,
    translation: &Translation,
    count: &mut dyn FnMut(u64),
) -> Result<()> {
    let listing = source.map(|(_, own)| own);
    let local_start = listing.map(|own| own.start);
    let start = placed.remote_log().start_of_history().or(local_start).unwrap_or_default();
    let (name, mut bytes, mut next) = (log.name(), Vec::new(), None);
    let mut add = |batch: Batch<'_>| {
        count(batch.header.size as u64);
        if batch.header.last_offset < next.unwrap_or(start) {
            return Ok(());
        } else if next.replace(batch.header.next_offset()).is_none() {
            log.skip_to(start.min(batch.header.base_offset))?;
        }
        translation.write(name, batch, &mut bytes)?;
        if bytes.len() >= APPENDED_TOGETHER {
            log.append_replicated(&std::mem::take(&mut bytes)).map(drop)?;
        }
        Ok(())
    };
    log.set_alone(true);
    if let Some(histories) = histories.filter(|_| placed.has_history()) {
        // A log that was lost starts at 0 again.
        let is_whole = listing.filter(|own| own.flushed > Offset(0));
        for_each_batch(
            histories,
            id,
            start..is_whole.map_or(Offset(u64::MAX), |own| own.start),
            &mut add,
        )?;
    }
    if let Some((dir, own)) = source {
        let mut reading = dir.read(name, own);
        while let Some(batch) = reading.advance()? {
            add(batch)?;
        }
    }
    if next.is_none() {
        log.skip_to(start)?;
    }
    log.append_replicated(&bytes).map(drop)?;
    // A replica's last segment can be empty, and begin after a gap.
    let gap = log.ends().end..listing.map_or(start, |own| own.flushed);
    if !gap.is_empty() {
        let epoch = log.epoch_at(gap.start);
        log.append_replicated(&chiplog_record::filler(gap, epoch)).map(drop)?;
    }
    log.sync().wait()?;
    Ok(log.trim(start).map(drop)?)
}
