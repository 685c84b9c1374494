//! Frames: a 32-bit length, and that many bytes.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The limit on frames from a peer that has not proven the secret yet.
pub(super) const MAX_HANDSHAKE_FRAME: u32 = 16 << 10;

pub(super) async fn read_frame(
    stream: &mut (impl AsyncRead + Unpin),
    limit: u32,
) -> io::Result<Vec<u8>> {
    let (size, mut frame) = (stream.read_u32().await?, Vec::new());
    if size > limit {
        return Err(io::Error::new(ErrorKind::InvalidData, "a frame is too large"));
    }
    // The buffer grows as bytes arrive, so announcing a large frame takes no memory.
    frame.reserve(size.min(64 << 10) as usize);
    match stream.take(size.into()).read_to_end(&mut frame).await? == size as usize {
        true => Ok(frame),
        false => Err(ErrorKind::UnexpectedEof.into()),
    }
}

pub(super) async fn write_frame(
    stream: &mut (impl AsyncWrite + Unpin),
    frame: &[u8],
) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await?;
    stream.flush().await
}
