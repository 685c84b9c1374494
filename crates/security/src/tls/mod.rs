//! TLS with PEM files, set up by Kafka's settings.

pub mod anonymous;
mod blocking;
mod client;
mod pem;
mod principal;
mod reload;
mod server;
mod stream;
mod suites;

pub use self::blocking::Blocking;
pub use self::client::Connector;
use self::pem::Sources;
pub use self::server::Acceptor;
pub use self::stream::{Encrypted, Stream};
use crate::Lookup;

/// The settings that are read here. Types and passwords are taken, so that a keystore of Java's
/// gets its own error.
pub const SETTINGS: [&str; 18] = [
    pem::KEYSTORE,
    pem::KEY,
    pem::KEY_TEXT,
    pem::CHAIN,
    pem::CHAIN_TEXT,
    pem::TRUSTSTORE,
    pem::CA,
    pem::CA_TEXT,
    "ssl.keystore.type",
    "ssl.keystore.password",
    "ssl.key.password",
    "ssl.truststore.type",
    "ssl.truststore.password",
    CLIENT_AUTH,
    suites::PROTOCOLS,
    suites::CIPHERS,
    client::IDENTIFICATION,
    principal::RULES,
];
/// Whether clients are asked for a certificate.
pub const CLIENT_AUTH: &str = "ssl.client.auth";

/// The settings that are not read if `setting` is set, because it gives the same thing.
pub fn beaten_by(setting: &str) -> impl Iterator<Item = &'static str> {
    let rivals = pem::RIVALS.into_iter();
    rivals.flat_map(move |names| names.into_iter().skip_while(move |name| *name != setting).skip(1))
}

/// Whether the settings name trusted certificates.
pub fn has_trust(lookup: Lookup<'_>) -> bool {
    Sources::new(lookup).has_trust()
}

/// Whether the settings name a private key.
pub fn has_key(lookup: Lookup<'_>) -> bool {
    Sources::new(lookup).has_key()
}
