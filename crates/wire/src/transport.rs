//! A connection's bytes, in both directions.

use std::cell::RefCell;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use chiplog_log::internal::meters::Counter;
use chiplog_security::tls::Stream;
use rustix::net::SendFlags;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use crate::replies::ReplyPart;
use crate::{Frames, Replies};

/// Holds the bytes back until the next send, so that they do not wake the peer with a packet of their own.
#[cfg(target_os = "linux")]
const MORE_FOLLOWS: SendFlags = SendFlags::MORE.union(SendFlags::NOSIGNAL);
#[cfg(not(target_os = "linux"))]
const MORE_FOLLOWS: SendFlags = SendFlags::empty();
/// So much is read from a file and encrypted at a time. It stays in the processor's cache.
const SEALED_BYTES: usize = 128 << 10;

thread_local! {
    static UNSEALED: RefCell<Vec<u8>> = RefCell::new(vec![0; SEALED_BYTES]);
}

/// The only code that knows what a connection is made of, and so whether it can use `sendfile`.
#[derive(Debug)]
pub struct Transport {
    stream: Stream,
    sent: usize,
    traffic: Arc<Traffic>,
}

/// The bytes that some transports have sent, by the way that they took.
#[derive(Debug, Default)]
pub struct Traffic {
    /// From the page cache to the socket, by `sendfile`.
    pub direct: Counter,
    /// Through this process's memory.
    pub copied: Counter,
}

impl Transport {
    /// Makes a client's socket send without delay.
    pub fn tune(socket: &TcpStream) -> io::Result<()> {
        // Loopback has no queue to spare, and the timers of BBR's pacing can cost half the speed.
        #[cfg(target_os = "linux")]
        if socket.peer_addr()?.ip().to_canonical().is_loopback() {
            let _ = rustix::net::sockopt::set_tcp_congestion(socket, "reno");
        }
        socket.set_nodelay(true)
    }

    /// Its socket should have `TCP_NODELAY`.
    pub fn new(stream: Stream, traffic: Arc<Traffic>) -> Self {
        Self { stream, sent: 0, traffic }
    }

    /// A count that grows with the bytes that are sent.
    pub fn sent(&self) -> usize {
        self.sent
    }

    /// See [`Frames::receive`].
    pub async fn receive(&mut self, frames: &mut Frames) -> io::Result<bool> {
        frames.receive(&mut self.stream).await
    }

    /// Sends all of `replies`. If it is cancelled, the next call goes on where it was.
    pub async fn send(&mut self, replies: &mut Replies) -> io::Result<()> {
        loop {
            self.stream.flush().await?;
            let Some(part) = replies.front() else { return Ok(()) };
            let is_direct = cfg!(target_os = "linux")
                && matches!((&self.stream, &part), (Stream::Plain(_), ReplyPart::Range(_)));
            let sent = match &mut self.stream {
                Stream::Plain(socket) => {
                    send_plain(socket, part).await.inspect(|&sent| replies.advance(sent))
                }
                Stream::Tls(stream) => UNSEALED.with_borrow_mut(|buffer| {
                    let count = replies.take_into(buffer).map_err(io::Error::other)?;
                    stream.seal(&buffer[..count]).map(|()| count)
                }),
            }?;
            self.sent = self.sent.wrapping_add(sent);
            let way = if is_direct { &self.traffic.direct } else { &self.traffic.copied };
            way.add(sent as u64);
        }
    }

    /// Tells the peer that nothing more comes.
    pub async fn close(&mut self) -> io::Result<()> {
        self.stream.shutdown().await
    }
}

async fn send_plain(socket: &mut TcpStream, part: ReplyPart<'_>) -> io::Result<usize> {
    match part {
        ReplyPart::Bytes(bytes) => socket.write(bytes).await,
        ReplyPart::Head(bytes) => {
            let send = || Ok(rustix::net::send(&*socket, bytes, MORE_FOLLOWS)?);
            socket.async_io(Interest::WRITABLE, send).await
        }
        ReplyPart::Range(range) => {
            socket.async_io(Interest::WRITABLE, || range.send(socket.as_fd())).await
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
#[tokio::test]
async fn a_socket_on_loopback_is_not_paced() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    Transport::tune(&socket).unwrap();
    assert_eq!(rustix::net::sockopt::tcp_congestion(&socket).unwrap(), "reno");
}
