//! TLS with PEM files, set up by Kafka's settings.

mod blocking;
mod client;
mod pem;
mod principal;
mod server;
mod stream;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::{ConfigBuilder, ConfigSide, WantsVerifier, WantsVersions};

pub use self::blocking::Blocking;
pub use self::client::Connector;
use self::pem::{Material, Sources};
pub use self::server::Acceptor;
pub use self::stream::{Encrypted, Stream};
use crate::{Lookup, entries};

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
    PROTOCOLS,
    CIPHERS,
    client::IDENTIFICATION,
    principal::RULES,
];
/// Whether clients are asked for a certificate.
pub const CLIENT_AUTH: &str = "ssl.client.auth";
const PROTOCOLS: &str = "ssl.enabled.protocols";
const CIPHERS: &str = "ssl.cipher.suites";

/// Whether the settings name a private key.
pub fn has_key(lookup: Lookup<'_>) -> bool {
    Sources::new(lookup).has_key()
}

/// The versions and ciphers that the settings leave of those that are safe.
#[derive(Clone)]
struct Suites {
    provider: Arc<CryptoProvider>,
    versions: Vec<&'static rustls::SupportedProtocolVersion>,
}

impl Suites {
    fn new(lookup: Lookup<'_>) -> Self {
        let is_wanted = |setting, name: String| {
            let list = lookup(setting).unwrap_or_default();
            list.is_empty() || entries(&list).any(|entry| entry.eq_ignore_ascii_case(&name))
        };
        let (mut provider, mut versions) =
            (rustls::crypto::aws_lc_rs::default_provider(), rustls::ALL_VERSIONS.to_vec());
        provider.cipher_suites.retain(|cipher| {
            is_wanted(CIPHERS, format!("{:?}", cipher.suite()).replace("TLS13", "TLS"))
        });
        versions.retain(|v| is_wanted(PROTOCOLS, format!("{:?}", v.version).replace('_', ".")));
        Self { provider: Arc::new(provider), versions }
    }

    fn begin<S: ConfigSide>(
        &self,
        builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
    ) -> Result<ConfigBuilder<S, WantsVerifier>, String> {
        builder(self.provider.clone()).with_protocol_versions(&self.versions).map_err(|_| {
            format!(
                "{PROTOCOLS} and {CIPHERS} must leave TLSv1.2 or TLSv1.3, with AES-GCM or ChaCha20"
            )
        })
    }
}

/// How long the files are not looked at again.
const RELOAD: Duration = Duration::from_secs(1);

type Build<T> = Box<dyn Fn(&Material) -> Result<T, String> + Send + Sync>;

/// What is built from PEM files, and again when they have changed.
struct Reloaded<T> {
    sources: Sources,
    build: Build<T>,
    latest: Mutex<Latest<T>>,
}

struct Latest<T> {
    built: Arc<T>,
    /// What the files had, whether or not that could be used.
    found: Result<Material, String>,
    checked: Instant,
}

impl<T> Reloaded<T> {
    fn new(sources: Sources, build: Build<T>) -> Result<Self, String> {
        let found = sources.read()?;
        let latest =
            Latest { built: Arc::new(build(&found)?), found: Ok(found), checked: Instant::now() };
        Ok(Self { sources, build, latest: Mutex::new(latest) })
    }

    /// Files that cannot be used, such as a new key beside the old certificate, change nothing.
    fn get(&self) -> Arc<T> {
        let mut latest = self.latest.lock();
        if latest.checked.elapsed() >= RELOAD {
            let found = self.sources.read();
            if found != latest.found {
                match found.as_ref().map_err(String::clone).and_then(&self.build) {
                    Ok(built) => {
                        latest.built = Arc::new(built);
                        tracing::info!(
                            "the files for TLS have changed, and new connections use them"
                        );
                    }
                    Err(fault) => {
                        tracing::warn!("TLS goes on with the files as they were: {fault}")
                    }
                }
            }
            (latest.found, latest.checked) = (found, Instant::now());
        }
        latest.built.clone()
    }
}
