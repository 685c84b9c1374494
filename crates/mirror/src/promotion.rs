//! Promoting topics, so that they take writes.
//!
//! 1. The topics are *held*, so that their leaders copy nothing more.
//! 2. The configs, the ACLs and the groups' offsets are copied for the last time.
//! 3. The source's ends are found to be what they were a second before, and what the leaders have.
//! 4. One change of the metadata promotes all of the topics.
//! 5. Each leader [concludes](conclude_all) its partitions.
//!
//! After a crash before step 4, the topics copy again. From step 4 on, nothing needs the command.

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::mirroring::conclude;
use chiplog_cluster::{Metadata, Mirror, MirrorChange, MirrorStage, PartitionId, Topic};
use chiplog_log::internal::Id;
use regex::Regex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::copying::Board;
use crate::error::{Error, Result, refuse};
use crate::following::{Comparison, Follower};
use crate::host::Host;
use crate::messages::{GroupOutcome, MirrorStatus};
use crate::offsets;
use crate::plan::pattern;
use crate::source::{Offsets, Source};
use crate::status::{Look, patiently};
use crate::survey::Survey;

/// The source's ends must stand still for this long.
const STILL: Duration = Duration::from_secs(1);
/// How long a promotion waits for this cluster's leaders, at each step.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);
/// A forced promotion tries for so long to get the groups' last offsets.
const LAST_TRY: Duration = Duration::from_secs(3);

pub(crate) struct Promotion<'a> {
    host: &'a Arc<dyn Host>,
    board: &'a Board,
    name: &'a str,
    mirror: Mirror,
    /// `None` for all.
    wanted: Option<Regex>,
    /// Those that match, and are not being promoted already.
    topics: Vec<Id>,
    turn: u64,
    dry_run: bool,
}

