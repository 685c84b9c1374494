//! The brokers of a cluster, and the connections to them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use chiplog_wire::messages::MetadataRequest;
use chiplog_wire::messages::metadata_request::MetadataRequestTopic;
use chiplog_wire::messages::metadata_response::MetadataResponseTopic;
use chiplog_wire::{Code, Request, text};

use crate::{BrokerConnection, Error, Result, Retry, Security, TopicDescription, check};

/// Connections to a cluster's brokers, made as they are needed.
pub struct Client {
    /// Kafka's `isolation.level=read_committed`, under which a partition ends at its LSO.
    pub committed_only: bool,
    /// Kafka's `client.rack`. Consumers read from the replica that the leader names for it.
    pub rack: String,
    bootstrap: Vec<String>,
    security: Arc<Security>,
    brokers: BTreeMap<i32, String>,
    cluster_id: String,
    /// The broker that last closed its connection, which is tried last. A node that is cut off from
    /// its cluster closes the connection after each Metadata.
    last_lost: Option<String>,
    connections: HashMap<String, BrokerConnection>,
}

impl Client {
    /// Connects to the first of the comma-separated addresses that answers.
    pub async fn connect(bootstrap: &str, security: Arc<Security>) -> Result<Self> {
        let bootstrap = bootstrap.split(',').map(|address| address.trim().into()).collect();
        let mut client = Self {
            committed_only: false,
            rack: String::new(),
            bootstrap,
            security,
            brokers: BTreeMap::new(),
            cluster_id: String::new(),
            last_lost: None,
            connections: HashMap::new(),
        };
        client.any_broker().await?;
        Ok(client)
    }

    /// Sends `request` to any broker, and once more to another if the connection is lost.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let broker = self.any_broker().await?;
        match (broker.call(request).await, broker.address().to_owned()) {
            (Err(Error::Disconnected { .. }), lost) if self.brokers.len() > 1 => {
                self.connections.remove(&lost);
                self.last_lost = Some(lost);
                self.any_broker().await?.call(request).await
            }
            (response, _) => response,
        }
    }

    /// Every topic, in order of name.
    pub async fn topics(&mut self) -> Result<Vec<TopicDescription>> {
        let topics = self.metadata(MetadataRequest::default().with_topics(None)).await?;
        let mut topics: Vec<_> = topics.into_iter().map(TopicDescription::from).collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// One topic. With `create`, a broker that creates topics on first use does so.
    pub async fn topic(&mut self, name: &str, create: bool) -> Result<TopicDescription> {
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

    /// Pauses if `error` is retriable, and then looks up the topic's leaders again.
    pub(crate) async fn refresh_leaders(
        &mut self,
        topic: &mut TopicDescription,
        mut error: Error,
        retry: &mut Retry,
    ) -> Result<()> {
        loop {
            retry.after(error).await?;
            match self.topic(&topic.name, false).await {
                // Offsets and sequence numbers mean nothing in a new topic of the same name.
                Ok(found) if found.id != topic.id => {
                    return Err(Error::Replaced(topic.name.to_string()));
                }
                Ok(found) => {
                    *topic = found;
                    return Ok(());
                }
                // A broker may be behind on a new topic, but not for long.
                Err(missing)
                    if missing.code() == Some(Code::UnknownTopicOrPartition)
                        && retry.is_at_longest_pause() =>
                {
                    return Err(missing);
                }
                Err(other) => error = other,
            }
        }
    }

    /// The brokers that the latest metadata names.
    pub fn broker_ids(&self) -> Vec<i32> {
        self.brokers.keys().copied().collect()
    }

    /// Where the latest metadata says that this broker is.
    pub fn address_of(&self, broker: i32) -> Option<&str> {
        self.brokers.get(&broker).map(String::as_str)
    }

    /// That in the latest metadata.
    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    /// The addresses that it was first given, as [`connect`](Self::connect) takes them.
    pub(crate) fn bootstrap(&self) -> String {
        self.bootstrap.join(",")
    }

    /// What it connects with.
    pub fn security(&self) -> Arc<Security> {
        self.security.clone()
    }

    /// Also updates the brokers' addresses.
    pub async fn metadata(
        &mut self,
        request: MetadataRequest,
    ) -> Result<Vec<MetadataResponseTopic>> {
        let response = self.call(&request).await?;
        self.brokers =
            response.brokers.iter().map(|b| (b.node_id.0, address(&b.host, b.port))).collect();
        self.cluster_id = response.cluster_id.unwrap_or_default().to_string();
        Ok(response.topics)
    }

    /// The connection to a broker that the latest metadata names.
    pub async fn broker(&mut self, id: i32) -> Result<&mut BrokerConnection> {
        if self.brokers.is_empty() {
            self.metadata(MetadataRequest::default().with_topics(Some(Vec::new()))).await?;
        }
        let unknown = || Error::refused(Code::LeaderNotAvailable, format!("broker {id}"));
        let address = self.brokers.get(&id).cloned().ok_or_else(unknown)?;
        self.connection(address).await
    }

    /// The connection to the first broker that answers.
    pub async fn any_broker(&mut self) -> Result<&mut BrokerConnection> {
        let mut failure = None;
        let closed = self.connections.extract_if(|_, connection| !connection.is_open());
        self.last_lost = closed.last().map(|(address, _)| address).or(self.last_lost.take());
        let mut addresses: Vec<_> =
            self.bootstrap.iter().chain(self.brokers.values()).cloned().collect();
        // An address that does not answer takes long to try.
        addresses.sort_by_key(|it| {
            (Some(it) == self.last_lost.as_ref(), !self.connections.contains_key(it))
        });
        for address in addresses {
            match self.connection(address.clone()).await {
                Ok(_) => return self.connection(address).await,
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or(Error::Unanswered))
    }

    pub(crate) async fn connection(&mut self, address: String) -> Result<&mut BrokerConnection> {
        let open = self.connections.remove(&address).filter(BrokerConnection::is_open);
        let connection = if let Some(open) = open {
            open
        } else {
            BrokerConnection::open_with(&address, self.security.clone()).await?
        };
        Ok(self.connections.entry(address).or_insert(connection))
    }
}

pub(crate) fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
