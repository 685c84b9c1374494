//! Consumer groups.

use std::collections::{BTreeSet, HashSet};

use chiplog_record::{ProducerEpoch, ProducerId};
use chiplog_wire::messages::ConsumerGroupHeartbeatRequest;
use chiplog_wire::messages::consumer_group_heartbeat_request::TopicPartitions;
use chiplog_wire::{Code, text};
use fastrand::Rng;
use uuid::Uuid;

use super::{Rig, WEEK};
use crate::*;

const SESSION: u64 = 45;
const REBALANCE: u64 = 100;

/// A client that keeps reading what it `owns` until it has time to let go.
#[derive(Clone, Debug, Default)]
struct Client {
    id: String,
    instance: Option<String>,
    regex: &'static str,
    assignor: Option<&'static str>,
    epoch: i32,
    told: BTreeSet<(Uuid, i32)>,
    owns: BTreeSet<(Uuid, i32)>,
    /// It has not had an answer to its last heartbeat.
    in_doubt: bool,
}

impl Client {
    fn new(id: impl ToString) -> Self {
        Self { id: id.to_string(), regex: "read", ..Self::default() }
    }

    fn request(&self) -> ConsumerGroupHeartbeatRequest {
        let owned = self.owns.iter().map(|&(id, index)| {
            TopicPartitions::default().with_topic_id(id).with_partitions(vec![index])
        });
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text("g").into())
            .with_member_id(text(&self.id))
            .with_instance_id(self.instance.as_ref().map(text))
            .with_member_epoch(self.epoch)
            .with_topic_partitions(Some(owned.collect()));
        if self.epoch != 0 && !self.in_doubt {
            return request;
        }
        request
            .with_rebalance_timeout_ms(REBALANCE as i32 * 1000)
            .with_subscribed_topic_regex(Some(text(self.regex)))
            .with_server_assignor(self.assignor.map(text))
    }

    fn let_go(&mut self) {
        self.owns.retain(|partition| self.told.contains(partition));
    }
}

impl Rig<Groups> {
    /// Returns how many partitions it is told to have.
    fn beat(&mut self, client: &mut Client) -> Result<usize, Code> {
        let (request, sender) =
            (client.request(), Sender { version: 1, client_id: "c", host: "/h", sees: &|_| true });
        let (_, response) =
            self.call(|shard, _, effects| shard.consumer_heartbeat(&request, sender, effects));
        let response = response.map_err(|GroupRefusal(code, _)| code)?;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter();
            client.told = topics
                .flat_map(|t| t.partitions.into_iter().map(move |p| (t.topic_id, p)))
                .collect();
            client.owns.extend(&client.told);
        }
        (client.epoch, client.in_doubt) = (response.member_epoch, false);
        Ok(client.told.len())
    }

    fn description(&mut self) -> Option<String> {
        self.call(|shard, _, effects| shard.describe_consumers("g", effects))
            .1
            .map(|group| format!("{group:?}"))
    }

    fn commit_as(&mut self, member: &str, generation: i32, writer: Option<i64>, offset: i64) {
        let writer = writer.map(|id| Incarnation { id: ProducerId(id), epoch: ProducerEpoch(0) });
        let by = OffsetCommitter {
            group: "g",
            member,
            instance: None,
            generation,
            knows_epochs: true,
            retention: None,
            writer,
        };
        let position = OffsetAndMetadata { offset, leader_epoch: -1, metadata: String::new() };
        let commits = vec![Commit { topic: "read", partition: 0, position }];
        assert_eq!(
            self.call(|shard, _, effects| shard.commit(by, commits, effects)).1,
            Ok(vec![Ok(())])
        );
    }

    fn stable_offset(&self) -> Result<Option<i64>, Code> {
        Ok(self
            .shard
            .position("g", ("read", 0), true, &self.topics)?
            .map(|position| position.offset))
    }
}

