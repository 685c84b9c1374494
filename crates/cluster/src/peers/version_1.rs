//! Refusing a node of release 0.1.0 in such a way that its log, too, names the reason.
//!
//! That release compares versions only after the proofs, and its proofs are keyed with the secret
//! itself. Whoever gets one can test guesses at the secret at leisure, and anybody can claim to be
//! of that release. So this node gives such a proof only where it gives away nothing new:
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

pub(super) const REFUSAL: &str = "it runs chiplog 0.1.0, which speaks version 1 to peers, and this \
    node does not; stop all nodes once, and follow the upgrade steps in CHANGELOG.md";
/// For how long after its last call a node is taken to be still calling.
const LATELY: Duration = Duration::from_secs(30);

/// What this node has seen of that release.
#[derive(Default)]
pub(super) struct Version1 {
    /// When one last proved the secret to this node, without TLS and with it.
    heard: Mutex<[Option<Instant>; 2]>,
    /// The nodes that answered as one when they were last called.
    pub nodes: Mutex<BTreeSet<NodeId>>,
}

impl Version1 {
    /// Takes the other end as far as its comparison of versions, if that is safe.
    pub async fn explain(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        is_callee: bool,
        channel: Channel,
        transcript: &Transcript<'_>,
        Secret(secret): &Secret,
    ) {
        let kind = usize::from(matches!(channel, Channel::Anonymous | Channel::Certified));
        // Under TLS, that release shows its proof only to the holder of a certificate.
        let is_about = channel != Channel::Anonymous
            && self.heard.lock()[kind].is_some_and(|at| at.elapsed() < LATELY);
        if is_callee || is_about || secret.is_empty() {
            let proven = transcript.confirm(stream, is_callee, secret.as_bytes()).await;
            if is_callee && proven.is_ok_and(|is_proven| is_proven) {
                self.heard.lock()[kind] = Some(Instant::now());
            }
        }
    }
}
