//! Having one node of the cluster sweep the bucket.

use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::{Error, Sweeper, Swept};
use tokio::time::sleep;

use super::{FIRST_PAUSE, Tiering, Work};

/// A node that restarts often must still sweep.
const FIRST_SWEEP: Duration = Duration::from_mins(10);
/// A sweep begins with a claim, and another node's claim may get in its way.
const ATTEMPTS: usize = 3;

pub(super) async fn run(tiering: Arc<Tiering>) {
    let interval = tiering.settings.bucket.sweep_interval;
    sleep(interval.min(FIRST_SWEEP)).await;
    loop {
        tiering.await_ownership().await;
        for _ in 0..ATTEMPTS {
            let failure = match sweep_if_first_node(&tiering).await {
                Err(Error::Unrecorded(_)) => {
                    sleep(FIRST_PAUSE).await;
                    continue;
                }
                Err(error) => Some(error),
                Ok(swept) => swept.failures.into_iter().next(),
            };
            tiering.report(Work::Sweep, failure.as_ref());
            break;
        }
        sleep(interval).await;
    }
}

async fn sweep_if_first_node(tiering: &Tiering) -> Result<Swept, Error> {
    let metadata = tiering.topics().metadata.clone();
    let is_first = metadata.nodes.unfenced().next() == Some(tiering.node.id);
    // There is no time while deletion by age waits.
    let Some((window, now)) =
        metadata.restore_window().zip(tiering.dirs.age_time()).filter(|_| is_first)
    else {
        return Ok(Swept::default());
    };
    let sweeper = Sweeper { catalog: &tiering.catalog, claims: &tiering.claims(), window };
    let swept = sweeper.sweep(&tiering.registry, now).await?;
    if swept.deleted > 0 {
        tracing::info!(
            "deleted {} objects that nothing names from {}",
            swept.deleted,
            tiering.registry.url
        );
    }
    Ok(swept)
}
