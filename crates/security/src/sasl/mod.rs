//! PLAIN, SCRAM and OAUTHBEARER (RFC 4616, 5802 and 7628), as state machines for both ends.

pub mod bearer;
mod client;
mod credential;
pub mod jaas;
mod server;
#[cfg(test)]
mod tests;

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

pub use self::client::{Login, Proving};
pub use self::credential::{Credential, Hash, ITERATIONS, User};
pub use self::server::{Challenge, Password, Refused};

/// A way to log in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// The client sends its password.
    Plain,
    /// Each side proves that it knows the password.
    Scram(Hash),
    /// The client sends a token from an identity provider.
    OAuthBearer,
}

impl Mechanism {
    /// Those in which a user has a password.
    pub const WITH_PASSWORD: [Self; 3] =
        [Self::Plain, Self::Scram(Hash::Sha256), Self::Scram(Hash::Sha512)];
    /// What a name must be.
    pub const EXPECTED: &str = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER";

    /// SASL's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    /// The mechanism with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::WITH_PASSWORD
            .into_iter()
            .chain([Self::OAuthBearer])
            .find(|own| own.name().eq_ignore_ascii_case(name.trim()))
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Bytes that nobody can guess.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has random numbers");
    bytes
}

fn nonce() -> String {
    random::<16>().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

/// The values of the attributes that a SCRAM message must begin with.
fn attributes<'a, const N: usize>(message: &'a str, keys: [&str; N]) -> Option<[&'a str; N]> {
    let values = message.split(',').zip(keys).map(|(part, key)| part.strip_prefix(key));
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}
