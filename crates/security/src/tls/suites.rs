//! Which versions and ciphers a connection may use.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::{ConfigBuilder, ConfigSide, WantsVerifier, WantsVersions};

use crate::{Lookup, entries};

pub(super) const PROTOCOLS: &str = "ssl.enabled.protocols";
pub(super) const CIPHERS: &str = "ssl.cipher.suites";

/// The versions and ciphers that the settings leave of those that are safe.
#[derive(Clone)]
pub(super) struct Suites {
    pub provider: Arc<CryptoProvider>,
    versions: Vec<&'static rustls::SupportedProtocolVersion>,
}

impl Suites {
    pub fn new(lookup: Lookup<'_>) -> Self {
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

    pub fn begin<S: ConfigSide>(
        &self,
        builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
    ) -> Result<ConfigBuilder<S, WantsVerifier>, String> {
        builder(self.provider.clone()).with_protocol_versions(&self.versions).map_err(|_| {
            format!(
                "{PROTOCOLS} and {CIPHERS} must allow TLSv1.2 or TLSv1.3, with AES-GCM or ChaCha20"
            )
        })
    }
}
