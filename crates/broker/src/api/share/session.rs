//! What ShareFetch and ShareAcknowledge have in common: the session, and acknowledgements in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use chiplog_coordinator::share::{Acknowledgement, ShareKey, ShareRules, Verdict};
use chiplog_security::acl::Operation::Read;
use chiplog_wire::fetch::CurrentLeader;
use chiplog_wire::{Code, StrBytes};
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::api::hints::LeaderHints;
use crate::api::{Call, Guarded, PermittedTopics};
use crate::api_error::ApiError;
use crate::node::Duty;
use crate::share::{Attachment, OPENING, Place, ShareService, ShareSession};

/// The longest id of a group or a member.
const MAX_ID_BYTES: usize = 1024;

/// The first offset, the last offset, and one acknowledge type for all or one for each.
pub(super) type SentBatch = (i64, i64, Vec<i8>);

/// One request in a session.
pub(super) struct SessionCall<'a> {
    service: &'a ShareService,
    group: String,
    member: String,
    pub session: Arc<Mutex<ShareSession>>,
    pub rules: ShareRules,
}

impl<'a> SessionCall<'a> {
    pub fn begin(
        call: Call<'_>,
        service: Guarded<'a, ShareService>,
        ids: [&Option<StrBytes>; 2],
        epoch: i32,
    ) -> Result<Self, ApiError> {
        let [group, member] = ids.map(|id| id.as_deref().unwrap_or_default().to_owned());
        let service = service.open(call.group(Read, &group)?);
        if [&group, &member].iter().any(|id| id.is_empty() || id.len() > MAX_ID_BYTES) {
            let rule =
                format!("the group id and the member id must have 1 to {MAX_ID_BYTES} bytes");
            return Err(ApiError::new(Code::InvalidRequest, rule));
        }
        let key = (group.clone(), member.clone());
        let session = match epoch {
            OPENING => service.sessions.open(key, &call.caller.share_sessions)?,
            _ => service.sessions.go_on(&key, epoch)?,
        };
        Ok(Self { service, rules: service.partitions.rules_of(&group), group, member, session })
    }

    /// Fails unless the client may read the partition, and this node leads it now.
    pub fn attach(
        &self,
        topics: &PermittedTopics,
        place: Place,
    ) -> Result<Arc<Attachment>, ApiError> {
        let partition = topics.with_id(place.0)?.partition(place.1)?;
        partition.check_leadership(Duty::Serve)?;
        let attached = &mut self.session.lock().attached;
        if let Some(known) = attached.get(&place).filter(|known| known.is_of(partition)) {
            return Ok(known.clone());
        }
        let key = ShareKey { group: self.group.clone(), topic: place.0, partition: place.1 };
        let new = Arc::new(self.service.partitions.attach(key, partition, &self.member)?);
        attached.insert(place, new.clone());
        Ok(new)
    }

    /// Applies them at once. The result has each partition's outcome, once all are durable.
    pub fn acknowledge(
        &self,
        topics: &PermittedTopics,
        sent: BTreeMap<Place, Vec<SentBatch>>,
        may_renew: bool,
    ) -> impl Future<Output = Vec<(Place, Result<(), ApiError>)>> + use<> {
        let apply = |(place, batches): (Place, Vec<SentBatch>)| {
            let applied = self.attach(topics, place).and_then(|attachment| {
                attachment.acknowledge(&parse(&batches, may_renew)?, &self.rules)
            });
            async move { (place, async { Ok(applied?.await?) }.await) }
        };
        join_all(Vec::from_iter(sent.into_iter().map(apply)))
    }

    pub fn lock_ms(&self) -> i32 {
        self.rules.lock_duration.as_millis() as i32
    }
}

impl Drop for SessionCall<'_> {
    fn drop(&mut self) {
        let ShareSession { fetched, attached, .. } = &mut *self.session.lock();
        attached.retain(|place, attachment| fetched.contains(place) || attachment.holds_any());
    }
}

/// Where to ask instead, after this error.
pub(super) fn leader_after(
    hints: &mut LeaderHints<'_>,
    topics: &PermittedTopics,
    (topic, index): Place,
    code: Code,
) -> Option<CurrentLeader> {
    let topic = LeaderHints::may_follow(code).then(|| topics.with_id(topic).ok())??;
    hints.leader_of(topic.partition(index).ok()?, code)
}

fn parse(batches: &[SentBatch], may_renew: bool) -> Result<Vec<Acknowledgement>, ApiError> {
    let (invalid, mut all) =
        (|why| ApiError::new(Code::InvalidRequest, why), Vec::<Acknowledgement>::new());
    for &(first, last, ref types) in batches {
        if first > last
            || first < all.last().map_or(0, |before| before.offsets.end.min(i64::MAX as u64) as i64)
        {
            return Err(invalid("the acknowledged offsets must be in order, and must not overlap"));
        }
        let (mut next, count) = (first as u64, (last - first) as u64 + 1);
        if types.len() != 1 && types.len() as u64 != count {
            return Err(invalid("a batch must have one acknowledge type, or one for each offset"));
        }
        for same in types.chunk_by(|a, b| a == b) {
            let verdict = match same[0] {
                0 => Verdict::Gap,
                1 => Verdict::Accept,
                2 => Verdict::Release,
                3 => Verdict::Reject,
                4 if may_renew => Verdict::Renew,
                _ => {
                    return Err(invalid(
                        "the acknowledge type is unknown, or renews without IsRenewAck",
                    ));
                }
            };
            let offsets = next..next + if types.len() == 1 { count } else { same.len() as u64 };
            next = offsets.end;
            all.push(Acknowledgement { offsets, verdict });
        }
    }
    Ok(all)
}

/// The acknowledgements in either request, by partition.
macro_rules! sent_batches {
    ($request:expr) => {{
        let mut sent = std::collections::BTreeMap::<_, Vec<_>>::new();
        for topic in &mut $request.topics {
            for partition in &mut topic.partitions {
                for batch in partition.acknowledgement_batches.drain(..) {
                    let all = sent.entry((topic.topic_id, partition.partition_index)).or_default();
                    all.push((batch.first_offset, batch.last_offset, batch.acknowledge_types));
                }
            }
        }
        sent
    }};
}
pub(super) use sent_batches;
