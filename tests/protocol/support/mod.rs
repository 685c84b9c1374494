//! A broker to test, and short ways to ask it things.

pub mod batch;
mod requests;
mod sharer;
mod users;
mod writer;

use std::path::Path;
use std::time::{Duration, Instant};

use chiplog::{Broker, Settings};
use chiplog_client::{BrokerConnection, Client, NewTopic, admin, offsets};
use chiplog_wire::messages::{GroupId, TopicName};
use chiplog_wire::{Request, times};
use tempfile::TempDir;
use uuid::Uuid;

pub use self::requests::{fetch_of, produce_of};
pub use self::sharer::Sharer;
pub use self::users::{GUARDED, security};
pub use self::writer::Writer;

/// Cleaning, groups and timeouts act at once, and cleaning leaves the old timestamps of other cases alone.
pub const EAGER: [(&str, &str); 14] = [
    ("log.retention.check.interval.ms", "100"),
    ("log.cleaner.backoff.ms", "100"),
    ("log.initial.task.delay.ms", "0"),
    ("log.retention.ms", "-1"),
    ("offsets.topic.replication.factor", "1"),
    ("transaction.state.log.replication.factor", "1"),
    ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "100"),
    ("group.consumer.assignment.interval.ms", "0"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.share.assignment.interval.ms", "0"),
    ("group.share.min.record.lock.duration.ms", "1000"),
    ("share.coordinator.state.topic.num.partitions", "3"),
    ("share.coordinator.state.topic.replication.factor", "1"),
    ("share.coordinator.state.topic.min.isr", "1"),
];

pub struct Server {
    pub address: String,
    pub connection: BrokerConnection,
    // Dropped in this order.
    broker: Option<Broker>,
    dir: TempDir,
    /// Those of the next start.
    pub settings: Settings,
}

#[derive(Clone)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

impl Server {
    /// The Kafka that the environment names, or else a new chiplog.
    pub async fn any() -> Self {
        Self::any_with(&[]).await
    }

    /// The same, if chiplog needs `more` settings to be like that Kafka.
    pub async fn any_with(more: &[(&str, &str)]) -> Self {
        match std::env::var("CHIPLOG_TEST_KAFKA") {
            Ok(address) => {
                let connection = BrokerConnection::open(&address).await.unwrap();
                Self {
                    address,
                    connection,
                    broker: None,
                    dir: TempDir::new().unwrap(),
                    settings: Settings::default(),
                }
            }
            Err(_) => Self::ours(&[&EAGER, more].concat()).await,
        }
    }

    pub async fn ours(given: &[(&str, &str)]) -> Self {
        let (dir, mut settings) = (TempDir::new().unwrap(), Settings::default());
        settings.data_dir(dir.path()).listen("127.0.0.1:0").unwrap();
        given.iter().for_each(|(name, value)| _ = settings.set(name, value).unwrap());
        let broker = Broker::start(settings.clone()).unwrap();
        let address = broker.address().to_string();
        Self {
            connection: BrokerConnection::open(&address).await.unwrap(),
            address,
            broker: Some(broker),
            dir,
            settings,
        }
    }

    pub fn is_kafka(&self) -> bool {
        self.broker.is_none()
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Stops chiplog, lets `meanwhile` at its directory, and starts it again.
    pub async fn restart(&mut self, meanwhile: impl FnOnce(&Path)) {
        self.broker.take().unwrap().stop().unwrap();
        meanwhile(self.dir());
        let broker = self.broker.insert(Broker::start(self.settings.clone()).unwrap());
        self.address = broker.address().to_string();
        self.connection = self.connect().await;
    }

    pub async fn connect(&self) -> BrokerConnection {
        BrokerConnection::open(&self.address).await.unwrap()
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.address, Default::default()).await.unwrap()
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.connection.call(request).await.unwrap()
    }

    pub async fn call_as<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.connection.send_as(version, request).await.unwrap().response().await.unwrap()
    }

    /// The name of a new group, once its coordinator answers.
    pub async fn group(&self) -> GroupId {
        let name = unused_name();
        admin::committed_offsets(&mut self.client().await, &name).await.unwrap();
        chiplog_wire::text(name).into()
    }

    /// A new topic with one partition.
    pub async fn topic(&self, configs: &[(&str, &str)]) -> Topic {
        self.topic_named(&unused_name(), 1, configs).await
    }

    /// A new topic, once all its partitions are served.
    pub async fn topic_named(
        &self,
        name: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> Topic {
        let configs = configs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let new =
            NewTopic { name: name.into(), partitions: Some(partitions), replicas: None, configs };
        let mut client = self.client().await;
        admin::create_topic(&mut client, &new, false).await.unwrap();
        let mut topic =
            eventually("the topic is known", async || client.topic(name, false).await.ok()).await;
        offsets::at_time(
            &mut client,
            &mut topic,
            &(0..partitions).collect::<Vec<_>>(),
            times::LATEST,
        )
        .await
        .unwrap();
        Topic { name: topic.name, id: topic.id }
    }
}

pub fn unused_name() -> String {
    format!("case-{}", Uuid::new_v4().simple())
}

/// Asks until there is an answer.
pub async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
