//! Writing dead letters, with Kafka's headers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use chiplog_cluster::{Command, Configs, Layout, Refusal};
use chiplog_coordinator::share::{Cause, RecordState, Run, ShareKey, ShareRules};
use chiplog_log::internal::{End, Id, LogDirs, Patience};
use chiplog_record::{Batch, BatchBuilder, Codec};
use chiplog_wire::{Code, Payload};
use tokio::time::timeout;

use super::chunk::{Chunk, ChunkReader};
use super::peers::SharePeers;
use crate::Settings;
use crate::api_error::ApiError;
use crate::disk::on_disk_thread;
use crate::inter_broker::ShareQuestion;
use crate::metadata::{ConfigManager, MetadataCache, TopicSnapshot};
use crate::node::Duty;
use crate::settings::TAKES_LETTERS;

/// One batch has at most so many letters.
const MOST_LETTERS: usize = 1000;
/// The bytes of a letter apart from its key, its value and its names, and more than enough for a batch's header.
const LETTER_BYTES: usize = 320;
/// The records that are copied at a time.
const READ_BYTES: usize = 256 << 10;

pub(crate) struct LetterWriter {
    pub settings: Arc<Settings>,
    pub metadata: Arc<MetadataCache>,
    pub configs: Arc<ConfigManager>,
    pub peers: SharePeers,
    /// Only for its clock.
    pub dirs: LogDirs,
}

/// The keys and the values of some records, by offset.
type Contents = BTreeMap<u64, [Option<Vec<u8>>; 2]>;

impl LetterWriter {
    /// Writes one batch of letters for the first of the `waiting` records. Returns the offset up to
    /// which those are durable.
    pub(super) async fn write(
        &self,
        (key, reader): (&ShareKey, ChunkReader),
        waiting: &[Run],
        rules: &ShareRules,
    ) -> Result<u64, String> {
        let topic = self.topic(rules.letter_topic.as_deref().unwrap_or_default()).await?;
        let config =
            self.configs.log_config(&topic.metadata.configs).map_err(|error| error.to_string())?;
        if config.cleanup.compact {
            return Err(format!(
                "{} is compacted, which would delete letters",
                topic.name.as_str()
            ));
        }
        let (source, room) =
            (reader.replica.log().name().topic().to_owned(), config.max_batch_bytes as usize);
        let (mut contents, readable) = match rules.copies_letters {
            true => read(reader, waiting)
                .await
                .map_err(|error| format!("cannot read the records: {}", words(&error)))?,
            false => (Contents::new(), u64::MAX),
        };
        let (mut batch, now, mut end) = (BatchBuilder::default(), self.dirs.time(), 0);
        let (partition, overhead) =
            (key.partition.to_string(), LETTER_BYTES + source.len() + key.group.len());
        let offsets =
            waiting.iter().flat_map(|run| run.offsets.clone().map(move |offset| (offset, run)));
        for (offset, run) in offsets.take_while(|&(offset, _)| offset < readable).take(MOST_LETTERS)
        {
            let mut content = contents.remove(&offset).unwrap_or_default();
            if batch.size() + overhead + content.iter().flatten().map(Vec::len).sum::<usize>()
                > room
            {
                if batch.count() > 0 {
                    break;
                }
                tracing::warn!(
                    "the dead letter of offset {offset} of {source}-{partition} lacks the key and the value, which are too large for {}",
                    topic.name.as_str()
                );
                content = Default::default();
            }
            let message = match run.state {
                RecordState::Archiving(Cause::Exhausted) => {
                    "Offset delivery count exceeded the threshold."
                }
                _ => "Offset rejected by client.",
            };
            let (number, deliveries) = (offset.to_string(), run.deliveries.to_string());
            let headers: [(_, &str); 6] = [
                ("__dlq.errors.topic", &source),
                ("__dlq.errors.partition", &partition),
                ("__dlq.errors.offset", &number),
                ("__dlq.errors.group", &key.group),
                ("__dlq.errors.delivery.count", &deliveries),
                ("__dlq.errors.message", message),
            ];
            let headers = headers.map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
            batch.push(now, content[0].as_deref(), content[1].as_deref(), headers);
            end = offset + 1;
        }
        let batch = batch.finish(Codec::None).map_err(|error| error.to_string())?;
        let appended =
            self.append(&topic, key.partition % topic.partitions.len() as i32, batch).await;
        appended
            .map(|()| end)
            .map_err(|code| format!("{} answers a write with {code}", topic.name.as_str()))
    }

