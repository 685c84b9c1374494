//! Who a client is, and on which listener it has connected.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use chiplog_cluster::{NodeId, Nodes};
use chiplog_security::acl::ANONYMOUS;
use chiplog_wire::{StrBytes, text};
use parking_lot::Mutex;
use tokio::net::TcpStream;

use crate::auth::{AclSubject, Authorizer};
use crate::limits::QuotaAccount;
use crate::settings::Listener;
use crate::share::SessionTies;

/// A consumer commits more often than this while it reads.
const COMMIT_PAUSE: Duration = Duration::from_mins(1);

pub(crate) struct Caller {
    node: NodeId,
    listener: Arc<Listener>,
    /// In Kafka's form.
    pub principal: Arc<str>,
    /// Set if the ACLs apply to it.
    pub(super) subject: Option<Arc<AclSubject>>,
    pub(super) from: SocketAddr,
    pub quotas: QuotaAccount,
    pub(super) share_sessions: SessionTies,
    /// The address that this client is told for this broker.
    host: StrBytes,
    port: i32,
    /// The last group for which it has committed offsets without being a member, and when.
    committing_for: Mutex<Option<(String, Instant)>>,
}

impl Caller {
    pub fn new(
        node: NodeId,
        authorizer: &Authorizer,
        listener: Arc<Listener>,
        socket: &TcpStream,
    ) -> io::Result<Self> {
        let (local, from) = (socket.local_addr()?, socket.peer_addr()?);
        let (host, port) = match &listener.advertise {
            Some(address) => (address.host.clone(), address.port),
            None => (local.ip().to_canonical().to_string(), local.port()),
        };
        let (principal, subject) = (ANONYMOUS.into(), authorizer.subject(ANONYMOUS, from.ip()));
        let ((host, port), (quotas, committing_for, share_sessions)) =
            ((text(host), port.into()), Default::default());
        Ok(Self {
            node,
            listener,
            principal,
            subject,
            from,
            quotas,
            share_sessions,
            host,
            port,
            committing_for,
        })
    }

    /// Notes a commit from outside `group`. Returns false if it follows closely on one for the same group.
    pub(super) fn begins_committing_for(&self, group: &str) -> bool {
        let last = self.committing_for.lock().replace((group.into(), Instant::now()));
        last.is_none_or(|(last, time)| last != group || time.elapsed() > COMMIT_PAUSE)
    }

    /// It has proved to be this user.
    pub fn identify(&mut self, authorizer: &Authorizer, user: &str) {
        self.principal = format!("User:{user}").into();
        self.subject = authorizer.subject(&self.principal, self.from.ip());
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
