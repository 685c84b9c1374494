//! ShareFetch: acknowledge, acquire what is available, and if that is too little, wait to be woken.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use chiplog_cluster::QuotaKind;
use chiplog_security::acl::Operation::Read;
use chiplog_wire::messages::ShareFetchRequest;
use chiplog_wire::share_fetch::{Response, SharedPartition};
use chiplog_wire::{Code, Malformed};
use tokio::time::{Instant, sleep};

use super::session::{SessionCall, leader_after, sent_batches};
use crate::api::hints::LeaderHints;
use crate::api::{Call, Guarded, PermittedTopics, RawCall};
use crate::api_error::ApiError;
use crate::metadata::MetadataCache;
use crate::share::{Attachment, CLOSING, Haul, OPENING, Place, Room, ShareService};

/// The most partitions in a session.
const MAX_PARTITIONS: usize = 10_000;
/// The acquire mode in which a response has no more than `MaxRecords`.
const RECORD_LIMIT: i8 = 1;

/// One partition of the session, in one fetch.
struct Source {
    place: Place,
    found: Result<(Arc<Attachment>, Haul), ApiError>,
}

/// The limits of one fetch.
struct Wish {
    room: Room,
    min_bytes: usize,
    wait: Duration,
    is_exact: bool,
}

type Interrupt<'a> = Pin<&'a mut (dyn Future<Output = ()> + Send)>;

pub async fn share_fetch(
    RawCall { call, replies, backlog, interrupt }: RawCall<'_>,
    frame: Bytes,
    metadata: Guarded<'_, MetadataCache>,
    shares: Guarded<'_, ShareService>,
) -> Result<(), Malformed> {
    let request: ShareFetchRequest = call.decode(frame)?;
    let mut bytes = call.settings().limits.fetch_bytes.min(call.caller.quotas.fetch_limit());
    if call.topics(metadata, Read).has_history() {
        bytes = bytes.min(backlog.share());
    }
    let mut response =
        answer(call, request, (metadata, shares), bytes, interrupt).await.unwrap_or_else(|error| {
            Response { error: Some((error.code, error.message)), ..Response::default() }
        });
    let bytes: usize = response.partitions.iter().map(SharedPartition::size).sum();
    call.caller.quotas.charge(QuotaKind::Fetch, bytes as f64);
    response.throttle_time_ms = call.caller.quotas.throttle_time_ms();
    call.count_errors(&response);
    response.push_to(replies, &call.head);
    Ok(())
}

async fn answer(
    call: Call<'_>,
    mut request: ShareFetchRequest,
    (metadata, shares): (Guarded<'_, MetadataCache>, Guarded<'_, ShareService>),
    most_bytes: usize,
    interrupt: Interrupt<'_>,
) -> Result<Response, ApiError> {
    let (epoch, sent, group) = (
        request.share_session_epoch,
        sent_batches!(request),
        request.group_id.take().map(|id| id.0),
    );
    call.group(Read, group.as_deref().unwrap_or_default())?;
    check(&request, !sent.is_empty())?;
    let session = SessionCall::begin(call, shares, [&group, &request.member_id], epoch)?;
    let (named, fetched) = update(&session, &request)?;
    let acknowledged =
        session.acknowledge(&call.topics(metadata, Read), sent, request.is_renew_ack);

    let positive = |number: i32| number.max(0) as usize;
    let is_fetching =
        epoch != CLOSING && !request.is_renew_ack && !call.caller.quotas.must_wait_to_fetch();
    let wish = Wish {
        room: Room {
            records: positive(request.max_records) as u64,
            bytes: most_bytes.min(positive(request.max_bytes)),
            taken: 0,
        },
        min_bytes: positive(request.min_bytes).max(1),
        wait: Duration::from_millis(positive(request.max_wait_ms) as u64),
        is_exact: request.share_acquire_mode == RECORD_LIMIT,
    };
    // The request is a slice of its frame, which must not hold memory during a long wait.
    drop((request, group));
    let sources = acquire(
        call,
        &session,
        metadata,
        if is_fetching { fetched } else { Vec::new() },
        wish,
        interrupt,
    )
    .await;

    let blank = |&(topic, index): &Place| SharedPartition { topic, index, ..Default::default() };
    let mut answers = BTreeMap::from_iter(named.iter().map(|place| (*place, blank(place))));
    for (place, outcome) in acknowledged.await {
        let answer = answers.entry(place).or_insert_with(|| blank(&place));
        answer.acknowledge_error = outcome.err().map(|error| (error.code, error.message));
    }
    let topics = call.topics(metadata, Read);
    for Source { place, found } in sources {
        let answer = || blank(&place);
        match found.and_then(|(attachment, haul)| {
            keep(&session, &topics, place, &attachment).map(|()| haul.into_parts())
        }) {
            Ok((batches, _)) if batches.is_empty() => {}
            Ok(parts) => {
                let answer = answers.entry(place).or_insert_with(answer);
                (answer.batches, answer.acquired) = parts;
                topics
                    .with_id(place.0)
                    .iter()
                    .for_each(|it| it.meters.fetched_bytes.add(answer.size() as u64));
            }
            Err(error) => {
                answers.entry(place).or_insert_with(answer).error =
                    Some((error.code, error.message))
            }
        }
    }
    let mut hints = LeaderHints::new(call.caller, topics.nodes());
    for (&place, answer) in &mut answers {
        let mut codes = answer.error.iter().chain(&answer.acknowledge_error).map(|&(code, _)| code);
        answer.leader = codes.find_map(|code| leader_after(&mut hints, &topics, place, code));
    }
    let (partitions, endpoints) = (answers.into_values().collect(), hints.endpoints);
    Ok(Response { lock_ms: session.lock_ms(), partitions, endpoints, ..Response::default() })
}

