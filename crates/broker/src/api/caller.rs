//! Who is asking, and by which way.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use chiplog_cluster::{NodeId, Nodes};
use chiplog_security::rules::{ANONYMOUS, Asker, Kind, Operation};
use chiplog_wire::{Code, StrBytes, text};
use tokio::net::TcpStream;

use crate::limits::Complaints;
use crate::node::Node;
use crate::settings::Listener;

pub(crate) struct Caller {
    node: NodeId,
    listener: Arc<Listener>,
    /// In Kafka's form.
    pub principal: Arc<str>,
    /// Set if the access rules bind it.
    pub(super) subject: Option<Arc<Subject>>,
    pub(super) from: SocketAddr,
    /// The address that this client is told for this broker.
    host: StrBytes,
    port: i32,
}

/// A client that the access rules bind.
pub(super) struct Subject {
    pub asker: Asker,
    complaints: Arc<Complaints>,
}

impl Caller {
    pub fn new(node: &Node, listener: Arc<Listener>, socket: &TcpStream) -> io::Result<Self> {
        let (local, from) = (socket.local_addr()?, socket.peer_addr()?);
        let (host, port) = match &listener.advertise {
            Some(address) => (address.host.clone(), address.port),
            None => (local.ip().to_canonical().to_string(), local.port()),
        };
        let (principal, subject) = (ANONYMOUS.into(), Subject::new(node, ANONYMOUS, from));
        Ok(Self {
            node: node.id,
            listener,
            principal,
            subject,
            from,
            host: text(host),
            port: port.into(),
        })
    }

    /// It has proved to be this user.
    pub fn identify(&mut self, node: &Node, user: &str) {
        self.principal = format!("User:{user}").into();
        self.subject = Subject::new(node, &self.principal, self.from);
    }

    /// Where it connects from, as Kafka shows that of a group's member.
    pub(super) fn origin(&self) -> String {
        format!("/{}", self.from.ip().to_canonical())
    }

    /// The host and the port that it is told for a node, if that has joined and has the same listener.
    pub(super) fn address_of(&self, nodes: &Nodes, id: NodeId) -> Option<(StrBytes, i32)> {
        if id == self.node {
            return Some((self.host.clone(), self.port));
        }
        let endpoint = nodes.0.get(&id)?.endpoints.get(&self.listener.name)?;
        Some((text(&endpoint.host), endpoint.port.into()))
    }

    /// Whether there is such an address.
    pub(super) fn reaches(&self, nodes: &Nodes, id: NodeId) -> bool {
        nodes.0.get(&id).is_some_and(|node| node.endpoints.contains_key(&self.listener.name))
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} on {})", self.from, self.principal, self.listener.name)
    }
}

impl Subject {
    fn new(node: &Node, principal: &str, from: SocketAddr) -> Option<Arc<Self>> {
        let asker = node.settings.security.asker(principal, from.ip().to_canonical())?;
        Some(Arc::new(Self { asker, complaints: node.complaints.clone() }))
    }

    /// Tells the operator of a refusal, and returns its code.
    pub fn refuse(&self, operation: Operation, kind: Kind, name: &str) -> Code {
        let Asker { principal, host, .. } = &self.asker;
        self.complaints
            .add(format_args!("{principal} at {host} may not {operation} {kind} {name}"));
        match kind {
            Kind::Topic => Code::TopicAuthorizationFailed,
            Kind::Group => Code::GroupAuthorizationFailed,
            Kind::TransactionalId => Code::TransactionalIdAuthorizationFailed,
            _ => Code::ClusterAuthorizationFailed,
        }
    }
}
