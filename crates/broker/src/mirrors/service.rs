//! What the rest of the broker asks of the mirrors.

use std::sync::Arc;

use chiplog_cluster::Mirror;
use chiplog_cluster::peers::{Answer, answer};
use chiplog_mirror::Mirrors;
use chiplog_mirror::messages::PartitionStatus;
use serde_json::Value;

use super::host::PeerQuestion;
use super::{MirrorFacts, MirrorHost};

pub(crate) struct MirrorService {
    host: Arc<MirrorHost>,
    pub mirrors: Mirrors,
}

impl MirrorService {
    pub fn new(host: MirrorHost) -> Self {
        let host = Arc::new(host);
        Self { mirrors: Mirrors::new(host.clone()), host }
    }

    pub async fn run(&self) {
        self.mirrors.run().await
    }

    /// Whether a mirror may yet create a topic of this name.
    pub fn claims(&self, topic: &str) -> bool {
        self.mirrors.claims(topic)
    }

    pub async fn answer_peer(&self, question: Value) -> Answer {
        match serde_json::from_value(question) {
            Ok(PeerQuestion::Report(name)) => answer(Ok::<_, String>(self.mirrors.report(&name))),
            Ok(PeerQuestion::Commit(offsets)) => answer(self.host.commit_here(&offsets).await),
            Ok(PeerQuestion::Offsets) => {
                answer(Ok::<_, String>(self.host.mirrored_offsets_here().await))
            }
            Err(error) => answer(Err::<(), _>(error)),
        }
    }

    /// Over the partitions that this node leads.
    pub fn on_this_node(&self) -> Vec<MirrorFacts> {
        let metadata = self.host.metadata.load().metadata.clone();
        let facts = |(name, mirror): (&String, &Mirror)| {
            let mut report = self.mirrors.report(name);
            for it in &mut report.partitions {
                let mirrored = metadata.partition(it.id).and_then(|(_, it)| it.mirrored.as_ref());
                it.status.is_stopped = mirrored.is_some_and(|it| it.stopped.is_some());
            }
            let (has_trouble, fetched_bytes) =
                (report.trouble.is_some(), self.mirrors.fetched_bytes(name));
            let sum = sum_up(name, mirror, report.partitions.iter().map(|it| &it.status));
            MirrorFacts { has_trouble, fetched_bytes, ..sum }
        };
        metadata.mirrors.iter().map(facts).collect()
    }

    pub async fn on_all_nodes(&self) -> Vec<MirrorFacts> {
        let (metadata, mut all) = (self.host.metadata.load().metadata.clone(), Vec::new());
        for (name, mirror) in &*metadata.mirrors {
            let Ok(status) = self.mirrors.known_status(name).await else { continue };
            let sum =
                sum_up(name, mirror, status.topics.iter().flat_map(|topic| &topic.partitions));
            all.push(MirrorFacts { has_trouble: !status.troubles.is_empty(), ..sum });
        }
        all
    }
}

fn sum_up<'a>(
    name: &str,
    mirror: &Mirror,
    partitions: impl Iterator<Item = &'a PartitionStatus>,
) -> MirrorFacts {
    let (name, from, is_stopped) =
        (name.into(), mirror.plan.from.clone(), mirror.settings.is_none());
    let mut sum = MirrorFacts { name, from, is_stopped, ..MirrorFacts::default() };
    for partition in partitions {
        sum.partitions += 1;
        sum.lag_records += partition.lag().unwrap_or(0);
        sum.lag_ms = sum.lag_ms.max(partition.lag_ms);
        sum.stopped += usize::from(partition.is_stopped);
        sum.failing += usize::from(partition.trouble.is_some() && !partition.is_stopped);
    }
    sum
}
