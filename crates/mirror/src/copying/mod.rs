//! Fetching the partitions of one mirror that this node leads.
//!
//! Each partition has a `PartitionCopy` on the `Board`, for as long as its leader epoch lasts. A
//! *lane* fetches those that have the same leader at the source, and the same disk here.

mod lane;
mod pace;
mod partition;
mod session;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Mirror, MirrorChange, MirrorStage, PartitionId};
use chiplog_log::internal::meters::Counter;
use chiplog_wire::Code;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::lane::{Assigned, Lane};
use self::pace::Pace;
use self::partition::PartitionCopy;
use crate::error::Result;
use crate::host::{Host, Led};
use crate::messages::{NodeReport, PartitionReport, PartitionStatus};
use crate::source::{Listing, Source};

/// How often the source is asked for its leaders, if no fetch has failed.
const LISTING_AGE: Duration = Duration::from_secs(2);
/// The least time between two looks at the metadata, on either side.
const PAUSE: Duration = Duration::from_millis(50);
/// How often log start offsets are followed.
const UPKEEP: Duration = Duration::from_secs(1);

/// What this node knows of one mirror.
#[derive(Default)]
pub(crate) struct Board {
    copies: Mutex<BTreeMap<PartitionId, Arc<PartitionCopy>>>,
    /// Why the work for the whole mirror has last failed, if this node does that work.
    pub trouble: Mutex<Option<String>>,
    pub fetched_bytes: Counter,
    pace: Pace,
    /// A fetch has found that a leader at the source may have changed.
    doubted: Notify,
}

/// A broker's address at the source, and a disk here.
type LaneKey = (String, Option<usize>);

impl Board {
    /// Of the partitions that this node has `led` just now.
    pub fn report(&self, led: &[Led]) -> NodeReport {
        let copies = self.copies.lock().clone();
        let report = |led: &Led| {
            let (id, log) = (led.replica.id(), led.replica.log());
            let ends = log.ends();
            let mut status =
                PartitionStatus { copied: Some(ends.high_watermark.0), ..Default::default() };
            if ends.last_stable < ends.end {
                let open = log.producers().into_iter().filter(|it| it.transaction_start.is_some());
                status.open_transactions = open.count();
            }
            copies.get(&id).inspect(|copy| copy.describe(&mut status));
            PartitionReport { id, leader_epoch: led.epoch.0, end: ends.end.0, status }
        };
        NodeReport {
            partitions: led.iter().map(report).collect(),
            trouble: self.trouble.lock().clone(),
        }
    }

    /// Keeps the copies whose leader epochs go on. Returns those that are to be fetched.
    fn follow(&self, led: Vec<Led>) -> Vec<(Led, Arc<PartitionCopy>)> {
        let mut copies = self.copies.lock();
        let mut before = std::mem::take(&mut *copies);
        let renew = |led: Led| {
            let copy = PartitionCopy::succeeding(before.remove(&led.replica.id()), &led);
            copies.insert(led.replica.id(), copy.clone());
            (led, copy)
        };
        let is_due = |(led, _): &(Led, _)| {
            led.stage() == Some(MirrorStage::Copying) && led.stopped().is_none()
        };
        led.into_iter().map(renew).filter(is_due).collect()
    }
}

/// Runs until it is dropped.
pub(crate) async fn run(host: &Arc<dyn Host>, name: &str, mirror: &Mirror, board: &Arc<Board>) {
    tokio::join!(assign_lanes(host, name, mirror, board), keep_up(host, name, board));
}

