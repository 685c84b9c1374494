//! ConsumerGroupHeartbeat. A field that is null has not changed since the member's last one.

use chiplog_wire::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use chiplog_wire::messages::{
    ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response,
};
use chiplog_wire::{Code, StrBytes, text};

use super::member::{Profile, STATIC_LEAVE_EPOCH, Share};
use super::{ConsumerRecordKey, Consumers};
use crate::GroupRefusal;
use crate::groups::Sender;
use crate::groups::memory::MAX_MEMBER_BYTES;
use crate::{CONSUMER_HEARTBEAT, Config, Effects, MAX_ID_BYTES, Pattern, by_topic, millis};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;

/// The checks that do not depend on the request's group.
pub(crate) fn check(
    request: &Request,
    sender: Sender<'_>,
    config: &Config,
) -> Result<(), GroupRefusal> {
    if !config.offers_consumer_protocol {
        return Err(GroupRefusal::new(
            Code::UnsupportedVersion,
            "the consumer protocol is not enabled in group.coordinator.rebalance.protocols",
        ));
    }
    let is_blank =
        |text: &Option<StrBytes>| text.as_ref().is_some_and(|text| text.trim().is_empty());
    let (epoch, joins) = (request.member_epoch, request.member_epoch == JOINING);
    let faults = [
        (request.group_id.trim().is_empty(), "the group id is empty"),
        (
            request.member_id.trim().is_empty() && (sender.version >= 1 || !joins),
            "the member id is empty",
        ),
        (request.member_id.len() > MAX_ID_BYTES, "the member id is too long"),
        (is_blank(&request.instance_id), "the instance id is empty"),
        (is_blank(&request.rack_id), "the rack id is empty"),
        (epoch < STATIC_LEAVE_EPOCH, "the member epoch is invalid"),
        (
            epoch == STATIC_LEAVE_EPOCH && request.instance_id.is_none(),
            "only a static member can leave temporarily",
        ),
        (joins && request.rebalance_timeout_ms < 0, "a member must join with a rebalance timeout"),
        (joins && !has_subscription(request), "a member must join with a subscription"),
        (
            joins && request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()),
            "a member must join with an empty list of partitions",
        ),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(holds, _)| *holds) {
        return Err(GroupRefusal::new(Code::InvalidRequest, fault));
    }
    // A join can create its group or change the group's protocol, so it must be refused before
    // that.
    if joins
        && revised(&Profile::default(), request, sender)?
            .is_some_and(|new| new.memory_size() > MAX_MEMBER_BYTES)
    {
        return Err(GroupRefusal::new(Code::InvalidRequest, "the subscription is too large"));
    }
    let offered = || config.assignors.iter().map(|assignor| assignor.name());
    match &request.server_assignor {
        Some(name) if !offered().any(|offered| offered == name.as_str()) => {
            let message = format!(
                "the available assignors are {}",
                offered().collect::<Vec<_>>().join(" and ")
            );
            Err(GroupRefusal::new(Code::UnsupportedAssignor, message))
        }
        _ => Ok(()),
    }
}

fn has_subscription(request: &Request) -> bool {
    request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some()
}

/// The profile of a member that had `before`, if the request changes anything.
fn revised(
    before: &Profile,
    request: &Request,
    sender: Sender<'_>,
) -> Result<Option<Profile>, GroupRefusal> {
    let Request { instance_id, rack_id, server_assignor, .. } = request;
    let says_nothing = !has_subscription(request)
        && request.rebalance_timeout_ms < 0
        && rack_id.is_none()
        && server_assignor.is_none();
    if says_nothing {
        return Ok(None);
    }
    let or = |new: &Option<StrBytes>, old: &Option<String>| {
        new.as_deref().or(old.as_deref()).map(String::from)
    };
    let regex =
        or(&request.subscribed_topic_regex, &before.regex).filter(|regex| !regex.is_empty());
    if let Some(regex) = regex.as_ref().filter(|_| regex != before.regex) {
        Pattern::new(regex)
            .map_err(|fault| GroupRefusal::new(Code::InvalidRegularExpression, fault))?;
    }
    Ok(Some(Profile {
        instance_id: or(instance_id, &before.instance_id),
        rack: or(rack_id, &before.rack),
        client_id: sender.client_id.into(),
        host: sender.host.into(),
        topics: match &request.subscribed_topic_names {
            Some(names) => names.iter().map(|name| name.to_string()).collect(),
            None => before.topics.clone(),
        },
        regex,
        rebalance_timeout: match request.rebalance_timeout_ms {
            ..0 => before.rebalance_timeout,
            given => millis(given),
        },
        assignor: or(server_assignor, &before.assignor),
        classic: None,
    }))
}

