//! A history that is too long for the cache. `CHIPLOG_SPANS` sets its length.

use std::fs;

use chiplog_log::Offset;
use object_store::local::LocalFileSystem;

use super::*;
use crate::manifest::{Manifest, Span};
use crate::names::{self, SpanObject};
use crate::recorded::{Home, Piece, SpanId, Witness};

const RECORDS: u64 = 32 << 10;
const BYTES: u64 = 32 << 20;

/// Writes only the manifests that a reader needs: the pages, and the last.
async fn write_history(cluster: &Cluster, spans: u64) -> Head {
    let (mut manifest, mut head, page) = (Manifest::default(), None, Sizes::default().page);
    for n in 1..=spans {
        head.inspect(|head| manifest.turn_page(head, page));
        let (base, end) = (Offset((n - 1) * RECORDS), Offset(n * RECORDS));
        let (leader_epoch, nonce) = (LeaderEpoch(0), cluster.platform.random());
        let id = SpanId {
            base,
            end,
            leader_epoch,
            serial: 1,
            nonce,
            home: Home::Topic(PARTITION.topic),
        };
        let (time, index) = (Timestamp(n as i64), Piece::of(0, &[]));
        let (newest, size_through) = (Some(time), n * BYTES);
        manifest
            .push(Span { id, end, newest, uploaded: time, bytes: BYTES, size_through, index }, &[]);
        if manifest.spans.len() == page || n == spans {
            let (bytes, witness) =
                (crate::encoding::encode(&manifest), Witness { end, epoch: None });
            head = Some(Head { span: id, manifest: Piece::of(0, &bytes), witness });
            let path = names::span(PARTITION.index, id, SpanObject::Sidecar);
            cluster.catalog.objects().put(&path, bytes.into()).await.unwrap();
        }
    }
    head.unwrap()
}

#[tokio::test]
async fn a_long_history_is_read_and_swept_within_the_cache() {
    let spans = std::env::var("CHIPLOG_SPANS").map_or(10_000, |spans| spans.parse().unwrap());
    // With a million spans, this is the default.
    let (memory, dir) = (spans * 100, tempfile::tempdir().unwrap());
    let store = Arc::new(LocalFileSystem::new_with_prefix(&dir).unwrap());
    let objects = Objects::new(store, "file:///".into(), Vec::new());
    let mut cluster = Cluster::new(1).await;
    cluster.claims = Claims::new(objects.clone(), cluster.platform.clone(), &CLUSTER.to_string());
    cluster.catalog = Arc::new(Catalog::new(objects, memory));
    *cluster.committed.lock() = Committed::default();
    cluster.claims.renew(&cluster).await.unwrap();
    let head = write_history(&cluster, spans).await;
    let change = RemoteLogChange::Upload { before: None, after: Some(head), start: Offset(0) };
    cluster.record(change, LeaderEpoch(0)).unwrap();

    let reader = cluster.reader().unwrap();
    for n in (0..spans).step_by(97) {
        let span = reader.describe_span(Offset(n * RECORDS + 1)).await.unwrap().unwrap();
        assert_eq!(
            (span.offsets.start.0, span.later_bytes),
            (n * RECORDS, (spans - n - 1) * BYTES)
        );
        assert!(cluster.catalog.size() <= memory);
    }
    let limits = RetentionLimits { age: None, bytes: Some(BYTES), local_bytes: 0 };
    assert_eq!(reader.start_after_retention(limits).await.unwrap(), Offset((spans - 1) * RECORDS));
    cluster.sweep().await.unwrap();
    cluster.sweep().await.unwrap();
    let sweeper =
        Sweeper { catalog: &cluster.catalog, claims: &cluster.claims, window: Duration::ZERO };
    let swept = sweeper.sweep(&cluster, cluster.platform.time()).await.unwrap();
    assert_eq!((swept.deleted, swept.failures.len()), (0, 0));
    assert_eq!(cluster.committed.lock().ownership.oldest_point().unwrap().number, 2);
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim();
    println!(
        "{spans} spans: the last manifest has {} bytes, and the process has had {peak}",
        head.manifest.size
    );
}
