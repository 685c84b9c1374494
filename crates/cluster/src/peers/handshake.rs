//! Each side says who it is, and proves that it knows the secret without showing it.
//!
//! The caller sends its [`Hello`] as JSON, and the callee answers with its own. Every version begins
//! so. If they have a version in common, [the proofs](super::proof) follow.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;

use chiplog_log::Id;
use chiplog_record::Escaped;
use chiplog_security::Secret;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use super::proof::Transcript;
use super::protection::Channel;
use super::version_1::{self, Version1};
use super::{read_frame, write_frame};
use crate::{NodeId, Run, Voter, json};

/// The versions of messages that this build speaks. A connection uses the newest that both do.
const VERSIONS: RangeInclusive<u32> = 2..=2;
pub(super) const LARGEST: u32 = 16 << 10;
/// What a callee says in place of its [`Hello`], if the caller must come again with TLS.
const ONLY_TLS: &[u8] = b"TLS";

/// What a node says of itself. Later versions may add fields, but change none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub(super) versions: RangeInclusive<u32>,
    nonce: Id,
    /// Who it is.
    pub voter: Voter,
    /// What the caller wants.
    pub purpose: Purpose,
    /// None while it is blank.
    pub(crate) cluster: Option<String>,
    /// The directory that its cluster began with, or zeros. None until it has metadata.
    pub(crate) origin: Option<Id>,
    pub(crate) address: String,
    pub(crate) listed: BTreeSet<NodeId>,
}

/// The part of a [`Hello`] that is read before it is known whether the rest can be.
#[derive(Deserialize)]
struct Spoken {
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
    /// Replication, to the caller in this run.
    Follow(Run),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    /// With the node that it means to reach.
    Caller(NodeId, Purpose),
    Callee,
}

impl Hello {
    pub(super) fn new(voter: Voter, listed: &BTreeMap<NodeId, String>) -> Self {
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

    /// Whether its cluster is another than that with this `origin`, whatever their ids.
    pub(crate) fn has_other_origin(&self, origin: Option<Id>) -> bool {
        self.origin.zip(origin).is_some_and(|(its, ours)| its != ours)
    }
}

/// One end's part in a handshake.
pub(super) struct Handshake<'a> {
    pub mine: Hello,
    pub side: Side,
    pub channel: Channel,
    /// That of the TLS session, or empty.
    pub binding: &'a [u8],
    pub secret: &'a Secret,
    pub version_1: &'a Version1,
}

impl Handshake<'_> {
    /// Returns what the other end has said, with only the version that was agreed on. A refusal has
    /// the kind `PermissionDenied`, and the need to come again with TLS the kind `Unsupported`.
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
        let received = match read_frame(stream, LARGEST).await {
            Err(error) if error.kind() == ErrorKind::InvalidData => return Err(stranger()),
            received => received?,
        };
        let spoken = serde_json::from_slice(&received).ok().map(|Spoken { versions }| versions);
        let is_version_1 = spoken == Some(1..=1);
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
        let version = agree(&mine.versions, &spoken.ok_or_else(stranger)?).map_err(refuse)?;
        let theirs: Hello = serde_json::from_slice(&received).map_err(|_| stranger())?;
        if !transcript.prove(stream, is_callee, secret).await? {
            return Err(refuse(
                "it has another cluster.secret, or something between the nodes alters their traffic",
            ));
        }
        check(&mine, &theirs, side).map_err(refuse)?;
        let purpose = if is_callee { theirs.purpose } else { mine.purpose };
        if purpose != Purpose::Probe && mine.cluster != theirs.cluster {
            return Err(io::Error::other("it has not joined the cluster yet"));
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

fn stranger() -> io::Error {
    refuse("it is not a chiplog node, or this is not its peer address")
}

/// The newest version that both speak.
fn agree(ours: &RangeInclusive<u32>, theirs: &RangeInclusive<u32>) -> Result<u32, String> {
    let newest = *ours.end().min(theirs.end());
    match ours.contains(&newest) && theirs.contains(&newest) {
        true => Ok(newest),
        false => Err(format!(
            "it speaks versions {theirs:?} to peers, and this node {ours:?}; follow the upgrade steps in CHANGELOG.md"
        )),
    }
}

fn check(mine: &Hello, theirs: &Hello, side: Side) -> Result<(), String> {
    let node = theirs.voter.node;
    match (side, mine.cluster.as_ref().zip(theirs.cluster.as_ref())) {
        (Side::Caller(wanted, _), _) if wanted != node => {
            Err(format!("it is node {node}, not {wanted}"))
        }
        (Side::Callee, _) if node == mine.voter.node => Err(format!("it is node {node} too")),
        // One that probes is told, so that it can say why it does not start.
        (Side::Caller(_, Purpose::Probe), _) => Ok(()),
        (_, Some((ours, their))) if ours != their => {
            Err(format!("it belongs to cluster {}, and this is {ours}", Escaped(their)))
        }
        _ if theirs.has_other_origin(mine.origin) => {
            Err("it was adopted or restored apart from this node".into())
        }
        _ => Ok(()),
    }
}
