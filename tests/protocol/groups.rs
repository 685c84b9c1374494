//! Membership by the classic protocol.

use chiplog_client::{BrokerConnection, PendingResponse};
use chiplog_wire::messages::join_group_request::JoinGroupRequestProtocol;
use chiplog_wire::messages::leave_group_request::MemberIdentity;
use chiplog_wire::messages::sync_group_request::SyncGroupRequestAssignment;
use chiplog_wire::messages::*;
use chiplog_wire::{StrBytes, text};

use crate::support::{Server, eventually};
use crate::versions::all;

/// Not a consumer: the metadata for each protocol is its name.
pub fn join_of(group: &GroupId, member: &str, protocols: &[&str]) -> JoinGroupRequest {
    let protocol = |name: &&str| {
        JoinGroupRequestProtocol::default()
            .with_name(text(*name))
            .with_metadata(name.to_string().into())
    };
    JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_member_id(text(member))
        .with_session_timeout_ms(60_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type(text("connect"))
        .with_protocols(protocols.iter().map(protocol).collect())
}

fn sync_of(group: &GroupId, protocol: &str) -> SyncGroupRequest {
    let request = SyncGroupRequest::default().with_group_id(group.clone());
    request.with_protocol_type(Some(text("connect"))).with_protocol_name(Some(text(protocol)))
}

/// A member, with a connection of its own because a waiting request holds that up.
pub struct Member {
    pub connection: BrokerConnection,
    group: GroupId,
    pub id: StrBytes,
    pub generation: i32,
    protocol: StrBytes,
}

impl Member {
    /// Has an id, and has not joined yet.
    pub async fn invited(server: &Server, group: &GroupId) -> Self {
        let mut connection = server.connect().await;
        let invitation = connection.call(&join_of(group, "", &["a", "b"])).await.unwrap();
        assert_eq!(invitation.error_code, 79);
        Self {
            connection,
            group: group.clone(),
            id: invitation.member_id,
            generation: -1,
            protocol: StrBytes::new(),
        }
    }

    /// The only member of a stable group.
    pub async fn found(server: &Server, group: &GroupId) -> Self {
        let mut member = Self::invited(server, group).await;
        let joining = member.join(&["a", "b"]).await;
        member.joined(joining).await;
        assert_eq!(member.sync(&[]).await.response().await.unwrap().error_code, 0);
        member
    }

    pub async fn join(&mut self, protocols: &[&str]) -> PendingResponse<JoinGroupRequest> {
        self.connection.send(&join_of(&self.group, &self.id, protocols)).await.unwrap()
    }

    pub async fn joined(
        &mut self,
        joining: PendingResponse<JoinGroupRequest>,
    ) -> JoinGroupResponse {
        let response = joining.response().await.unwrap();
        assert_eq!(response.error_code, 0);
        self.generation = response.generation_id;
        self.protocol = response.protocol_name.clone().unwrap();
        response
    }

    /// Assigns to each of `members` its own id.
    async fn sync(&mut self, members: &[StrBytes]) -> PendingResponse<SyncGroupRequest> {
        let assign = |id: &StrBytes| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(id.clone().into_bytes())
        };
        let request = sync_of(&self.group, &self.protocol).with_member_id(self.id.clone());
        let request = request
            .with_generation_id(self.generation)
            .with_assignments(members.iter().map(assign).collect());
        self.connection.send(&request).await.unwrap()
    }

    pub fn heartbeat_of(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation)
    }

    async fn await_rebalance(&mut self) {
        let request = self.heartbeat_of();
        eventually("a rebalance", async || {
            (self.connection.call(&request).await.unwrap().error_code == 27).then_some(())
        })
        .await;
    }
}

fn leave_of(
    group: &GroupId,
    version: i16,
    id: &StrBytes,
    instance: Option<&str>,
) -> LeaveGroupRequest {
    let request = LeaveGroupRequest::default().with_group_id(group.clone());
    let identity = MemberIdentity::default()
        .with_member_id(id.clone())
        .with_group_instance_id(instance.map(text));
    if version < 3 {
        request.with_member_id(id.clone())
    } else {
        request.with_members(vec![identity])
    }
}

