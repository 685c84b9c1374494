//! Membership by the consumer protocol, and groups that change over to it and back.

use chiplog_client::admin;
use chiplog_wire::assignment::parse_assignment;
use chiplog_wire::fields::FieldWriter as Fields;
use chiplog_wire::messages::consumer_group_describe_response::DescribedGroup;
use chiplog_wire::messages::consumer_group_heartbeat_request::TopicPartitions;
use chiplog_wire::messages::offset_fetch_request::OffsetFetchRequestGroup;
use chiplog_wire::messages::sync_group_request::SyncGroupRequestAssignment;
use chiplog_wire::messages::*;
use chiplog_wire::{StrBytes, assignment, text};
use uuid::Uuid;

use crate::groups::{Member, join_of};
use crate::offsets::commit_of;
use crate::support::{Server, Topic, eventually, unused_name};
use crate::versions::all;

#[derive(Clone)]
pub struct Consumer {
    /// What it joins with.
    pub join: ConsumerGroupHeartbeatRequest,
    pub epoch: i32,
    /// What it was last told to have.
    pub share: Vec<(Uuid, i32)>,
}

impl Consumer {
    pub fn of(group: &GroupId, topic: &Topic) -> Self {
        let join = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group.clone())
            .with_member_id(text(unused_name()))
            .with_rebalance_timeout_ms(60_000)
            .with_subscribed_topic_names(Some(vec![topic.name.clone()]))
            .with_topic_partitions(Some(Vec::new()));
        Self { join, epoch: 0, share: Vec::new() }
    }

    /// Says that it has just what it was told to have.
    fn request(&self) -> ConsumerGroupHeartbeatRequest {
        if self.epoch == 0 {
            return self.join.clone();
        }
        let owned = self.share.iter().map(|&(id, index)| {
            TopicPartitions::default().with_topic_id(id).with_partitions(vec![index])
        });
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_member_id(self.join.member_id.clone())
            .with_instance_id(self.join.instance_id.clone())
            .with_member_epoch(self.epoch)
            .with_topic_partitions(Some(owned.collect()))
    }

    /// Sends a heartbeat, which must be accepted, and returns how many partitions it is to have.
    pub async fn beat(&mut self, server: &mut Server) -> usize {
        let response = server.call(&self.request()).await;
        assert_eq!(response.error_code, 0, "{:?}", response.error_message);
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter();
            self.share = topics
                .flat_map(|t| t.partitions.into_iter().map(move |p| (t.topic_id, p)))
                .collect();
            self.share.sort();
        }
        self.epoch = response.member_epoch;
        self.share.len()
    }

    pub async fn await_share(&mut self, server: &mut Server, count: usize) {
        eventually("the member has its share", async || {
            (self.beat(server).await == count).then_some(())
        })
        .await;
    }

    async fn code_in_epoch(&self, server: &mut Server, epoch: i32) -> i16 {
        server.call(&Self { epoch, ..self.clone() }.request()).await.error_code
    }
}

async fn setting(partitions: i32) -> (Server, GroupId, Topic, Consumer) {
    let mut server = Server::any().await;
    let (group, topic) =
        (server.group().await, server.topic_named(&unused_name(), partitions, &[]).await);
    let mut first = Consumer::of(&group, &topic);
    first.await_share(&mut server, partitions as usize).await;
    (server, group, topic, first)
}

async fn describe(server: &mut Server, group: &GroupId) -> DescribedGroup {
    server
        .call(&ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.clone()]))
        .await
        .groups
        .remove(0)
}

async fn listed(server: &mut Server, group: &GroupId) -> String {
    let groups = server.call(&ListGroupsRequest::default()).await.groups;
    let found = groups.iter().find(|listed| listed.group_id == *group).unwrap();
    format!("{} {} {}", found.group_type, found.protocol_type, found.group_state)
}