async fn assign_lanes(host: &Arc<dyn Host>, name: &str, mirror: &Mirror, board: &Arc<Board>) {
    let (mut changes, mut source, mut tasks) = (host.changes(), None, JoinSet::new());
    let mut lanes = BTreeMap::<LaneKey, watch::Sender<Vec<Assigned>>>::new();
    loop {
        changes.mark_unchanged();
        let due = board.follow(host.led(name));
        let all: usize = host.metadata().mirrored_by(name).map(|(it, _)| it.partitions.len()).sum();
        board
            .pace
            .set(mirror.plan.rate.map(|rate| rate as f64 * due.len() as f64 / all.max(1) as f64));
        match route(&mut source, mirror, &due).await {
            // The lanes go on as they are, because only one broker may be at fault.
            Err(error) => due.iter().for_each(|(_, copy)| copy.note_unreachable(&error)),
            Ok(routes) => {
                lanes.retain(|key, _| routes.contains_key(key));
                for ((key, assigned), source) in routes.into_iter().zip(source.iter().cycle()) {
                    let begin = |(address, _): &LaneKey| {
                        let sender = watch::Sender::default();
                        let (address, security) = (address.clone(), source.security());
                        let lane =
                            Lane { address, security, host: host.clone(), board: board.clone() };
                        tasks.spawn(lane.run(sender.subscribe()));
                        sender
                    };
                    lanes.entry(key).or_insert_with_key(begin).send_replace(assigned);
                }
            }
        }
        while tasks.try_join_next().is_some() {}
        sleep(PAUSE).await;
        tokio::select! {
            _ = changes.changed() => {}
            () = board.doubted.notified() => sleep(PAUSE).await,
            () = sleep(LISTING_AGE) => {}
        }
    }
}

async fn route(
    source: &mut Option<Source>,
    mirror: &Mirror,
    due: &[(Led, Arc<PartitionCopy>)],
) -> Result<BTreeMap<LaneKey, Vec<Assigned>>> {
    let mut routes = BTreeMap::<_, Vec<_>>::new();
    if due.is_empty() {
        return Ok(routes);
    }
    let source = Source::reuse(source, mirror).await?;
    let names = BTreeSet::from_iter(due.iter().map(|(led, _)| led.topic.name.clone()));
    let listing = source.topics(Some(&names)).await?;
    for (led, copy) in due {
        let Some((broker, source_epoch)) = find_leader(led, copy, &listing) else { continue };
        let Some(address) = source.address_of(broker) else { continue };
        let assigned = Assigned { copy: copy.clone(), topic: led.topic.clone(), source_epoch };
        routes.entry((address.to_owned(), led.replica.log().disk())).or_default().push(assigned);
    }
    Ok(routes)
}

/// The partition's leader at the source, and its epoch. If there is none, the `copy` is told why.
fn find_leader(led: &Led, copy: &PartitionCopy, listing: &Listing) -> Option<(i32, i32)> {
    let (listed, mirrored) = (listing.get(&led.topic.name)?, led.topic.mirrored.as_ref()?);
    let leader = listed.leaders.get(led.replica.id().index as usize);
    // A Kafka that is being upgraded gives its topics their first ids.
    let is_other = ![listed.id, chiplog_log::internal::Id([0; 16])].contains(&mirrored.source_id);
    match listed.error {
        Some(Code::UnknownTopicOrPartition) => {
            copy.suspect("the source has deleted the topic".into())
        }
        Some(code) => copy.note_failure(format!("the source answers {code} for the topic")),
        None if is_other || leader.is_none() => {
            copy.suspect("the source has deleted the topic, and created it again".into())
        }
        None => match leader.and_then(|leader| Some((leader.broker?, leader.epoch))) {
            None => copy.note_failure("the partition has no leader at the source".into()),
            found => return found,
        },
    }
    None
}

/// Follows the source's log start offsets, and stops the partitions that cannot go on.
async fn keep_up(host: &Arc<dyn Host>, name: &str, board: &Board) {
    loop {
        sleep(UPKEEP).await;
        let copies = Vec::from_iter(board.copies.lock().values().cloned());
        let trims = Vec::from_iter(
            copies.iter().filter_map(|it| Some((it.led.clone(), it.new_log_start()?))),
        );
        if !trims.is_empty() {
            host.trim(trims).await;
        }
        let lost = copies
            .iter()
            .filter_map(|copy| Some((&copy.led, copy.reason_to_stop(Instant::now())?)));
        let lost = Vec::from_iter(lost);
        let stop = |(led, reason): &(&Led, String)| {
            let (partition, leader_epoch, reason) = (led.replica.id(), led.epoch.0, reason.clone());
            MirrorChange::StopPartition { partition, leader_epoch, reason }
        };
        let outcomes = host.change_all(name, lost.iter().map(stop).collect()).await;
        for ((led, reason), _) in lost.iter().zip(outcomes).filter(|(_, outcome)| outcome.is_ok()) {
            let partition = led.replica.log().name();
            tracing::error!(
                "the mirror {name} has stopped copying {partition}, and keeps what it has: {reason}"
            );
        }
    }
}
