//! Batches that are on their way behind one that is refused with a retriable error.

use chiplog_client::admin;
use chiplog_wire::messages::ProduceRequest;
use chiplog_wire::text;

use crate::support::batch::{ATTRIBUTES, idempotent, patched, sized};
use crate::support::{Server, Topic, Writer, produce_of, unused_name};

const UNKNOWN_TOPIC: i16 = 3;
const SEND_AGAIN: i16 = 19;

fn future_topic() -> Topic {
    Topic { name: text(unused_name()).into(), id: Default::default() }
}

/// Another producer is the first to write to it.
async fn create(server: &mut Server, topic: &Topic) -> Topic {
    let topic = server.topic_named(&topic.name, 1, &[]).await;
    server.append(&topic, sized(1, 1)).await;
    topic
}

/// In a version that names the topic, and whose transactions share an epoch.
async fn code_of(server: &mut Server, request: &ProduceRequest) -> i16 {
    server.call_as(11, request).await.responses[0].partition_responses[0].error_code
}

#[tokio::test]
async fn none_overtakes_it_in_a_log_that_does_not_know_the_producer() {
    let mut server = Server::ours(&[]).await;
    // The producer is new, or has been forgotten, or is about to wrap.
    for first in [0, 70, i32::MAX - 2] {
        let (topic, id) = (future_topic(), server.producer_id().await);
        let batch = |count: i32| idempotent(id, 0, first.wrapping_add(2 * count) & i32::MAX, 2);
        let requests = Vec::from_iter((0..5).map(|count| produce_of(&topic, [batch(count)])));
        assert_eq!(code_of(&mut server, &requests[0]).await, UNKNOWN_TOPIC);
        let topic = create(&mut server, &topic).await;
        for request in &requests[1..] {
            assert_eq!(code_of(&mut server, request).await, UNKNOWN_TOPIC, "from {first}");
        }
        assert_eq!(server.end(&topic).await, 1);
        for request in &requests {
            assert_eq!(code_of(&mut server, request).await, 0, "from {first}");
        }
        assert_eq!(server.end(&topic).await, 11);
    }
}

#[tokio::test]
async fn nor_does_one_behind_a_batch_that_is_refused_for_good_or_left_out() {
    let mut server = Server::ours(&[]).await;
    for sends_the_second in [true, false] {
        let (topic, id) = (future_topic(), server.producer_id().await);
        let request = |batch| produce_of(&topic, [batch]);
        assert_eq!(code_of(&mut server, &request(idempotent(id, 0, 0, 1))).await, UNKNOWN_TOPIC);
        let created = create(&mut server, &topic).await;
        if sends_the_second {
            let faulty = patched(idempotent(id, 0, 1, 1), ATTRIBUTES, &[4]);
            assert_eq!(code_of(&mut server, &request(faulty)).await, 87);
        }
        assert_eq!(code_of(&mut server, &request(idempotent(id, 0, 2, 1))).await, UNKNOWN_TOPIC);
        assert_eq!(server.end(&created).await, 1);
    }
}

#[tokio::test]
async fn a_transaction_does_not_go_on_without_its_first_batch() {
    let mut server = Server::ours(&[]).await;
    let mut writer = Writer::new(&mut server, &future_topic(), false).await;
    let first = writer.produce_of("a");
    writer.sequence = 1;
    let second = writer.produce_of("b");
    assert_eq!(code_of(&mut server, &first).await, UNKNOWN_TOPIC);
    let topic = create(&mut server, &writer.topic).await;
    assert_eq!(writer.add(&mut server, 3).await, 0);
    for (request, code) in [(&second, UNKNOWN_TOPIC), (&first, 0), (&second, 0)] {
        assert_eq!(code_of(&mut server, request).await, code);
    }
    assert_eq!(server.end(&topic).await, 3);
}

#[tokio::test]
async fn no_other_producer_is_held_back_nor_one_that_has_given_the_batch_up() {
    let mut server = Server::ours(&[]).await;
    let (topic, id) = (future_topic(), server.producer_id().await);
    let other = server.producer_id().await;
    let request = |id, sequence| produce_of(&topic, [idempotent(id, 0, sequence, 1)]);
    assert_eq!(code_of(&mut server, &request(id, 0)).await, UNKNOWN_TOPIC);
    create(&mut server, &topic).await;
    for (id, code) in [(other, 0), (id, UNKNOWN_TOPIC), (id, 0)] {
        assert_eq!(code_of(&mut server, &request(id, 1)).await, code);
    }
}

#[tokio::test]
async fn none_overtakes_it_on_another_connection() {
    let mut server = Server::ours(&[]).await;
    for (first, is_empty) in [(0, true), (0, false), (70, true), (70, false)] {
        let (topic, id) = (future_topic(), server.producer_id().await);
        let [a, b] = [0, 1].map(|n| produce_of(&topic, [idempotent(id, 0, first + n, 1)]));
        assert_eq!(code_of(&mut server, &a).await, UNKNOWN_TOPIC);
        let topic = match is_empty {
            true => server.topic_named(&topic.name, 1, &[]).await,
            false => create(&mut server, &topic).await,
        };
        // A copy from a connection that the producer has lost is no sign that it has given up.
        for _ in 0..2 {
            server.connection = server.connect().await;
            assert_eq!(code_of(&mut server, &b).await, UNKNOWN_TOPIC);
        }
        assert_eq!([code_of(&mut server, &a).await, code_of(&mut server, &b).await], [0, 0]);
        assert_eq!(server.end(&topic).await, if is_empty { 2 } else { 3 });
    }
}

#[tokio::test]
async fn none_overtakes_one_that_had_the_id_of_a_deleted_topic() {
    let mut server = Server::ours(&[]).await;
    let (old, id) = (server.topic(&[]).await, server.producer_id().await);
    admin::delete_topic(&mut server.client().await, &old.name).await.unwrap();
    let new = server.topic_named(&old.name, 1, &[]).await;
    for (topic, sequence, code) in
        [(&old, 5, 100), (&new, 6, SEND_AGAIN), (&new, 5, 0), (&new, 6, 0)]
    {
        assert_eq!(server.produce(topic, idempotent(id, 0, sequence, 1)).await.error_code, code);
    }
    assert_eq!(server.end(&new).await, 2);
}

#[tokio::test]
async fn none_overtakes_one_that_was_damaged_on_its_way() {
    let mut server = Server::ours(&[]).await;
    let (topic, id) = (server.topic(&[]).await, server.producer_id().await);
    let [a, b] = [0, 1].map(|sequence| idempotent(id, 0, sequence, 1));
    let mut damaged = a.clone();
    *damaged.last_mut().unwrap() ^= 1;
    for (batch, code) in [(damaged, 2), (b.clone(), SEND_AGAIN), (a, 0), (b, 0)] {
        assert_eq!(server.produce(&topic, batch).await.error_code, code);
    }
}