#[tokio::test]
async fn a_partition_moves_only_once_its_owner_has_let_go() {
    let (mut server, group, topic, mut first) = setting(4).await;
    let (mut second, stubborn) = (Consumer::of(&group, &topic), first.clone());
    assert_eq!(second.beat(&mut server).await, 0);
    first.await_share(&mut server, 2).await;
    assert_eq!(
        (first.epoch, stubborn.code_in_epoch(&mut server, first.epoch).await),
        (stubborn.epoch, 0)
    );
    assert_eq!(
        (second.beat(&mut server).await, listed(&mut server, &group).await.as_str()),
        (0, "consumer consumer Reconciling")
    );

    assert_eq!((first.beat(&mut server).await, second.beat(&mut server).await), (2, 2));
    assert!(first.share.iter().all(|partition| !second.share.contains(partition)));
    assert_eq!(
        (first.epoch, listed(&mut server, &group).await.as_str()),
        (second.epoch, "consumer consumer Stable")
    );
    assert!(server.call(&first.request()).await.assignment.is_none());

    assert_eq!(first.code_in_epoch(&mut server, -1).await, 0);
    second.await_share(&mut server, 4).await;
    admin::add_partitions(&mut server.client().await, &topic.name, 5, false).await.unwrap();
    second.await_share(&mut server, 5).await;
    admin::delete_topic(&mut server.client().await, &topic.name).await.unwrap();
    second.await_share(&mut server, 0).await;
}

#[tokio::test]
async fn what_is_stale_or_does_not_fit_gets_kafkas_code() {
    let (mut server, group, topic, mut member) = setting(2).await;
    let good = || Consumer::of(&group, &topic).join;
    for (request, code) in [
        (good().with_group_id(GroupId::default()), 42),
        (good().with_member_id(text("")), 42),
        (good().with_member_epoch(-3), 42),
        (good().with_member_epoch(-2), 42),
        (good().with_rebalance_timeout_ms(-1), 42),
        (good().with_subscribed_topic_names(None), 42),
        (good().with_topic_partitions(None), 42),
        (good().with_instance_id(Some(text(""))), 42),
        (good().with_server_assignor(Some(text("odd"))), 112),
        (good().with_subscribed_topic_regex(Some(text("a)(b"))), 128),
        (good().with_member_epoch(1), 25),
        (good().with_member_epoch(-1), 25),
        (good().with_member_epoch(1).with_group_id(server.group().await), 69),
    ] {
        assert_eq!(server.call(&request).await.error_code, code, "{request:?}");
    }
    assert_eq!(member.code_in_epoch(&mut server, member.epoch + 1).await, 110);

    let behind = member.clone();
    let mut other = Consumer::of(&group, &topic);
    other.beat(&mut server).await;
    member.await_share(&mut server, 1).await;
    member.beat(&mut server).await;
    // The epoch before is forgiven, but not with a partition that has moved since.
    assert_eq!(behind.code_in_epoch(&mut server, behind.epoch).await, 110);
    assert_eq!(member.code_in_epoch(&mut server, behind.epoch).await, 0);

    let classic = server.group().await;
    let _worker = Member::found(&server, &classic).await;
    assert_eq!(server.call(&good().with_group_id(classic.clone())).await.error_code, 69);
    assert_eq!(describe(&mut server, &classic).await.error_code, 69);
    assert_eq!(server.call(&join_of(&group, "", &["a"])).await.error_code, 23);
    assert_eq!(
        server.call(&DescribeGroupsRequest::default().with_groups(vec![group])).await.groups[0]
            .error_code,
        69
    );
}

#[tokio::test]
async fn only_a_member_that_still_has_a_partition_commits_for_it() {
    let (mut server, group, topic, mut member) = setting(2).await;
    let (id, earlier) = (member.join.member_id.clone(), member.epoch);
    Consumer::of(&group, &topic).beat(&mut server).await;
    member.await_share(&mut server, 1).await;
    member.beat(&mut server).await;
    let kept = member.share[0].1;
    for (id, epoch, partition, code) in [
        (&*id, member.epoch, kept, 0),
        (&id, earlier, kept, 0),
        (&id, earlier, 1 - kept, 113),
        (&id, member.epoch + 1, kept, 113),
        ("stranger", member.epoch, kept, 25),
        ("", -1, kept, 25),
    ] {
        let mut request = commit_of(&group, &topic, 7)
            .with_member_id(text(id))
            .with_generation_id_or_member_epoch(epoch);
        request.topics[0].partitions[0].partition_index = partition;
        assert_eq!(
            server.call(&request).await.topics[0].partitions[0].error_code,
            code,
            "{id} {epoch} {partition}"
        );
    }
    let old = commit_of(&group, &topic, 7)
        .with_member_id(id.clone())
        .with_generation_id_or_member_epoch(member.epoch);
    assert_eq!(server.call_as(8, &old).await.topics[0].partitions[0].error_code, 35);
    for (id, epoch, code) in [
        (Some(&*id), member.epoch, 0),
        (Some(&id), earlier, 113),
        (Some("stranger"), 1, 25),
        (None, -1, 0),
    ] {
        let asked =
            OffsetFetchRequestGroup::default().with_group_id(group.clone()).with_topics(None);
        let request = OffsetFetchRequest::default()
            .with_groups(vec![asked.with_member_id(id.map(text)).with_member_epoch(epoch)]);
        assert_eq!(server.call(&request).await.groups[0].error_code, code, "{id:?} {epoch}");
    }
}

