//! Letting a node's replicas delete what the bucket has.
//!
//! A span is *covered* once the cluster has verified a claim that it made after this node learnt of
//! the span. From then on, no copy of the cluster that lacks the span can sweep it. And a node that
//! was rolled back gets no span covered, so it keeps all that it has.

use std::collections::BTreeMap;
use std::sync::Arc;

use chiplog_bucket::{Ownership, RemoteLog};

use super::ClusterRegistry;
use crate::{PartitionId, Replica};

/// The histories that wait to be covered.
pub struct Coverage {
    /// Each with the serial of the latest claim when it was seen.
    uncovered: BTreeMap<PartitionId, (u64, RemoteLog)>,
    /// The serial of the verified claim that was last acted on. At first, of the latest claim.
    verified: u64,
}

impl Coverage {
    /// For a node that has just started.
    pub fn new(ClusterRegistry { url, member }: &ClusterRegistry) -> Self {
        let verified = member.applied_metadata().ownership_of(url).serial();
        Self { uncovered: BTreeMap::new(), verified }
    }

    /// Whether a new claim would let a replica delete more.
    pub fn wants_claim(&self) -> bool {
        !self.uncovered.is_empty()
    }

    /// Acts on one version of the metadata, in which `find` gives each partition's replica on this
    /// node and its history. Returns whether a new claim was verified.
    pub fn follow<'a>(
        &mut self,
        ownership: &Ownership,
        mut changed: Vec<PartitionId>,
        find: impl Fn(PartitionId) -> Option<(&'a Arc<Replica>, RemoteLog)>,
    ) -> bool {
        let is_verified = ownership.verified() > self.verified;
        if is_verified {
            self.verified = ownership.verified();
            let covered =
                self.uncovered.extract_if(.., |_, (seen, _)| *seen < ownership.verified());
            for (id, (_, remote)) in covered {
                find(id).inspect(|(replica, _)| replica.allow_eviction(&remote));
                changed.push(id);
            }
        }
        for id in changed {
            match find(id) {
                Some((replica, remote))
                    if remote.head().is_some_and(|head| head.end() > replica.log().uploaded()) =>
                {
                    // A later version takes the place of one that no claim is on its way for.
                    let seen = (ownership.serial(), remote);
                    let known = self.uncovered.entry(id).or_insert(seen);
                    *known = if known.0 == seen.0 { seen } else { *known };
                }
                _ => _ = self.uncovered.remove(&id),
            }
        }
        is_verified
    }
}