impl<'a> Promotion<'a> {
    pub fn new(
        (host, board): (&'a Arc<dyn Host>, &'a Board),
        (name, mirror): (&'a str, Mirror),
        wanted: Option<&str>,
        dry_run: bool,
    ) -> Result<Self> {
        let (wanted, turn) = (wanted.map(pattern).transpose()?, fastrand::u64(..));
        let mut promotion =
            Self { host, board, name, mirror, wanted, topics: Vec::new(), turn, dry_run };
        let metadata = host.metadata();
        let due = metadata.mirrored_by(name).filter(|(topic, it)| {
            promotion.wants(&topic.name) && it.stage != MirrorStage::Promoting
        });
        let topics = Vec::from_iter(due.map(|(topic, _)| topic.id));
        let is_repeated = promotion.mirror.promoted.iter().any(|topic| promotion.wants(topic));
        if topics.is_empty() && promotion.wanted.is_some() && !is_repeated {
            return refuse("none of its topics matches");
        }
        promotion.topics = topics;
        Ok(promotion)
    }

    pub async fn run(self, is_forced: bool) -> Result<MirrorStatus> {
        let status = match is_forced || (self.topics.is_empty() && self.mirror.settings.is_none()) {
            true => self.prepare_forced().await,
            false => self.prepare().await,
        };
        let (topics, turn, is_last) = (self.topics.clone(), self.turn, self.wanted.is_none());
        let promoted = async {
            let status = status?;
            self.change(MirrorChange::Promote { topics: topics.clone(), turn, is_last }).await?;
            Ok(status)
        };
        let promoted = promoted.await;
        match promoted {
            Ok(_) if !self.dry_run => self.await_writes().await?,
            Err(_) if self.is_holding() => {
                _ = self.change(MirrorChange::Release { topics, turn }).await
            }
            _ => {}
        }
        promoted
    }

    async fn prepare(&self) -> Result<MirrorStatus> {
        if self.mirror.settings.is_none() {
            return refuse(
                "it is stopped, and cannot be compared with its source; start it again, or give --force",
            );
        }
        self.release_other_holds().await;
        let (mut source, look) = patiently(async {
            let mut source = Source::of(&self.mirror).await?;
            let look = self.look(&mut source).await?;
            Ok((source, look))
        })
        .await?;
        let still_until = Instant::now() + STILL;
        let stable = patiently(async { Ok(source.ends(&look.listing(), true).await) }).await?;
        let is_open =
            |&(place, end): &(&(String, i32), &u64)| stable.get(place).is_none_or(|lso| lso < end);
        if let Some(((topic, index), _)) = look.ends.iter().find(is_open) {
            return refuse(format!(
                "{topic}-{index} has a transaction that is open at the source; stop its producers, and wait until it has ended"
            ));
        }
        if let Err(lag) =
            self.await_survey(STILL, |survey| self.check_level(survey, &look.ends)).await
        {
            self.check_still(&mut source, &look).await?;
            return Err(lag);
        }
        self.change(MirrorChange::Hold { topics: self.topics.clone(), turn: self.turn }).await?;
        let survey =
            self.await_survey(PATIENCE, |survey| self.check_level(survey, &look.ends)).await;
        sleep_until(still_until).await;
        let groups = match &survey {
            Ok(survey) => patiently(self.copy_last(&mut source, survey, true)).await,
            Err(_) => Ok(GroupOutcome::default()),
        };
        self.check_still(&mut source, &look).await?;
        let status = self.status(&survey?, &look.ends);
        Ok(MirrorStatus { has_source: true, taken: look.topics.taken, groups: groups?, ..status })
    }

    async fn prepare_forced(&self) -> Result<MirrorStatus> {
        self.change(MirrorChange::Hold { topics: self.topics.clone(), turn: self.turn }).await?;
        let survey = match self.await_survey(PATIENCE, |survey| self.check_committed(survey)).await
        {
            Ok(survey) => survey,
            Err(_) => self.survey().await,
        };
        let last_try = async {
            let mut source = Source::of(&self.mirror).await?;
            let look = Look::take(&mut source, self.name, &self.mirror, &survey.metadata).await?;
            Ok::<_, Error>((look.ends, self.copy_last(&mut source, &survey, false).await?))
        };
        let found = timeout(LAST_TRY, last_try).await.ok().and_then(Result::ok);
        let (has_source, (ends, groups)) = (found.is_some(), found.unwrap_or_default());
        Ok(MirrorStatus { has_source, groups, ..self.status(&survey, &ends) })
    }

    /// Of the topics that are to be promoted. Fails unless each of their partitions is here and there.
    async fn look(&self, source: &mut Source) -> Result<Look> {
        let metadata = self.host.metadata();
        let mut look = Look::take(source, self.name, &self.mirror, &metadata).await?;
        look.topics
            .mirrored
            .retain(|(own, _)| self.wants(&own.name) && self.topics.contains(&own.id));
        look.topics.taken.retain(|topic| self.wants(topic));
        let listing = look.listing();
        look.ends.retain(|(topic, _), _| listing.contains_key(topic));
        if let Some(topic) = look.topics.waiting().into_iter().find(|topic| self.wants(topic)) {
            return refuse(format!(
                "{topic} has partitions at the source that are not mirrored yet"
            ));
        } else if let Some(topic) = look.topics.taken.first() {
            return refuse(format!(
                "{topic} is not mirrored, because this cluster has a topic of that name; delete that one, or name the others with --topics"
            ));
        } else if !look.has_all_groups {
            return refuse(
                "a partition of the source's __consumer_offsets is offline, so some groups' offsets are unknown",
            );
        }
        for (topic, id) in self.partitions(&metadata) {
            let mirrored = &topic.partitions[id.index as usize].mirrored;
            let (name, index) = (&topic.name, id.index);
            if let Some(reason) = mirrored.as_ref().and_then(|it| it.stopped.as_ref()) {
                return refuse(format!(
                    "{name}-{index} is stopped: {reason}; delete the topic here to copy it afresh, or give --force"
                ));
            } else if !look.ends.contains_key(&(name.clone(), index as i32)) {
                return refuse(format!("the source does not tell where {name}-{index} ends"));
            }
        }
        Ok(look)
    }

    async fn check_still(&self, source: &mut Source, before: &Look) -> Result<()> {
        let now = patiently(self.look(source)).await?.ends;
        match now.iter().find(|&(place, end)| before.ends.get(place) != Some(end)) {
            Some(((topic, index), _)) => refuse(format!(
                "{topic}-{index} is still being written at the source; stop its producers"
            )),
            None => Ok(()),
        }
    }

    /// Fails unless each partition has committed exactly what the source has, and is known to continue it.
    fn check_level(&self, survey: &Survey, ends: &Offsets) -> Result<()> {
        for (topic, id) in self.partitions(&survey.metadata) {
            let name = || format!("{}-{}", topic.name, id.index);
            let (Some(report), Some(&theirs)) =
                (survey.report(id), ends.get(&(topic.name.clone(), id.index as i32)))
            else {
                return refuse(format!("{} has no leader in this cluster", name()));
            };
            let (status, ours) = (&report.status, report.status.copied.unwrap_or(0));
            if let Some(trouble) = &status.trouble {
                return refuse(format!("{} is not being copied: {trouble}", name()));
            } else if ours < theirs {
                return refuse(format!(
                    "{} has a lag of {} records; wait until `chiplog mirror status` succeeds",
                    name(),
                    theirs - ours
                ));
            } else if report.end > theirs {
                return refuse(format!("{} has more records than the source", name()));
            } else if status.open_transactions > 0 {
                return refuse(format!("{} has an open transaction", name()));
            } else if !status.is_checked {
                return refuse(format!(
                    "{} has not been compared with the source since its leader changed; try again in a moment",
                    name()
                ));
            }
        }
        Ok(())
    }

    fn check_committed(&self, survey: &Survey) -> Result<()> {
        let is_committed =
            |id| survey.report(id).is_some_and(|it| it.status.copied == Some(it.end));
        match self.partitions(&survey.metadata).all(|(_, id)| is_committed(id)) {
            true => Ok(()),
            false => refuse("some records are not committed"),
        }
    }

    /// With `is_strict`, it fails unless it can copy everything.
    async fn copy_last(
        &self,
        source: &mut Source,
        survey: &Survey,
        is_strict: bool,
    ) -> Result<GroupOutcome> {
        let (&Self { host, name, board, ref mirror, .. }, listing) =
            (self, source.topics(None).await?);
        let mut found = Comparison::new(name, mirror, &listing, &survey.metadata)?;
        found.mirrored.retain(|(own, _)| !self.dry_run && self.topics.contains(&own.id));
        found.new.clear();
        let topics = Vec::from_iter(found.mirrored.iter().map(|(own, _)| own.clone()));
        let groups = offsets::copy((&**host, mirror), source, (survey, &topics), is_strict).await?;
        let rest = async {
            let follower = Follower { host, name, board };
            follower.follow_topics(source, &found).await?;
            offsets::follow_deletions((&**host, mirror), source, (survey, &topics)).await?;
            if self.dry_run {
                Ok(())
            } else {
                follower.follow_acls(source, mirror, &survey.metadata).await
            }
        };
        rest.await.or_else(|error| if is_strict { Err(error) } else { Ok(()) }).map(|()| groups)
    }

    /// They may be those of a promotion that has crashed. One that still runs then fails.
    async fn release_other_holds(&self) {
        let metadata = self.host.metadata();
        let held = metadata.mirrored_by(self.name).filter(|(topic, it)| {
            !self.dry_run && it.stage == MirrorStage::Held && self.wants(&topic.name)
        });
        let releases =
            held.map(|(topic, it)| MirrorChange::Release { topics: vec![topic.id], turn: it.turn });
        self.host.change_all(self.name, releases.collect()).await;
    }

    /// The first survey that passes the `check`, or else the last failure.
    async fn await_survey(
        &self,
        patience: Duration,
        check: impl Fn(&Survey) -> Result<()>,
    ) -> Result<Survey> {
        let deadline = Instant::now() + patience;
        loop {
            let survey = self.survey().await;
            match check(&survey) {
                Err(_) if Instant::now() < deadline => sleep(POLL).await,
                checked => return checked.map(|()| survey),
            }
        }
    }

    async fn await_writes(&self) -> Result<()> {
        let (mut changes, deadline) = (self.host.changes(), Instant::now() + PATIENCE);
        loop {
            let metadata = self.host.metadata();
            let mut left = metadata.mirrored_by(self.name).map(|(topic, _)| &topic.name);
            let Some(topic) = left.find(|topic| self.wants(topic)) else { break };
            if tokio::time::timeout_at(deadline, changes.changed()).await.is_err() {
                return refuse(format!(
                    "the topics are promoted, but {topic} takes writes only once each of its partitions has a leader and enough replicas in sync"
                ));
            }
        }
        // A producer must not be refused by a node that has yet to learn of it.
        self.host.await_all_nodes().await;
        Ok(())
    }

    fn status(&self, survey: &Survey, ends: &Offsets) -> MirrorStatus {
        let topics = self
            .topics
            .iter()
            .filter_map(|id| survey.status_of(survey.metadata.topics.get(id)?, ends));
        let mut status =
            MirrorStatus { topics: topics.collect(), ..MirrorStatus::of(self.name, &self.mirror) };
        status.topics.sort_by(|a, b| a.name.cmp(&b.name));
        status
    }

    async fn survey(&self) -> Survey {
        Survey::take(&**self.host, self.name, self.board).await
    }

    /// After a hold, this node's metadata has it. A survey then takes only what leaders report in the hold.
    async fn change(&self, change: MirrorChange) -> Result<()> {
        if self.dry_run {
            return Ok(());
        }
        let is_hold = matches!(change, MirrorChange::Hold { .. });
        self.host.change(self.name, change, false).await?;
        let deadline = Instant::now() + PATIENCE;
        while is_hold && !self.topics.is_empty() && !self.is_holding() {
            if Instant::now() > deadline {
                return refuse("another promotion of these topics is under way");
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    fn is_holding(&self) -> bool {
        self.host.metadata().mirrored_by(self.name).any(|(_, it)| it.turn == self.turn)
    }

    fn wants(&self, topic: &str) -> bool {
        self.wanted.as_ref().is_none_or(|wanted| wanted.is_match(topic))
    }

    fn partitions<'m>(
        &self,
        metadata: &'m Metadata,
    ) -> impl Iterator<Item = (&'m Topic, PartitionId)> {
        self.topics.iter().filter_map(|id| metadata.topics.get(id)).flat_map(|topic| {
            (0..topic.partitions.len() as u32)
                .map(|index| (&**topic, PartitionId { topic: topic.id, index }))
        })
    }
}

/// Has the partitions that this node leads, and that are being promoted, take writes. Returns false
/// if there are none.
pub(crate) async fn conclude_all(host: &Arc<dyn Host>, name: &str) -> bool {
    let (mut led, now) = (host.led(name), host.time());
    led.retain(|led| led.stage() == Some(MirrorStage::Promoting));
    if led.is_empty() {
        return false;
    }
    // A log that cannot be written has said so, and is tried again.
    let finish = move || {
        Vec::from_iter(led.iter().filter_map(|it| conclude(&it.replica, it.epoch, now).ok()?))
    };
    host.change_all(name, spawn_blocking(finish).await.unwrap_or_default()).await;
    true
}
