//! A fetch session, by which a fetch names only the partitions that have changed.

use std::collections::BTreeMap;

use chiplog_cluster::mirroring::Ask;
use chiplog_log::internal::LeaderEpoch;
use chiplog_record::OffsetExt;
use chiplog_wire::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use chiplog_wire::messages::{FetchRequest, TopicName};
use uuid::Uuid;

const PARTITION_BYTES: i32 = 8 << 20;

/// A partition at the source.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub topic: TopicName,
    pub id: Uuid,
    pub index: i32,
}

/// What to fetch, each with the source's current leader epoch.
pub(super) type Wanted<'a> = BTreeMap<&'a Place, (Ask, i32)>;

/// By default it has not begun.
#[derive(Default)]
pub(super) struct FetchSession {
    id: i32,
    epoch: i32,
    /// What the source remembers.
    known: BTreeMap<Place, (Ask, i32)>,
    /// Without a session, the partitions take turns to come first.
    turn: usize,
}

impl FetchSession {
    pub fn request(&mut self, wanted: &Wanted<'_>) -> FetchRequest {
        let gone =
            Vec::from_iter(self.known.extract_if(.., |place, _| !wanted.contains_key(place)));
        let mut changed = Vec::from_iter(
            wanted.iter().filter(|&(&place, ask)| self.known.get(place) != Some(ask)),
        );
        self.known.extend(changed.iter().map(|&(&place, &ask)| (place.clone(), ask)));
        self.turn += 1;
        let first = self.turn % changed.len().max(1);
        changed.rotate_left(first);

        let topics = changed.chunk_by(|a, b| a.0.topic == b.0.topic).map(|same| {
            let partitions = same.iter().map(|(place, (ask, epoch))| {
                FetchPartition::default()
                    .with_partition(place.index)
                    .with_current_leader_epoch(*epoch)
                    .with_fetch_offset(ask.offset.raw())
                    .with_last_fetched_epoch(LeaderEpoch::raw(ask.last_epoch))
                    .with_partition_max_bytes(PARTITION_BYTES)
            });
            let topic = FetchTopic::default().with_topic(same[0].0.topic.clone());
            topic.with_topic_id(same[0].0.id).with_partitions(partitions.collect())
        });
        let forgotten = gone.chunk_by(|a, b| a.0.topic == b.0.topic).map(|same| {
            let topic = ForgottenTopic::default().with_topic(same[0].0.topic.clone());
            topic
                .with_topic_id(same[0].0.id)
                .with_partitions(same.iter().map(|it| it.0.index).collect())
        });
        FetchRequest::default()
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(topics.collect())
            .with_forgotten_topics_data(forgotten.collect())
    }

    /// For a response that has this session id, which is 0 if the source has no session for it.
    pub fn answered(&mut self, id: i32) {
        match id {
            0 => *self = Self { turn: self.turn, ..Self::default() },
            _ => (self.id, self.epoch) = (id, self.epoch.checked_add(1).unwrap_or(1)),
        }
    }

    /// Has the next fetch name every partition. It closes this session.
    pub fn restart(&mut self) {
        (self.epoch, self.known) = (0, BTreeMap::new());
    }
}
