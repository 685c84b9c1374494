//! Fetch: find the batches, and if there are too few, wait to be woken.

mod read;
mod sessions;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use chiplog_log::{End, Patience, Wait};
use chiplog_security::rules::Operation::Read;
use chiplog_wire::Malformed;
use chiplog_wire::fetch::Response;
use chiplog_wire::messages::FetchRequest;
use tokio::time::{Instant, sleep};

use self::read::{Harvest, Plan};
pub(crate) use self::sessions::Sessions;
use super::offsets::visible_end;
use super::{Exchange, Permitted};
use crate::disk::on_disk_thread;

pub(super) async fn fetch(mut exchange: Exchange<'_>, frame: Bytes) -> Result<(), Malformed> {
    let (call, head, sessions) = (exchange.call, exchange.call.head, exchange.call.sessions());
    let request: FetchRequest = call.decode(frame)?;
    let begun = sessions.begin(&request, head.version, &call.caller.principal, Instant::now());
    let (session, wanted) = match begun {
        Ok(begun) => begun,
        Err(code) => {
            call.count_errors(&code);
            Response { error: Some(code), ..Response::default() }.push_to(exchange.replies, &head);
            return Ok(());
        }
    };
    let plan = Arc::new(Plan {
        wanted,
        version: head.version,
        until: visible_end(request.isolation_level),
        max_bytes: call.settings().bounds.fetch_bytes.min(request.max_bytes.max(0) as usize),
        from_replica: request.replica_id.0 >= 0 || request.replica_state.replica_id.0 >= 0,
    });
    let (min_bytes, max_wait) =
        (request.min_bytes.max(0) as usize, request.max_wait_ms.max(0) as u64);
    // The request is a slice of its frame, which must not hold memory during a long wait.
    drop(request);

    let mut deadline = pin!(sleep(Duration::from_millis(max_wait)));
    let mut expired = max_wait == 0 || plan.wanted.is_empty();
    // After a pass that found nothing, all that is found has just been written, unless a
    // transaction held it back.
    let mut is_fresh = false;
    let partitions = loop {
        let topics = Arc::new(call.topics(Read));
        let harvest = harvest(&topics, &plan, is_fresh).await;
        if expired || harvest.urgent || harvest.bytes >= min_bytes {
            break harvest.partitions;
        }
        is_fresh = harvest.bytes == 0 && plan.until != End::LastStable;
        expired = tokio::select! {
            biased;
            () = any(plan.arrivals(&topics, &harvest.partitions)) => false,
            () = &mut deadline => true,
            () = &mut exchange.interrupt => true,
        };
    };
    let response = sessions.finish(session, partitions);
    call.count_errors(&response);
    response.push_to(exchange.replies, &head);
    Ok(())
}

/// Reads on this thread if all is in the page cache, and otherwise on one that may wait.
async fn harvest(topics: &Arc<Permitted>, plan: &Arc<Plan>, is_fresh: bool) -> Harvest {
    let harvest = plan.read(topics, Patience::CacheOnly, is_fresh);
    if !harvest.cold {
        return harvest;
    }
    let (topics, plan) = (topics.clone(), plan.clone());
    on_disk_thread(move || plan.read(&topics, Patience::Wait, false)).await
}

/// Completes when any of `waits` does, in whatever way. The next read finds out what happened.
fn any(mut waits: Vec<Wait>) -> impl Future<Output = ()> {
    poll_fn(move |context| {
        let woken = waits.iter_mut().any(|wait| Pin::new(wait).poll(context).is_ready());
        if woken { Poll::Ready(()) } else { Poll::Pending }
    })
}
