//! The least that a broker can do: read, checksum and append, or `sendfile`, with a blocking
//! thread for each connection. It shows what the machine allows.
//!
//! It syncs each batch of a request with `acks=all`, and no other. It has no segments, looks at no
//! record, and trusts its one client, `chiplog bench`.

mod partition;
mod records;
mod topics;

use std::error::Error;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Encodable;

use crate::topics::Topics;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The one version of each request that it speaks. None has tagged fields.
const VERSIONS: [(ApiKey, i16); 6] = [
    (ApiKey::Produce, 7),
    (ApiKey::Fetch, 4),
    (ApiKey::ListOffsets, 2),
    (ApiKey::Metadata, 4),
    (ApiKey::ApiVersions, 0),
    (ApiKey::CreateTopics, 4),
];
const BUFFER_BYTES: usize = 256 << 10;

fn main() -> Result<()> {
    let dir = std::env::args_os().nth(1).ok_or("usage: chiplog-bare DIR")?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let topics = Topics::new(dir.into(), listener.local_addr()?)?;
    println!(r#"{{"address":"{}"}}"#, listener.local_addr()?);
    std::thread::scope(|scope| {
        for stream in listener.incoming().flatten() {
            scope.spawn(|| serve(stream, &topics).unwrap_or_else(|error| eprintln!("{error}")));
        }
    });
    Ok(())
}

/// Answers all the requests that one read brings with one write.
fn serve(mut stream: TcpStream, topics: &Topics) -> Result<()> {
    stream.set_nodelay(true)?;
    // As chiplog does on loopback.
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_congestion(&stream, "reno");
    let (mut buffer, mut unread, mut out) = (BytesMut::zeroed(BUFFER_BYTES), 0..0, Vec::new());
    loop {
        let wanted = frame_size(&buffer[unread.clone()]);
        if unread.is_empty() || unread.start + wanted > buffer.len() {
            buffer.copy_within(unread.clone(), 0);
            buffer.resize(buffer.len().max(wanted), 0);
            unread = 0..unread.len();
        }
        match stream.read(&mut buffer[unread.end..])? {
            0 => return Ok(()),
            read => unread.end += read,
        }
        let lent = buffer.freeze();
        while let Some(frame) = next_frame(&lent, &mut unread) {
            answer(frame, topics, &stream, &mut out)?;
        }
        buffer = lent.into();
        stream.write_all(&out)?;
        out.clear();
    }
}

fn frame_size(bytes: &[u8]) -> usize {
    4 + bytes.first_chunk().map_or(0, |size| u32::from_be_bytes(*size) as usize)
}

fn next_frame(bytes: &Bytes, unread: &mut Range<usize>) -> Option<Bytes> {
    let (start, size) = (unread.start, frame_size(&bytes[unread.clone()]));
    (size <= unread.len()).then(|| {
        unread.start += size;
        bytes.slice(start + 4..start + size)
    })
}

fn answer(mut frame: Bytes, topics: &Topics, stream: &TcpStream, out: &mut Vec<u8>) -> Result<()> {
    let (key, version, id) = (frame.try_get_i16()?, frame.try_get_i16()?, frame.try_get_i32()?);
    let client_id = frame.try_get_i16()?;
    frame.advance(frame.len().min(client_id.max(0) as usize));
    let reply = Reply { out, id, version };
    match ApiKey::try_from(key) {
        Ok(ApiKey::Produce) => reply.to(frame, |request| records::produce(topics, &request)),
        Ok(ApiKey::Fetch) => records::fetch(topics, frame, &reply, stream),
        Ok(ApiKey::ListOffsets) => reply.to(frame, |request| topics.list_offsets(&request)),
        Ok(ApiKey::Metadata) => reply.to(frame, |request| topics.metadata(&request)),
        Ok(ApiKey::ApiVersions) => reply.to(frame, topics::api_versions),
        Ok(ApiKey::CreateTopics) => reply.to(frame, |request| topics.create(&request)),
        _ => Err(format!("API {key} is not supported").into()),
    }
}

struct Reply<'a> {
    out: &'a mut Vec<u8>,
    id: i32,
    version: i16,
}

impl Reply<'_> {
    fn to<R: kafka_protocol::protocol::Decodable, A: Encodable>(
        self,
        mut body: Bytes,
        handle: impl FnOnce(R) -> Result<A>,
    ) -> Result<()> {
        let response = handle(R::decode(&mut body, self.version)?)?;
        self.out.put_u32(4 + response.compute_size(self.version)? as u32);
        self.out.put_i32(self.id);
        Ok(response.encode(self.out, self.version)?)
    }
}
