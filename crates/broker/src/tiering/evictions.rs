//! Renewing the cluster's claim, so that this node's replicas may delete what the bucket has.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::{Error, Result};
use chiplog_cluster::PartitionId;
use chiplog_cluster::tiering::Coverage;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::{FIRST_PAUSE, Tiering, Work};
use crate::metadata::Topics;

/// While spans wait to be covered, the disk is looked at so often.
const LOOK: Duration = Duration::from_millis(100);

struct Evictions {
    tiering: Arc<Tiering>,
    coverage: Coverage,
    /// When the claim is renewed for the uncovered spans, unless another node is quicker.
    due: Option<Instant>,
    /// No renewal begins before this.
    earliest: Instant,
    pause: Duration,
    has_probed: bool,
    /// Whether the cluster has verified a claim since this node's start.
    is_verified: bool,
    /// Whether this node has found the claims itself. Its URL may lead elsewhere than the others'.
    has_found_claims: bool,
}

pub(super) async fn run(tiering: Arc<Tiering>) {
    let (mut feed, mut renewal) = (tiering.metadata.feed(), JoinSet::new());
    let (coverage, earliest) = (Coverage::new(&tiering.registry), Instant::now());
    let (due, pause, has_probed, is_verified, has_found_claims) = Default::default();
    let mut evictions = Evictions {
        tiering,
        coverage,
        due,
        earliest,
        pause,
        has_probed,
        is_verified,
        has_found_claims,
    };
    loop {
        let changed = feed.advance();
        evictions.follow(&feed.topics, changed);
        let is_owner = evictions.is_verified && evictions.has_found_claims;
        evictions.tiering.is_owner.send_if_modified(|was| mem::replace(was, is_owner) != is_owner);
        let is_wanted = evictions.wants_renewal(&feed.topics);
        if is_wanted && renewal.is_empty() && evictions.is_renewal_due() {
            renewal.spawn(renew(evictions.tiering.clone(), !evictions.has_probed));
        }
        tokio::select! {
            () = feed.changed() => {}
            () = evictions.tiering.doubted.notified() => evictions.has_found_claims = false,
            Some(Ok(renewed)) = renewal.join_next() => evictions.finish_renewal(renewed),
            () = sleep_until(evictions.earliest.max(Instant::now() + LOOK)), if is_wanted => {}
        }
    }
}

async fn renew(tiering: Arc<Tiering>, is_first: bool) -> Result<()> {
    let claims = tiering.claims();
    claims.renew(&tiering.registry).await?;
    if is_first { claims.probe().await } else { Ok(()) }
}

impl Evictions {
    fn follow(&mut self, topics: &Topics, changed: Vec<PartitionId>) {
        let ownership = topics.metadata.ownership_of(&self.tiering.registry.url);
        let find = |id| topics.replica(id).zip(Some(topics.metadata.partition(id)?.1.remote_log()));
        if self.coverage.follow(&ownership, changed, find) {
            (self.due, self.is_verified) = (None, true);
        }
        if self.coverage.wants_claim() {
            // The nodes of a cluster spread out, because one renewal serves them all.
            let wait =
                self.tiering.settings.bucket.upload_interval.mul_f64(0.5 + fastrand::f64() / 2.0);
            self.due.get_or_insert(Instant::now() + wait);
        }
    }

    fn wants_renewal(&self, topics: &Topics) -> bool {
        let metadata = &topics.metadata;
        (metadata.uses_bucket() || metadata.all_nodes_name(&self.tiering.registry.url))
            && (self.is_unproven() || self.coverage.wants_claim())
    }

    fn is_unproven(&self) -> bool {
        let has_failed = self.tiering.failures.lock()[Work::Claim as usize].is_some();
        has_failed || !self.has_probed || !*self.tiering.is_owner.borrow()
    }

    fn is_renewal_due(&self) -> bool {
        let now = Instant::now();
        now >= self.earliest
            && (self.is_unproven()
                || self.due.is_some_and(|due| due <= now)
                || self.tiering.dirs.is_any_low())
    }

    fn finish_renewal(&mut self, renewed: Result<()>) {
        self.has_probed |= renewed.is_ok();
        self.has_found_claims |= renewed.is_ok();
        self.pause =
            if renewed.is_ok() { Duration::ZERO } else { self.tiering.longer_pause(self.pause) };
        self.earliest = Instant::now() + self.pause.mul_f64(0.5 + fastrand::f64() / 2.0).max(LOOK);
        match renewed {
            // Another node was quicker, or there is no controller, which is reported elsewhere.
            Err(Error::Unrecorded(_)) => self.pause = self.pause.min(4 * FIRST_PAUSE),
            Err(refusal @ (Error::NotOurs(_) | Error::Superseded(_) | Error::Vanished(_))) => {
                self.has_found_claims = false;
                self.tiering.report(Work::Claim, Some(&refusal));
            }
            renewed => self.tiering.report(Work::Claim, renewed.err().as_ref()),
        }
    }
}