#[tokio::test]
async fn a_static_member_takes_over_only_from_one_that_has_stepped_away() {
    let mut server = Server::any().await;
    let (group, topic) = (server.group().await, server.topic(&[]).await);
    let [mut old, mut new, mut other] = [Some("one"), Some("one"), None].map(|instance| {
        let mut consumer = Consumer::of(&group, &topic);
        consumer.join.instance_id = instance.map(text);
        consumer
    });
    old.await_share(&mut server, 1).await;
    other.beat(&mut server).await;
    old.beat(&mut server).await;
    assert_eq!(new.code_in_epoch(&mut server, 0).await, 111);
    assert_eq!(old.code_in_epoch(&mut server, -2).await, 0);
    assert_eq!(other.beat(&mut server).await, 0);
    assert_eq!((new.beat(&mut server).await, new.epoch), (1, old.epoch));
    assert_eq!(old.code_in_epoch(&mut server, old.epoch).await, 82);

    let instance =
        leave_group_request::MemberIdentity::default().with_group_instance_id(Some(text("one")));
    let removal = LeaveGroupRequest::default().with_group_id(group).with_members(vec![instance]);
    assert_eq!(server.call(&removal).await.members[0].error_code, 0);
    other.await_share(&mut server, 1).await;
}

#[tokio::test]
async fn the_range_assignor_gives_a_member_the_same_partitions_of_each_topic() {
    let mut server = Server::any().await;
    let (group, stem) = (server.group().await, unused_name());
    let topics = [
        server.topic_named(&format!("{stem}-a"), 3, &[]).await,
        server.topic_named(&format!("{stem}-b"), 3, &[]).await,
    ];
    server.topic_named(&format!("{stem}-ab"), 1, &[]).await;
    for _ in 0..2 {
        let join = Consumer::of(&group, &topics[0]).join.with_server_assignor(Some(text("range")));
        let join = join
            .with_subscribed_topic_names(None)
            .with_subscribed_topic_regex(Some(text(format!(r"\Q{stem}\E-[ab]\d{{0,249}}"))));
        let mut member = Consumer { join, epoch: 0, share: Vec::new() };
        eventually("the member has a target", async || {
            member.beat(&mut server).await;
            let members = describe(&mut server, &group).await.members;
            members
                .iter()
                .all(|member| member.target_assignment.topic_partitions.len() == 2)
                .then_some(())
        })
        .await;
    }
    let described = describe(&mut server, &group).await;
    let mut sizes = Vec::new();
    for member in &described.members {
        let [a, b] = &member.target_assignment.topic_partitions[..] else { panic!("{member:?}") };
        let sorted = |partitions: &[i32]| {
            partitions.iter().copied().collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(sorted(&a.partitions), sorted(&b.partitions));
        sizes.push(a.partitions.len());
    }
    sizes.sort();
    assert_eq!((described.assignor_name.as_str(), sizes), ("range", vec![1, 2]));
}

#[tokio::test]
async fn a_group_is_joined_described_and_deleted_in_every_version() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    for version in all::<ConsumerGroupHeartbeatRequest>() {
        let group = server.group().await;
        let mut member = Consumer::of(&group, &topic);
        // In version 0 the broker makes up the id.
        let join = member.join.clone().with_member_id(text(["", "mine"][version as usize]));
        let joined = server.call_as(version, &join).await;
        (member.join.member_id, member.epoch) = (joined.member_id.unwrap(), joined.member_epoch);
        assert_eq!((member.join.member_id.is_empty(), joined.heartbeat_interval_ms), (false, 5000));

        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.clone()]);
        let described = server
            .call_as(version, &request.with_include_authorized_operations(true))
            .await
            .groups
            .remove(0);
        let [found] = &described.members[..] else { panic!("{described:?}") };
        assert_eq!(
            (
                described.group_epoch,
                described.assignor_name.as_str(),
                described.authorized_operations
            ),
            (member.epoch, "uniform", 3400)
        );
        assert_eq!(
            (found.client_host.as_str(), found.member_type),
            ("/127.0.0.1", [-1, 1][version as usize])
        );
        assert_eq!(found.assignment.topic_partitions[0].topic_name, topic.name);
        let ours =
            admin::describe_group(&mut server.client().await, &group).await.unwrap().unwrap();
        assert_eq!(ours.members[0].partitions[topic.name.as_str()], [0]);

        let delete = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
        for code in [68, 0, 69] {
            assert_eq!(server.call(&delete).await.results[0].error_code, code);
            member.code_in_epoch(&mut server, -1).await;
        }
    }
}

