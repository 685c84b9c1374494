//! Incremental fetch: remembering what a fetcher wants and knows, so that only changes travel.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use chiplog_wire::Code;
use chiplog_wire::fetch::{Bounds, FetchedPartition, Response, TopicKey};
use chiplog_wire::messages::{FetchRequest, TopicName};
use indexmap::IndexMap;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;
use uuid::Uuid;

use super::target::FetchTarget;

/// A session that has been idle for this long gives way to a new one.
const STALE: Duration = Duration::from_secs(120);
/// The request's epoch when it wants a new session, and when it wants none.
const NEW: i32 = 0;
const NONE: i32 = -1;

pub(crate) struct FetchSessions {
    slots: usize,
    /// The most partitions in all sessions together. Beyond it, fetchers go on without a session.
    most_partitions: usize,
    open: RwLock<HashMap<i32, Arc<Mutex<FetchSession>>>>,
    partitions: Arc<AtomicUsize>,
}

struct FetchSession {
    /// To anybody else it does not exist.
    principal: Arc<str>,
    next_epoch: i32,
    uses_ids: bool,
    last_used: Instant,
    /// In the order of service. With each, the bounds that the fetcher was last sent.
    partitions: IndexMap<(TopicKey, i32), (FetchTarget, Option<Bounds>)>,
    /// Its part of `FetchSessions::partitions`.
    counted: usize,
    total: Arc<AtomicUsize>,
}

/// The session that a fetch belongs to.
pub(super) struct SessionHandle {
    id: i32,
    session: Arc<Mutex<FetchSession>>,
    incremental: bool,
}

impl FetchSessions {
    pub fn new(slots: usize, most_partitions: usize) -> Self {
        Self { slots, most_partitions, open: RwLock::default(), partitions: Arc::default() }
    }

    /// Works out all that `request` wants, whether it lists it or not.
    pub(super) fn begin(
        &self,
        request: &FetchRequest,
        version: i16,
        principal: &Arc<str>,
        now: Instant,
    ) -> Result<(Option<SessionHandle>, Vec<FetchTarget>), Code> {
        let (id, uses_ids) = (request.session_id, version >= 13);
        let named = (id != 0).then(|| self.open.read().get(&id).cloned()).flatten();
        let own = named.filter(|session| session.lock().principal == *principal);
        if let NEW | NONE = request.session_epoch {
            if own.is_some() {
                self.open.write().remove(&id);
            }
            let (partitions, total) = (IndexMap::new(), self.partitions.clone());
            let mut session = FetchSession {
                principal: principal.clone(),
                next_epoch: 1,
                uses_ids,
                last_used: now,
                partitions,
                counted: 0,
                total,
            };
            let wanted = session.update(request);
            let keep = request.session_epoch == NEW && !wanted.is_empty();
            return Ok((keep.then(|| self.admit(session, now)).flatten(), wanted));
        }

        let shared = own.ok_or(Code::FetchSessionIdNotFound)?;
        let mut session = shared.lock();
        if session.next_epoch != request.session_epoch {
            return Err(Code::InvalidFetchSessionEpoch);
        }
        if session.uses_ids != uses_ids {
            return Err(Code::FetchSessionTopicIdError);
        }
        (session.next_epoch, session.last_used) =
            (session.next_epoch.checked_add(1).unwrap_or(1), now);
        let wanted = session.update(request);
        let keep = session.recount(self.most_partitions);
        drop(session);
        if keep && !wanted.is_empty() {
            return Ok((Some(SessionHandle { id, session: shared, incremental: true }), wanted));
        }
        self.open.write().remove(&id);
        if keep { Ok((None, wanted)) } else { Err(Code::FetchSessionIdNotFound) }
    }

    fn admit(&self, mut session: FetchSession, now: Instant) -> Option<SessionHandle> {
        let mut open = self.open.write();
        if open.len() >= self.slots || !session.recount(self.most_partitions) {
            open.retain(|_, other| now.duration_since(other.lock().last_used) < STALE);
        }
        if open.len() >= self.slots || !session.recount(self.most_partitions) {
            return None;
        }
        let id = std::iter::repeat_with(|| fastrand::i32(1..)).find(|id| !open.contains_key(id))?;
        let session = open.entry(id).or_insert(Arc::new(Mutex::new(session))).clone();
        Some(SessionHandle { id, session, incremental: false })
    }

    /// Makes the response, leaving out what the fetcher already knows.
    pub(super) fn finish(
        &self,
        handle: Option<SessionHandle>,
        mut partitions: Vec<FetchedPartition>,
    ) -> Response {
        let Some(SessionHandle { id, session, incremental }) = handle else {
            return Response { partitions, ..Response::default() };
        };
        let remembered = &mut session.lock().partitions;
        let mut last_served = None;
        partitions.retain(|answer| {
            let Some((place, _, (_, sent))) =
                remembered.get_full_mut(&(answer.topic.clone(), answer.index))
            else {
                return true;
            };
            let changed = std::mem::replace(sent, answer.bounds) != answer.bounds;
            last_served = answer.batches.as_ref().map(|_| place).or(last_served);
            !incremental
                || changed
                || answer.batches.is_some()
                || answer.error.is_some()
                || answer.diverging.is_some()
                || answer.preferred_replica.is_some()
        });
        // Those that came after the last to get data go first next time, so that none is starved.
        if let Some(served) =
            last_served.map(|place| place + 1).filter(|&served| served < remembered.len())
        {
            let served: Vec<_> = remembered.drain(..served).collect();
            remembered.extend(served);
        }
        Response { session_id: id, partitions, ..Response::default() }
    }
}

impl FetchSession {
    /// Takes in the request's changes, and returns all that is now wanted.
    fn update(&mut self, request: &FetchRequest) -> Vec<FetchTarget> {
        let uses_ids = self.uses_ids;
        let key = |name: &TopicName, id: Uuid| {
            if uses_ids { TopicKey::Id(id) } else { TopicKey::Name(name.as_str().into()) }
        };
        for topic in &request.topics {
            let key = key(&topic.topic, topic.topic_id);
            for asked in &topic.partitions {
                let wanted = FetchTarget {
                    topic: key.clone(),
                    index: asked.partition,
                    offset: asked.fetch_offset,
                    max_bytes: asked.partition_max_bytes,
                    current_epoch: asked.current_leader_epoch,
                    last_epoch: asked.last_fetched_epoch,
                };
                let entry = self.partitions.entry((key.clone(), asked.partition));
                entry.and_modify(|(old, _)| *old = wanted.clone()).or_insert((wanted, None));
            }
        }
        if !request.forgotten_topics_data.is_empty() {
            let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
                let key = key(&topic.topic, topic.topic_id);
                topic.partitions.iter().map(move |&index| (key.clone(), index))
            });
            let forgotten: HashSet<_> = forgotten.collect();
            self.partitions.retain(|key, _| !forgotten.contains(key));
        }
        self.partitions.values().map(|(wanted, _)| wanted.clone()).collect()
    }

    /// Brings the shared count up to date. Returns whether it is within the limit.
    fn recount(&mut self, most: usize) -> bool {
        let (before, now) = (self.counted, self.partitions.len());
        self.counted = now;
        if now != before {
            self.total.fetch_add(now.wrapping_sub(before), Relaxed);
        }
        self.total.load(Relaxed) <= most
    }
}

impl Drop for FetchSession {
    fn drop(&mut self) {
        self.total.fetch_sub(self.counted, Relaxed);
    }
}
