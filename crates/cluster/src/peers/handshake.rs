//! Each side says who it is, and proves that it knows the secret without showing it.
//!
//! Both send a [`Hello`] as JSON, with a random number in it. Then the caller sends an HMAC-SHA-256
//! of its role and both frames, and the callee its own if that was right. Under TLS it covers the
//! channel's binding too, so that it cannot be passed on by anybody in between.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;

use chiplog_log::Id;
use chiplog_record::Escaped;
use chiplog_security::Secret;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{read_frame, write_frame};
use crate::{NodeId, Run, Voter, json};

/// The versions of messages that this build speaks. A connection uses the newest that both do.
const VERSIONS: RangeInclusive<u32> = 1..=1;
pub(super) const LARGEST: u32 = 16 << 10;
/// What a callee says in place of its [`Hello`], if the caller must come again with TLS.
pub(super) const ONLY_TLS: &[u8] = b"TLS";

/// What a node says of itself. Later versions may add fields, but change none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    versions: RangeInclusive<u32>,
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

    /// Whether its cluster is another than that with this `origin`, whatever their ids.
    pub(crate) fn has_other_origin(&self, origin: Option<Id>) -> bool {
        self.origin.zip(origin).is_some_and(|(its, ours)| its != ours)
    }
}

/// A refusal has the kind `PermissionDenied`, and the answer [`ONLY_TLS`] the kind `Unsupported`.
pub(super) async fn shake_hands(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    mut mine: Hello,
    side: Side,
    Secret(secret): &Secret,
    binding: &[u8],
) -> io::Result<Hello> {
    let refuse = |reason: String| io::Error::new(ErrorKind::PermissionDenied, reason);
    let stranger = || refuse("it is not a chiplog node, or this is not its peer address".into());
    mine.nonce = Id::random();
    if let Side::Caller(_, purpose) = side {
        mine.purpose = purpose;
    }
    let sent = json(&mine);
    write_frame(stream, &sent).await?;
    let received = match read_frame(stream, LARGEST).await {
        Err(error) if error.kind() == ErrorKind::InvalidData => return Err(stranger()),
        received => received?,
    };
    if received == ONLY_TLS {
        return Err(ErrorKind::Unsupported.into());
    }
    let theirs: Hello = serde_json::from_slice(&received).map_err(|_| stranger())?;

    let frames = if side == Side::Callee { [&received, &sent] } else { [&sent, &received] };
    let proof = |role: &str| {
        let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("any key is taken");
        frames.iter().fold(mac.chain_update(role).chain_update(binding), |mac, frame| {
            mac.chain_update((frame.len() as u32).to_be_bytes()).chain_update(frame)
        })
    };
    let is_proven = if side == Side::Callee {
        let is_proven = proof("caller").verify_slice(&read_frame(stream, LARGEST).await?).is_ok();
        // A stranger gets nothing to guess the secret by.
        let own = proof("callee").finalize().into_bytes();
        write_frame(stream, if is_proven { &own } else { &[] }).await?;
        is_proven
    } else {
        write_frame(stream, &proof("caller").finalize().into_bytes()).await?;
        proof("callee").verify_slice(&read_frame(stream, LARGEST).await?).is_ok()
    };
    if !is_proven {
        return Err(refuse("it has another cluster.secret".into()));
    }
    check(&mine, &theirs, side).map_err(refuse)?;
    let purpose = if side == Side::Callee { theirs.purpose } else { mine.purpose };
    if purpose != Purpose::Probe && mine.cluster != theirs.cluster {
        return Err(io::Error::other("it has not joined the cluster yet"));
    }
    Ok(theirs)
}

fn check(mine: &Hello, theirs: &Hello, side: Side) -> Result<(), String> {
    let (ours, their) = (&mine.versions, &theirs.versions);
    if ours.end().min(their.end()) < ours.start().max(their.start()) {
        return Err(format!("it speaks versions {their:?} to peers, and this node {ours:?}"));
    }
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
