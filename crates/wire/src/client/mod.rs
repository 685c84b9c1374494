//! A client for any broker that speaks Kafka's protocol.

mod access;
mod admin;
mod cluster;
mod connection;
mod consumer;
mod error;
mod groups;
pub mod load;
mod membership;
mod partitions;
mod producer;
mod security;
mod why;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

pub use self::admin::{ConfigValue, NewTopic};
pub use self::cluster::{ClusterStatus, NodeStatus, Placement};
pub use self::connection::{Connection, Pending};
pub use self::consumer::Consumer;
pub use self::error::{Error, Result, check};
pub use self::groups::{Group, Member, Positions};
pub use self::membership::GroupConsumer;
pub use self::partitions::Point;
pub use self::producer::{NewRecord, Producer, ProducerOptions};
pub use self::security::Security;
use crate::messages::metadata_request::MetadataRequestTopic;
use crate::messages::metadata_response::MetadataResponseTopic;
use crate::messages::{MetadataRequest, TopicName};
use crate::{Code, Request, text};

/// How long a request may take, and how long one that fails for a passing reason is tried again.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Connections to a cluster's brokers, made as they are needed.
pub struct Client {
    /// Whether it reads only what is committed, so that a partition ends at its last stable offset.
    pub committed_only: bool,
    bootstrap: Vec<String>,
    security: Arc<Security>,
    brokers: BTreeMap<i32, String>,
    /// The last that hung up. A node that is cut off from its cluster does, after each Metadata.
    shunned: Option<String>,
    connections: HashMap<String, Connection>,
}

/// A topic, as the cluster last described it.
#[derive(Clone, Debug)]
pub struct Topic {
    /// Its name.
    pub name: TopicName,
    /// Its id.
    pub id: Uuid,
    /// Whether the brokers keep their own state in it.
    pub internal: bool,
    /// Its partitions, each at the index of its number.
    pub partitions: Vec<Partition>,
}

/// Where a partition lives.
#[derive(Clone, Debug)]
pub struct Partition {
    /// The broker that takes its reads and writes, unless it is offline.
    pub leader: Option<i32>,
    /// The brokers that store it.
    pub replicas: Vec<i32>,
    /// Those that are up to date.
    pub in_sync: Vec<i32>,
}

impl Client {
    /// Connects to the first of the comma-separated addresses that answers.
    pub async fn connect(bootstrap: &str, security: Arc<Security>) -> Result<Self> {
        let bootstrap = bootstrap.split(',').map(|address| address.trim().into()).collect();
        let mut client = Self {
            committed_only: false,
            bootstrap,
            security,
            brokers: BTreeMap::new(),
            shunned: None,
            connections: HashMap::new(),
        };
        client.any_broker().await?;
        Ok(client)
    }

    /// Sends `request` to whichever broker is at hand, and to another if that one hangs up.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let broker = self.any_broker().await?;
        match (broker.call(request).await, broker.address.clone()) {
            (Err(Error::Disconnected { .. }), lost) if self.brokers.len() > 1 => {
                self.connections.remove(&lost);
                self.shunned = Some(lost);
                self.any_broker().await?.call(request).await
            }
            (response, _) => response,
        }
    }

    /// Every topic, in order of name.
    pub async fn topics(&mut self) -> Result<Vec<Topic>> {
        let topics = self.metadata(MetadataRequest::default().with_topics(None)).await?;
        let mut topics: Vec<_> = topics.into_iter().map(Topic::from).collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// One topic. With `create`, a broker that creates topics on first use does so.
    pub async fn topic(&mut self, name: &str, create: bool) -> Result<Topic> {
        let topic = MetadataRequestTopic::default().with_name(Some(text(name).into()));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![topic]))
            .with_allow_auto_topic_creation(create);
        // Kafka calls a topic unknown while it is creating it.
        let mut retry = Retry::within(if create { Duration::from_secs(3) } else { Duration::ZERO });
        loop {
            let topic = self.metadata(request.clone()).await?.pop().ok_or(Error::Unanswered)?;
            match check(topic.error_code, None, || format!("topic {name}")) {
                Ok(()) => return Ok(topic.into()),
                Err(error) => retry.after(error).await?,
            }
        }
    }

    async fn metadata(&mut self, request: MetadataRequest) -> Result<Vec<MetadataResponseTopic>> {
        let response = self.call(&request).await?;
        self.brokers =
            response.brokers.iter().map(|b| (b.node_id.0, address(&b.host, b.port))).collect();
        Ok(response.topics)
    }

    /// The connection to a broker that the latest metadata names.
    async fn broker(&mut self, id: i32) -> Result<&mut Connection> {
        let unknown = || Error::refused(Code::LeaderNotAvailable, format!("broker {id}"));
        let address = self.brokers.get(&id).cloned().ok_or_else(unknown)?;
        self.connection(address).await
    }

    async fn any_broker(&mut self) -> Result<&mut Connection> {
        let mut failure = None;
        let closed = self.connections.extract_if(|_, connection| !connection.is_open());
        self.shunned = closed.last().map(|(address, _)| address).or(self.shunned.take());
        let mut addresses: Vec<_> =
            self.bootstrap.iter().chain(self.brokers.values()).cloned().collect();
        addresses.sort_by_key(|address| Some(address) == self.shunned.as_ref());
        for address in addresses {
            match self.connection(address.clone()).await {
                Ok(_) => return self.connection(address).await,
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or(Error::Unanswered))
    }

    async fn connection(&mut self, address: String) -> Result<&mut Connection> {
        let open = self.connections.remove(&address).filter(Connection::is_open);
        let connection = if let Some(open) = open {
            open
        } else {
            Connection::open_with(&address, self.security.clone()).await?
        };
        Ok(self.connections.entry(address).or_insert(connection))
    }
}

fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

impl From<MetadataResponseTopic> for Topic {
    fn from(mut topic: MetadataResponseTopic) -> Self {
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        let ids = |brokers: &[crate::messages::BrokerId]| brokers.iter().map(|id| id.0).collect();
        let partitions = topic.partitions.iter().map(|partition| Partition {
            leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
            replicas: ids(&partition.replica_nodes),
            in_sync: ids(&partition.isr_nodes),
        });
        let (name, partitions) = (topic.name.unwrap_or_default(), partitions.collect());
        Self { name, id: topic.topic_id, internal: topic.is_internal, partitions }
    }
}

impl Topic {
    /// Names one of its partitions in a message.
    fn subject(&self, partition: i32) -> String {
        format!("partition {partition} of topic {}", self.name.as_str())
    }

    /// Fails unless it has this partition.
    pub fn require(&self, partition: i32) -> Result<&Partition> {
        let found = usize::try_from(partition).ok().and_then(|index| self.partitions.get(index));
        found.ok_or_else(|| Error::refused(Code::UnknownTopicOrPartition, self.subject(partition)))
    }

    /// The partitions that are `named`, each once and in order, or all if none is.
    pub fn select(&self, named: &[i32]) -> Result<Vec<i32>> {
        named.iter().try_for_each(|&partition| self.require(partition).map(drop))?;
        Ok((0..self.partitions.len() as i32)
            .filter(|index| named.is_empty() || named.contains(index))
            .collect())
    }

    /// The partitions that have a leader.
    pub fn online(&self) -> Vec<i32> {
        (0..)
            .zip(&self.partitions)
            .filter(|(_, partition)| partition.leader.is_some())
            .map(|(index, _)| index)
            .collect()
    }

    fn leader(&self, partition: i32) -> Result<i32> {
        let offline = || Error::refused(Code::LeaderNotAvailable, self.subject(partition));
        self.require(partition)?.leader.ok_or_else(offline)
    }

    /// Groups items, each about one partition, by the broker that must get them.
    fn by_leader<T>(
        &self,
        items: impl IntoIterator<Item = (i32, T)>,
    ) -> Result<BTreeMap<i32, Vec<T>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (partition, item) in items {
            groups.entry(self.leader(partition)?).or_default().push(item);
        }
        Ok(groups)
    }
}

/// Paces the attempts at something, and ends them.
struct Retry {
    deadline: Instant,
    pause: Duration,
}

impl Retry {
    fn within(limit: Duration) -> Self {
        Self { deadline: Instant::now() + limit, pause: Duration::from_millis(10) }
    }

    /// Pauses if `error` may pass and there is time left. Otherwise returns it.
    async fn after(&mut self, error: Error) -> Result<()> {
        if error.is_retriable() && self.pause().await { Ok(()) } else { Err(error) }
    }

    /// Returns false at once if there is no time left.
    async fn pause(&mut self) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        tokio::time::sleep(self.pause).await;
        self.pause = Duration::from_millis(500).min(2 * self.pause);
        true
    }

    /// Like `after`, and then looks up where `topic` lives now.
    async fn relocate(
        &mut self,
        mut error: Error,
        client: &mut Client,
        topic: &mut Topic,
    ) -> Result<()> {
        loop {
            self.after(error).await?;
            match client.topic(&topic.name, false).await {
                // Offsets and sequence numbers mean nothing in a new topic of the same name.
                Ok(found) if found.id != topic.id => {
                    return Err(Error::Replaced(topic.name.to_string()));
                }
                Ok(found) => {
                    *topic = found;
                    return Ok(());
                }
                Err(missing)
                    if missing.code() == Some(Code::UnknownTopicOrPartition)
                        && self.pause.as_millis() >= 500 =>
                {
                    return Err(missing);
                }
                Err(other) => error = other,
            }
        }
    }
}
