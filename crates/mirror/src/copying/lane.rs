//! One connection to a broker of the source, on which one fetch follows another.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use chiplog_client::{BrokerConnection, Security, check};
use chiplog_cluster::Topic;
use chiplog_cluster::mirroring::{Ask, SourceAnswer};
use chiplog_log::internal::{Appends, End};
use chiplog_log::{Offset, Timestamp};
use chiplog_record::OffsetExt;
use chiplog_wire::messages::fetch_response::PartitionData;
use chiplog_wire::messages::{FetchRequest, FetchResponse};
use chiplog_wire::{Code, text, times};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::Board;
use super::partition::{Hindrance, PartitionCopy};
use super::session::{FetchSession, Place, Wanted};
use crate::error::Result;
use crate::host::Host;
use crate::source::list_offsets;

/// How long a fetch waits for records.
const WAIT: Duration = Duration::from_millis(500);
/// The same, if a partition is left out of it and may soon be due.
const SHORT_WAIT: Duration = Duration::from_millis(50);
const RECONNECT: Duration = Duration::from_millis(250);
/// The last version of Fetch that names topics.
const BY_NAME: i16 = 12;

pub(super) struct Lane {
    pub address: String,
    pub security: Arc<Security>,
    pub host: Arc<dyn Host>,
    pub board: Arc<Board>,
}

#[derive(Clone)]
pub(super) struct Assigned {
    pub copy: Arc<PartitionCopy>,
    pub topic: Arc<Topic>,
    pub source_epoch: i32,
}

type Assignment = BTreeMap<Place, Assigned>;

/// What a response has for one partition.
struct Received {
    assigned: Assigned,
    asked: Ask,
    data: PartitionData,
}

impl Lane {
    /// Runs until nobody is left to change the assignment.
    pub async fn run(self, mut assigned: watch::Receiver<Vec<Assigned>>) {
        while let Err(error) = self.fetch_on_one_connection(&mut assigned).await {
            assigned.borrow().iter().for_each(|it| it.copy.note_failure(error.to_string()));
            self.board.doubted.notify_one();
            sleep(RECONNECT).await;
        }
    }

    async fn fetch_on_one_connection(
        &self,
        assigned: &mut watch::Receiver<Vec<Assigned>>,
    ) -> Result<()> {
        if assigned.has_changed().is_err() {
            return Ok(());
        }
        let mut broker = BrokerConnection::open_with(&self.address, self.security.clone()).await?;
        let (mut session, mut assignment, mut version) =
            (FetchSession::default(), Assignment::new(), 0);
        assigned.mark_changed();
        while let Ok(has_changed) = assigned.has_changed() {
            if has_changed {
                let next =
                    Assignment::from_iter(assigned.borrow_and_update().iter().cloned().map(placed));
                let has_ids = next.keys().all(|place| !place.id.is_nil());
                let newest =
                    broker.version::<FetchRequest>()?.min(if has_ids { i16::MAX } else { BY_NAME });
                // The source would not tell a new copy of a partition that has not changed there.
                let is_known = |(place, new): (&Place, &Assigned)| {
                    assignment.get(place).is_none_or(|old| Arc::ptr_eq(&old.copy, &new.copy))
                };
                if std::mem::replace(&mut version, newest) != newest || !next.iter().all(is_known) {
                    session.restart();
                }
                assignment = next;
            }
            self.fetch(&mut broker, version, &mut session, &assignment).await?;
        }
        Ok(())
    }

    async fn fetch(
        &self,
        broker: &mut BrokerConnection,
        version: i16,
        session: &mut FetchSession,
        assignment: &Assignment,
    ) -> Result<()> {
        let max_bytes = self.board.pace.allowance().await;
        let wanted = wanted(assignment).await;
        if wanted.is_empty() {
            sleep(SHORT_WAIT).await;
            return Ok(());
        }
        let wait = if wanted.len() < assignment.len() { SHORT_WAIT } else { WAIT };
        let request = session.request(&wanted).with_max_wait_ms(wait.as_millis() as i32);
        let (request, sent) = (request.with_min_bytes(1).with_max_bytes(max_bytes), Instant::now());
        let response = broker.send_as(version, &request).await?.response().await?;
        if let Some(Code::FetchSessionIdNotFound | Code::InvalidFetchSessionEpoch) =
            Code::try_from_code(response.error_code)
        {
            session.answered(0);
            return Ok(());
        }
        check(response.error_code, None, || self.address.clone())?;
        session.answered(response.session_id);
        let throttle = Duration::from_millis(response.throttle_time_ms.max(0) as u64);

        let mut received = sort_out(response, assignment, &wanted);
        received.retain(|it| self.is_usable(it));
        find_starts(broker, &mut received).await?;
        let bytes = received.iter().flat_map(|it| &it.data.records).map(|bytes| bytes.len()).sum();
        self.board.pace.charge(bytes);
        self.board.fetched_bytes.add(bytes as u64);
        if !received.is_empty() {
            let now = self.host.time();
            let _ = spawn_blocking(move || store(&received, now)).await;
        }
        wanted.keys().for_each(|&place| assignment[place].copy.note_contact(sent));
        if !throttle.is_zero() {
            sleep(throttle).await;
        }
        Ok(())
    }

