//! Classic groups, and the expiry of offsets.

use std::time::Duration;

use chiplog_wire::messages::join_group_request::JoinGroupRequestProtocol;
use chiplog_wire::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest,
};
use chiplog_wire::{Code, text};

use super::{Rig, WEEK};
use crate::*;

const SESSION: u64 = 10;
const REBALANCE: u64 = 60;
/// A consumer's subscription to the topic `read`.
const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x04read";

impl Rig<Groups> {
    fn join_as(&mut self, version: i16, member: &str, instance: Option<&str>) -> Token {
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text("range"))
            .with_metadata(SUBSCRIPTION.into());
        let request = JoinGroupRequest::default()
            .with_group_id(text("g").into())
            .with_member_id(text(member))
            .with_group_instance_id(instance.map(text))
            .with_session_timeout_ms(SESSION as i32 * 1000)
            .with_rebalance_timeout_ms(REBALANCE as i32 * 1000)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol]);
        self.call(|shard, token, effects| {
            shard.join(
                Joiner {
                    request: &request,
                    sender: Sender { version, client_id: "c", host: "/h", sees: &|_| true },
                },
                token,
                effects,
            )
        })
        .0
    }

    fn join(&mut self, member: &str) -> Token {
        self.join_as(3, member, None)
    }

    fn joined(&self, token: Token) -> Option<JoinGroupResponse> {
        if let Some(Reply::Join(response)) = self.replies.get(&token) {
            Some(response.clone())
        } else {
            None
        }
    }

    fn sync(&mut self, me: &JoinGroupResponse) -> Token {
        let request = SyncGroupRequest::default()
            .with_group_id(text("g").into())
            .with_member_id(me.member_id.clone())
            .with_generation_id(me.generation_id);
        self.call(|shard, token, effects| shard.sync(&request, token, effects)).0
    }

    fn heartbeat(&mut self, me: &JoinGroupResponse) -> Result<(), Code> {
        let request = HeartbeatRequest::default()
            .with_group_id(text("g").into())
            .with_member_id(me.member_id.clone())
            .with_generation_id(me.generation_id);
        self.call(|shard, _, effects| shard.heartbeat(&request, effects)).1
    }

    /// A stable group of one.
    fn found(&mut self, instance: Option<&str>) -> JoinGroupResponse {
        let token = self.join_as(3, "", instance);
        let me = self.joined(token).unwrap();
        self.sync(&me);
        me
    }

    /// Passes time in which `me` keeps its session alive.
    fn live(&mut self, me: &JoinGroupResponse, seconds: u64) {
        for _ in 0..seconds / 5 {
            let _ = self.heartbeat(me);
            self.pass(5);
        }
    }

    fn commit(&mut self, me: Option<&JoinGroupResponse>, topic: &str) {
        let (member, generation) =
            me.map_or(("", -1), |me| (me.member_id.as_str(), me.generation_id));
        let by = OffsetCommitter {
            group: "g",
            member,
            instance: None,
            generation,
            knows_epochs: true,
            retention: None,
            writer: None,
        };
        let position = OffsetAndMetadata { offset: 7, leader_epoch: 2, metadata: "é".repeat(100) };
        let commits = vec![Commit { topic, partition: 0, position }];
        assert_eq!(
            self.call(|shard, _, effects| shard.commit(by, commits, effects)).1,
            Ok(vec![Ok(())])
        );
    }

    fn committed_after_expiry(&mut self) -> Vec<&str> {
        self.call(|shard, _, effects| shard.expire(effects));
        self.shard
            .committed_partitions("g", &self.topics)
            .into_iter()
            .map(|(topic, _)| topic)
            .collect()
    }

    fn state(&self) -> String {
        self.shard
            .describe("g")
            .map_or("gone".into(), |group| format!("{} {}", group.group_state, group.members.len()))
    }
}

#[test]
fn groups_are_placed_as_kafka_places_them() {
    assert_eq!(
        ["my-group", "test-consumer-group", "polygenelubricants"]
            .map(|group| partition_for(group, 50)),
        [12, 31, 0]
    );
}

#[test]
fn a_silent_member_is_dropped_when_its_session_ends_also_after_a_restart() {
    let mut rig = Rig::<Groups>::default();
    let me = rig.found(None);
    rig.live(&me, 10 * REBALANCE);
    rig.restart();
    rig.pass(SESSION - 1);
    assert_eq!(rig.heartbeat(&me), Ok(()));
    rig.pass(SESSION);
    assert_eq!((rig.state(), rig.heartbeat(&me)), ("Empty 0".into(), Err(Code::UnknownMemberId)));
    rig.restart();
    assert_eq!((rig.state().as_str(), rig.shard.next_deadline()), ("Empty 0", None));
}

