//! The client's end of TLS.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::pem::{self, Material, Sources};
use super::reload::Reloaded;
use super::suites::Suites;
use super::{Blocking, Stream};
use crate::Lookup;

/// Empty, if the certificate need not have the server's name.
pub(super) const IDENTIFICATION: &str = "ssl.endpoint.identification.algorithm";

/// Makes TLS connections.
pub struct Connector(Reloaded<ClientConfig>);

impl Connector {
    /// Fails with what is wrong with the settings or their files. If no setting names trusted
    /// certificates, it uses the system's.
    pub fn new(lookup: Lookup<'_>) -> Result<Self, String> {
        let is_off = |value: String| ["", "none"].contains(&value.to_lowercase().as_str());
        let (checks_name, suites) =
            (!lookup(IDENTIFICATION).is_some_and(is_off), Suites::new(lookup));
        let build = move |found: &Material| {
            let system = || rustls_native_certs::load_native_certs().certs;
            let mut known = found.trusted()?.unwrap_or_else(system);
            let (roots, algorithms) =
                (pem::roots(&known), suites.provider.signature_verification_algorithms);
            known.extend(found.own_certificate());
            let verifier = Arc::new(Verifier { roots, known, algorithms, checks_name });
            let builder = suites.begin(ClientConfig::builder_with_provider)?;
            let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
            found.with_identity(|identity| match identity {
                Some((chain, key)) => builder.with_client_auth_cert(chain, key),
                None => Ok(builder.with_no_client_auth()),
            })
        };
        Reloaded::new(Sources::new(lookup), Box::new(build)).map(Self)
    }

    /// For a library that makes its own connections. It does not follow later changes to the files.
    pub fn config(&self) -> ClientConfig {
        ClientConfig::clone(&self.0.get())
    }

    /// Performs the handshake with the server at `address`.
    pub async fn connect(&self, address: &str, socket: TcpStream) -> io::Result<Stream> {
        let stream =
            TlsConnector::from(self.0.get()).connect(host(address)?, Stream::buffered(socket));
        Ok(Stream::secured(stream.await?.into()))
    }

    /// The same without a runtime.
    pub fn connect_blocking(
        &self,
        address: &str,
        socket: std::net::TcpStream,
    ) -> io::Result<Blocking> {
        let session = ClientConnection::new(self.0.get(), host(address)?);
        Blocking::secured(socket, session.map_err(io::Error::other)?)
    }
}

pub(super) fn host(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    host.to_owned().try_into().map_err(io::Error::other)
}

/// The usual check, with two things that Java and OpenSSL allow too: trusting a server's own
/// certificate, even one that calls itself an authority, and skipping the check of the host name.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    known: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
    checks_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        between: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(shown)?;
        if !self.known.contains(shown) {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                between,
                now,
                algorithms,
            )
            .map_err(|error| match error {
                // One that signs itself is refused for calling itself an authority.
                Error::InvalidCertificate(CertificateError::Other(_)) => {
                    CertificateError::UnknownIssuer.into()
                }
                other => other,
            })?;
        } else if !pem::is_current(shown) {
            return Err(CertificateError::Expired.into());
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, shown, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, shown, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
