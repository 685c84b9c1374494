//! Accepting a connection, with or without TLS, and finding out who is at its other end.

use std::io;
use std::net::IpAddr;

use chiplog_broker::observe::Tls;
use chiplog_security::tls::Stream;
use tokio::net::TcpStream;

/// The first byte of a TLS connection.
const TLS_HANDSHAKE: u8 = 22;

pub(crate) struct HttpAcceptor {
    pub tls: Option<Tls>,
    /// Whether plain HTTP is accepted beside HTTPS, so that health probes need no TLS.
    pub accepts_http: bool,
}

/// What a connection shows about its client. Every request has this as an extension.
#[derive(Clone)]
pub(crate) struct HttpPeer {
    pub address: IpAddr,
    /// The user that the client's certificate names.
    pub certificate_user: Option<String>,
    /// Whether the client presented a certificate that the broker trusts.
    pub has_certificate: bool,
    /// Whether the client is on this machine.
    pub is_local: bool,
    /// Whether a remote client uses plain HTTP although the console has TLS. It then gets only the
    /// health probes and the metrics' totals.
    pub lacks_tls: bool,
}

impl HttpAcceptor {
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, HttpPeer)> {
        socket.set_nodelay(true)?;
        let (address, mut first) = (socket.peer_addr()?.ip(), [0]);
        let is_local = address.to_canonical().is_loopback() || address == socket.local_addr()?.ip();
        let peer = HttpPeer {
            address,
            is_local,
            certificate_user: None,
            has_certificate: false,
            lacks_tls: false,
        };
        let Some(tls) = &self.tls else { return Ok((Stream::Plain(socket), peer)) };
        socket.peek(&mut first).await?;
        if self.accepts_http && first != [TLS_HANDSHAKE] {
            return Ok((Stream::Plain(socket), HttpPeer { lacks_tls: !is_local, ..peer }));
        }
        let stream = tls.acceptor.accept(socket).await?;
        let has_certificate = stream.peer_certificate().is_some();
        let certificate_user = if tls.names_users { tls.acceptor.user(&stream)? } else { None };
        Ok((stream, HttpPeer { certificate_user, has_certificate, ..peer }))
    }
}
