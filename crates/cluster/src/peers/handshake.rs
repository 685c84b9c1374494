//! Each side says who it is, and proves that it knows the secret without showing it.
//!
//! The caller sends its [`Hello`] as JSON, and the callee answers with its own. Every version
//! begins so. If they have a version in common, [the proofs](super::proof) follow.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;

use chiplog_log::internal::Id;
use chiplog_record::Escaped;
use chiplog_security::Secret;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use super::frames::{MAX_HANDSHAKE_FRAME, read_frame, write_frame};
use super::proof::Transcript;
use super::protection::Channel;
use super::version_1::{self, Version1};
use crate::{BrokerEpoch, NodeId, Voter, json};

/// The versions of messages that this build speaks. A connection uses the newest that both do.
const VERSIONS: RangeInclusive<u32> = 2..=2;
/// What a callee sends instead of its [`Hello`], if the caller must reconnect with TLS.
const ONLY_TLS: &[u8] = b"TLS";

/// What a node says about itself. Later versions may add fields, but must change none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub(super) versions: RangeInclusive<u32>,
    nonce: Id,
    /// The node and its directory id.
    pub voter: Voter,
    /// What the connection is for. Only the caller sets it.
    pub purpose: Purpose,
    /// The cluster id. `None` until the node has founded or joined a cluster.
    pub(crate) cluster: Option<String>,
    /// The directory id in its cluster's [`Origin`](crate::Origin), or zeros if there is no origin.
    /// `None` until the node has metadata.
    pub(crate) origin: Option<Id>,
    /// Its peer address.
    pub(crate) address: String,
    /// The nodes in its `--cluster` list.
    pub(crate) listed: BTreeSet<NodeId>,
}

/// The part of a [`Hello`] that every version can read.
#[derive(Deserialize)]
struct HelloVersions {
    versions: RangeInclusive<u32>,
}

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Only the handshake.
    Probe,
    /// Calls about the metadata.
    Control,
    /// Calls from one broker to another.
    Broker,
    /// Replication. The caller is the follower, in this broker epoch.
    Follow(BrokerEpoch),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    /// With the node that the caller means to reach.
    Caller(NodeId, Purpose),
    Callee,
}

impl Hello {
    pub(crate) fn new(voter: Voter, listed: &BTreeMap<NodeId, String>) -> Self {
        Self {
            versions: VERSIONS,
            nonce: voter.directory,
            voter,
            purpose: Purpose::Probe,
            cluster: None,
            origin: None,
            address: listed.get(&voter.node).cloned().unwrap_or_default(),
            listed: listed.keys().copied().collect(),
        }
    }

    /// The version of messages that the connection with this peer uses.
    pub fn version(&self) -> u32 {
        *self.versions.end()
    }

    /// Whether its cluster has a different `origin`. It is then another cluster, even if the
    /// cluster ids are equal.
    pub(crate) fn has_other_origin(&self, origin: Option<Id>) -> bool {
        self.origin.zip(origin).is_some_and(|(its, ours)| its != ours)
    }
}

/// One end's part in a handshake.
pub(crate) struct Handshake<'a> {
    pub mine: Hello,
    pub side: Side,
    pub channel: Channel,
    /// The channel binding of the TLS session. Empty without TLS.
    pub binding: &'a [u8],
    pub secret: &'a Secret,
    pub version_1: &'a Version1,
}