    /// Returns once the batch is as durable as one with `acks=all`.
    pub(super) async fn append_here(
        &self,
        topic: &str,
        index: i32,
        batch: &[u8],
    ) -> Result<(), Code> {
        let topics = self.metadata.load_full();
        let append = || {
            let (topic, partition) = (topics.named(topic)?, topics.partition(topic, index)?);
            topic.check_unmirrored(partition)?;
            let log = partition.as_leader(Duty::Produce)?.create_log_with_min_isr()?;
            log.append_batch(batch).map_err(|error| partition.api_error(error))
        };
        let commit = End::HighWatermark.wait_for(append().map_err(|error| error.code)?);
        let outcome =
            timeout(self.peers.patience(), commit).await.or(Err(Code::RequestTimedOut))?;
        outcome.map_err(|error| ApiError::from(error).code)
    }

    async fn append(
        &self,
        topic: &TopicSnapshot,
        partition: i32,
        batch: Vec<u8>,
    ) -> Result<(), Code> {
        let (leader, topic) =
            (topic.partition(partition).ok().and_then(|it| it.leader), topic.name.to_string());
        match leader.ok_or(Code::LeaderNotAvailable)? {
            node if node == self.peers.node => self.append_here(&topic, partition, &batch).await,
            node => self.peers.ask(node, ShareQuestion::Letters { topic, partition, batch }).await,
        }
    }

    /// A group's config can name any topic, so the topic itself must agree to take letters.
    async fn topic(&self, name: &str) -> Result<Arc<TopicSnapshot>, String> {
        let prefix = &self.settings.shares.letter_prefix;
        if !name.starts_with(prefix) {
            return Err(format!(
                "{name:?} does not begin with {prefix:?} (errors.deadletterqueue.topic.name.prefix)"
            ));
        } else if self.settings.shares.creates_letter_topics
            && self.metadata.load().named(name).is_err()
        {
            self.create(name).await.map_err(|error| format!("cannot create {name:?}: {error}"))?;
        }
        let topic = self
            .metadata
            .load()
            .named(name)
            .cloned()
            .or(Err(format!("there is no topic {name:?}")))?;
        match topic
            .metadata
            .configs
            .get(TAKES_LETTERS)
            .is_some_and(|on| on.eq_ignore_ascii_case("true"))
        {
            true => Ok(topic),
            false => Err(format!("{name} lacks the config {TAKES_LETTERS}=true")),
        }
    }

    async fn create(&self, name: &str) -> Result<(), String> {
        self.configs.check_case(name, self.metadata.load().iter().map(|it| it.name.as_str()))?;
        let configs = Configs::from([(TAKES_LETTERS.into(), "true".into())]);
        let layout = Layout::Even {
            partitions: 1,
            replicas: self.configs.default_factor(|it| it.topic_factor),
        };
        let create = Command::CreateTopic { name: name.into(), id: Id::random(), layout, configs };
        match self.peers.controller.submit(vec![create], false).await.pop() {
            Some(Err(chiplog_cluster::Error::Refused(Refusal::Exists)) | Ok(_)) | None => Ok(()),
            Some(Err(error)) => Err(error.to_string()),
        }
    }
}

/// Also returns the offset up to which it has read. A record that has been deleted is missing.
async fn read(reader: ChunkReader, waiting: &[Run]) -> Result<(Contents, u64), ApiError> {
    let (disk, wanted) =
        (reader.replica.log().disk(), Vec::from_iter(waiting.iter().map(|it| it.offsets.clone())));
    // They were delivered, whatever the isolation level is now.
    let reader = ChunkReader { until: End::HighWatermark, ..reader };
    let chunk = reader.read(wanted[0].start, READ_BYTES).await?;
    let end = chunk.offsets.end;
    (end > wanted[0].start).then_some(()).ok_or(Code::OffsetNotAvailable)?;
    Ok(on_disk_thread(disk, move || copy(&chunk, &wanted)).await.map(|contents| (contents, end))?)
}

fn copy(chunk: &Chunk, wanted: &[Range<u64>]) -> Result<Contents, chiplog_log::Error> {
    let (mut contents, mut unpacked) = (Contents::new(), Vec::new());
    let overlaps = |offsets: &Range<u64>| {
        wanted.iter().any(|it| it.start < offsets.end && offsets.start < it.end)
    };
    for span in chunk.batches_from(0).iter().filter(|span| overlaps(&span.offsets)) {
        let mut bytes = vec![0; span.bytes.len()];
        match chunk.payload(span.bytes.clone()) {
            Payload::File(range) => range.read(&mut bytes, Patience::Wait)?,
            Payload::Memory(held) => bytes.copy_from_slice(&held),
        }
        for record in Batch::parse(&bytes)?.records(&mut unpacked)? {
            let record = record?;
            if overlaps(&(record.offset.0..record.offset.0 + 1)) {
                contents.insert(
                    record.offset.0,
                    [record.key, record.value].map(|it| it.map(Vec::from)),
                );
            }
        }
    }
    Ok(contents)
}

fn words(error: &ApiError) -> String {
    error.message.as_ref().map_or(error.code.to_string(), |message| message.to_string())
}
