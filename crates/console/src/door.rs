//! Taking a connection, with TLS or without, and finding out who is at its other end.

use std::io;

use chiplog_broker::observe::Tls;
use chiplog_security::tls::Stream;
use tokio::net::TcpStream;

use crate::access::Peer;

/// The first byte of a connection with TLS.
const TLS_HANDSHAKE: u8 = 22;

pub(crate) struct Door {
    pub tls: Option<Tls>,
    /// Whether HTTP is taken beside HTTPS, so that probes of health need not know of TLS.
    pub takes_http: bool,
}

impl Door {
    pub async fn open(&self, socket: TcpStream) -> io::Result<(Stream, Peer)> {
        socket.set_nodelay(true)?;
        let (from, mut first) = (socket.peer_addr()?.ip(), [0]);
        let is_near = from.to_canonical().is_loopback() || from == socket.local_addr()?.ip();
        let peer =
            Peer { from, is_near, certified: None, has_certificate: false, is_exposed: false };
        let Some(tls) = &self.tls else { return Ok((Stream::Plain(socket), peer)) };
        socket.peek(&mut first).await?;
        if self.takes_http && first != [TLS_HANDSHAKE] {
            return Ok((Stream::Plain(socket), Peer { is_exposed: !is_near, ..peer }));
        }
        let stream = tls.acceptor.accept(socket).await?;
        let has_certificate = stream.peer_certificate().is_some();
        let certified = if tls.names_users { tls.acceptor.user(&stream)? } else { None };
        Ok((stream, Peer { certified, has_certificate, ..peer }))
    }
}
