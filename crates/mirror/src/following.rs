//! The work for a whole mirror: following the source's topics, configs, ACLs and offsets.
//!
//! The unfenced node with the lowest id does it. For a moment two nodes may, which does no harm.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Configs, Metadata, Mirror, MirrorChange, MirrorStage, SourceTopic, Topic};
use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use tokio::time::{Instant, sleep};

use crate::copying::Board;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::messages::PartitionStatus;
use crate::offsets;
use crate::plan::pattern;
use crate::source::{Listed, Listing, Source};
use crate::survey::Survey;

/// The least pause between rounds. It is longer if they take long, so that they leave the source room.
const PAUSE: Duration = Duration::from_secs(1);
/// One in so many rounds looks for offsets that the source has deleted.
const DELETION_ROUNDS: u64 = 10;
/// A topic that is held for so long belongs to a promotion that has crashed.
const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// How often it is recorded that a compacted topic has caught up.
const CATCH_UP_NOTE: Duration = Duration::from_mins(10);

/// How the source's topics that match stand to this cluster's.
#[derive(Default)]
pub(crate) struct Comparison {
    /// Those that have yet to be created.
    pub new: Listing,
    /// Those that the mirror writes.
    pub mirrored: Vec<(Arc<Topic>, Listed)>,
    /// Those whose names other topics have.
    pub taken: Vec<String>,
}

impl Comparison {
    pub fn new(
        name: &str,
        mirror: &Mirror,
        listing: &Listing,
        metadata: &Metadata,
    ) -> Result<Self> {
        let (wanted, mut all) = (pattern(&mirror.plan.topics)?, Self::default());
        let own = BTreeMap::from_iter(metadata.mirrored_by(name).map(|(it, _)| (&it.name, it)));
        for (topic, listed) in
            listing.iter().filter(|(_, it)| !it.is_internal && !it.leaders.is_empty())
        {
            match own.get(topic) {
                Some(&own) if is_same_topic(own, listed) => {
                    all.mirrored.push((own.clone(), listed.clone()))
                }
                Some(_) => {}
                None if !wanted.is_match(topic) || mirror.promoted.contains(topic) => {}
                None if metadata.topics.has_name(topic) => all.taken.push(topic.clone()),
                None => _ = all.new.insert(topic.clone(), listed.clone()),
            }
        }
        Ok(all)
    }

    /// The topics that lack partitions here, or have none yet.
    pub fn waiting(&self) -> Vec<String> {
        let grown = self
            .mirrored
            .iter()
            .filter(|(own, listed)| own.partitions.len() < listed.leaders.len());
        grown.map(|(own, _)| &own.name).chain(self.new.keys()).cloned().collect()
    }
}

fn is_same_topic(own: &Topic, listed: &Listed) -> bool {
    own.mirrored.as_ref().is_some_and(|it| [listed.id, Id([0; 16])].contains(&it.source_id))
}

pub(crate) struct Follower<'a> {
    pub host: &'a Arc<dyn Host>,
    pub name: &'a str,
    pub board: &'a Board,
}

