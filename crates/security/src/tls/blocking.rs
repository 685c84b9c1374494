//! A client's connection without a runtime, with TLS or without.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use rustls::ClientConnection;

/// Its reads and writes block.
pub struct Blocking {
    socket: BufReader<TcpStream>,
    session: Option<ClientConnection>,
}

impl Blocking {
    /// Without TLS.
    pub fn plain(socket: TcpStream) -> Self {
        Self { socket: BufReader::with_capacity(0, socket), session: None }
    }

    pub(super) fn secured(
        mut socket: TcpStream,
        mut session: ClientConnection,
    ) -> io::Result<Self> {
        while session.is_handshaking() {
            session.complete_io(&mut socket)?;
        }
        let socket = BufReader::with_capacity(8 * super::stream::READ_BYTES, socket);
        Ok(Self { socket, session: Some(session) })
    }

    /// What to poll, unless something has been taken from it that is not read yet.
    pub fn socket_if_drained(&self) -> Option<&TcpStream> {
        let is_drained = self.session.as_ref().is_none_or(|session| session.wants_read());
        (is_drained && self.socket.buffer().is_empty()).then(|| self.socket.get_ref())
    }

    /// Sends all of `bytes`.
    pub fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let socket = self.socket.get_mut();
        let Some(session) = &mut self.session else { return socket.write_all(bytes) };
        while !bytes.is_empty() {
            bytes = &bytes[session.writer().write(bytes)?..];
            while session.wants_write() {
                session.write_tls(socket)?;
            }
        }
        Ok(())
    }
}

impl Read for Blocking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &mut self.session else { return self.socket.read(buffer) };
        loop {
            match session.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return read,
            }
            session.read_tls(&mut self.socket)?;
            session.process_new_packets().map_err(io::Error::other)?;
        }
    }
}
