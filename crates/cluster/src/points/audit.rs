//! Finding the partitions whose copies in the newest restore point have lost objects.

use std::collections::BTreeMap;
use std::sync::Arc;

use chiplog_bucket::{Catalog, Error, Registry, Result};

use super::state::PointState;
use crate::PartitionId;
use crate::tiering::ClusterRegistry;

/// Returns one lost object for each. A [`PointMaker`](super::PointMaker) should copy them afresh.
pub async fn audit(
    registry: &ClusterRegistry,
    catalog: &Arc<Catalog>,
) -> Result<BTreeMap<PartitionId, Error>> {
    let Some(point) = registry.ownership().await?.newest_point() else {
        return Ok(BTreeMap::new());
    };
    let losses = async {
        let state = PointState::load(catalog.objects(), point).await?;
        state.losses(catalog, &Vec::from_iter(state.copies.keys().copied())).await
    };
    let (losses, present) = (losses.await, registry.current().await?.metadata);
    // A sweep or a purge may have deleted objects meanwhile.
    if Some(point) < present.ownership_of(&registry.url).oldest_point() {
        return Ok(BTreeMap::new());
    }
    Ok(losses?.into_iter().filter(|&(id, _)| present.partition(id).is_some()).collect())
}