impl Follower<'_> {
    /// Runs until it is dropped.
    pub async fn run(&self) {
        tokio::join!(self.follow(), self.release_old_holds());
    }

    fn is_in_charge(&self) -> bool {
        self.host.metadata().nodes.unfenced().next() == Some(self.host.node())
    }

    async fn follow(&self) {
        let mut source = None;
        for number in 0u64.. {
            let began = Instant::now();
            let outcome =
                if self.is_in_charge() { self.round(&mut source, number).await } else { Ok(()) };
            let trouble = outcome.err().map(|error| error.to_string());
            if let (None, Some(trouble)) =
                (std::mem::replace(&mut *self.board.trouble.lock(), trouble.clone()), trouble)
            {
                tracing::warn!("the mirror {} keeps trying: {trouble}", self.name);
            }
            sleep((2 * began.elapsed()).clamp(PAUSE, 10 * PAUSE)).await;
        }
    }

    /// A step that fails does not hold up the others.
    async fn round(&self, source: &mut Option<Source>, number: u64) -> Result<()> {
        let survey = Survey::take(&**self.host, self.name, self.board).await;
        let Some(mirror) = survey.metadata.mirrors.get(self.name) else { return Ok(()) };
        let source = Source::reuse(source, mirror).await?;
        let mut found =
            Comparison::new(self.name, mirror, &source.topics(None).await?, &survey.metadata)?;
        found.mirrored.retain(|(own, _)| {
            own.mirrored.as_ref().is_some_and(|it| it.stage == MirrorStage::Copying)
        });

        let followed = self.follow_topics(source, &found).await;
        let topics = Vec::from_iter(found.mirrored.into_iter().map(|(own, _)| own));
        let copied = offsets::copy((&**self.host, mirror), source, (&survey, &topics), false).await;
        let noted = topics.iter().filter_map(|topic| self.note_if_caught_up(topic, &survey));
        self.host.change_all(self.name, noted.collect()).await;
        self.follow_acls(source, mirror, &survey.metadata).await?;
        if number.is_multiple_of(DELETION_ROUNDS) {
            offsets::follow_deletions((&**self.host, mirror), source, (&survey, &topics)).await?;
        }
        followed.and(copied.map(drop))
    }

    pub async fn follow_topics(&self, source: &mut Source, found: &Comparison) -> Result<()> {
        let own = found.mirrored.iter().map(|(own, listed)| (own.name.as_str(), Some(own), listed));
        let all = Vec::from_iter(
            own.chain(found.new.iter().map(|(name, listed)| (name.as_str(), None, listed))),
        );
        let mut described = source.configs(&Vec::from_iter(all.iter().map(|it| it.0))).await?;
        let (mut names, mut changes, mut failure) = (Vec::new(), Vec::new(), None);
        for (name, own, listed) in all {
            let Some(configs) = described.remove(name) else { continue };
            match configs.and_then(|configs| self.change_for(name, own, listed, configs)) {
                Ok(None) => {}
                Ok(Some(change)) => _ = (names.push(name), changes.push(change)),
                Err(error) => failure = failure.or(Some((name, error))),
            }
        }
        let outcomes = names.into_iter().zip(self.host.change_all(self.name, changes).await);
        let failure =
            failure.or(outcomes.filter_map(|(name, outcome)| Some((name, outcome.err()?))).next());
        failure.map_or(Ok(()), |(name, error)| {
            Err(Error::Refused(format!("cannot follow the topic {name}: {error}")))
        })
    }

    fn change_for(
        &self,
        name: &str,
        own: Option<&Arc<Topic>>,
        listed: &Listed,
        configs: Configs,
    ) -> Result<Option<MirrorChange>> {
        let leader_epochs = Vec::from_iter(listed.leaders.iter().map(|leader| leader.epoch));
        let admit = || self.host.admit(name, &configs).map_err(Error::Refused);
        let Some((own, mirrored)) = own.and_then(|own| Some((own, own.mirrored.as_ref()?))) else {
            let (replicas, source) =
                (admit()?, SourceTopic { id: listed.id, configs, leader_epochs });
            let (name, id, time) = (name.into(), Id::random(), self.host.time());
            return Ok(Some(MirrorChange::AddTopic { name, id, replicas, source, time }));
        };
        let is_ahead =
            |(placed, &theirs): (&chiplog_cluster::Partition, &i32)| placed.leader_epoch > theirs;
        if mirrored.configs == configs
            && own.partitions.len() >= leader_epochs.len()
            && own.partitions.iter().zip(&leader_epochs).all(is_ahead)
        {
            return Ok(None);
        }
        admit()?;
        let source = SourceTopic { id: mirrored.source_id, configs, leader_epochs };
        Ok(Some(MirrorChange::FollowTopic { id: own.id, turn: mirrored.turn, source }))
    }

    pub async fn follow_acls(
        &self,
        source: &mut Source,
        mirror: &Mirror,
        metadata: &Metadata,
    ) -> Result<()> {
        if !mirror.plan.has_acls {
            return Ok(());
        }
        let acls = source.acls().await?;
        match acls.iter().all(|acl| metadata.access.acls.contains(acl))
            && mirror.acls.is_subset(&acls)
        {
            true => Ok(()),
            false => self.host.change(self.name, MirrorChange::FollowAcls(acls), false).await,
        }
    }

    fn note_if_caught_up(&self, topic: &Topic, survey: &Survey) -> Option<MirrorChange> {
        let (now, noted) = (self.host.time(), topic.mirrored.as_ref()?.caught_up);
        let compacts = topic.configs.get("cleanup.policy")?.contains("compact");
        let status = (compacts && now.since(noted) > 2 * CATCH_UP_NOTE)
            .then(|| survey.status_of(topic, &Default::default()))??;
        let is_level =
            |it: &PartitionStatus| it.has_caught_up && it.lag_ms < CATCH_UP_NOTE.as_millis() as u64;
        let time = Timestamp(now.0 - CATCH_UP_NOTE.as_millis() as i64);
        status
            .partitions
            .iter()
            .all(is_level)
            .then_some(MirrorChange::NoteCaughtUp { id: topic.id, time })
    }

    async fn release_old_holds(&self) {
        let mut since = BTreeMap::new();
        loop {
            sleep(PAUSE).await;
            let (metadata, mut held) = (self.host.metadata(), BTreeMap::<_, Vec<_>>::new());
            for (topic, it) in
                metadata.mirrored_by(self.name).filter(|(_, it)| it.stage == MirrorStage::Held)
            {
                held.entry(it.turn).or_default().push(topic.id);
            }
            since.retain(|turn, _| held.contains_key(turn));
            held.retain(|&turn, _| {
                since.entry(turn).or_insert_with(Instant::now).elapsed() > LONGEST_HOLD
            });
            let releases =
                held.into_iter().map(|(turn, topics)| MirrorChange::Release { topics, turn });
            self.host
                .change_all(self.name, releases.filter(|_| self.is_in_charge()).collect())
                .await;
        }
    }
}