impl Handshake<'_> {
    /// Returns the other end's [`Hello`], with only the version that was agreed on. A refusal has
    /// the error kind `PermissionDenied`. The kind `Unsupported` means that the caller must
    /// reconnect with TLS.
    pub async fn run(
        self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ) -> io::Result<Hello> {
        let Self { side, channel, binding, secret, version_1, .. } = self;
        let (mine, is_callee) = (self.hello(), side == Side::Callee);
        let sent = json(&mine);
        if !is_callee {
            write_frame(stream, &sent).await?;
        }
        let received = match read_frame(stream, MAX_HANDSHAKE_FRAME).await {
            Err(error) if error.kind() == ErrorKind::InvalidData => return Err(not_a_peer()),
            received => received?,
        };
        let their_versions =
            serde_json::from_slice(&received).ok().map(|HelloVersions { versions }| versions);
        let is_version_1 = their_versions == Some(1..=1);
        let needs_tls = (channel == Channel::Exposed && !is_version_1)
            || (channel == Channel::Plain && !is_callee && received == ONLY_TLS);
        if is_callee {
            write_frame(stream, if needs_tls { ONLY_TLS } else { &sent }).await?;
        }
        if needs_tls {
            return Err(ErrorKind::Unsupported.into());
        }

        let hellos = if is_callee { [&received[..], &sent] } else { [&sent[..], &received] };
        let transcript = Transcript { binding, hellos };
        if is_version_1 {
            version_1.explain(stream, is_callee, channel, &transcript, secret).await;
            return Err(refuse(version_1::REFUSAL));
        }
        let version = common_version(&mine.versions, &their_versions.ok_or_else(not_a_peer)?)
            .map_err(refuse)?;
        let theirs: Hello = serde_json::from_slice(&received).map_err(|_| not_a_peer())?;
        if !transcript.prove(stream, is_callee, secret).await? {
            return Err(refuse(
                "the peer has another cluster.secret, or something between the nodes alters their traffic",
            ));
        }
        check_identity(&mine, &theirs, side).map_err(refuse)?;
        let purpose = if is_callee { theirs.purpose } else { mine.purpose };
        if purpose != Purpose::Probe && mine.cluster != theirs.cluster {
            return Err(io::Error::other("one of the two nodes has not joined the cluster yet"));
        }
        Ok(Hello { versions: version..=version, ..theirs })
    }

    /// What this end says on this connection.
    fn hello(&self) -> Hello {
        let voter = Voter { directory: Id([0; 16]), ..self.mine.voter };
        let hello = match (self.channel, self.side) {
            (Channel::Exposed, _) => Hello::new(voter, &BTreeMap::new()),
            (_, Side::Caller(_, purpose)) => Hello { purpose, ..self.mine.clone() },
            (_, Side::Callee) => self.mine.clone(),
        };
        Hello { nonce: Id::random(), ..hello }
    }
}

fn refuse(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, reason.into())
}

fn not_a_peer() -> io::Error {
    refuse("the peer is not a chiplog node, or this is not its peer address")
}

/// The newest version that both speak.
fn common_version(ours: &RangeInclusive<u32>, theirs: &RangeInclusive<u32>) -> Result<u32, String> {
    let newest = *ours.end().min(theirs.end());
    match ours.contains(&newest) && theirs.contains(&newest) {
        true => Ok(newest),
        false => Err(format!(
            "the peer speaks versions {theirs:?} of the peer protocol, and this node speaks {ours:?}; follow the upgrade steps in CHANGELOG.md"
        )),
    }
}

fn check_identity(mine: &Hello, theirs: &Hello, side: Side) -> Result<(), String> {
    let node = theirs.voter.node;
    match (side, mine.cluster.as_ref().zip(theirs.cluster.as_ref())) {
        (Side::Caller(wanted, _), _) if wanted != node => {
            Err(format!("the peer is node {node}, but node {wanted} was expected"))
        }
        (Side::Callee, _) if node == mine.voter.node => {
            Err(format!("the peer has the same id as this node, {node}"))
        }
        // A probe succeeds across clusters, so that the caller can report why it cannot join.
        (Side::Caller(_, Purpose::Probe), _) => Ok(()),
        (_, Some((ours, their))) if ours != their => Err(format!(
            "the peer belongs to cluster {}, and this node to cluster {ours}",
            Escaped(their)
        )),
        _ if theirs.has_other_origin(mine.origin) => {
            Err("the peer was adopted or restored separately from this node".into())
        }
        _ => Ok(()),
    }
}
