//! The server's end of TLS.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::pem::{self, Material, Sources};
use super::principal::Mapping;
use super::reload::Reloaded;
use super::suites::Suites;
use super::{CLIENT_AUTH, Stream};
use crate::Lookup;

/// Takes TLS connections.
pub struct Acceptor {
    config: Reloaded<ServerConfig>,
    mapping: Mapping,
    asks: Asks,
}

/// Whether clients are asked for a certificate.
#[derive(Clone, Copy, PartialEq)]
enum Asks {
    None,
    Requested,
    Required,
}

impl Acceptor {
    /// Fails with what is wrong with the settings or their files.
    pub fn new(lookup: Lookup<'_>) -> Result<Self, String> {
        let asks = match lookup(CLIENT_AUTH).unwrap_or_default().to_lowercase().as_str() {
            "" | "none" => Asks::None,
            "requested" => Asks::Requested,
            "required" => Asks::Required,
            _ => return Err(format!("{CLIENT_AUTH} must be none, requested or required")),
        };
        let (sources, suites) = (Sources::new(lookup), Suites::new(lookup));
        if !sources.has_key() {
            let (both, key, chain) = (pem::KEYSTORE, pem::KEY, pem::CHAIN);
            return Err(format!(
                "TLS needs a key and a certificate; set {key} and {chain}, or {both} for a file with both"
            ));
        }
        let config = Reloaded::new(sources, Box::new(move |found| build(found, &suites, asks)))?;
        Ok(Self { config, mapping: Mapping::new(lookup)?, asks })
    }

    /// Whether no client gets in without a certificate.
    pub fn requires_certificates(&self) -> bool {
        self.asks == Asks::Required
    }

    pub(super) fn config(&self) -> Arc<ServerConfig> {
        self.config.get()
    }

    /// Performs the handshake.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let stream = TlsAcceptor::from(self.config()).accept(Stream::buffered(socket)).await?;
        Ok(Stream::secured(stream.into()))
    }

    /// The user whose certificate the client has shown, if it has shown one.
    pub fn user(&self, stream: &Stream) -> io::Result<Option<String>> {
        let user = stream.peer_certificate().map(|certificate| self.mapping.user(certificate));
        user.transpose().map_err(|fault| io::Error::new(io::ErrorKind::InvalidData, fault))
    }
}

fn build(found: &Material, suites: &Suites, asks: Asks) -> Result<ServerConfig, String> {
    let verifier = match (asks, found.trusted()?) {
        (Asks::None, _) => WebPkiClientVerifier::no_client_auth(),
        (_, None) => {
            return Err(format!(
                "{CLIENT_AUTH} needs {}, with the authorities that sign the clients' certificates",
                pem::CA
            ));
        }
        (_, Some(trusted)) => {
            let (roots, provider) = (pem::roots(&trusted).into(), suites.provider.clone());
            let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider);
            let verifier =
                if asks == Asks::Required { verifier } else { verifier.allow_unauthenticated() };
            verifier
                .build()
                .map_err(|error| format!("cannot use the trusted certificates: {error}"))?
        }
    };
    let builder = suites.begin(ServerConfig::builder_with_provider)?;
    let mut config = found.with_identity(|identity| {
        let (chain, key) = identity.ok_or(rustls::Error::NoCertificatesPresented)?;
        builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)
    })?;
    if found.own_certificate().is_some_and(|own| !pem::is_current(&own)) {
        tracing::warn!(
            "the broker's certificate has expired or is not valid yet, so clients will refuse it"
        );
    }
    // A session that is resumed would outlast its client's certificate.
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(config)
}