#[tokio::test]
async fn a_member_joins_syncs_and_leaves_in_every_version() {
    let mut server = Server::any().await;
    for version in all::<JoinGroupRequest>() {
        let group = server.group().await;
        let mut joined = server.call_as(version, &join_of(&group, "", &["a"])).await;
        if version >= 4 {
            assert_eq!(joined.error_code, 79);
            joined = server.call_as(version, &join_of(&group, &joined.member_id, &["a"])).await;
        }
        let id = joined.member_id;
        assert_eq!(
            (joined.generation_id, &joined.leader, &joined.members[0].metadata[..]),
            (1, &id, &b"a"[..])
        );

        let assignment = SyncGroupRequestAssignment::default()
            .with_member_id(id.clone())
            .with_assignment("work".into());
        let sync = sync_of(&group, "a").with_member_id(id.clone()).with_generation_id(1);
        assert_eq!(
            server
                .call_as(version.min(5), &sync.with_assignments(vec![assignment]))
                .await
                .assignment,
            "work"
        );
        let heartbeat = HeartbeatRequest::default()
            .with_group_id(group.clone())
            .with_member_id(id.clone())
            .with_generation_id(1);
        assert_eq!(server.call_as(version.min(4), &heartbeat).await.error_code, 0);
        for code in [0, 25] {
            let left = server.call_as(version.min(5), &leave_of(&group, version, &id, None)).await;
            assert_eq!(
                left.members.first().map_or(left.error_code, |member| member.error_code),
                code
            );
        }
        assert_eq!(server.call(&heartbeat).await.error_code, 25);
    }
}

#[tokio::test]
async fn a_newcomer_starts_a_round_in_which_the_leader_assigns_to_all() {
    let mut server = Server::any().await;
    let group = server.group().await;
    let mut first = Member::found(&server, &group).await;
    let mut second = Member::invited(&server, &group).await;
    let waiting = second.join(&["c", "b"]).await;
    first.await_rebalance().await;
    assert_eq!(first.sync(&[]).await.response().await.unwrap().error_code, 27);
    let joining = first.join(&["a", "b"]).await;
    let (leading, following) = (first.joined(joining).await, second.joined(waiting).await);
    assert_eq!(
        (leading.members.len(), following.members.len(), &following.leader),
        (2, 0, &first.id)
    );
    assert_eq!((following.generation_id, following.protocol_name.as_deref()), (2, Some("b")));

    let ids = [first.id.clone(), second.id.clone()];
    let syncs = [second.sync(&[]).await, first.sync(&ids).await];
    for (sync, id) in syncs.into_iter().rev().zip(&ids) {
        assert_eq!(sync.response().await.unwrap().assignment, id.as_bytes());
    }
    // A follower that asks again, with nothing new to say, disturbs nobody.
    let again = second.join(&["c", "b"]).await;
    assert_eq!(second.joined(again).await.generation_id, 2);

    server.call(&leave_of(&group, 5, &first.id, None)).await;
    second.await_rebalance().await;
    let joining = second.join(&["c", "b"]).await;
    let alone = second.joined(joining).await;
    assert_eq!(
        (alone.generation_id, alone.leader, alone.protocol_name.as_deref()),
        (3, second.id, Some("c"))
    );
}

#[tokio::test]
async fn what_is_stale_or_does_not_fit_gets_kafkas_code() {
    let mut server = Server::any().await;
    let group = server.group().await;
    let member = Member::found(&server, &group).await;
    let good = || join_of(&group, "", &["a"]);
    for (request, code) in [
        (good().with_group_id(GroupId::default()), 24),
        (good().with_session_timeout_ms(1), 26),
        (good().with_protocol_type(text("other")), 23),
        (join_of(&group, "", &["z"]), 23),
        (join_of(&group, "stranger", &["a"]), 25),
        (join_of(&server.group().await, "stranger", &["a"]), 25),
        (join_of(&server.group().await, "", &[]), 23),
    ] {
        assert_eq!(server.call(&request).await.error_code, code, "{request:?}");
    }
    assert_eq!(server.call(&member.heartbeat_of().with_generation_id(0)).await.error_code, 22);
    assert_eq!(
        server.call(&member.heartbeat_of().with_member_id(text("stranger"))).await.error_code,
        25
    );
    let sync = sync_of(&group, "a").with_member_id(member.id.clone()).with_generation_id(1);
    for (protocol, code) in [(Some("a"), 0), (Some("b"), 23), (None, 23)] {
        assert_eq!(
            server.call(&sync.clone().with_protocol_name(protocol.map(text))).await.error_code,
            code
        );
    }
    assert_eq!(server.call(&member.heartbeat_of()).await.error_code, 0);
}

