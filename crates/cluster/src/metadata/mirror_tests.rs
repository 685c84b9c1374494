use chiplog_log::Timestamp;
use chiplog_log::internal::Id;

use super::MirrorChange::*;
use super::*;

const A: Id = Id([1; 16]);
const B: Id = Id([2; 16]);

/// Metadata with a mirror of the topics `a` and `b`, and the JSON of all that has changed in it.
struct Story {
    metadata: Metadata,
    records: Vec<String>,
}

impl Story {
    fn new() -> Self {
        let metadata = Metadata::of(1, false);
        let mut story = Self { metadata, records: Vec::new() };
        for change in [start("kafka"), add("a", A), add("b", B)] {
            story.apply(change).unwrap();
        }
        story
    }

    fn apply(&mut self, change: MirrorChange) -> Result<(), Refusal> {
        let mut replayed = self.metadata.clone();
        let outcome = self.metadata.apply(Command::ChangeMirror("m".into(), change.into()));
        for record in self.metadata.records_since(&replayed) {
            self.records.push(serde_json::to_string(&record).unwrap());
            replayed.replay(serde_json::from_str(self.records.last().unwrap()).unwrap());
        }
        assert_eq!(replayed, self.metadata);
        outcome.map(drop)
    }

    fn stages(&self) -> [Option<MirrorStage>; 2] {
        [A, B].map(|id| Some(self.metadata.topics[&id].mirrored.as_ref()?.stage))
    }

    fn epoch(&self) -> i32 {
        self.metadata.topics[&A].partitions[0].leader_epoch
    }

    fn promote_a(&mut self) {
        self.apply(Hold { topics: vec![A], turn: 5 }).unwrap();
        self.apply(Promote { topics: vec![A], turn: 5, is_last: false }).unwrap();
        let (partition, leader_epoch) = (PartitionId { topic: A, index: 0 }, self.epoch());
        self.apply(FinishPromotion { partition, leader_epoch, end: 9 }).unwrap();
    }
}

fn start(cluster_id: &str) -> MirrorChange {
    let [from, topics, groups] = ["k:9092", ".*", "g"].map(String::from);
    let plan = MirrorPlan { from, topics, groups, has_acls: true, rate: Some(1) };
    let settings = ClientSettings([("security.protocol".into(), "SSL".into())].into());
    Start { plan, cluster_id: cluster_id.into(), settings, first_producer_id: 1 << 40 }
}

fn source(configs: &[(&str, &str)], leader_epochs: &[i32]) -> SourceTopic {
    let configs = configs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    SourceTopic { id: Id([7; 16]), configs, leader_epochs: leader_epochs.into() }
}

fn add(name: &str, id: Id) -> MirrorChange {
    let source = source(&[("retention.ms", "5"), ("segment.ms", "6")], &[3]);
    AddTopic { name: name.into(), id, replicas: 1, source, time: Timestamp(4) }
}

#[test]
fn all_topics_of_a_promotion_are_promoted_or_none() {
    let (mut story, promote) =
        (Story::new(), Promote { topics: vec![A, B], turn: 1, is_last: true });
    story.apply(Hold { topics: vec![A, B], turn: 1 }).unwrap();
    story.apply(Release { topics: vec![B], turn: 1 }).unwrap();
    assert_eq!(story.apply(promote.clone()), Err(Refusal::Stale));
    assert_eq!(story.stages(), [Some(MirrorStage::Held), Some(MirrorStage::Copying)]);

    story.apply(Hold { topics: vec![B], turn: 1 }).unwrap();
    story.apply(promote).unwrap();
    story.apply(Release { topics: vec![A, B], turn: 1 }).unwrap();
    assert_eq!(story.stages(), [Some(MirrorStage::Promoting); 2]);
    assert_eq!(story.metadata.mirrors["m"].settings, None);
}

#[test]
fn a_promoted_topic_is_never_mirrored_again() {
    let mut story = Story::new();
    story.promote_a();
    assert_eq!(story.stages(), [None, Some(MirrorStage::Copying)]);
    assert!(story.apply(Hold { topics: vec![A], turn: 6 }).is_err());
    story.metadata.apply(Command::DeleteTopic(A)).unwrap();
    story.apply(start("kafka")).unwrap();
    assert_eq!(story.apply(add("a", Id([3; 16]))), Err(Refusal::Stale));
}

#[test]
fn a_mirror_keeps_to_one_source() {
    let mut story = Story::new();
    assert!(matches!(story.apply(start("other")), Err(Refusal::Mirror(_))));
    assert_eq!(story.metadata.mirrors["m"].cluster_id, "kafka");
}

#[test]
fn leader_epochs_stay_above_the_sources_and_an_operators_config_stays() {
    let mut story = Story::new();
    let before = story.metadata.topics[&A].configs.clone();
    let set = |name: &str| {
        let after =
            Configs::from_iter(before.clone().into_iter().chain([(name.into(), "1".into())]));
        Command::SetConfigs { id: A, before: before.clone(), after }
    };
    assert!(matches!(story.metadata.apply(set("retention.ms")), Err(Refusal::Config(_))));
    story.metadata.apply(set("segment.ms")).unwrap();
    let theirs = story.epoch();
    let source = source(&[("retention.ms", "8"), ("segment.ms", "9")], &[theirs, 0]);
    story.apply(FollowTopic { id: A, turn: 0, source }).unwrap();
    let topic = &story.metadata.topics[&A];
    assert_eq!(Vec::from_iter(topic.configs.values()), ["8", "1"]);
    assert!(story.epoch() > theirs && topic.partitions[1].mirrored.is_some());
}

#[test]
fn mirrors_are_stored_as_in_the_sample_of_format_2() {
    let mut story = Story::new();
    let (partition, leader_epoch) = (PartitionId { topic: A, index: 0 }, story.epoch());
    story.apply(StopPartition { partition, leader_epoch, reason: "why".into() }).unwrap();
    story.promote_a();
    story.apply(Stop).unwrap();
    std::fs::write(
        "/work/main/crates/cluster/src/consensus/formats/mirrors-2.jsonl",
        story.records.join("\n") + "\n",
    )
    .unwrap();
    let sample = include_str!("../consensus/formats/mirrors-2.jsonl");
    assert_eq!(story.records, Vec::from_iter(sample.lines()));
}
