//! A fetch from its first pass to its reply. A later pass reads only the partitions that have changed.
//!
//! Invariant: after each pass, the answers are those that reading every partition would give. An
//! answer is kept only while its log's ends have not moved, the metadata is the same, and the bytes
//! that partitions before it now take leave room for all of it.

use chiplog_cluster::Replica;
use chiplog_log::Error;
use chiplog_log::internal::Patience;
use chiplog_wire::fetch::FetchedPartition;

use super::read::{FetchPlan, PartitionRead, blank_answer, bounds_of, size_of_batches};
use super::remote::RemoteReads;
use super::target::FetchTarget;
use super::watches::LogWatches;
use crate::api::PermittedTopics;
use crate::disk::on_disk_thread;
use crate::limits::ReplyBacklog;

pub(super) struct DelayedFetch {
    plan: FetchPlan,
    /// The snapshot that the current answers come from.
    topics: PermittedTopics,
    /// In the order of the reply.
    partitions: Vec<PartitionState>,
    /// Made when the fetch first has to wait.
    watches: Option<LogWatches>,
    remote: RemoteReads,
}

struct PartitionState {
    target: FetchTarget,
    answer: FetchedPartition,
    /// Whether the answer has all that the log has to give, as far as the fetch has been told.
    is_current: bool,
}

/// What one pass has found in all partitions together.
#[derive(Default)]
pub(super) struct FetchTotal {
    pub bytes: usize,
    /// Waiting would be wrong: there is an error to report, or more than this reply can take.
    pub is_urgent: bool,
}

/// A pass that has read the partitions before `next`.
struct Pass {
    next: usize,
    total: FetchTotal,
}

impl DelayedFetch {
    pub fn new(plan: FetchPlan, targets: Vec<FetchTarget>, topics: PermittedTopics) -> Self {
        let unread =
            |target| PartitionState { answer: blank_answer(&target), target, is_current: false };
        Self {
            plan,
            topics,
            partitions: targets.into_iter().map(unread).collect(),
            watches: None,
            remote: RemoteReads::default(),
        }
    }

    /// Brings the answers up to date: on this thread if all is in the page cache, and otherwise on
    /// a disk thread. With `is_fresh`, new batches are taken to be in the page cache without a look.
    pub async fn read(mut self, is_fresh: bool, backlog: &ReplyBacklog) -> (Self, FetchTotal) {
        let may_download = self.topics.has_history();
        self.remote.allowance = if may_download { backlog.share() } else { 0 };
        let mut pass = Pass { next: 0, total: FetchTotal::default() };
        self.go_on(&mut pass, |_, _| Patience::CacheOnly, is_fresh);
        while let Some(cold) = self.partitions.get(pass.next) {
            let disk = disk_of(&self.topics, &cold.target);
            let read = move || {
                // A thread of one disk never waits for another.
                let patience = |topics: &_, target: &_| match disk_of(topics, target) == disk {
                    true => Patience::Wait,
                    false => Patience::CacheOnly,
                };
                self.go_on(&mut pass, patience, false);
                (self, pass)
            };
            (self, pass) = on_disk_thread(disk, read).await;
        }
        (self, pass.total)
    }

    /// Stops at a partition for which it would have to wait for longer than its `patience`.
    fn go_on(
        &mut self,
        Pass { next, total }: &mut Pass,
        patience: impl Fn(&PermittedTopics, &FetchTarget) -> Patience,
        is_fresh: bool,
    ) {
        for PartitionState { target, answer, is_current } in &mut self.partitions[*next..] {
            if !(*is_current && self.plan.still_fits(target, answer, total.bytes)) {
                let read = self.plan.read(
                    &self.topics,
                    target,
                    total.bytes,
                    (patience(&self.topics, target), is_fresh),
                    &mut self.remote,
                    answer,
                );
                *is_current = read == PartitionRead::Complete;
                total.is_urgent |= read == PartitionRead::Urgent;
                if read == PartitionRead::NotCached {
                    return;
                }
            }
            total.bytes += size_of_batches(answer);
            *next += 1;
        }
    }

    /// Completes when any partition may have more to show than its answer has. Partitions that are
    /// watched already keep their registrations.
    pub async fn arrival(&mut self) {
        let Self { plan, topics, partitions, watches, remote } = self;
        let watches = watches.get_or_insert_with(|| LogWatches::new(partitions.len()));
        for (place, PartitionState { target, answer, is_current }) in
            partitions.iter_mut().enumerate()
        {
            if watches.is_watching(place) {
                continue;
            }
            let Some((replica, seen)) = replica_to_watch(plan, topics, target).zip(answer.bounds)
            else {
                *is_current = false;
                continue;
            };
            let (log, goal) = (replica.log(), plan.visible_end(seen).next());
            let is_follower = target.locate(topics).is_ok_and(|it| it.local_follower.is_some());
            let wait = match is_follower {
                true => log.reach_as_follower(plan.until, goal),
                false => log.reach(plan.until, goal),
            };
            watches.watch(place, wait);
            // The watch tells only of what happens from now on.
            *is_current &= bounds_of(replica, log.ends()) == seen;
        }
        tokio::select! {
            biased;
            () = watches.arrival(|place| partitions[place].is_current = false) => {}
            () = remote.arrival() => {}
        }
    }

    /// A new snapshot may have other leaders, other logs or other ACLs, so it starts the fetch afresh.
    pub fn follow_metadata(&mut self, topics: PermittedTopics) {
        if !self.topics.is_same_snapshot(&topics) {
            (self.topics, self.watches) = (topics, None);
            self.invalidate_all();
        }
    }

    /// Has the next pass read every partition.
    pub fn invalidate_all(&mut self) {
        self.partitions.iter_mut().for_each(|partition| partition.is_current = false);
    }

    pub fn into_answers(self) -> (Vec<FetchedPartition>, PermittedTopics) {
        (self.partitions.into_iter().map(|partition| partition.answer).collect(), self.topics)
    }
}

fn disk_of(topics: &PermittedTopics, target: &FetchTarget) -> Option<usize> {
    target.locate(topics).ok()?.opened()?.ok()?.log().disk()
}

fn replica_to_watch<'a>(
    plan: &FetchPlan,
    topics: &'a PermittedTopics,
    target: &FetchTarget,
) -> Option<&'a Replica> {
    let replica = plan.reader.replica(target.locate(topics).ok()?).ok()??;
    // A log that has failed will never grow, and a wait for it would end at once.
    (!matches!(replica.log().failure(), Some(Error::Failed { .. }))).then_some(replica)
}
