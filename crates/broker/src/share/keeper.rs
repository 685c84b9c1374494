//! The task of one share-partition. It ends with the leader epoch, or when the stored state is no
//! longer this one's.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use chiplog_coordinator::share::{Deliveries, OffsetReset, ShareRules, Standing, StateRequest};
use chiplog_log::internal::LeaderEpoch;
use chiplog_log::{Offset, Timestamp};
use chiplog_record::Escaped;
use chiplog_wire::Code;
use tokio::time::sleep;

use super::letters::LetterWriter;
use super::meters::ShareMeters;
use super::partition::{SharePartition, until};
use super::states::ShareStore;
use crate::Settings;
use crate::api_error::ApiError;
use crate::disk::on_disk_thread;
use crate::metadata::MetadataCache;

/// The pause after a request to a coordinator has failed.
const RETRY: Duration = Duration::from_millis(100);
const LETTER_RETRY: Duration = Duration::from_secs(1);

/// What all keepers share.
pub(crate) struct KeeperContext {
    pub settings: Arc<Settings>,
    pub metadata: Arc<MetadataCache>,
    pub store: Arc<ShareStore>,
    pub letters: LetterWriter,
    pub meters: Arc<ShareMeters>,
}

pub(super) struct Keeper<'a> {
    pub context: &'a KeeperContext,
    pub shared: &'a SharePartition,
    /// Forgets the share-partition if no consumer is attached and nothing is left to do. Returns whether it has.
    pub retire: &'a (dyn Fn() -> bool + Sync),
}

impl KeeperContext {
    pub(super) fn rules_of(&self, group: &str) -> ShareRules {
        self.settings.coordinator.share.rules_of(group, &**self.metadata.load())
    }
}