    fn is_usable(&self, Received { assigned, data, .. }: &Received) -> bool {
        let error =
            Code::try_from_code(data.error_code).filter(|&code| code != Code::OffsetOutOfRange);
        if let Some(code) = error {
            assigned.copy.note_failure(format!("the source answers a fetch with {code}"));
            self.board.doubted.notify_one();
        }
        error.is_none()
    }
}

fn placed(assigned: Assigned) -> (Place, Assigned) {
    let id =
        assigned.topic.mirrored.as_ref().map_or(Uuid::nil(), |it| Uuid::from_bytes(it.source_id.0));
    let (topic, index) =
        (text(&assigned.topic.name).into(), assigned.copy.led.replica.id().index as i32);
    (Place { topic, id, index }, assigned)
}

/// It waits a moment for the partitions whose last appends are not committed yet.
async fn wanted(assignment: &Assignment) -> Wanted<'_> {
    let (mut wanted, now) = (Wanted::new(), Instant::now());
    for (place, Assigned { copy, source_epoch, .. }) in assignment {
        let mut ask = copy.ask(now);
        if let Err(Hindrance::Uncommitted(goal)) = ask {
            let committed = copy.led.replica.log().reach(End::HighWatermark, goal);
            let _ = timeout(SHORT_WAIT.saturating_sub(now.elapsed()), committed).await;
            ask = copy.ask(now);
        }
        wanted.extend(ask.ok().map(|ask| (place, (ask, *source_epoch))));
    }
    wanted
}

/// Leaves out whatever was not asked for.
fn sort_out(
    response: FetchResponse,
    assignment: &Assignment,
    wanted: &Wanted<'_>,
) -> Vec<Received> {
    let mut received = Vec::new();
    let mut places = Vec::from_iter(assignment.keys());
    places.dedup_by_key(|place| &place.topic);
    let by_id = HashMap::<_, _>::from_iter(places.iter().map(|place| (place.id, *place)));
    for topic in response.responses {
        let named =
            || places.binary_search_by_key(&&topic.topic, |it| &it.topic).ok().map(|at| places[at]);
        let found =
            if topic.topic_id.is_nil() { named() } else { by_id.get(&topic.topic_id).copied() };
        let Some(mut place) = found.cloned() else { continue };
        for data in topic.partitions {
            place.index = data.partition_index;
            let Some(&(asked, _)) = wanted.get(&place) else { continue };
            received.push(Received { assigned: assignment[&place].clone(), asked, data });
        }
    }
    received
}

/// An answer of OFFSET_OUT_OF_RANGE lacks the log start offset. This fills that in, or drops the answer.
async fn find_starts(broker: &mut BrokerConnection, received: &mut Vec<Received>) -> Result<()> {
    let asked = received.iter().filter(|it| it.data.error_code != 0);
    let asked = asked.map(|it| {
        (it.assigned.topic.name.as_str(), it.data.partition_index, it.assigned.source_epoch)
    });
    let mut asked = Vec::from_iter(asked);
    if asked.is_empty() {
        return Ok(());
    }
    asked.sort_unstable();
    let starts = list_offsets(broker, &asked, times::EARLIEST, false).await?;
    received.retain_mut(|Received { assigned, data, .. }| {
        match starts.get(&(assigned.topic.name.clone(), data.partition_index)) {
            _ if data.error_code == 0 => return true,
            Some(&start) => data.log_start_offset = start as i64,
            None => {
                assigned.copy.note_failure("the source does not tell its log start offset".into())
            }
        }
        starts.contains_key(&(assigned.topic.name.clone(), data.partition_index))
    });
    Ok(())
}

/// All appends share one commit. This waits for the disk.
fn store(received: &[Received], now: Timestamp) {
    let mut appends = Appends::default();
    for Received { assigned, asked, data } in received {
        let offset = |raw| Offset::from_raw(raw).unwrap_or_default();
        let (start, high_watermark) = (offset(data.log_start_offset), offset(data.high_watermark));
        let answer = if data.error_code != 0 {
            SourceAnswer::OutOfRange { start }
        } else if data.diverging_epoch.end_offset >= 0 {
            SourceAnswer::Diverges
        } else {
            SourceAnswer::Batches {
                bytes: data.records.as_deref().unwrap_or_default(),
                start,
                high_watermark,
            }
        };
        assigned.copy.receive((*asked, answer), has_all_tombstones(assigned, now), &mut appends);
    }
}

/// Whether the topic has caught up so lately that the source cannot have dropped a later tombstone or marker.
fn has_all_tombstones(Assigned { copy, topic, .. }: &Assigned, now: Timestamp) -> bool {
    let config = copy.led.replica.log().config();
    let behind = topic.mirrored.as_ref().map_or(Duration::ZERO, |it| now.since(it.caught_up));
    !config.cleanup.compact || behind.min(copy.time_behind()) <= config.tombstone_retention
}
