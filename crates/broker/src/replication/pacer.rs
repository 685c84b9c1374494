//! How fast a leader sends to a follower's replicas that are outside the ISR. It has no clock.
//!
//! Leaders enforce both of Kafka's throttles. The leaders that copy to one follower take equal shares
//! of its rate. Apart from that, copying gives way while producers write to this node: only a little
//! is on its way at a time, so that no queue builds up in front of their records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::ThrottleSide::{Follower, Leader};
use chiplog_cluster::{Metadata, NodeId, PartitionId};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::limits::Allowance;
use crate::meters::BrokerMeters;

/// The most in one delivery, beyond its first batch.
pub(super) const DELIVERY_BYTES: usize = 1 << 20;
/// So much may be on its way to a follower while producers write, beyond the credit for their writes.
const WINDOW: usize = 256 << 10;
/// Producers count as writing for this long after a write.
const LIVE: Duration = Duration::from_secs(1);
/// A delivery no longer counts as on its way after this long, since the follower may never ask for more.
const ANSWER_TIME: Duration = Duration::from_millis(200);
/// A throttled delivery has what its rate allows in this time, and as much can be saved up.
const STEP: Duration = Duration::from_millis(100);
/// How often the leaders that share a follower's rate are counted.
const RECOUNT: Duration = Duration::from_secs(1);

/// What all copies from this node share.
pub(crate) struct CopyLimits {
    node: NodeId,
    meters: Arc<BrokerMeters>,
    outbound: Mutex<Allowance>,
    /// For each follower, which has a connection for each of its disks.
    inbound: Mutex<BTreeMap<NodeId, Arc<Mutex<Allowance>>>>,
}

/// For one connection.
pub(super) struct CopyPacer {
    shared: Arc<CopyLimits>,
    follower: NodeId,
    inbound: Arc<Mutex<Allowance>>,
    /// How many leaders share the follower's rate, and when they were counted.
    sources: Option<(usize, Instant)>,
    /// The bytes that producers have sent to this node, and when that last changed.
    produced: (u64, Option<Instant>),
    /// A copy may send twice what producers write outside its window, so that it catches up.
    credit: usize,
    grants: BTreeMap<PartitionId, Grant>,
}

/// A delivery that is being read, or is on its way.
struct Grant {
    /// What counts against the window.
    bytes: usize,
    since: Instant,
    /// Whether it was charged to the leader's rate, and to the follower's.
    is_throttled: [bool; 2],
}

impl CopyLimits {
    pub fn new(node: NodeId, meters: Arc<BrokerMeters>) -> Self {
        let outbound = Allowance::new(0.0, STEP, Instant::now()).into();
        Self { node, meters, outbound, inbound: Mutex::default() }
    }
}

impl CopyPacer {
    pub fn new(shared: Arc<CopyLimits>, follower: NodeId, now: Instant) -> Self {
        let fresh = || Arc::new(Allowance::new(0.0, STEP, now).into());
        let inbound = shared.inbound.lock().entry(follower).or_insert_with(fresh).clone();
        let produced = shared.meters.produced_bytes.get();
        let (sources, credit, grants) = Default::default();
        Self { shared, follower, inbound, sources, produced: (produced, None), credit, grants }
    }

    /// The most bytes for the next delivery of a partition, or when to ask again. A throttle may
    /// change before that. Follow it with [`settle`](Self::settle).
    pub fn grant(
        &mut self,
        metadata: &Metadata,
        id: PartitionId,
        now: Instant,
    ) -> Result<usize, Instant> {
        let mut bytes = self.room_in_window(now)?;
        let shared = self.shared.clone();
        let share = metadata.throttle_of(Follower, self.follower, id);
        let share = share.map(|rate| rate as f64 / self.count_sources(metadata, now) as f64);
        let rates = [metadata.throttle_of(Leader, shared.node, id).map(|rate| rate as f64), share];
        let (mut outbound, mut inbound) = (shared.outbound.lock(), self.inbound.lock());
        for (allowance, rate) in [&mut *outbound, &mut *inbound].into_iter().zip(rates) {
            let Some(rate) = rate else { continue };
            allowance.set_rate(rate, now);
            match allowance.spend(0.0, now) {
                Duration::ZERO => bytes = bytes.min((rate * STEP.as_secs_f64()) as usize).max(1),
                wait => return Err(now + wait.min(RECOUNT)),
            }
        }
        drop((outbound, inbound));
        let is_throttled = rates.map(|rate| rate.is_some());
        self.spend(is_throttled, bytes as f64, now);
        self.grants.insert(id, Grant { bytes, since: now, is_throttled });
        Ok(bytes)
    }

    /// The delivery for which `granted` bytes were allowed has `sent` so many.
    pub fn settle(&mut self, id: PartitionId, granted: usize, sent: usize, now: Instant) {
        self.shared.meters.copied_bytes.add(sent as u64);
        let Some(Grant { is_throttled, .. }) = self.grants.remove(&id) else { return };
        self.spend(is_throttled, sent as f64 - granted as f64, now);
        let bytes = sent.saturating_sub(self.credit);
        self.credit = self.credit.saturating_sub(sent);
        if bytes > 0 && self.is_live(now) {
            self.grants.insert(id, Grant { bytes, since: now, is_throttled: [false; 2] });
        }
    }

