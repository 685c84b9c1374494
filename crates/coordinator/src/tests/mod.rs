//! What takes time or very many steps, in virtual time. What does not is among the protocol cases,
//! which also run against Kafka.

mod classic;
mod consumer;
mod transactions;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use chiplog_record::Timestamp;
use uuid::Uuid;

use crate::*;

const WEEK: u64 = 7 * 86_400;

/// Each topic's id and number of partitions.
struct Topics(BTreeMap<String, (Uuid, i32)>, u64);

impl Topics {
    fn set(&mut self, name: &str, partitions: i32) {
        self.1 += 1;
        self.0.entry(name.into()).or_insert((Uuid::from_u128(self.1.into()), 0)).1 = partitions;
    }
}

impl Default for Topics {
    fn default() -> Self {
        let mut topics = Self(BTreeMap::new(), 0);
        ["read", "unread", "later"].iter().for_each(|name| topics.set(name, 2));
        topics
    }
}

impl Catalog for Topics {
    fn version(&self) -> u64 {
        self.1
    }

    fn topic(&self, name: &str) -> Option<(Uuid, i32)> {
        self.0.get(name).copied()
    }

    fn name(&self, id: Uuid) -> Option<&str> {
        self.names().find(|name| self.0[*name].0 == id)
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.0.keys().map(String::as_str))
    }
}

/// A shard and its log.
#[derive(Default)]
struct Rig<S> {
    shard: S,
    config: Config,
    topics: Topics,
    now: Timestamp,
    /// How far the wall clock is ahead of that.
    skew: Duration,
    calls: u64,
    log: Vec<ShardRecord>,
    replies: HashMap<Token, Reply>,
}

impl<S: Shard> Rig<S> {
    fn call<T>(&mut self, call: impl FnOnce(&mut S, Token, &mut Effects<'_>) -> T) -> (Token, T) {
        self.calls += 1;
        let (token, nonce) = (Token(self.calls), Uuid::from_u128(self.calls.into()));
        let mut effects =
            Effects::new(&self.config, &self.topics, (self.now, self.now.plus(self.skew)), nonce);
        let result = call(&mut self.shard, token, &mut effects);
        self.log.extend(effects.records);
        for (token, reply) in effects.replies {
            assert!(self.replies.insert(token, reply).is_none());
        }
        (token, result)
    }

    /// Ticks only when the shard asks to be, as the broker does.
    fn pass(&mut self, seconds: u64) {
        let end = self.now.plus(Duration::from_secs(seconds));
        while let Some(due) = self.shard.next_deadline().filter(|&due| due <= end) {
            self.now = due.max(self.now);
            self.call(|shard, _, effects| shard.tick(effects));
        }
        self.now = end;
    }

    /// Leaves each key's last record, and then its value only if it has one.
    fn compact(&mut self, keep_tombstones: bool) {
        let mut seen = HashSet::new();
        self.log.reverse();
        self.log.retain(|(key, value)| {
            seen.insert(key.clone()) && (keep_tombstones || value.is_some())
        });
        self.log.reverse();
    }

    fn restart(&mut self) {
        (self.shard, self.now, self.skew) =
            (S::default(), self.now.plus(self.skew), Duration::ZERO);
        for (key, value) in &self.log {
            self.shard.replay(key, value.as_deref(), None, self.now).unwrap();
        }
        self.call(|shard, _, effects| shard.resume(effects));
    }

    fn check_that_short_values_are_errors(&self) {
        for (key, value) in self.log.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)))
        {
            let replay = |length| S::default().replay(key, Some(&value[..length]), None, self.now);
            assert!((0..value.len()).all(|length| replay(length).is_err()), "{key:?}");
        }
    }
}