impl Consumers {
    /// The request has passed [`check`].
    pub fn heartbeat(
        &mut self,
        request: &Request,
        sender: Sender<'_>,
        effects: &mut Effects<'_>,
    ) -> Result<Response, GroupRefusal> {
        let id = match request.member_id.as_str() {
            "" => &effects.nonce.to_string(),
            id => id,
        };
        let response = Response::default().with_member_id(Some(text(id)));
        let (epoch, instance) = (request.member_epoch, request.instance_id.as_deref());
        let owns: Option<Share> = request.topic_partitions.as_ref().map(|topics| {
            topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(|&p| (topic.topic_id, p)))
                .collect()
        });
        match epoch {
            LEAVING => {
                self.leave(id, instance, effects)?;
                return Ok(response.with_member_epoch(epoch));
            }
            STATIC_LEAVE_EPOCH => {
                self.leave_temporarily(id, instance, effects)?;
                return Ok(response.with_member_epoch(epoch));
            }
            JOINING => {
                let predecessor = instance.and_then(|instance| self.id_of_instance(instance));
                if let Some(other) = predecessor.as_ref().filter(|other| *other != id) {
                    let holder = &self.members[other];
                    if (holder.epoch != STATIC_LEAVE_EPOCH && holder.profile.classic.is_none())
                        || self.members.contains_key(id)
                    {
                        return Err(GroupRefusal::new(
                            Code::UnreleasedInstanceId,
                            format!("the instance id is in use by member {other}"),
                        ));
                    }
                }
                let profile = revised(&Profile::default(), request, sender)?.unwrap_or_default();
                self.upsert_member(id, profile, predecessor.as_deref(), effects)?;
            }
            _ => {
                let member = self.identify(id, instance)?;
                let missed_an_answer = epoch == member.previous_epoch
                    && member.epoch != STATIC_LEAVE_EPOCH
                    && owns
                        .as_ref()
                        .is_some_and(|owns| owns.iter().all(|p| member.assigned.contains_key(p)));
                if epoch != member.epoch && !missed_an_answer {
                    let message =
                        format!("the member's epoch is {}, so it must join again", member.epoch);
                    return Err(GroupRefusal::new(Code::FencedMemberEpoch, message));
                }
                if let Some(profile) = revised(&member.profile, request, sender)? {
                    self.upsert_member(id, profile, None, effects)?;
                }
            }
        }

        self.resolve_regex(id, sender.sees, effects);
        let has_moved = self.reconcile(id, owns.as_ref(), effects);
        let member = self.members.get_mut(id).ok_or(Code::UnknownMemberId)?;
        member.renew_session(&self.id, effects);
        // After an error or a lost response, a member sends a full request and gets a full
        // response.
        let is_full =
            request.rebalance_timeout_ms >= 0 && has_subscription(request) && owns.is_some();
        let assignment = (has_moved || is_full || epoch != member.epoch).then(|| {
            let topics =
                by_topic(member.assigned.keys().copied()).into_iter().map(|(id, partitions)| {
                    TopicPartitions::default().with_topic_id(id).with_partitions(partitions)
                });
            Assignment::default().with_topic_partitions(topics.collect())
        });
        // Also for a member that waits for a partition: a shorter one sets off a fatal bug of librdkafka.
        let interval = effects.catalog.group_span(&self.id, CONSUMER_HEARTBEAT);
        let interval = interval.unwrap_or(effects.config.consumer_heartbeat);
        Ok(response
            .with_member_epoch(member.epoch)
            .with_heartbeat_interval_ms(interval.as_millis() as i32)
            .with_assignment(assignment))
    }

    fn leave_temporarily(
        &mut self,
        id: &str,
        instance: Option<&str>,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        self.identify(id, instance)?;
        self.members.entry(id.into()).and_modify(|member| {
            (member.epoch, member.overdue) = (STATIC_LEAVE_EPOCH, None);
            member.revoking.clear();
            // The member that replaces it starts again from epoch 0.
            member.assigned.values_mut().for_each(|since| *since = 0);
        });
        self.write(ConsumerRecordKey::Holding(id.into()), effects);
        Ok(())
    }
}
