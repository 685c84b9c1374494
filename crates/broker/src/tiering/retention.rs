//! Moving the log start offsets of the tiered partitions that this node leads.

use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::{RemoteReader, Result, RetentionLimits};
use chiplog_cluster::PartitionId;
use chiplog_log::internal::{Limits, PartitionLog};
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use super::{Led, Tiering, Work};
use crate::api_error::is_already_logged;
use crate::disk::on_spare_thread;

/// The first pass begins no later than the engine's does.
const FIRST_PASS: Duration = Duration::from_secs(30);
/// So many partitions are judged at once, and share their entries in the consensus.
const TOGETHER: usize = 32;

pub(super) async fn run(tiering: Arc<Tiering>) {
    tokio::join!(expire_regularly(&tiering), follow_log_starts(&tiering));
}

async fn expire_regularly(tiering: &Arc<Tiering>) {
    let interval = tiering.settings.retention_interval;
    sleep(interval.min(FIRST_PASS)).await;
    loop {
        tiering.await_ownership().await;
        let topics = tiering.topics();
        let tiered = topics.metadata.partitions().filter(|(.., placed)| placed.remote.is_some());
        let led =
            Vec::from_iter(tiered.filter_map(|(id, ..)| Led::find(tiering.node.id, &topics, id)));
        let outcomes = stream::iter(led.clone()).map(|led| expire(tiering.clone(), led));
        let outcomes: Vec<_> = outcomes.buffer_unordered(TOGETHER).collect().await;
        tiering.report(Work::Retention, outcomes.iter().find_map(|outcome| outcome.as_ref().err()));
        trim_local_logs(led).await;
        sleep(interval).await;
    }
}

/// Takes the spans out of the history that `retention.ms` and `retention.bytes` no longer keep.
async fn expire(tiering: Arc<Tiering>, led: Led) -> Result<()> {
    let (log, remote) = (led.replica.log().clone(), led.replica.remote_log());
    let Limits { age, bytes } = Limits::of_retention(&log.config());
    let is_judged = (age.is_some() || bytes.is_some())
        && !led.replica.lacks_history()
        && remote.head().is_some_and(|head| head.is_continued_by(&log));
    let Some(reader) =
        RemoteReader::new(&tiering.catalog, led.id.into(), &remote).filter(|_| is_judged)
    else {
        return Ok(());
    };
    let (end, age) = (reader.end(), age.zip(log.age_time()));
    let local_bytes = on_spare_thread(move || log.backlog_from(end)).await?.bytes;
    let start = reader.start_after_retention(RetentionLimits { age, bytes, local_bytes }).await?;
    if start > led.replica.log_start() {
        tiering.registry.record(led.id, led.epoch, remote.trim(led.replica.log(), start)).await?;
    }
    Ok(())
}

async fn follow_log_starts(tiering: &Tiering) {
    let mut feed = tiering.metadata.feed();
    loop {
        feed.changed().await;
        let changed: Vec<PartitionId> = feed.advance();
        let led = changed.into_iter().filter_map(|id| Led::find(tiering.node.id, &feed.topics, id));
        trim_local_logs(led.collect()).await;
    }
}

/// Deletes what these leaders still have before their log start offsets. Their followers do as they do.
async fn trim_local_logs(led: Vec<Led>) {
    let trim = |Led { replica, .. }: Led| {
        let ends = replica.log().ends();
        let start = replica.log_start().min(ends.high_watermark);
        (start > ends.start).then(|| (replica.log().clone(), start))
    };
    let trims = Vec::from_iter(led.into_iter().filter_map(trim));
    if trims.is_empty() {
        return;
    }
    let outcomes = on_spare_thread(move || PartitionLog::trim_together(&trims)).await;
    for error in outcomes.into_iter().filter_map(|outcome| outcome.err()) {
        if !is_already_logged(&error) {
            tracing::warn!("cannot delete the records before a log start offset: {error}");
        }
    }
}
