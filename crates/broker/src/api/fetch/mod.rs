//! Fetch: find the batches, and if there are too few, wait to be woken.

mod delayed;
mod place;
mod read;
mod remote;
mod sessions;
mod target;
mod watches;

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use chiplog_cluster::QuotaKind;
use chiplog_log::internal::End;
use chiplog_security::acl::Operation::Read;
use chiplog_wire::Malformed;
use chiplog_wire::fetch::{HINTS, Response};
use chiplog_wire::messages::FetchRequest;
use tokio::time::{Instant, sleep};

use self::delayed::DelayedFetch;
use self::place::ReaderPlace;
use self::read::{FetchPlan, size_of_batches};
pub(crate) use self::sessions::FetchSessions;
use super::hints::LeaderHints;
use super::offsets::visible_end;
use super::{Call, Caller, Guarded, PermittedTopics, RawCall};
use crate::metadata::MetadataCache;

pub(super) async fn fetch(
    RawCall { call, replies, backlog, mut interrupt }: RawCall<'_>,
    frame: Bytes,
    metadata: Guarded<'_, MetadataCache>,
    sessions: &FetchSessions,
) -> Result<(), Malformed> {
    let (head, request) = (call.head, call.decode::<FetchRequest>(frame)?);
    let begun = sessions.begin(&request, head.version, &call.caller.principal, Instant::now());
    let (session, targets) = match begun {
        Ok(begun) => begun,
        Err(code) => {
            call.count_errors(&code);
            let throttle_time_ms = call.caller.quotas.throttle_time_ms();
            Response { error: Some(code), throttle_time_ms, ..Response::default() }
                .push_to(replies, &head);
            return Ok(());
        }
    };
    let (until, topics) = (visible_end(request.isolation_level), call.topics(metadata, Read));
    let allowed = call.settings().limits.fetch_bytes.min(call.caller.quotas.fetch_limit());
    let is_held_back = call.caller.quotas.must_wait_to_fetch();
    let plan = FetchPlan {
        is_held_back,
        version: head.version,
        until,
        max_bytes: allowed.min(request.max_bytes.max(0) as usize),
        from_replica: request.replica_id.0 >= 0 || request.replica_state.replica_id.0 >= 0,
        reader: ReaderPlace::of(call, &request, topics.nodes()),
    };
    let (min_bytes, max_wait) =
        (request.min_bytes.max(0) as usize, request.max_wait_ms.max(0) as u64);
    // The request is a slice of its frame, which must not hold memory during a long wait.
    drop(request);

    let mut deadline = pin!(sleep(Duration::from_millis(max_wait)));
    let (mut has_expired, mut is_fresh) =
        (max_wait == 0 || targets.is_empty() || is_held_back, false);
    let mut fetch = DelayedFetch::new(plan, targets, topics);
    loop {
        let found;
        (fetch, found) = fetch.read(is_fresh, backlog).await;
        if has_expired || found.is_urgent || found.bytes >= min_bytes {
            break;
        }
        // After a pass that found nothing, all that the next one finds has just been written,
        // unless a transaction held it back.
        is_fresh = found.bytes == 0 && until != End::LastStable;
        has_expired = tokio::select! {
            biased;
            () = fetch.arrival() => Instant::now() >= deadline.deadline(),
            () = &mut deadline => true,
            () = &mut interrupt => true,
        };
        // No log tells of a change of the metadata, or of the end of this node's lease.
        fetch.follow_metadata(call.topics(metadata, Read));
        if has_expired || !call.node().holds_lease() {
            fetch.invalidate_all();
        }
    }
    let (answers, topics) = fetch.into_answers();
    let mut response = sessions.finish(session, answers);
    call.caller.quotas.charge(QuotaKind::Fetch, count_bytes(call, &response, &topics) as f64);
    response.throttle_time_ms = call.caller.quotas.throttle_time_ms();
    if head.version >= HINTS {
        add_hints(&mut response, &topics, call.caller);
    }
    call.count_errors(&response);
    response.push_to(replies, &head);
    Ok(())
}

/// Returns the bytes of all batches.
fn count_bytes(call: Call<'_>, response: &Response, topics: &PermittedTopics) -> usize {
    let mut all = 0;
    for answers in response.partitions.chunk_by(|a, b| a.topic == b.topic) {
        let bytes: usize = answers.iter().map(size_of_batches).sum();
        if bytes > 0
            && let Ok(topic) = topics.with_key(&answers[0].topic)
        {
            topic.meters.fetched_bytes.add(bytes as u64);
            let is_followed =
                |index| topic.partition(index).is_ok_and(|it| it.local_follower.is_some());
            for answer in answers.iter().filter(|answer| is_followed(answer.index)) {
                call.meters().follower_read_bytes.add(size_of_batches(answer) as u64);
            }
        }
        all += bytes;
    }
    all
}

fn add_hints(response: &mut Response, topics: &PermittedTopics, caller: &Caller) {
    let mut hints = LeaderHints::new(caller, topics.nodes());
    for answer in &mut response.partitions {
        let Some(code) = answer.error.filter(|&code| LeaderHints::may_follow(code)) else {
            continue;
        };
        let partition = topics.with_key(&answer.topic).and_then(|t| t.partition(answer.index));
        answer.leader = partition.ok().and_then(|partition| hints.leader_of(partition, code));
    }
    response.endpoints = hints.endpoints;
}
