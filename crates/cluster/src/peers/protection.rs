//! Which connections between nodes have TLS, and of which kind.

use std::io::{self, ErrorKind};

use chiplog_security::Secret;
use chiplog_security::tls::{Acceptor, Connector, Stream, anonymous};
use tokio::net::TcpStream;

/// What protects the connections between nodes.
#[derive(Default)]
pub struct Protection {
    /// The secret that peers must prove to know.
    pub secret: Secret,
    /// With which peers this node requires TLS.
    pub encryption: Encryption,
    /// Presents the operator's certificate to peers that ask for one.
    pub acceptor: Option<Acceptor>,
    /// Checks the certificates of the peers that this node calls. Without it, only the secret
    /// authenticates them.
    pub connector: Option<Connector>,
}

/// With which peers a node requires TLS. It also uses TLS with every peer that requires it, so this
/// setting can be changed one node at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encryption {
    /// With every peer that is not at a loopback address.
    #[default]
    OffLoopback,
    /// With every peer.
    Always,
    /// With no peer.
    Optional,
}

/// How the connection is protected during a handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Channel {
    Plain,
    /// Plaintext, although this node requires TLS. The node reveals only its id and its versions,
    /// and accepts nobody.
    Exposed,
    /// TLS, in which this node has checked no certificate.
    Anonymous,
    /// TLS, in which this node has checked the peer's certificate.
    Certified,
}

impl Protection {
    pub(super) fn requires_tls(&self, socket: &TcpStream) -> io::Result<bool> {
        Ok(match self.encryption {
            Encryption::OffLoopback => !socket.peer_addr()?.ip().to_canonical().is_loopback(),
            Encryption::Always => true,
            Encryption::Optional => false,
        })
    }

    pub(super) async fn connect(
        &self,
        address: &str,
        socket: TcpStream,
    ) -> io::Result<(Stream, Channel)> {
        let secured = match &self.connector {
            Some(checked) => {
                checked.connect(address, socket).await.map(|s| (s, Channel::Certified))
            }
            None => anonymous::connect(address, socket).await.map(|s| (s, Channel::Anonymous)),
        };
        secured.map_err(refused_by_tls)
    }

    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, Channel)> {
        let stream = anonymous::accept(socket, self.acceptor.as_ref()).await;
        Ok((stream.map_err(refused_by_tls)?, Channel::Anonymous))
    }
}

fn refused_by_tls(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::InvalidData => io::Error::new(ErrorKind::PermissionDenied, error),
        _ => error,
    }
}
