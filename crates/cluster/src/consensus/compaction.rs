//! When a node takes a snapshot, and how much of the log it keeps behind that.

use std::time::Duration;

use tokio::sync::watch;

use super::{Applied, LogStore, Raft};

/// A snapshot that has not been saved by then is asked for again.
const PATIENCE: Duration = Duration::from_secs(10);

/// Takes a snapshot whenever the log has grown by the size of one, so snapshots at most double the
/// cost of a change. As much of the log stays behind it, for nodes that are a little behind.
/// Small metadata counts as `least_growth` bytes.
pub(crate) async fn compact_log(
    raft: Raft,
    log: LogStore,
    mut applied: watch::Receiver<Applied>,
    least_growth: usize,
) {
    let (mut counted, mut growth) = (applied.borrow().index, 0);
    while applied.changed().await.is_ok() {
        let (index, allowed) = {
            let Applied { index, metadata } = &*applied.borrow_and_update();
            (*index, metadata.approximate_size().max(least_growth))
        };
        growth += log.size_of(std::mem::replace(&mut counted, index) + 1..=index);
        if growth > allowed && take_snapshot(&raft, index).await {
            growth = 0;
            if let Some(last) = log.last_beyond(allowed, index) {
                let _ = raft.trigger().purge_log(last).await;
            }
        }
    }
}

/// Returns whether there is one now that covers `index`.
async fn take_snapshot(raft: &Raft, index: u64) -> bool {
    let covers = |metrics: &openraft::RaftMetrics<_>| {
        metrics.snapshot.is_some_and(|last: super::LogId| last.index >= index)
    };
    raft.trigger().snapshot().await.is_ok()
        && raft.wait(Some(PATIENCE)).metrics(covers, "a snapshot is saved").await.is_ok()
}