/// A cooperative consumer that speaks the classic protocol.
struct Veteran {
    group: GroupId,
    topic: Topic,
    id: StrBytes,
    generation: i32,
    owned: Vec<i32>,
}

impl Veteran {
    /// Joins and syncs. If it leads, it takes both partitions. Returns whether it led.
    async fn rejoin(&mut self, server: &mut Server) -> bool {
        let name = self.topic.name.as_str();
        let owned =
            |out: Fields, name| out.text(name).array(self.owned.iter().copied(), Fields::put);
        let subscription =
            Fields::versioned(1, i16::MAX).array([name], Fields::text).null().array([name], owned);
        let mut join = join_of(&self.group, &self.id, &["cooperative-sticky"])
            .with_protocol_type(text("consumer"));
        join.protocols[0].metadata = subscription.finish().into();
        let joined = server.call_as(3, &join).await;
        assert_eq!(joined.error_code, 0);
        (self.id, self.generation) = (joined.member_id, joined.generation_id);

        let leads = joined.leader == self.id;
        let both = assignment::encode_assignment(&[(name.into(), vec![0, 1])].into());
        let own = SyncGroupRequestAssignment::default()
            .with_member_id(self.id.clone())
            .with_assignment(both);
        let sync = SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone());
        let sync = sync
            .with_generation_id(self.generation)
            .with_assignments(leads.then_some(own).into_iter().collect());
        let (mut share, _) = parse_assignment(&server.call_as(3, &sync).await.assignment).unwrap();
        self.owned = share.remove(name).unwrap_or_default();
        leads
    }

    async fn heartbeat(&self, server: &mut Server) -> i16 {
        let request = HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone());
        server.call(&request.with_generation_id(self.generation)).await.error_code
    }
}

#[tokio::test]
async fn a_classic_group_changes_over_and_back_while_its_member_goes_on() {
    let mut server = Server::any().await;
    let (group, topic) = (server.group().await, server.topic_named(&unused_name(), 2, &[]).await);
    let mut veteran = Veteran {
        group: group.clone(),
        topic: topic.clone(),
        id: text(""),
        generation: -1,
        owned: Vec::new(),
    };
    assert!(veteran.rejoin(&mut server).await);

    let mut newcomer = Consumer::of(&group, &topic);
    assert_eq!((newcomer.beat(&mut server).await, veteran.heartbeat(&mut server).await), (0, 27));
    let commit = commit_of(&group, &topic, 7)
        .with_member_id(veteran.id.clone())
        .with_generation_id_or_member_epoch(1);
    assert_eq!(server.call_as(8, &commit).await.topics[0].partitions[0].error_code, 0);
    for (has, heartbeat) in [(0, 27), (1, 0)] {
        assert_eq!((veteran.rejoin(&mut server).await, veteran.owned.len()), (false, 1));
        assert_eq!(
            (newcomer.beat(&mut server).await, veteran.heartbeat(&mut server).await),
            (has, heartbeat)
        );
    }
    assert_eq!(veteran.owned, [1 - newcomer.share[0].1]);
    assert_eq!(listed(&mut server, &group).await, "consumer consumer Stable");

    newcomer.code_in_epoch(&mut server, -1).await;
    assert_eq!(veteran.heartbeat(&mut server).await, 27);
    assert_eq!((veteran.rejoin(&mut server).await, &veteran.owned[..]), (true, &[0, 1][..]));
    assert_eq!(listed(&mut server, &group).await, "classic consumer Stable");
    assert_eq!(
        admin::committed_offsets(&mut server.client().await, &group)
            .await
            .unwrap()
            .into_values()
            .collect::<Vec<_>>(),
        [7]
    );
}