impl Keeper<'_> {
    pub async fn run(&self) {
        tokio::select! {
            () = self.await_other_leader() => {}
            () = self.run_timers() => {}
            () = async {
                let state_epoch = self.load().await;
                tokio::select! {
                    () = self.keep_saving(state_epoch) => {}
                    () = self.write_letters() => {}
                }
            } => {}
        }
    }

    fn rules(&self) -> ShareRules {
        self.context.rules_of(&self.shared.key.group)
    }

    async fn await_other_leader(&self) {
        let (key, mut changes) = (&self.shared.key, self.context.metadata.changes());
        let leads = || {
            let topics = self.context.metadata.load();
            let partition =
                topics.with_id(key.topic).and_then(|topic| topic.partition(key.partition));
            partition.is_ok_and(|it| self.shared.is_of(it))
        };
        while leads() && changes.changed().await.is_ok() {
            // The group's configs may have changed.
            self.shared.rescheduled.notify_one();
        }
    }

    /// Ends locks, and wakes a fetch when there is something for it.
    async fn run_timers(&self) {
        let (shared, log) = (self.shared, self.shared.replica.log());
        while !(self.retire)() {
            let rules = self.rules();
            let deadline = shared.tick(&rules);
            let next = shared.lock().deliveries.as_ref().and_then(|it| it.next(&rules));
            let awaited = next.filter(|&next| next >= until(&rules).of(log.ends()).0);
            shared.offer(&rules);
            let append = async {
                // A log that has failed stays as it is.
                let Some(next) = awaited else { return pending().await };
                if log.reach(until(&rules), Offset(next + 1)).await.is_err() {
                    pending().await
                }
            };
            let pause = deadline.map(|due| due.since(shared.now()));
            tokio::select! {
                biased;
                () = shared.rescheduled.notified() => {}
                () = append => {}
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            }
        }
    }

    /// Returns the state epoch.
    async fn load(&self) -> i32 {
        loop {
            match self.take_state().await {
                Ok(Standing { state_epoch, snapshot }) => {
                    // After an unclean election or a power cut, later offsets may have other records.
                    let (log, epoch) =
                        (self.shared.replica.log(), LeaderEpoch::from_raw(snapshot.leader_epoch));
                    let kept = epoch.and_then(|epoch| log.epoch_end(epoch)).map(|(_, end)| end);
                    let end = kept.map_or(log.ends().end, |end| end.max(log.ends().start));
                    let inner = &mut *self.shared.lock();
                    (inner.deliveries, inner.failure) =
                        (Some(Deliveries::new(&snapshot, end.0)), None);
                    self.shared.wake_keeper(inner);
                    return state_epoch;
                }
                // Fetches just stay empty while a coordinator moves.
                Err(error) if error.code.is_retriable() => sleep(RETRY).await,
                Err(error) => {
                    self.shared.lock().failure = Some(error);
                    self.shared.available.notify_waiters();
                    sleep(RETRY).await
                }
            }
        }
    }

    async fn take_state(&self) -> Result<Standing, ApiError> {
        let (store, key) = (&self.context.store, &self.shared.key);
        if let Some(standing) = store.ask(key, StateRequest::Take(None)).await? {
            return Ok(standing);
        }
        let unknown = || {
            ApiError::new(
                Code::UnknownServerError,
                "no member of the share group has subscribed to the topic",
            )
        };
        let is_added = store.is_added(key).await?.ok_or_else(unknown)?;
        let start =
            if is_added { self.shared.replica.log_start() } else { self.first_offset().await? };
        Ok(store
            .ask(key, StateRequest::Take(Some(start.0)))
            .await?
            .ok_or(Code::UnknownServerError)?)
    }

    /// As `share.auto.offset.reset` says.
    async fn first_offset(&self) -> Result<Offset, ApiError> {
        let (SharePartition { partition, replica, .. }, rules) = (self.shared, self.rules());
        let (log, until) = (replica.log().clone(), until(&rules));
        let (start, end) = (replica.log_start(), until.of(log.ends()));
        let time = match rules.reset {
            OffsetReset::Earliest => return Ok(start),
            OffsetReset::Latest => return Ok(end),
            OffsetReset::ByDuration(span) => Timestamp::now().minus(span).max(Timestamp(0)),
        };
        let local = on_disk_thread(log.disk(), move || log.find_time(time, until)).await;
        let local =
            local.map_err(|error| partition.api_error(error))?.map_or(end, |found| found.offset);
        let Some(history) = partition.history() else { return Ok(local) };
        let found = history.find_time(time, replica.log().ends().start).await;
        Ok(found
            .map_err(|error| partition.remote_error(&error))?
            .map_or(local, |found| found.offset))
    }

    /// One save is under way at a time, so the acknowledgements that arrive meanwhile share the next.
    async fn keep_saving(&self, state_epoch: i32) {
        let (shared, mut number) = (self.shared, 0i32);
        loop {
            let take =
                |it: &Deliveries| (it.version(), it.snapshot(shared.partition.leader_epoch.0));
            let is_unsaved = |it: &&Deliveries| Some(it.version()) > *shared.saved.borrow();
            let Some((version, snapshot)) =
                shared.lock().deliveries.as_ref().filter(is_unsaved).map(take)
            else {
                shared.unsaved.notified().await;
                continue;
            };
            number = number.wrapping_add(1);
            let save = StateRequest::Save { state_epoch, number, snapshot };
            match self.context.store.ask(&shared.key, save).await {
                Ok(_) => shared.saved.send_modify(|saved| *saved = Some(version)),
                Err(Code::FencedStateEpoch) => return,
                Err(_) => sleep(RETRY).await,
            }
            shared.rescheduled.notify_one();
        }
    }

    async fn write_letters(&self) {
        let (shared, mut saves) = (self.shared, self.shared.saved.subscribe());
        loop {
            let take = |it: &Deliveries| (it.version(), Vec::from_iter(it.letters().cloned()));
            let (version, waiting) =
                shared.lock().deliveries.as_ref().map(take).unwrap_or_default();
            if waiting.is_empty() {
                shared.lock().letter_trouble = None;
                let _ = saves.changed().await;
                continue;
            }
            let _ = saves.wait_for(|&saved| saved >= Some(version)).await;
            let rules = self.rules();
            match self
                .context
                .letters
                .write((&shared.key, shared.reader(&rules)), &waiting, &rules)
                .await
            {
                Ok(end) => {
                    let inner = &mut *shared.lock();
                    for offsets in
                        waiting.iter().map(|it| it.offsets.start..it.offsets.end.min(end))
                    {
                        self.context.meters.letters.add(offsets.end.saturating_sub(offsets.start));
                        inner.deliveries.iter_mut().for_each(|it| it.archive(offsets.clone()));
                    }
                    inner.letter_trouble = None;
                    shared.wake_keeper(inner);
                }
                Err(trouble) => {
                    if shared.lock().letter_trouble.replace(trouble.clone()).is_none() {
                        let (group, name) =
                            (Escaped(&shared.key.group), shared.replica.log().name());
                        tracing::warn!(
                            "records of {name} wait in the share group {group}, until their dead letters can be written: {trouble}"
                        );
                    }
                    sleep(LETTER_RETRY).await
                }
            }
        }
    }
}
