//! Which connections between nodes have TLS, and of which kind.

use std::io::{self, ErrorKind};

use chiplog_security::Secret;
use chiplog_security::tls::{Acceptor, Connector, Stream, anonymous};
use tokio::net::TcpStream;

/// What protects the connections between nodes.
#[derive(Default)]
pub struct Protection {
    /// What peers must know.
    pub secret: Secret,
    /// Where this node speaks nothing but TLS.
    pub encryption: Encryption,
    /// Has the operator's certificate, for peers that ask for one.
    pub acceptor: Option<Acceptor>,
    /// Checks the certificates of the peers that this node calls. Without it, the secret alone
    /// says who they are.
    pub connector: Option<Connector>,
}

/// Where a node insists on TLS. It speaks TLS to every peer that insists, so nodes can change this
/// one by one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encryption {
    /// With every peer that is not at a loopback address.
    #[default]
    OffLoopback,
    /// With every peer.
    Always,
    /// With none.
    Optional,
}

/// What a handshake takes place in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Channel {
    Plain,
    /// Plain, though this node insists on TLS. It tells only its id and its versions, and lets
    /// nobody in.
    Exposed,
    /// TLS, in which this node has checked no certificate.
    Anonymous,
    /// TLS, in which it has.
    Certified,
}

impl Protection {
    pub(super) fn insists(&self, socket: &TcpStream) -> io::Result<bool> {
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