#[test]
fn a_member_that_is_silent_or_does_not_let_go_loses_its_partitions() {
    for (is_silent, seconds) in [(true, SESSION), (false, REBALANCE)] {
        let (mut rig, mut first, mut second) =
            (Rig::<Groups>::default(), Client::new(1), Client::new(2));
        assert_eq!(
            [rig.beat(&mut first), rig.beat(&mut second), rig.beat(&mut first)],
            [Ok(2), Ok(0), Ok(1)]
        );
        rig.restart();
        for _ in 0..seconds / 5 {
            assert_eq!(rig.beat(&mut second), Ok(0));
            assert!(is_silent || rig.beat(&mut first) == Ok(1));
            rig.pass(5);
        }
        assert_eq!(
            [rig.beat(&mut second), rig.beat(&mut first)],
            [Ok(2), Err(Code::UnknownMemberId)]
        );
    }
}

#[test]
fn offsets_outlast_the_last_member_by_the_retention_and_then_nothing_is_left() {
    let (mut rig, mut only) = (Rig::<Groups>::default(), Client::new(1));
    rig.beat(&mut only).unwrap();
    rig.commit_as("1", only.epoch, None, 7);
    rig.check_that_short_values_are_errors();
    rig.now = rig.now.plus(std::time::Duration::from_secs(2 * WEEK));
    for (seconds, offset) in [(0, Some(7)), (SESSION + WEEK - 1, Some(7)), (1, None)] {
        rig.restart();
        rig.pass(seconds);
        rig.call(|shard, _, effects| shard.expire(effects));
        assert_eq!(rig.stable_offset(), Ok(offset));
    }
    rig.compact(false);
    assert_eq!((rig.description(), &rig.log), (None, &Vec::new()));
}

#[test]
fn a_group_takes_only_so_many_members_and_so_much_of_each() {
    let mut rig = Rig::<Groups>::default();
    rig.config.max_consumers = 2;
    let codes = [1, 2, 3].map(|id| rig.beat(&mut Client::new(id)).err());
    assert_eq!(codes, [None, None, Some(Code::GroupMaxSizeReached)]);
    rig.pass(SESSION);
    let mut huge = Client { regex: "((a{1000}){1000}){1000}", ..Client::new(4) };
    assert_eq!(rig.beat(&mut huge), Err(Code::InvalidRegularExpression));
    let names = (0..40_000).map(|number| text(format!("{number:08}")).into()).collect();
    let request = Client::new(4).request().with_subscribed_topic_names(Some(names));
    let sender = Sender { version: 1, client_id: "c", host: "/h", sees: &|_| true };
    let (_, refused) =
        rig.call(|shard, _, effects| shard.consumer_heartbeat(&request, sender, effects));
    assert_eq!(refused.unwrap_err().0, Code::InvalidRequest);
}

#[test]
fn a_refused_join_leaves_no_trace() {
    let mut rig = Rig::<Groups>::default();
    assert_eq!(
        rig.beat(&mut Client { regex: "(", ..Client::new(1) }),
        Err(Code::InvalidRegularExpression)
    );
    rig.config.offers_consumer_protocol = false;
    assert_eq!(rig.beat(&mut Client::new(1)), Err(Code::UnsupportedVersion));
    assert_eq!((rig.shard.list().count(), rig.log), (0, Vec::new()));
}

#[test]
fn setting_the_clock_forward_ends_no_session_and_ages_no_later_commit() {
    let (mut rig, mut only) = (Rig::<Groups>::default(), Client::new(1));
    rig.beat(&mut only).unwrap();
    rig.skew = std::time::Duration::from_secs(2 * WEEK);
    rig.pass(1);
    rig.commit_as("1", only.epoch, None, 7);
    rig.pass(SESSION);
    rig.restart();
    rig.call(|shard, _, effects| shard.expire(effects));
    assert_eq!(rig.stable_offset(), Ok(Some(7)));
}

