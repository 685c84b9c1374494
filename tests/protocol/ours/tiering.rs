//! Clients cannot tell whether a record lies on the disk or in the bucket, which is a directory here.

use std::fs;
use std::path::{Path, PathBuf};

use chiplog_record::{Codec, Timestamp};
use chiplog_wire::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use chiplog_wire::messages::fetch_response::PartitionData;
use chiplog_wire::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use chiplog_wire::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use chiplog_wire::messages::*;
use chiplog_wire::{Code, configs, text, times};
use tempfile::TempDir;

use crate::support::{EAGER, Server, Topic, Writer, batch, eventually, fetch_of, produce_of};

/// All that is uploaded leaves the disk.
const EVICTED: [(&str, &str); 3] =
    [("segment.bytes", "1024"), ("local.retention.bytes", "0"), ("file.delete.delay.ms", "0")];
const PLAIN: [(&str, &str); 2] = [("segment.bytes", "1024"), ("remote.storage.enable", "false")];

async fn with_bucket(more: &[(&str, &str)]) -> (Server, TempDir) {
    let bucket = TempDir::new().unwrap();
    let url = format!("file://{}", bucket.path().display());
    let own = [("remote.storage.url", url.as_str()), ("remote.log.manager.task.interval.ms", "20")];
    (Server::ours(&[&EAGER[..], &own, more].concat()).await, bucket)
}

/// The segments in a bucket, in the order of their names.
fn segments(dir: &Path) -> Vec<PathBuf> {
    let paths = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut all = Vec::from_iter(paths.flat_map(|path| [segments(&path), vec![path]].concat()));
    all.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    all.sort();
    all
}

impl Server {
    async fn await_eviction(&mut self, topic: &Topic) {
        eventually("all has left the disk", async || {
            let local_start = self.look_up(topic, times::EARLIEST_LOCAL).await.1;
            (local_start == self.end(topic).await).then_some(())
        })
        .await
    }

    /// Appends so many records, each in a span of its own, of the times 1000, 2000 and so on.
    async fn fill_bucket(&mut self, topic: &Topic, count: i64) {
        for _ in 0..count {
            let time = 1000 * (self.end(topic).await + 1);
            self.append(topic, batch::dated(Codec::None, &[time])).await;
            self.await_eviction(topic).await;
        }
    }

    async fn fetch_waiting(&mut self, topic: &Topic, offset: i64) -> PartitionData {
        let request = fetch_of(topic, &[(0, offset)]).with_min_bytes(1).with_max_wait_ms(30_000);
        self.call(&request).await.responses.remove(0).partitions.remove(0)
    }

    /// The log start offset, and the bytes from there on.
    async fn replay(&mut self, topic: &Topic) -> (i64, Vec<u8>) {
        let (start, end) = (self.look_up(topic, times::EARLIEST).await.1, self.end(topic).await);
        let (mut next, mut bytes) = (start, Vec::new());
        while next < end {
            let data = self.fetch_waiting(topic, next).await;
            assert_eq!((data.error_code, data.log_start_offset), (0, start));
            next = batch::fetched(&data).last().unwrap().header.next_offset().0 as i64;
            bytes.extend(data.records.unwrap());
        }
        (start, bytes)
    }

