//! Idempotent producers.

use chiplog_client::admin;

use crate::support::batch::{idempotent, sized};
use crate::support::{Server, eventually};

#[tokio::test]
async fn a_retry_gets_the_original_offset_and_a_gap_gets_an_error() {
    let mut server = Server::any().await;
    let (topic, id) = (server.topic(&[]).await, server.producer_id().await);
    for batch in (0..5).chain([0]) {
        assert_eq!(
            server.append(&topic, idempotent(id, 0, 2 * batch, 2)).await,
            i64::from(2 * batch)
        );
    }
    assert_eq!(server.produce(&topic, idempotent(id, 0, 11, 2)).await.error_code, 45);
    assert_eq!(server.end(&topic).await, 10);

    // A sixth batch pushes the first out of the window.
    server.append(&topic, idempotent(id, 0, 10, 2)).await;
    assert_eq!(server.produce(&topic, idempotent(id, 0, 0, 2)).await.error_code, 45);
}

#[tokio::test]
async fn the_sequence_wraps_to_zero_between_batches_and_inside_one() {
    let mut server = Server::any().await;
    let topic = server.topic(&[]).await;
    server.append(&topic, sized(1, 1)).await;
    for (count, next) in [(2, 0), (5, 3)] {
        let id = server.producer_id().await;
        let first = server.append(&topic, idempotent(id, 0, i32::MAX - 1, count)).await;
        assert_eq!(server.append(&topic, idempotent(id, 0, next, 1)).await, first + count as i64);
        assert_eq!(server.append(&topic, idempotent(id, 0, i32::MAX - 1, count)).await, first);
    }
}

#[tokio::test]
async fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let mut server = Server::any().await;
    let (topic, id) = (server.topic(&[]).await, server.producer_id().await);
    for (epoch, sequence, code) in [(0, 0, 0), (1, 1, 45), (1, 0, 0), (0, 1, 47)] {
        assert_eq!(
            server.produce(&topic, idempotent(id, epoch, sequence, 1)).await.error_code,
            code
        );
    }
}

#[tokio::test]
async fn a_producer_outlives_its_topic() {
    let mut server = Server::any().await;
    let (old, id) = (server.topic(&[]).await, server.producer_id().await);
    server.append(&old, idempotent(id, 0, 0, 3)).await;
    let mut client = server.client().await;
    admin::delete_topic(&mut client, &old.name).await.unwrap();
    eventually("it is gone", async || client.topic(&old.name, false).await.err()).await;
    assert_ne!(server.produce(&old, idempotent(id, 0, 3, 1)).await.error_code, 0);
    let new = server.topic_named(&old.name, 1, &[]).await;
    for (sequence, offset) in [(3, 0), (4, 1), (3, 0)] {
        assert_eq!(server.append(&new, idempotent(id, 0, sequence, 1)).await, offset);
    }
}
