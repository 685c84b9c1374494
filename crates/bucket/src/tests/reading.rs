//! Reading a history, and the ways in which others' tiered storage has failed.

use chiplog_log::internal::End;
use chiplog_log::{Codec, Offset};
use futures_util::future::join_all;
use object_store::ObjectStoreExt;
use tokio::time::timeout;

use super::*;
use crate::faulty::Fault;

const ROUND_TRIP: Duration = Duration::from_millis(50);

/// A history of so many batches, on a node that has cached none of it.
pub async fn history(batches: i64) -> (Cluster, Replica) {
    let (cluster, leader) = (Cluster::new(1).await, Replica::with_batches(batches));
    cluster.upload_all(&leader).await;
    (cluster.copy(), leader)
}

pub async fn replay(reader: &RemoteReader) -> Vec<u8> {
    let (mut all, mut from) = (Vec::new(), Offset(0));
    while let Some(read) = reader.read(from, usize::MAX).await.unwrap() {
        all.extend(read.bytes);
        from = read.end;
    }
    all
}

fn elect(cluster: &Cluster, leader: &Replica) {
    cluster.committed.lock().leader_epoch.0 += 1;
    leader.log.lead(cluster.committed.lock().leader_epoch).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_span_is_a_segment_with_kafkas_name() {
    let (cluster, leader) = history(20).await;
    let mut segments = Vec::new();
    for path in cluster.span_objects().await.iter().filter(|path| path.extension() == Some("log")) {
        let bytes = cluster.store.inner.get(path).await.unwrap().bytes().await.unwrap();
        let base = chiplog_record::Header::parse(&bytes).unwrap().base_offset;
        assert_eq!(path.filename().unwrap(), format!("{:020}.log", base.0));
        segments.push(bytes);
    }
    assert!(segments.len() > 1);
    assert_eq!(segments.concat(), leader.batches(Offset(0), Offset(20)));
}

#[tokio::test(start_paused = true)]
async fn lookups_by_time_give_what_the_local_log_gives() {
    let (cluster, leader) = (Cluster::new(1).await, Replica::with_batches(0));
    let mut rng = Rng::with_seed(1);
    (0..200).for_each(|n| leader.write_anything(Timestamp(10_000 * n), &mut rng));
    (1..3).for_each(|producer| leader.end_transaction(producer, true));
    cluster.upload_all(&leader).await;
    for start in [0, 7, 101].map(Offset) {
        leader.evict(start);
        cluster.record(RemoteLogChange::Trim(start), LeaderEpoch(0)).unwrap();
        let reader = cluster.reader().unwrap();
        for time in (0..210).map(|n| Timestamp(10_000 * n)) {
            let local = leader.log.find_time(time, End::HighWatermark).unwrap();
            let remote = reader.find_time(time, Offset(u64::MAX)).await.unwrap();
            assert_eq!(
                remote.map(|found| (found.offset, found.timestamp, found.epoch)),
                local.map(|found| (found.offset, found.timestamp, found.epoch))
            );
        }
        let latest = leader.log.find_latest_time(End::HighWatermark).unwrap();
        assert_eq!(reader.latest_time().await.unwrap(), latest.map(|found| found.timestamp));
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_record_takes_three_round_trips_and_the_rest_are_read_ahead() {
    let (mut cluster, leader) = history(400).await;
    cluster.catalog = Arc::new(Catalog::new(cluster.catalog.objects().clone(), 16 * MEMORY));
    let reader = cluster.reader().unwrap();
    reader.manifest().await.unwrap();
    let began = Instant::now();
    reader.read(Offset(0), 1).await.unwrap().unwrap();
    assert_eq!(began.elapsed(), 3 * ROUND_TRIP);
    assert_eq!(replay(&reader).await, leader.batches(Offset(0), Offset(400)));
    let (elapsed, spans) = (began.elapsed(), cluster.span_objects().await.len() as u32 / 2);
    assert!(elapsed < spans * ROUND_TRIP / 2, "{elapsed:?} for {spans} spans");
}

#[tokio::test(start_paused = true)]
async fn consumers_share_their_downloads() {
    let mut requests = Vec::new();
    for consumers in [1, 20] {
        let (cluster, _) = history(100).await;
        let reader = cluster.reader().unwrap();
        join_all((0..consumers).map(|_| replay(&reader))).await;
        requests.push(cluster.store.state.lock().reads);
    }
    assert_eq!(requests[0], requests[1]);
}

#[tokio::test(start_paused = true)]
async fn a_download_outlives_the_fetch_that_began_it() {
    let (cluster, _) = history(10).await;
    cluster.store.state.lock().latency = Duration::from_secs(5);
    let (reader, mut timeouts) = (cluster.reader().unwrap(), 0);
    while timeout(Duration::from_millis(500), reader.read(Offset(0), 1)).await.is_err() {
        timeouts += 1;
        assert!(timeouts <= 3 * 10);
    }
}

#[tokio::test(start_paused = true)]
async fn more_readers_than_the_cache_has_room_for_all_get_their_batches() {
    let (cluster, leader) = history(1500).await;
    let (reader, leader, catalog) = (&cluster.reader().unwrap(), &leader, &cluster.catalog);
    let read = |offset| async move {
        let read = reader.read(Offset(offset), 1).await.unwrap().unwrap();
        assert_eq!(read.bytes, leader.batches(Offset(offset), read.end));
        assert!(catalog.size() <= MEMORY);
    };
    assert!(leader.batches(Offset(0), Offset(1500)).len() as u64 > 2 * MEMORY);
    join_all((0..1500).map(read)).await;
    catalog.forget_topic(PARTITION.topic);
    assert_eq!(catalog.size(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_flipped_bit_anywhere_in_a_span_is_found_and_names_its_object() {
    let (cluster, _) = history(3).await;
    for path in cluster.span_objects().await {
        let store = &cluster.store.inner;
        let good = store.get(&path).await.unwrap().bytes().await.unwrap();
        for at in 0..good.len() {
            let mut bad = good.to_vec();
            bad[at] ^= 1;
            store.put(&path, bad.into()).await.unwrap();
            let reader = cluster.copy().reader().unwrap();
            let error =
                reader.read(Offset(0), 1).await.err().or(reader.producers_at_end().await.err());
            assert!(matches!(error, Some(Error::Damaged(url)) if url.ends_with(path.as_ref())));
        }
        store.put(&path, good.into()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_hangs_fails_and_the_next_one_works() {
    let (cluster, leader) = (Cluster::new(1).await, Replica::with_batches(5));
    let mut uploader = cluster.uploader(&leader);
    {
        let mut store = cluster.store.state.lock();
        (store.rate, store.faults) = (100, &[Fault::Hung]);
    }
    let error = cluster.upload_next(&mut uploader).await.unwrap_err().to_string();
    assert!(error.ends_with("the store did not answer in 20 s"), "{error}");
    assert_eq!(cluster.remote().uploaded_of(&leader.log), Offset(0));
    cluster.store.state.lock().rate = 0;
    let upload = cluster.upload_next(&mut uploader).await.unwrap().unwrap();
    cluster.record(upload.change, LeaderEpoch(0)).unwrap();
    assert_eq!(cluster.remote().uploaded_of(&leader.log), Offset(5));
}

#[tokio::test(start_paused = true)]
async fn bytes_count_once_after_failed_uploads_and_changes_of_leader() {
    let (cluster, leader) = (Cluster::new(1).await, Replica::with_batches(60));
    for _ in 0..3 {
        cluster.upload_next(&mut cluster.uploader(&leader)).await.unwrap().unwrap();
        elect(&cluster, &leader);
    }
    cluster.upload_all(&leader).await;
    let (reader, size) = (cluster.reader().unwrap(), leader.batches(Offset(0), Offset(60)).len());
    let start_with = async |floor| {
        let limits = RetentionLimits { age: None, bytes: Some(floor as u64), local_bytes: 0 };
        reader.start_after_retention(limits).await.unwrap()
    };
    let second = start_with(size - SIZES.span - SIZES.block).await;
    let without_first = leader.batches(second, Offset(60)).len();
    assert!(second > Offset(0));
    assert_eq!(
        [start_with(without_first).await, start_with(without_first + 1).await],
        [second, Offset(0)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_span_expires_once_its_newest_record_is_older_than_the_limit() {
    let (cluster, _) = history(5).await;
    for (now, start) in [(140, 0), (141, 5)] {
        let age = Some((Duration::from_millis(100), Timestamp(now)));
        let limits = RetentionLimits { age, bytes: None, local_bytes: 0 };
        assert_eq!(cluster.reader().unwrap().start_after_retention(limits).await.unwrap().0, start);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_transaction_holds_the_upload_back() {
    let (cluster, leader) = history(3).await;
    leader.write(&[1], Some(1), Codec::None);
    leader.write(&[1], None, Codec::None);
    cluster.upload_all(&leader).await;
    assert_eq!(cluster.remote().uploaded_of(&leader.log), Offset(3));
}

#[tokio::test(start_paused = true)]
async fn an_unclean_leader_keeps_its_own_records_and_the_loss_is_reported() {
    let (cluster, old) = (Cluster::new(1).await, Replica::with_batches(50));
    let new = Replica::new();
    new.follow(&old);
    (0..30).for_each(|_| old.write(&[1], None, Codec::None));
    cluster.upload_all(&old).await;
    elect(&cluster, &new);
    (0..40).for_each(|_| new.write(&[2], None, Codec::None));
    assert_eq!(cluster.remote().uploaded_of(&new.log), Offset(0));

    assert_eq!(cluster.upload_all(&new).await, Some(Offset(50)..Offset(80)));
    assert_eq!(cluster.remote().uploaded_of(&old.log), Offset(0));
    cluster.sweep_thoroughly().await;
    let reader = cluster.copy().reader().unwrap();
    assert_eq!(replay(&reader).await, new.batches(Offset(0), Offset(90)));
    assert_eq!(reader.epoch_end(LeaderEpoch(0)).await.unwrap(), Some((LeaderEpoch(0), Offset(50))));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_whose_marker_an_unclean_election_lost_gets_its_new_outcome() {
    let (cluster, old, new) = (Cluster::new(1).await, Replica::with_batches(1), Replica::new());
    (0..30).for_each(|_| old.write(&[1], Some(1), Codec::None));
    new.follow(&old);
    old.end_transaction(1, true);
    let upload = cluster.upload_next(&mut cluster.uploader(&old)).await.unwrap().unwrap();
    cluster.record(upload.change, LeaderEpoch(0)).unwrap();
    assert_eq!(cluster.remote().uploaded_of(&new.log), Offset(0));

    elect(&cluster, &new);
    assert!(cluster.upload_next(&mut cluster.uploader(&new)).await.unwrap().is_none());
    new.end_transaction(1, false);
    assert_eq!(cluster.upload_all(&new).await, None);
    let read = cluster.reader().unwrap().read(Offset(1), 1).await.unwrap().unwrap();
    assert_eq!(
        Vec::from_iter(read.aborted.iter().map(|a| (a.producer, a.first))),
        [(chiplog_log::internal::ProducerId(1), Offset(1))]
    );
}

#[tokio::test(start_paused = true)]
async fn a_gap_after_two_unclean_elections_is_reported() {
    let (cluster, first, second) =
        (Cluster::new(1).await, Replica::with_batches(20), Replica::new());
    second.follow(&first);
    (0..30).for_each(|_| first.write(&[1], None, Codec::None));
    cluster.upload_all(&first).await;
    first.evict(Offset(40));
    elect(&cluster, &second);
    assert_eq!(cluster.upload_all(&second).await, Some(Offset(20)..Offset(50)));
    elect(&cluster, &first);
    assert_eq!(cluster.upload_all(&first).await, Some(Offset(20)..Offset(40)));
}
