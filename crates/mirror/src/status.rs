//! How a mirror stands to its source right now.

use std::time::Duration;

use chiplog_cluster::{Metadata, Mirror};
use tokio::time::timeout;

use crate::copying::Board;
use crate::error::{Result, refuse};
use crate::following::Comparison;
use crate::host::Host;
use crate::messages::MirrorStatus;
use crate::source::{Listing, Offsets, Source};
use crate::survey::Survey;

/// How long a command waits for one look at the source.
const PATIENCE: Duration = Duration::from_secs(12);

/// The source at one moment.
#[derive(Default)]
pub(crate) struct Look {
    pub topics: Comparison,
    /// The high watermarks of the topics that are mirrored.
    pub ends: Offsets,
    /// Whether every group has a coordinator.
    pub has_all_groups: bool,
}

impl Look {
    pub async fn take(
        source: &mut Source,
        name: &str,
        mirror: &Mirror,
        metadata: &Metadata,
    ) -> Result<Self> {
        let listing = source.topics(None).await?;
        let mut coordinators =
            listing.get("__consumer_offsets").into_iter().flat_map(|it| &it.leaders);
        let has_all_groups = coordinators.all(|leader| leader.broker.is_some());
        let mut look = Self {
            topics: Comparison::new(name, mirror, &listing, metadata)?,
            has_all_groups,
            ends: Offsets::new(),
        };
        look.ends = source.ends(&look.listing(), false).await;
        Ok(look)
    }

    /// The topics that are mirrored.
    pub fn listing(&self) -> Listing {
        self.topics
            .mirrored
            .iter()
            .map(|(own, listed)| (own.name.clone(), listed.clone()))
            .collect()
    }
}

pub(crate) async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| refuse(format!("the source has not answered within {} s", PATIENCE.as_secs()));
    timeout(PATIENCE, work).await.unwrap_or_else(late)
}

pub(crate) async fn status(
    host: &dyn Host,
    name: &str,
    mirror: &Mirror,
    board: &Board,
) -> MirrorStatus {
    let look =
        async { Look::take(&mut Source::of(mirror).await?, name, mirror, &host.metadata()).await };
    let look = patiently(look).await;
    let survey = Survey::take(host, name, board).await;
    let mut status = MirrorStatus::of(name, mirror);
    status.troubles.extend(survey.troubles.iter().cloned());
    if let (Err(error), false) = (&look, status.is_stopped) {
        status.troubles = vec![error.to_string()];
    }
    status.has_source = look.is_ok();
    let look = look.unwrap_or_default();
    let topics =
        survey.metadata.mirrored_by(name).filter_map(|(it, _)| survey.status_of(it, &look.ends));
    status.topics = topics.collect();
    status.topics.sort_by(|a, b| a.name.cmp(&b.name));
    for topic in status.topics.iter_mut().filter(|_| status.has_source) {
        for (index, partition) in (0..).zip(&mut topic.partitions) {
            // What a leader has last seen is no answer to how far the source is now.
            if !look.ends.contains_key(&(topic.name.clone(), index)) {
                partition.source_end = None;
                partition.trouble.get_or_insert_with(|| "the source does not tell its end".into());
            }
        }
    }
    (status.waiting, status.taken) = (look.topics.waiting(), look.topics.taken);
    status
}

impl MirrorStatus {
    /// One without topics.
    pub(crate) fn of(name: &str, mirror: &Mirror) -> Self {
        let (has_source, troubles, topics, waiting, taken, groups) = Default::default();
        let (name, plan, is_stopped) =
            (name.into(), mirror.plan.clone(), mirror.settings.is_none());
        Self { name, plan, is_stopped, has_source, troubles, topics, waiting, taken, groups }
    }
}
