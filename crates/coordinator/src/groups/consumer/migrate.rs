//! Turning a classic group into a consumer group and back, while its members go on reading.

use chiplog_wire::Code;
use chiplog_wire::assignment::{CONSUMER, parse_assignment};

use super::member::{Profile, Share};
use super::mixed::with_ids;
use super::{ConsumerMember, Consumers};
use crate::Effects;
use crate::GroupRefusal;
use crate::groups::classic::{Classic, ClassicMember};

impl Consumers {
    /// The group that takes the place of `classic`, whose members keep their partitions. Those that
    /// wait for an answer are told to join again.
    pub fn upgraded(
        id: &str,
        classic: &mut Classic,
        effects: &mut Effects<'_>,
    ) -> Result<Self, GroupRefusal> {
        let refuse = |why: &str| {
            GroupRefusal::new(Code::GroupIdNotFound, format!("{id} is a classic group, and {why}"))
        };
        let mut group = Self::new(id);
        if classic.members.is_empty() {
            return Ok(group);
        } else if !effects.config.migration.upgrade {
            return Err(refuse(
                "group.consumer.migration.policy does not allow an upgrade while the group has members",
            ));
        } else if classic.protocol_type != CONSUMER {
            return Err(refuse("its members are not consumers"));
        } else if classic.members.len() >= effects.config.max_consumers {
            return Err(refuse("it has more members than group.consumer.max.size allows"));
        }
        let (epoch, mut taken) = (classic.generation, Share::new());
        for (id, old) in &classic.members {
            let (profile, _) = Profile::of_classic(old, effects.catalog)
                .ok_or_else(|| refuse("a member's subscription cannot be read"))?;
            let mut target = match parse_assignment(&old.assignment) {
                _ if old.assignment.is_empty() => Share::new(),
                Ok((share, false)) => with_ids(&share, effects.catalog),
                _ => return Err(refuse("its assignor sends more than partitions")),
            };
            target.retain(|&partition| taken.insert(partition));
            let assigned = target.iter().map(|&partition| (partition, epoch)).collect();
            let mut member = ConsumerMember {
                profile,
                epoch,
                previous_epoch: epoch,
                assigned,
                target,
                ..ConsumerMember::default()
            };
            member.renew_session(&group.id, effects);
            group.members.insert(id.clone(), member);
        }
        (group.epoch, group.target_epoch) = (epoch, epoch);
        classic.interrupt(effects);
        Ok(group)
    }

    /// The classic group that replaces this group, if only classic members are left.
    pub fn downgraded(&self, effects: &Effects<'_>) -> Option<Classic> {
        let config = effects.config;
        if !config.migration.downgrade || !(1..=config.max_members).contains(&self.members.len()) {
            return None;
        }
        self.members.values().try_for_each(|member| member.profile.classic.as_ref().map(drop))?;
        let members = self.members.iter().filter_map(|(id, member)| {
            let (profile, classic) = (member.profile.clone(), member.profile.classic.clone()?);
            let member = ClassicMember {
                instance_id: profile.instance_id,
                client_id: profile.client_id,
                host: profile.host,
                session_timeout: classic.session_timeout,
                rebalance_timeout: profile.rebalance_timeout,
                protocols: classic.protocols,
                assignment: member.classic_assignment(effects.catalog),
                deadline: effects.now.plus(classic.session_timeout),
                ..ClassicMember::default()
            };
            Some((id.clone(), member))
        });
        // Most members are in the latest epoch that any is, and can go on committing in it.
        let generation = self.members.values().map(|member| member.epoch).max()?;
        let (leader, since) = (self.members.keys().next().cloned(), Some(effects.date));
        Some(Classic::restored(CONSUMER.into(), generation, None, leader, since, members.collect()))
    }
}
