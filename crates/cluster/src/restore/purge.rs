//! Taking deleted topics out of the bucket at once.

use std::collections::BTreeSet;

use chiplog_bucket::{Catalog, Claims, EncodedPoint, Points, Registry, Result, purge_records};
use chiplog_log::internal::Id;
use futures_util::{StreamExt, stream};

use crate::Command;
use crate::points::StoredPoint;
use crate::tiering::ClusterRegistry;

/// Each is in memory meanwhile.
const POINTS_TOGETHER: usize = 8;

/// A restore point must have been made since the purge of these `topics` began, so that no later one
/// has them. If this is interrupted, each point has a topic whole or not at all.
pub async fn purge(
    registry: &ClusterRegistry,
    catalog: &Catalog,
    claims: &Claims,
    topics: BTreeSet<Id>,
) -> Result<()> {
    claims.check(registry).await?;
    let (points, ownership) = (Points(catalog.objects()), registry.ownership().await?);
    // A delta would bring back a topic if it lost the deletion before its full point lost the topic.
    let oldest_first = stream::iter(points.list().await?.points);
    let mut reads =
        oldest_first.map(|id| async move { (id, points.read(id).await) }).buffered(POINTS_TOGETHER);
    while let Some((id, read)) = reads.next().await {
        let stored = match read {
            Err(loss) if loss.is_loss() => None,
            read => read?.decode::<StoredPoint>(),
        };
        let Some(mut stored) = stored else { continue };
        if stored.forget(&topics) {
            points.write(id, EncodedPoint::of(&stored), &ownership).await?;
        }
    }
    purge_records(catalog, &topics).await?;
    registry.submit(Command::FinishPurge(topics)).await
}
