//! The restore point that a node waits for before it shuts down.

use std::time::Duration;

use chiplog_bucket::{Action, Sizes};
use tokio::time::timeout;

use super::points::{Made, RestorePoints};

/// How long a stop waits for its point, and how long if the bucket is known to fail.
const PATIENCE: [Duration; 2] = [Duration::from_secs(25), Duration::from_secs(2)];

/// A single broker must have closed its clients' connections. A node of a cluster still serves.
pub(crate) async fn make_point_for_stop(points: &RestorePoints) {
    if points.status().is_none() || !points.node.holds_lease() {
        return;
    }
    let patience = PATIENCE[usize::from(points.tiering.trouble().is_some())];
    let made = timeout(patience, keep_asking(points, patience)).await;
    if let Err(reason) = made.unwrap_or_else(|_| Err("it takes too long".into())) {
        tracing::warn!("this node stops without a last restore point: {reason}");
    }
}

async fn keep_asking(points: &RestorePoints, patience: Duration) -> Made {
    let member = &points.tiering.registry.member;
    let uploaded = || points.tiering.catalog.objects().meters(Action::Write).bytes.get();
    loop {
        let is_last = member.applied_metadata().nodes.0.len() == 1
            || member.announce_stop().await.map_err(|error| error.to_string())?;
        let (maker, before) = (points.maker(), uploaded());
        let made = points.ask_maker(is_last, patience).await;
        let is_worth_another = match &made {
            // The cluster's last point needs this node's partitions too.
            _ if !is_last && member.applied_metadata().nodes.is_cluster_stopping() => true,
            // The uploads of a partition that was too far behind are catching up.
            Ok(point) => {
                point.is_some_and(|point| point.is_partial)
                    && uploaded() >= before + Sizes::default().span as u64
            }
            Err(_) => points.maker() != maker,
        };
        if !is_worth_another {
            return made;
        }
    }
}
