//! Testing a Kafka client, here `rskafka`, against a broker of the test's own.
//!
//! `cargo test --example broker_in_a_test`
#![cfg(test)]

use rskafka::client::ClientBuilder;
use rskafka::client::partition::{Compression, UnknownTopicHandling};
use rskafka::record::Record;

#[tokio::test]
async fn an_order_outlives_a_restart_of_the_broker() -> Result<(), Box<dyn std::error::Error>> {
    let mut broker = chiplog::Broker::temporary()?; // on a free port, and gone when it is dropped
    let client = ClientBuilder::new(vec![broker.address().to_string()]).build().await?;

    // As in production, with three replicas.
    client.controller_client()?.create_topic("orders", 1, 3, 5000).await?;
    let orders = client.partition_client("orders", 0, UnknownTopicHandling::Error).await?;
    let order = Record {
        key: Some("ada".into()),
        value: Some("two lamps".into()),
        headers: Default::default(),
        timestamp: Default::default(),
    };
    orders.produce(vec![order.clone()], Compression::NoCompression).await?;

    broker.restart()?;

    let (found, _) = orders.fetch_records(0, 1..1 << 20, 1000).await?;
    assert_eq!(Vec::from_iter(found.into_iter().map(|found| found.record)), [order]);
    Ok(())
}