#[test]
fn of_two_transactions_the_later_record_wins_and_a_deletion_beats_both() {
    for (markers, expected) in
        [([(1, true), (2, true)], 2), ([(2, true), (1, true)], 2), ([(2, false), (1, true)], 1)]
    {
        let mut rig = Rig::<Groups>::default();
        [1, 2].into_iter().for_each(|writer| rig.commit_as("", -1, Some(writer), writer));
        assert_eq!(rig.stable_offset(), Err(Code::UnstableOffsetCommit));
        markers
            .into_iter()
            .for_each(|(writer, committed)| rig.shard.replay_marker(ProducerId(writer), committed));
        assert_eq!(rig.stable_offset(), Ok(Some(expected)));

        rig.commit_as("", -1, Some(1), 3);
        assert_eq!(rig.call(|shard, _, effects| shard.delete("g", effects)).1, Ok(()));
        rig.shard.replay_marker(ProducerId(1), true);
        assert_eq!((rig.stable_offset(), rig.shard.list().count()), (Ok(None), 0));
    }
}

#[test]
fn no_partition_is_ever_read_twice_and_in_the_end_each_is_read_once() {
    for seed in 0..300 {
        let (mut rng, mut rig, mut clients) =
            (Rng::with_seed(seed), Rig::<Groups>::default(), Vec::<Client>::new());
        for step in 0..200 {
            let chosen = rng.usize(..clients.len().max(1));
            match (rng.u8(..100), clients.get_mut(chosen)) {
                (0..6, _) | (_, None) => {
                    let (instance, assignor) =
                        (rng.bool().then(|| format!("i{step}")), rng.bool().then_some("range"));
                    clients.push(Client { instance, assignor, ..Client::new(step) });
                }
                (6..10, Some(client)) => {
                    let stays = client.instance.is_some() && rng.bool();
                    _ = rig
                        .beat(&mut Client { epoch: if stays { -2 } else { -1 }, ..client.clone() });
                    *client = Client { instance: client.instance.take(), ..Client::new(step) };
                    if !stays {
                        clients.remove(chosen);
                    }
                }
                (10..14, Some(client)) => {
                    (client.regex, client.in_doubt) = (["read", "un.*", ".*"][rng.usize(..3)], true)
                }
                (14..17, _) => {
                    let name = ["read", "unseen"][rng.usize(..2)];
                    rig.topics.set(name, rig.topics.topic(name).map_or(1, |(_, count)| count + 1));
                }
                (17..22, _) => {
                    let before = rig.description();
                    rig.compact(rng.bool());
                    rig.restart();
                    assert_eq!(rig.description(), before, "seed {seed}");
                }
                (22..45, Some(client)) => client.let_go(),
                (lost, Some(client)) => {
                    let before = client.clone();
                    match rig.beat(client) {
                        Ok(_) if lost < 55 => *client = Client { in_doubt: true, ..before },
                        Ok(_) => {}
                        Err(Code::FencedMemberEpoch) if before.in_doubt => {
                            (client.epoch, client.owns, client.told) = Default::default();
                        }
                        Err(code) => panic!("seed {seed}: {code} for {before:?}"),
                    }
                }
            }
            let mut read = HashSet::new();
            assert!(
                clients.iter().flat_map(|client| &client.owns).all(|p| read.insert(p)),
                "seed {seed}"
            );
        }

        // Long enough for the sessions of those that never came back to end.
        for _ in 0..12 {
            for client in &mut clients {
                if rig.beat(client).is_err() {
                    (client.epoch, client.owns, client.told) = Default::default();
                }
                client.let_go();
            }
            rig.pass(SESSION / 6);
        }
        let wanted = |name: &str| {
            clients.iter().any(|client| Pattern::new(client.regex).unwrap().matches(name))
        };
        let count: i32 =
            rig.topics.0.iter().filter(|(name, _)| wanted(name)).map(|(_, topic)| topic.1).sum();
        assert_eq!(
            clients.iter().map(|client| client.owns.len()).sum::<usize>(),
            count as usize,
            "seed {seed}"
        );
    }
}
