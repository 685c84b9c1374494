//! TLS 1.3 with no certificates, for two ends that share a secret.
//!
//! The server shows a raw public key (RFC 7250) that its process made up, and the client takes any.
//! So the session says nothing of who is at its other end. Before they trust it, both ends must
//! prove their secret together with its [binding](Stream::binding).

use std::io;
use std::sync::{Arc, LazyLock};

use aws_lc_rs::signature::Ed25519KeyPair;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::{default_provider, sign};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, CertificateType, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, PeerIncompatible, ServerConfig, SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use super::{Acceptor, Stream, client};

const HAS_TLS_13: &str = "the provider has suites for TLS 1.3";

static SERVER: LazyLock<Arc<ServerConfig>> = LazyLock::new(|| {
    let made = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1());
    let made = made.expect("the system has random numbers");
    let key = sign::any_eddsa_type(&made.as_ref().into()).expect("the key is Ed25519");
    let public = key.public_key().expect("an Ed25519 key has one").to_vec();
    let key = Arc::new(CertifiedKey::new(vec![public.into()], key));
    let builder = ServerConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_protocol_versions(&[&TLS13]).expect(HAS_TLS_13);
    let resolver = Arc::new(AlwaysResolvesServerRawPublicKeys::new(key));
    let mut config = builder.with_no_client_auth().with_cert_resolver(resolver);
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    config.into()
});

static CLIENT: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
    let provider = default_provider();
    let verifier = Arc::new(AnyKey(provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_protocol_versions(&[&TLS13]).expect(HAS_TLS_13);
    let mut config =
        builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    config.resumption = Resumption::disabled();
    config.into()
});

/// Performs the handshake with the server at `address`, and accepts any key.
pub async fn connect(address: &str, socket: TcpStream) -> io::Result<Stream> {
    // The name is only for proxies that route by it.
    let name = client::host(address).or_else(|_| socket.peer_addr().map(|at| at.ip().into()))?;
    let stream = TlsConnector::from(CLIENT.clone()).connect(name, Stream::buffered(socket));
    Ok(Stream::secured(stream.await?.into()))
}

/// Performs the handshake. A client that wants a certificate gets that of `certified`.
pub async fn accept(socket: TcpStream, certified: Option<&Acceptor>) -> io::Result<Stream> {
    let begun = LazyConfigAcceptor::new(Default::default(), Stream::buffered(socket)).await?;
    let wanted = begun.client_hello().server_cert_types().unwrap_or_default();
    let config = match certified {
        _ if wanted.contains(&CertificateType::RawPublicKey) => SERVER.clone(),
        Some(acceptor) => acceptor.config(),
        None => {
            let reason = "the peer asks for a certificate, and this node has none";
            return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        }
    };
    Ok(Stream::secured(begun.into_stream(config).await?.into()))
}

#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