#[tokio::test]
async fn a_static_member_comes_back_without_a_rebalance_and_fences_its_old_self() {
    let mut server = Server::any().await;
    let (group, instance) = (server.group().await, Some(text("one")));
    let join = join_of(&group, "", &["a"]).with_group_instance_id(instance.clone());
    let sync = |id: &StrBytes| {
        sync_of(&group, "a")
            .with_member_id(id.clone())
            .with_group_instance_id(instance.clone())
            .with_generation_id(1)
    };
    let mut old = server.call(&join).await.member_id;
    let assignment = SyncGroupRequestAssignment::default()
        .with_member_id(old.clone())
        .with_assignment("work".into());
    server.call(&sync(&old).with_assignments(vec![assignment])).await;
    for version in [8, 9] {
        let new = server.call_as(version, &join).await;
        assert_eq!(
            (new.generation_id, new.skip_assignment, new.leader == new.member_id),
            (1, version == 9, version == 9)
        );
        assert_eq!(server.call(&sync(&new.member_id)).await.assignment, "work");
        assert_eq!(server.call(&sync(&old)).await.error_code, 82);
        old = new.member_id;
    }
    assert_eq!(
        server.call(&leave_of(&group, 5, &text(""), Some("one"))).await.members[0].error_code,
        0
    );
    assert_eq!(server.call(&sync(&old)).await.error_code, 25);
}

#[tokio::test]
async fn groups_are_found_listed_described_and_deleted_in_every_version() {
    let mut server = Server::any().await;
    let (group, missing) = (server.group().await, server.group().await);
    let member = Member::found(&server, &group).await;
    for version in all::<FindCoordinatorRequest>() {
        let request = FindCoordinatorRequest::default();
        let request = if version < 4 {
            request.with_key(group.0.clone())
        } else {
            request.with_coordinator_keys(vec![group.0.clone()])
        };
        let found = server.call_as(version, &request).await;
        let port = found.coordinators.first().map_or(found.port, |coordinator| coordinator.port);
        assert!(server.address.ends_with(&format!(":{port}")));
    }
    for version in all::<DescribeGroupsRequest>() {
        let request =
            DescribeGroupsRequest::default().with_groups(vec![group.clone(), missing.clone()]);
        let groups = server
            .call_as(version, &request.with_include_authorized_operations(version >= 3))
            .await
            .groups;
        let [found, absent] = [&group, &missing]
            .map(|id| groups.iter().find(|described| described.group_id == *id).unwrap());
        assert_eq!((found.group_state.as_str(), found.protocol_data.as_str()), ("Stable", "a"));
        assert_eq!(
            (found.members[0].client_id.as_str(), found.members[0].client_host.as_str()),
            ("chiplog", "/127.0.0.1")
        );
        assert_eq!(found.authorized_operations, if version >= 3 { 3400 } else { i32::MIN });
        assert_eq!(
            (absent.error_code, absent.group_state.as_str()),
            (if version < 6 { 0 } else { 69 }, "Dead")
        );
    }
    for (version, state, listed) in all::<ListGroupsRequest>()
        .map(|version| (version, None, true))
        .chain([(4, Some("stable"), true), (5, Some("Empty"), false)])
    {
        let request =
            ListGroupsRequest::default().with_states_filter(state.map(text).into_iter().collect());
        assert_eq!(
            server
                .call_as(version, &request)
                .await
                .groups
                .iter()
                .any(|found| found.group_id == group),
            listed
        );
    }
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
    for (version, code) in all::<DeleteGroupsRequest>().zip([68, 0, 69]) {
        assert_eq!(server.call_as(version, &delete).await.results[0].error_code, code);
        server.call(&leave_of(&group, 5, &member.id, None)).await;
    }
}

#[tokio::test]
async fn without_an_authorizer_asking_for_acls_says_so() {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(1)
        .with_pattern_type_filter(1)
        .with_operation(1)
        .with_permission_type(1);
    let mut server = Server::ours(&[]).await;
    for version in all::<DescribeAclsRequest>() {
        assert_eq!(server.call_as(version, &request).await.error_code, 54);
    }
}