    /// The follower has stored the last delivery. Returns whether that makes room.
    pub fn record_fetch(&mut self, id: PartitionId) -> bool {
        self.grants.remove(&id).is_some()
    }

    fn room_in_window(&mut self, now: Instant) -> Result<usize, Instant> {
        let produced = self.shared.meters.produced_bytes.get();
        if produced != self.produced.0 {
            let earned = 2 * (produced - self.produced.0) as usize;
            self.credit = self.credit.saturating_add(earned).min(8 * DELIVERY_BYTES);
            self.produced = (produced, Some(now));
        }
        if !self.is_live(now) {
            return Ok(DELIVERY_BYTES);
        }
        let is_recent = |grant: &Grant| now < grant.since + ANSWER_TIME;
        self.grants.retain(|_, grant| is_recent(grant) || grant.is_throttled.contains(&true));
        let on_its_way = self.grants.values().filter(|grant| is_recent(grant));
        let taken: usize = on_its_way.map(|grant| grant.bytes).sum();
        match (WINDOW + self.credit).saturating_sub(taken) {
            room if room < WINDOW / 4 => Err(now + ANSWER_TIME / 4),
            room => Ok(room.min(DELIVERY_BYTES)),
        }
    }

    fn is_live(&self, now: Instant) -> bool {
        self.produced.1.is_some_and(|last| now < last + LIVE)
    }

    fn count_sources(&mut self, metadata: &Metadata, now: Instant) -> usize {
        self.sources.take_if(|(_, counted)| now >= *counted + RECOUNT);
        let count = || (metadata.throttled_sources(self.follower).max(1), now);
        self.sources.get_or_insert_with(count).0
    }

    fn spend(&mut self, [by_leader, by_follower]: [bool; 2], bytes: f64, now: Instant) {
        if by_leader {
            self.shared.outbound.lock().spend(bytes, now);
        }
        if by_follower {
            self.inbound.lock().spend(bytes, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use chiplog_log::internal::Id;
    use serde_json::{Value, json};

    use super::*;

    const TOPIC: Id = Id([2; 16]);
    const MIB: usize = 1 << 20;

    /// Nodes 1 and 2 each lead one partition, which node 3 copies.
    fn cluster(configs: Value, rates: Value) -> Metadata {
        let mut metadata = json!(Metadata::default());
        for id in ["1", "2", "3"] {
            metadata["nodes"][id] = json!(chiplog_cluster::Node::default());
            metadata["nodes"][id]["standing"] = json!("Live");
        }
        let partition = |leader| json!({"replicas": [leader, 3], "leader": leader, "epoch": 0, "version": 0, "in_sync": [leader], "shared": true});
        metadata["topics"][TOPIC.to_string()] = json!({"name": "t", "id": TOPIC, "configs": configs, "weakest": "Synced", "partitions": [partition(1), partition(2)]});
        metadata["dynamic"] = json!(chiplog_cluster::DynamicConfigs::default());
        metadata["dynamic"]["brokers"] = rates;
        serde_json::from_value(metadata).unwrap()
    }

    /// The bytes that node 1 copies in ten seconds, if a delivery takes 10 ms, and producers write
    /// so many bytes in that time.
    fn copied(metadata: &Metadata, written: u64) -> usize {
        let (meters, start) = (Arc::new(BrokerMeters::new()), Instant::now());
        let limits = Arc::new(CopyLimits::new(NodeId(1), meters.clone()));
        let (mut pacer, id) =
            (CopyPacer::new(limits, NodeId(3), start), PartitionId { topic: TOPIC, index: 0 });
        for now in (0..1000).map(|turn| start + Duration::from_millis(10 * turn)) {
            meters.produced_bytes.add(written);
            pacer.record_fetch(id);
            if let Ok(bytes) = pacer.grant(metadata, id, now) {
                pacer.settle(id, bytes, bytes, now);
            }
        }
        meters.copied_bytes.get() as usize
    }

    #[test]
    fn a_throttle_needs_a_rate_and_a_listed_replica_and_leaders_share_a_followers_rate() {
        let rate = MIB.to_string();
        let rates = json!({"1": {Leader.rate_config(): rate}, "3": {Follower.rate_config(): rate}});
        for (configs, mib) in [
            (json!({}), 1000),
            (json!({Leader.replicas_config(): "1:1,0:2", Follower.replicas_config(): "1:3"}), 1000),
            (json!({Leader.replicas_config(): "0:1"}), 10),
            (json!({Follower.replicas_config(): "0:3"}), 10),
            (json!({Follower.replicas_config(): "*"}), 5),
        ] {
            let bytes = copied(&cluster(configs.clone(), rates.clone()), 0);
            assert!(bytes.abs_diff(mib * MIB) < MIB / 4, "{configs}: {bytes}");
        }
        assert_eq!(
            copied(&cluster(json!({Leader.replicas_config(): "*"}), json!({})), 0),
            1000 * MIB
        );
    }

    #[test]
    fn a_copy_gives_way_to_producers_and_still_outruns_them() {
        let metadata = cluster(json!({}), json!({}));
        assert_eq!(copied(&metadata, 100), 1000 * (WINDOW + 200));
        assert_eq!(copied(&metadata, 600_000), 1000 * DELIVERY_BYTES);
    }
}
