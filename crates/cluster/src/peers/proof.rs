//! How two nodes prove to each other that they have the same secret.
//!
//! They derive a key from the secret with SPAKE2. A party without the secret can test one guess in
//! each handshake, and learns nothing with which to test others offline. That matters, because a
//! caller cannot know who has answered, and operators choose weak secrets.
//!
//! | From | Frames |
//! |---|---|
//! | The callee | Its share of the key |
//! | The caller | Its share, and its proof |
//! | The callee | Its proof if the caller's was right, and otherwise an empty frame |
//!
//! A proof is an HMAC of the prover's role and the [`Transcript`]. So nobody in between can change
//! what either side has said, or pass a proof on into another TLS session.

use std::io;

use chiplog_security::Secret;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use spake2::{Ed25519Group, Identity, Password, Spake2};
use tokio::io::{AsyncRead, AsyncWrite};

use super::frames::{MAX_HANDSHAKE_FRAME, read_frame, write_frame};

const CALLER: &str = "caller";
const CALLEE: &str = "callee";

/// The bytes of the handshake that both ends must agree on.
pub(super) struct Transcript<'a> {
    /// The channel binding of the TLS session. Empty without TLS.
    pub binding: &'a [u8],
    /// The caller's first frame, and the callee's.
    pub hellos: [&'a [u8]; 2],
}

impl Transcript<'_> {
    /// Returns whether the other end has proven the secret.
    pub async fn prove(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        is_callee: bool,
        Secret(secret): &Secret,
    ) -> io::Result<bool> {
        let [caller, callee] = [CALLER, CALLEE].map(|role| Identity::new(role.as_bytes()));
        let start = if is_callee { Spake2::<Ed25519Group>::start_b } else { Spake2::start_a };
        let (exchange, share) = start(&Password::new(secret), &caller, &callee);
        write_frame(stream, &share).await?;
        match exchange.finish(&read_frame(stream, MAX_HANDSHAKE_FRAME).await?) {
            Ok(key) => self.confirm(stream, is_callee, &key).await,
            Err(_) => Ok(false),
        }
    }

    /// Exchanges the proofs. Returns whether the other end has the same `key`.
    pub async fn confirm(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        is_callee: bool,
        key: &[u8],
    ) -> io::Result<bool> {
        let own = self.proof(if is_callee { CALLEE } else { CALLER }, key).finalize().into_bytes();
        if !is_callee {
            write_frame(stream, &own).await?;
        }
        let expected = self.proof(if is_callee { CALLER } else { CALLEE }, key);
        let is_proven =
            expected.verify_slice(&read_frame(stream, MAX_HANDSHAKE_FRAME).await?).is_ok();
        if is_callee {
            write_frame(stream, if is_proven { &own } else { &[] }).await?;
        }
        Ok(is_proven)
    }

    fn proof(&self, role: &str, key: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(key).expect("any key is taken");
        self.hellos.iter().fold(mac.chain_update(role).chain_update(self.binding), |mac, frame| {
            mac.chain_update((frame.len() as u32).to_be_bytes()).chain_update(frame)
        })
    }
}
