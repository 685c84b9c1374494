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
mod resume;
mod retry;
mod security;
mod topic;
mod why;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

pub use self::admin::{ConfigValue, NewTopic};
pub use self::cluster::{ClusterStatus, NodeStatus, Placement};
pub use self::connection::{Connection, Pending};
pub use self::consumer::Consumer;
use self::error::check;
pub use self::error::{Error, Result};
pub use self::groups::{Group, Member, Positions};
pub use self::membership::GroupConsumer;
pub use self::partitions::Point;
pub use self::producer::{MaxAge, NewRecord, Producer, ProducerOptions};
use self::retry::Retry;
pub use self::security::Security;
pub use self::topic::{Partition, Topic};
use crate::messages::MetadataRequest;
use crate::messages::metadata_request::MetadataRequestTopic;
use crate::messages::metadata_response::MetadataResponseTopic;
use crate::{Code, Request, text};

/// How long a request may take, and how long one that fails for a passing reason is tried again.
const TIMEOUT: Duration = Duration::from_secs(30);
/// What the broker is told that it has, a little less than the client will wait.
const TIMEOUT_MS: i32 = TIMEOUT.as_millis() as i32 - 5000;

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
