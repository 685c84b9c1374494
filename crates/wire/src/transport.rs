//! A connection's bytes, in both directions.

use std::io;
use std::os::fd::AsFd;

use rustix::net::SendFlags;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use crate::replies::Part;
use crate::{Frames, Replies};

/// Has bytes wait for those of the next call, and not wake the peer with a packet of their own.
#[cfg(target_os = "linux")]
const MORE_FOLLOWS: SendFlags = SendFlags::MORE.union(SendFlags::NOSIGNAL);
#[cfg(not(target_os = "linux"))]
const MORE_FOLLOWS: SendFlags = SendFlags::empty();

/// The only code that knows what a connection is made of, and so whether it can use `sendfile`.
#[derive(Debug)]
pub struct Transport(TcpStream);

impl Transport {
    /// Unencrypted TCP.
    pub fn plain(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self(stream))
    }

    /// See [`Frames::receive`].
    pub async fn receive(&mut self, frames: &mut Frames) -> io::Result<bool> {
        frames.receive(&mut self.0).await
    }

    /// Sends all of `replies`.
    pub async fn send(&mut self, replies: &mut Replies) -> io::Result<()> {
        while let Some(part) = replies.front() {
            let sent = match part {
                Part::Bytes(bytes) => self.0.write(bytes).await?,
                Part::Head(bytes) => {
                    let send = || Ok(rustix::net::send(&self.0, bytes, MORE_FOLLOWS)?);
                    self.0.async_io(Interest::WRITABLE, send).await?
                }
                Part::Range(range) => {
                    self.0.async_io(Interest::WRITABLE, || range.send(self.0.as_fd())).await?
                }
            };
            replies.advance(sent);
        }
        Ok(())
    }
}