    async fn set_configs(
        &mut self,
        topic: &Topic,
        pairs: &[(&'static str, &str)],
    ) -> (i16, String) {
        let config = |&(name, value): &(&'static str, &str)| {
            AlterableConfig::default().with_name(name.into()).with_value(Some(text(value)))
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(configs::TOPIC)
            .with_resource_name(topic.name.0.clone())
            .with_configs(pairs.iter().map(config).collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let answer = self.call(&request).await.responses.remove(0);
        (answer.error_code, answer.error_message.unwrap_or_default().to_string())
    }

    async fn delete_before(&mut self, topic: &Topic, offset: i64) -> (i16, i64) {
        let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
        let asked = DeleteRecordsTopic::default().with_name(topic.name.clone());
        let request =
            DeleteRecordsRequest::default().with_topics(vec![asked.with_partitions(partitions)]);
        let answer = self.call(&request.with_timeout_ms(30_000)).await;
        let answer = &answer.topics[0].partitions[0];
        (answer.error_code, answer.low_watermark)
    }

    /// All that ListOffsets and OffsetForLeaderEpoch say, except where the tiers meet.
    async fn all_lookups(&mut self, topic: &Topic) -> Vec<(i16, i64, i64, i32)> {
        let mut answers = Vec::new();
        for time in [times::EARLIEST, times::LATEST, times::MAX_TIMESTAMP].into_iter().chain(0..110)
        {
            let found = self.call(&Self::list_offsets_of(topic, time)).await;
            let found = &found.topics[0].partitions[0];
            answers.push((found.error_code, found.offset, found.timestamp, found.leader_epoch));
        }
        for epoch in 0..8 {
            let asked = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
            let asked = OffsetForLeaderTopic::default()
                .with_topic(topic.name.clone())
                .with_partitions(vec![asked]);
            let found =
                self.call(&OffsetForLeaderEpochRequest::default().with_topics(vec![asked])).await;
            let found = &found.topics[0].partitions[0];
            answers.push((found.error_code, found.end_offset, -1, found.leader_epoch));
        }
        answers
    }
}

#[tokio::test]
async fn a_tiered_topic_answers_as_one_that_has_it_all_on_the_disk() {
    let (mut server, _bucket) = with_bucket(&[]).await;
    let (tiered, plain) = (server.topic(&EVICTED).await, server.topic(&PLAIN).await);
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..4 {
        if round == 3 {
            server.set_configs(&tiered, &[("local.retention.bytes", "-1")]).await;
        }
        for _ in 0..30 {
            let times = Vec::from_iter((0..3).map(|_| rng.i64(0..40) + 60 * (round % 2)));
            let batch = batch::dated([Codec::None, Codec::Lz4][rng.usize(..2)], &times);
            server.append(&tiered, batch.clone()).await;
            server.append(&plain, batch).await;
        }
        if round < 3 {
            server.await_eviction(&tiered).await;
        }
        // A start that is not clean begins a leader epoch.
        server.restart(|dir| fs::remove_file(dir.join(".kafka_cleanshutdown")).unwrap()).await;
    }
    assert_eq!(server.look_up(&tiered, times::EARLIEST_LOCAL).await.1, 270);
    for start in [0, 100, 271] {
        for topic in [&tiered, &plain] {
            assert_eq!(server.delete_before(topic, start).await, (0, start));
            assert_eq!(
                server.fetch(topic, start - 1).await.error_code,
                Code::OffsetOutOfRange.code()
            );
        }
        assert_eq!(server.replay(&tiered).await, server.replay(&plain).await);
        assert_eq!(server.all_lookups(&tiered).await, server.all_lookups(&plain).await);
    }
}

#[tokio::test]
async fn the_special_offsets_show_where_the_tiers_meet() {
    let (mut server, _bucket) = with_bucket(&[]).await;
    let (tiered, plain) = (server.topic(&EVICTED).await, server.topic(&PLAIN).await);
    let asked = [
        times::EARLIEST,
        times::EARLIEST_LOCAL,
        times::LATEST_TIERED,
        times::EARLIEST_PENDING_UPLOAD,
    ];
    for (topic, count, expected) in
        [(&plain, 0, [0, 0, -1, -1]), (&tiered, 0, [0, 0, -1, 0]), (&tiered, 3, [0, 3, 2, 3])]
    {
        server.fill_bucket(topic, count).await;
        for (time, offset) in asked.into_iter().zip(expected) {
            assert_eq!(server.look_up(topic, time).await, (0, offset, -1), "{time}");
        }
    }
    assert_eq!(server.produce(&tiered, batch::sized(1, 1)).await.log_start_offset, 0);
}

#[tokio::test]
async fn aborted_records_stay_hidden_and_a_retry_is_known_after_their_eviction() {
    let (mut server, _bucket) = with_bucket(&[]).await;
    let topic = server.topic(&EVICTED).await;
    let (mut one, mut other) = (
        Writer::new(&mut server, &topic, true).await,
        Writer::new(&mut server, &topic, true).await,
    );
    for keys in ["ab", "cd", "ef"] {
        one.write(&mut server, keys).await;
        other.write(&mut server, &keys.to_uppercase()).await;
        other.end(&mut server, keys != "cd").await;
    }
    one.end(&mut server, false).await;
    let id = server.producer_id().await;
    let batch = batch::idempotent(id, 0, 0, 1);
    server.await_eviction(&topic).await;
    assert_eq!(server.committed_keys(&topic).await, "ABEF");

    let offset = server.append(&topic, batch.clone()).await;
    server.await_eviction(&topic).await;
    server.restart(|_| ()).await;
    assert_eq!(server.append(&topic, batch).await, offset);
    assert_eq!(server.append(&topic, batch::sized(1, 1)).await, offset + 1);
    assert_eq!(batch::offsets(&server.fetch_waiting(&topic, 0).await)[0], 0);
}

#[tokio::test]
async fn one_fetch_serves_many_remote_partitions_within_its_limit() {
    let (mut server, _bucket) = with_bucket(&[]).await;
    let topic = server.topic_named("wide", 8, &EVICTED).await;
    let batch = batch::sized(1, 500);
    server.call(&produce_of(&topic, vec![batch.clone(); 8])).await;
    let is_on_disk = |index| server.dir().join(format!("wide-{index}/{:020}.log", 0)).exists();
    eventually("all have left the disk", async || (!(0..8).any(is_on_disk)).then_some(())).await;

    let all = fetch_of(&topic, &Vec::from_iter((0..8).map(|index| (index, 0))));
    let mut served = async |limit: usize| {
        let answers =
            server.call(&all.clone().with_max_bytes(limit as i32)).await.responses.remove(0);
        answers.partitions.iter().filter(|data| batch::offsets(data) == [0]).count()
    };
    // These fetches do not wait, so their downloads must outlive them.
    eventually("one fetch has all", async || (served(1 << 20).await == 8).then_some(())).await;
    assert_eq!([served(1).await, served(3 * batch.len() + 100).await], [1, 3]);
}

#[tokio::test]
async fn a_damaged_or_missing_span_gives_a_retriable_error_and_no_gap() {
    let (mut server, bucket) = with_bucket(&[]).await;
    let topic = server.topic(&EVICTED).await;
    server.fill_bucket(&topic, 3).await;
    let spans = segments(bucket.path());
    let intact = fs::read(&spans[1]).unwrap();
    // The base offset, which the batch's own CRC does not cover.
    fs::write(&spans[1], [&7u64.to_be_bytes(), &intact[8..]].concat()).unwrap();
    fs::remove_file(&spans[2]).unwrap();
    for offset in [1, 2] {
        let data = server.fetch_waiting(&topic, offset).await;
        assert_eq!(
            (data.error_code, batch::offsets(&data)),
            (Code::KafkaStorageError.code(), vec![])
        );
    }
    assert_eq!(server.look_up(&topic, 2000).await.0, Code::KafkaStorageError.code());
    fs::write(&spans[1], intact).unwrap();
    eventually("it is served again", async || {
        (batch::offsets(&server.fetch_waiting(&topic, 1).await) == [1]).then_some(())
    })
    .await;
}

#[tokio::test]
async fn what_is_damaged_on_the_disk_is_served_from_the_bucket() {
    let (mut server, _bucket) = with_bucket(&[]).await;
    let topic = server.topic_named("kept", 1, &[("segment.bytes", "1024")]).await;
    for _ in 0..4 {
        server.append(&topic, batch::sized(1, 900)).await;
    }
    let is_uploaded =
        async || (server.look_up(&topic, times::LATEST_TIERED).await.1 >= 2).then_some(());
    eventually("the closed segments are uploaded", is_uploaded).await;
    let intact = server.replay(&topic).await;
    let damage = |dir: &Path| {
        let path = dir.join(format!("kept-0/{:020}.log", 1));
        let mut bytes = fs::read(&path).unwrap();
        bytes[500] ^= 1;
        fs::write(path, bytes).unwrap();
    };
    server.restart(damage).await;
    assert_eq!(server.replay(&topic).await, intact);
}

#[tokio::test]
async fn retention_counts_each_byte_once_and_a_sweep_deletes_what_nothing_names() {
    let sweeps =
        [("remote.log.manager.sweep.interval.ms", "300"), ("remote.restore.window.ms", "0")];
    let (mut server, bucket) = with_bucket(&sweeps).await;
    let topic = server.topic(&EVICTED).await;
    server.fill_bucket(&topic, 6).await;
    let size = batch::dated(Codec::None, &[1000]).len();
    let age = (Timestamp::now().0 - 5500).to_string();
    for (name, limit, start) in
        [("retention.bytes", (4 * size).to_string(), 2), ("retention.ms", age, 5)]
    {
        assert_eq!(server.set_configs(&topic, &[(name, &limit)]).await.0, 0);
        let now = eventually("the start moves", async || {
            Some(server.look_up(&topic, times::EARLIEST).await.1).filter(|&now| now >= start)
        });
        // Time goes on, and may take the last record too.
        assert!(now.await == start || name == "retention.ms");
        let is_swept = async || (segments(bucket.path()).len() as i64 <= 6 - start).then_some(());
        eventually("the expired spans are deleted", is_swept).await;
        if name == "retention.bytes" {
            assert_eq!(server.replay(&topic).await.1.len(), 4 * size);
        }
    }

    let other = server.topic(&EVICTED).await;
    server.fill_bucket(&other, 1).await;
    let both = vec![topic.name.clone(), other.name.clone()];
    server.call_as(5, &DeleteTopicsRequest::default().with_topic_names(both)).await;
    eventually("all is deleted", async || segments(bucket.path()).is_empty().then_some(())).await;
}

#[tokio::test]
async fn no_config_drops_a_history_unless_it_says_so() {
    let (mut server, _bucket) = with_bucket(&[]).await;
    let topic = server.topic(&EVICTED).await;
    server.fill_bucket(&topic, 2).await;
    let (off, invalid) = (("remote.storage.enable", "false"), Code::InvalidConfig.code());
    for (configs, cure) in [
        (&[off][..], "remote.log.delete.on.disable=true"),
        (&[("cleanup.policy", "compact")], "cannot be compacted"),
        (&[("remote.log.copy.disable", "true")], "-2 while remote.log.copy.disable"),
        (&[("retention.bytes", "5"), ("local.retention.bytes", "6")], "at most retention.bytes"),
    ] {
        let (code, message) = server.set_configs(&topic, configs).await;
        assert!(code == invalid && message.contains(cure), "{message}");
    }

    let frozen = [("remote.log.copy.disable", "true"), ("local.retention.bytes", "-2")];
    assert_eq!(server.set_configs(&topic, &frozen).await.0, 0);
    for _ in 0..3 {
        server.append(&topic, batch::sized(1, 900)).await;
    }
    // Another topic's upload shows that this one would have had its turn.
    let other = server.topic(&EVICTED).await;
    server.fill_bucket(&other, 2).await;
    assert_eq!(server.look_up(&topic, times::LATEST_TIERED).await.1, 1);
    assert_eq!(server.replay(&topic).await.0, 0);

    assert_eq!(
        server.set_configs(&topic, &[off, ("remote.log.delete.on.disable", "true")]).await.0,
        0
    );
    assert_eq!(server.replay(&topic).await.0, 2);
}

#[tokio::test]
async fn a_brokers_local_retention_yields_to_a_shorter_total_one() {
    let (mut server, _bucket) = with_bucket(&[("log.local.retention.ms", "86400000")]).await;
    let topic = server.topic(&[("retention.ms", "3600000")]).await;
    assert_eq!(server.set_configs(&topic, &[("remote.log.copy.disable", "true")]).await.0, 0);
}

#[tokio::test]
async fn a_segment_waits_for_the_copy_lag() {
    let (mut server, _bucket) = with_bucket(&[]).await;
    let lag = [
        ("segment.bytes", "1024"),
        ("remote.copy.lag.ms", "-1"),
        ("remote.copy.lag.bytes", "2500"),
    ];
    let (topic, other) = (server.topic(&lag).await, server.topic(&EVICTED).await);
    for _ in 0..3 {
        server.append(&topic, batch::sized(1, 900)).await;
    }
    server.fill_bucket(&other, 2).await;
    assert_eq!(server.look_up(&topic, times::LATEST_TIERED).await.1, -1);
    server.append(&topic, batch::sized(1, 900)).await;
    eventually("it is uploaded", async || {
        (server.look_up(&topic, times::LATEST_TIERED).await.1 >= 0).then_some(())
    })
    .await;
}
