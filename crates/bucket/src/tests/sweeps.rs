//! An object stays for as long as a restore point in the window names it, and no longer.

use chiplog_log::Offset;
use object_store::ObjectStoreExt;
use tokio::time::sleep;

use super::reading::history;
use super::*;

async fn points(cluster: &Cluster) -> Vec<PointId> {
    Points(cluster.catalog.objects()).list().await.unwrap().points
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topics_objects_stay_for_the_window_and_then_go() {
    let (cluster, _) = history(30).await;
    cluster.sweep_thoroughly().await;
    let objects = cluster.span_objects().await;
    cluster.committed.lock().logs.clear();
    let without = cluster.make_point(PointKind::Full).await.unwrap();
    sleep(WINDOW - Duration::from_secs(5)).await;
    assert_eq!(cluster.sweep().await.unwrap().deleted, 0);
    assert!(points(&cluster).await[0] < without);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(cluster.sweep().await.unwrap().deleted, objects.len());
    assert_eq!((cluster.span_objects().await, points(&cluster).await[0]), (vec![], without));
}

#[tokio::test(start_paused = true)]
async fn the_newest_point_stays_whole_however_old_it_is() {
    let (cluster, _) = history(30).await;
    cluster.sweep_thoroughly().await;
    cluster.committed.lock().logs.clear();
    for _ in 0..4 {
        sleep(10 * WINDOW).await;
        let sweeper =
            Sweeper { catalog: &cluster.catalog, claims: &cluster.claims, window: WINDOW };
        assert_eq!(sweeper.sweep(&cluster, cluster.platform.time()).await.unwrap().deleted, 0);
    }
    assert_eq!(points(&cluster).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn what_a_restore_has_brought_back_stays_for_a_window_of_its_own() {
    let (cluster, _) = history(30).await;
    cluster.sweep_thoroughly().await;
    let logs = std::mem::take(&mut cluster.committed.lock().logs);
    cluster.make_point(PointKind::Full).await.unwrap();
    sleep(WINDOW - Duration::from_secs(5)).await;
    cluster.committed.lock().logs = logs;
    cluster.make_point(PointKind::Root).await.unwrap();
    cluster.committed.lock().logs.clear();
    sleep(WINDOW / 2).await;
    assert_eq!(cluster.sweep().await.unwrap().deleted, 0);
    cluster.sweep_thoroughly().await;
    assert_eq!(cluster.span_objects().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_span_that_was_recorded_late_stays_for_the_points_that_have_it() {
    let (cluster, leader) = (Cluster::new(1).await, Replica::with_batches(5));
    let upload = cluster.upload_next(&mut cluster.uploader(&leader)).await.unwrap().unwrap();
    cluster.sweep().await.unwrap();
    sleep(WINDOW).await;
    cluster.record(upload.change, LeaderEpoch(0)).unwrap();
    cluster.make_point(PointKind::Delta).await.unwrap();
    cluster.record(RemoteLogChange::Trim(Offset(5)), LeaderEpoch(0)).unwrap();
    for _ in 0..3 {
        assert_eq!(cluster.sweep().await.unwrap().deleted, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_clock_neither_shortens_the_window_nor_stops_sweeps() {
    let cluster = Cluster::new(1).await;
    sleep(10 * WINDOW).await;
    let now = cluster.platform.time();
    cluster.make_point_at(PointKind::Full, now.plus(100 * WINDOW)).await.unwrap();
    let recent = cluster.make_point(PointKind::Full).await.unwrap();
    cluster.make_point_at(PointKind::Full, Timestamp(0)).await.unwrap();
    cluster.sweep().await.unwrap();
    assert!(points(&cluster).await.contains(&recent));
    cluster.sweep_thoroughly().await;
    assert!(points(&cluster).await[0] > recent);
}

#[tokio::test(start_paused = true)]
async fn a_point_that_was_never_recorded_is_no_floor() {
    let cluster = Cluster::new(1).await;
    let base = cluster.make_point(PointKind::Full).await.unwrap();
    cluster.copy().make_point(PointKind::Full).await.unwrap();
    cluster.make_point(PointKind::Delta).await.unwrap();
    sleep(WINDOW).await;
    cluster.sweep().await.unwrap();
    assert_eq!(points(&cluster).await[0], base);
}

#[tokio::test(start_paused = true)]
async fn a_takeover_stops_a_sweep_that_is_under_way_or_finds_its_point_gone() {
    let mut outcomes = std::collections::BTreeSet::new();
    for delay in 0..30 {
        let (old, _) = history(30).await;
        old.sweep_thoroughly().await;
        let (point, objects) = (*points(&old).await.last().unwrap(), old.span_objects().await);
        let (new, then) = (old.copy(), old.ownership().await.unwrap());
        old.committed.lock().logs.clear();
        old.make_point(PointKind::Full).await.unwrap();
        sleep(WINDOW).await;
        let restore = async {
            sleep(Duration::from_millis(50 * delay)).await;
            new.committed.lock().ownership = new.claims.take_over(&then, 0, point).await.unwrap();
            Points(new.catalog.objects()).read(point).await.is_ok()
        };
        let (is_restored, _) = tokio::join!(restore, old.sweep());
        assert!(!is_restored || new.span_objects().await == objects, "{delay}");
        assert!(matches!(old.sweep().await, Err(Error::Superseded(_))));
        new.claims.renew(&new).await.unwrap();
        outcomes.insert(is_restored);
    }
    assert_eq!(outcomes.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_was_swept_cannot_be_recorded() {
    let (cluster, leader) = (Cluster::new(1).await, Replica::with_batches(5));
    let upload = cluster.upload_next(&mut cluster.uploader(&leader)).await.unwrap().unwrap();
    cluster.sweep_thoroughly().await;
    assert_eq!(cluster.span_objects().await, []);
    assert_eq!(cluster.record(upload.change, LeaderEpoch(0)), Err(Outdated));
}

#[tokio::test(start_paused = true)]
async fn a_partition_whose_manifest_is_missing_loses_nothing_more() {
    let (cluster, _) = history(30).await;
    let mut objects = cluster.span_objects().await;
    cluster.store.inner.delete(&objects.pop().unwrap()).await.unwrap();
    cluster.sweep_thoroughly().await;
    assert!(matches!(cluster.sweep().await.unwrap().failures[..], [Error::Missing(_), ..]));
    assert_eq!(cluster.span_objects().await, objects);
}