fn check(request: &ShareFetchRequest, acknowledges: bool) -> Result<(), ApiError> {
    let limits = [request.max_bytes, request.min_bytes, request.max_records, request.max_wait_ms];
    let faults = [
        (
            acknowledges && request.share_session_epoch == OPENING,
            "the first request of a session cannot acknowledge",
        ),
        (
            request.is_renew_ack && limits != [0; 4],
            "a request that renews must have 0 for each limit",
        ),
        (!(0..=RECORD_LIMIT).contains(&request.share_acquire_mode), "the acquire mode is unknown"),
    ];
    let fault = faults.into_iter().find(|(holds, _)| *holds);
    fault.map_or(Ok(()), |(_, fault)| Err(ApiError::new(Code::InvalidRequest, fault)))
}

/// Returns the partitions that the request names, and those to fetch, in this turn's order.
fn update(
    session: &SessionCall<'_>,
    request: &ShareFetchRequest,
) -> Result<(BTreeSet<Place>, Vec<Place>), ApiError> {
    let named = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| (topic.topic_id, it.partition_index)));
    let (named, session) = (BTreeSet::from_iter(named), &mut *session.session.lock());
    if session.fetched.len() + named.difference(&session.fetched).count() > MAX_PARTITIONS {
        let rule = format!("a share session has at most {MAX_PARTITIONS} partitions");
        return Err(ApiError::new(Code::InvalidRequest, rule));
    }
    session.fetched.extend(&named);
    for topic in &request.forgotten_topics_data {
        topic
            .partitions
            .iter()
            .for_each(|&index| _ = session.fetched.remove(&(topic.topic_id, index)));
    }
    let mut fetched = Vec::from_iter(session.fetched.iter().copied());
    session.turn = (session.turn + 1) % fetched.len().max(1);
    fetched.rotate_left(session.turn);
    Ok((named, fetched))
}

async fn acquire(
    call: Call<'_>,
    session: &SessionCall<'_>,
    metadata: Guarded<'_, MetadataCache>,
    places: Vec<Place>,
    Wish { mut room, min_bytes, wait, is_exact }: Wish,
    mut interrupt: Interrupt<'_>,
) -> Vec<Source> {
    let begin = |topics: &PermittedTopics, place| {
        let found = session.attach(topics, place).map(|it| (it.begin_haul(is_exact), it));
        Source { place, found: found.map(|(haul, attachment)| (attachment, haul)) }
    };
    let (topics, rules) = (call.topics(metadata, Read), &session.rules);
    let mut sources = Vec::from_iter(places.into_iter().map(|place| begin(&topics, place)));
    let mut deadline = pin!(sleep(wait));
    loop {
        let open = sources.iter().flat_map(|it| &it.found).filter(|(_, haul)| !haul.is_closed());
        let open = Vec::from_iter(open.map(|(attachment, _)| attachment.clone()));
        let mut turns = Vec::from_iter(open.iter().map(|attachment| Box::pin(attachment.turn())));
        let topics = call.topics(metadata, Read);
        for Source { place, found } in &mut sources {
            let Ok((attachment, haul)) = found else { continue };
            let acquired = keep(session, &topics, *place, attachment)
                .and_then(|()| attachment.acquire(haul, &mut room, rules));
            // Records that it holds must reach the consumer. A failed read shows in the next fetch.
            if let (Err(error), true) = (acquired, haul.is_empty()) {
                *found = Err(error);
            }
        }
        let is_done =
            |source: &Source| source.found.as_ref().map_or(true, |(_, haul)| haul.is_closed());
        if room.taken >= min_bytes
            || wait.is_zero()
            || sources.is_empty()
            || sources.iter().any(is_done)
        {
            break;
        } else if room.taken > 0 {
            // The locks are running.
            let latest = deadline.deadline().min(Instant::now() + rules.lock_duration / 4);
            deadline.as_mut().reset(latest);
        }
        let turn = poll_fn(|context| {
            match turns.iter_mut().any(|it| it.as_mut().poll(context).is_ready()) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        });
        tokio::select! {
            biased;
            () = &mut deadline => break,
            () = &mut interrupt => break,
            () = turn => tokio::task::coop::consume_budget().await,
        }
    }
    sources.iter().flat_map(|it| &it.found).for_each(|(attachment, _)| attachment.pass_turn(rules));
    sources
}

/// Fails unless the consumer's locks still count, and it may still read the partition.
fn keep(
    session: &SessionCall<'_>,
    topics: &PermittedTopics,
    place: Place,
    attachment: &Arc<Attachment>,
) -> Result<(), ApiError> {
    let is_same = Arc::ptr_eq(&session.attach(topics, place)?, attachment);
    is_same.then_some(()).ok_or(Code::NotLeaderOrFollower.into())
}
