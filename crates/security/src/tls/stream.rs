//! A connection, with TLS or without.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

/// rustls reads 4 KiB at a time, which is too little for a system call.
pub(super) const READ_BYTES: usize = 32 << 10;

/// What is written to it must be flushed.
#[derive(Debug)]
pub enum Stream {
    /// Without TLS.
    Plain(TcpStream),
    /// With it.
    Tls(Box<Encrypted>),
}

/// A connection with TLS.
#[derive(Debug)]
pub struct Encrypted(TlsStream<BufReader<TcpStream>>);

impl Stream {
    pub(super) fn buffered(socket: TcpStream) -> BufReader<TcpStream> {
        BufReader::with_capacity(READ_BYTES, socket)
    }

    pub(super) fn secured(mut stream: TlsStream<BufReader<TcpStream>>) -> Self {
        match &mut stream {
            TlsStream::Client(stream) => stream.get_mut().1.set_buffer_limit(None),
            TlsStream::Server(stream) => stream.get_mut().1.set_buffer_limit(None),
        }
        Self::Tls(Box::new(Encrypted(stream)))
    }

    /// The certificate that the other end has shown.
    pub fn peer_certificate(&self) -> Option<&[u8]> {
        let Self::Tls(stream) = self else { return None };
        Some(stream.0.get_ref().1.peer_certificates()?.first()?)
    }

    /// Bytes that only the two ends of this very connection have. Without TLS, there are none.
    pub fn binding(&self) -> io::Result<Vec<u8>> {
        const LABEL: &[u8] = b"EXPORTER-Channel-Binding";
        let (Self::Tls(stream), out) = (self, vec![0; 32]) else { return Ok(Vec::new()) };
        let exported = match &stream.0 {
            TlsStream::Client(s) => s.get_ref().1.export_keying_material(out, LABEL, None),
            TlsStream::Server(s) => s.get_ref().1.export_keying_material(out, LABEL, None),
        };
        exported.map_err(io::Error::other)
    }

    /// Moves the socket to the current runtime from the one that opened it.
    pub fn rehome(&mut self) -> io::Result<()> {
        let socket = match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.0.get_mut().0.get_mut(),
        };
        *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }
}

impl Encrypted {
    /// Encrypts all of `bytes` at once, for the next flush. So their buffer is not needed meanwhile.
    pub fn seal(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.0 {
            TlsStream::Client(stream) => stream.get_mut().1.writer().write_all(bytes),
            TlsStream::Server(stream) => stream.get_mut().1.writer().write_all(bytes),
        }
    }
}

macro_rules! either {
    ($stream:ident.$method:ident($($argument:ident),*)) => {
        match $stream.get_mut() {
            Stream::Plain(socket) => Pin::new(socket).$method($($argument),*),
            Stream::Tls(stream) => Pin::new(&mut stream.0).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match either!(self.poll_read(context, buffer)) {
            // Most clients close without `close_notify`. Frames have sizes, so a truncated one is still noticed.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Poll::Ready(Ok(()))
            }
            read => read,
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        either!(self.poll_write(context, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.poll_shutdown(context))
    }
}
