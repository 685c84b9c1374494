//! What a node makes sure of about the bucket before it serves.

use std::time::Duration;

use chiplog_bucket::Error;
use chiplog_cluster::{Bucket, Metadata};
use tokio::time::{sleep, timeout};

use super::{FIRST_PAUSE, Tiering};

/// A bucket that the cluster already uses delays the start by no more than this.
const PATIENCE: Duration = Duration::from_secs(2);
/// Nodes that start together get in each other's way with their first claims.
const CLAIM_ATTEMPTS: usize = 20;

/// Fails if the node could not serve the cluster's history, or if a new bucket cannot be used.
pub(crate) async fn check_at_start(
    tiering: Option<&Tiering>,
    metadata: &Metadata,
) -> Result<(), Error> {
    let given = tiering.map(|tiering| &tiering.registry.url);
    if let Some(needed) = metadata.bucket.as_ref().map(|bucket| &bucket.url)
        && metadata.has_history()
        && given != Some(needed)
    {
        return Err(Error::Settings(format!(
            "this cluster keeps history in {needed}, which may be its only copy; give --bucket {needed}"
        )));
    }
    let Some(tiering @ Tiering { registry, .. }) = tiering else {
        if let Some(Bucket { url, is_drill: false, .. }) = &metadata.bucket {
            tracing::warn!("no restore points are made, because this node lacks --bucket {url}");
        }
        return Ok(());
    };
    let claims = tiering.claims();
    if metadata.is_drill_on(&registry.url) {
        tracing::warn!("this is a drill: it reads {}, and never writes there", registry.url);
        return Ok(());
    } else if metadata.ownership_of(&registry.url).verified() > 0 {
        return match timeout(PATIENCE, claims.check(registry)).await {
            Ok(Err(refusal @ Error::NotOurs(_))) => Err(refusal),
            // The renewal of the claim reports anything else.
            _ => Ok(()),
        };
    }
    claims.check(registry).await?;
    claims.probe().await?;
    // Topics are then tiered from the first request on.
    for _ in 0..CLAIM_ATTEMPTS {
        let metadata = registry.member.applied_metadata();
        if metadata.uses_bucket() || !metadata.all_nodes_name(&registry.url) {
            break;
        }
        match claims.renew(registry).await {
            Err(Error::Unrecorded(_)) => sleep(FIRST_PAUSE.mul_f64(fastrand::f64())).await,
            renewed => renewed.map(drop)?,
        }
    }
    Ok(())
}
