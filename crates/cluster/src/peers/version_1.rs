//! Refusing a node of release 0.1.0 in such a way that its own log also names the reason.
//!
//! That release compares versions only after the proofs, and it keys its proofs with the secret
//! itself. Whoever gets such a proof can test guesses at the secret offline, and anybody can claim
//! to run that release. So this node sends such a proof only where that reveals nothing new:
//!
//! - to a caller that has given its own first;
//! - to a callee, while a node of that release is calling its peers with such proofs anyway.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chiplog_security::Secret;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use super::proof::Transcript;
use super::protection::Channel;
use crate::NodeId;

pub(super) const REFUSAL: &str = "the peer runs chiplog 0.1.0, whose peer protocol (version 1) this \
    node does not speak; stop all nodes once, and follow the upgrade steps in CHANGELOG.md";
/// How long after its last call a node of that release counts as still calling.
const RECENT: Duration = Duration::from_secs(30);

/// What this node has seen of that release.
#[derive(Default)]
pub(crate) struct Version1 {
    /// When such a node last proved the secret to this node: without TLS, and with TLS.
    last_proof: Mutex<[Option<Instant>; 2]>,
    /// The nodes that answered with version 1 when they were last called.
    pub nodes: Mutex<BTreeSet<NodeId>>,
}

impl Version1 {
    /// Continues the handshake until the other end compares versions, if that is safe.
    pub(super) async fn explain(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        is_callee: bool,
        channel: Channel,
        transcript: &Transcript<'_>,
        Secret(secret): &Secret,
    ) {
        let kind = usize::from(matches!(channel, Channel::Anonymous | Channel::Certified));
        // Under TLS, that release shows its proof only to the holder of a certificate.
        let is_calling = channel != Channel::Anonymous
            && self.last_proof.lock()[kind].is_some_and(|at| at.elapsed() < RECENT);
        if is_callee || is_calling || secret.is_empty() {
            let proven = transcript.confirm(stream, is_callee, secret.as_bytes()).await;
            if is_callee && proven.is_ok_and(|is_proven| is_proven) {
                self.last_proof.lock()[kind] = Some(Instant::now());
            }
        }
    }
}