#[test]
fn a_round_waits_for_a_live_member_only_until_the_rebalance_timeout() {
    for (instance, members) in [(None, 1), (Some("static"), 2)] {
        let mut rig = Rig::<Groups>::default();
        let slow = rig.found(instance);
        let token = rig.join("");
        rig.live(&slow, REBALANCE - 5);
        assert_eq!(
            (rig.joined(token), rig.heartbeat(&slow)),
            (None, Err(Code::RebalanceInProgress))
        );
        rig.pass(5);
        let newcomer = rig.joined(token).unwrap();
        assert_eq!((&newcomer.leader, newcomer.members.len()), (&newcomer.member_id, members));
    }
}

#[test]
fn a_leader_that_never_assigns_is_dropped() {
    let mut rig = Rig::<Groups>::default();
    let first = rig.found(None);
    let tokens = [rig.join(""), rig.join(&first.member_id)];
    let [follower, leader] = tokens.map(|token| rig.joined(token).unwrap());
    let waiting = rig.sync(&follower);
    rig.live(&leader, REBALANCE);
    assert!(matches!(&rig.replies[&waiting], Reply::Sync(response) if response.error_code == 27));
    assert_eq!(rig.state(), "PreparingRebalance 1");
}

#[test]
fn the_first_round_waits_while_members_keep_coming() {
    let mut rig = Rig::<Groups>::default();
    rig.config.initial_delay = Duration::from_secs(3);
    let first = rig.join("");
    for _ in 0..3 {
        rig.pass(2);
        rig.join("");
    }
    assert_eq!(rig.joined(first), None);
    rig.pass(3);
    assert_eq!(rig.joined(first).unwrap().members.len(), 4);
}

#[test]
fn a_client_in_a_restart_loop_leaves_nothing_behind() {
    let mut rig = Rig::<Groups>::default();
    rig.config.max_members = 5;
    let tokens = [(); 7].map(|()| rig.join_as(5, "", None));
    assert_eq!(
        tokens.map(|token| rig.joined(token).unwrap().error_code),
        [79, 79, 79, 79, 79, 81, 81]
    );
    rig.pass(SESSION);
    assert_eq!((rig.state().as_str(), rig.log.len()), ("gone", 0));
}

#[test]
fn offsets_last_while_they_are_read_and_then_for_the_retention() {
    let mut rig = Rig::<Groups>::default();
    let me = rig.found(None);
    ["read", "unread"].iter().for_each(|topic| rig.commit(Some(&me), topic));
    rig.now = rig.now.plus(Duration::from_secs(WEEK));
    rig.restart();
    assert_eq!(rig.committed_after_expiry(), ["read"]);

    rig.pass(SESSION + WEEK - 1);
    rig.commit(None, "later");
    rig.restart();
    assert_eq!(rig.committed_after_expiry(), ["later", "read"]);
    rig.pass(1);
    assert_eq!(rig.committed_after_expiry(), ["later"]);
    rig.pass(WEEK);
    assert_eq!(rig.committed_after_expiry(), [""; 0]);
    rig.restart();
    assert_eq!(rig.state(), "gone");
}

#[test]
fn a_record_that_is_cut_short_is_an_error_and_an_unknown_type_is_passed_over() {
    let mut rig = Rig::<Groups>::default();
    let me = rig.found(Some("static"));
    rig.commit(Some(&me), "read");
    rig.check_that_short_values_are_errors();
    assert_eq!(rig.shard.replay(b"\0\x63", Some(b""), None, rig.now), Ok(()));
}

#[test]
fn a_static_member_whose_new_id_a_crash_lost_is_told_to_join_again_and_not_fenced() {
    let mut rig = Rig::<Groups>::default();
    rig.found(Some("static"));
    rig.join("");
    let token = rig.join_as(5, "", Some("static"));
    let id = rig.joined(token).unwrap().member_id;
    rig.restart();
    let tokens = [id.as_str(), "", id.as_str()].map(|id| rig.join_as(5, id, Some("static")));
    assert_eq!(tokens.map(|token| rig.joined(token).unwrap().error_code), [25, 0, 82]);
}
