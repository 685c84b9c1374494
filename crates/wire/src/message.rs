//! Headers, and messages to and from frames.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::shape::ShapeWalk;
use crate::{Malformed, versions_of};

/// The header version that comes with compact lengths and tagged fields.
const FLEXIBLE_REQUEST: i16 = 2;
const FLEXIBLE_RESPONSE: i16 = 1;

/// What every version of every request begins with.
#[derive(Clone, Copy, Debug)]
pub struct RequestHead {
    /// Which API.
    pub key: i16,
    /// Which version of it.
    pub version: i16,
    /// What the reply must repeat.
    pub correlation_id: i32,
}

impl RequestHead {
    /// Takes the head off `frame`.
    pub fn parse(frame: &mut Bytes) -> Result<Self, Malformed> {
        if frame.len() < 8 {
            return Err(Malformed::Layout("it has no header"));
        }
        Ok(Self { key: frame.get_i16(), version: frame.get_i16(), correlation_id: frame.get_i32() })
    }

    /// The name that the client gives itself, at the start of the `rest` of the frame.
    pub fn client_id(rest: &[u8]) -> &str {
        let id = rest
            .split_first_chunk()
            .and_then(|(size, rest)| rest.get(..i16::from_be_bytes(*size).try_into().ok()?));
        id.and_then(|id| str::from_utf8(id).ok()).unwrap_or_default()
    }

    /// Decodes the `rest` of the frame. The result's strings and records are slices of it.
    pub fn decode<R: Request>(&self, rest: Bytes, most_elements: usize) -> Result<R, Malformed> {
        let &Self { key, version, .. } = self;
        if !versions_of::<R>().contains(&version) {
            return Err(Malformed::Version { key, version });
        }
        let mut walk = ShapeWalk::new(
            &rest,
            most_elements,
            version,
            R::header_version(version) == FLEXIBLE_REQUEST,
        );
        let client_id_size = walk.skip(2)?.get_i16();
        walk.skip(client_id_size.max(0) as usize)?;
        walk.header_tags()?;
        let mut body = rest.slice_ref(walk.rest);
        walk.request(R::KEY)?;
        R::decode(&mut body, version).map_err(content)
    }

    /// Appends a request's whole frame to `out`.
    pub fn encode<R: Request>(
        &self,
        client_id: &str,
        request: &R,
        out: &mut BytesMut,
    ) -> Result<(), Malformed> {
        framed(out, |out| {
            out.put_i16(self.key);
            out.put_i16(self.version);
            out.put_i32(self.correlation_id);
            out.put_i16(client_id.len() as i16);
            out.put_slice(client_id.as_bytes());
            out.put_bytes(0, usize::from(R::header_version(self.version) == FLEXIBLE_REQUEST));
            request.encode(out, self.version).map_err(content)
        })
    }

    /// Appends the whole frame of the response to this request to `out`.
    pub(crate) fn encode_response<R: Encodable + HeaderVersion>(
        &self,
        response: &R,
        out: &mut BytesMut,
    ) -> Result<(), Malformed> {
        framed(out, |out| {
            out.put_i32(self.correlation_id);
            out.put_bytes(0, usize::from(R::header_version(self.version) == FLEXIBLE_RESPONSE));
            response.encode(out, self.version).map_err(content)
        })
    }

    /// Decodes the response to this request.
    pub fn decode_response<R: Request>(&self, mut frame: Bytes) -> Result<R::Response, Malformed> {
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(self.version));
        if header.map_err(content)?.correlation_id != self.correlation_id {
            return Err(Malformed::Layout("it answers another request"));
        }
        R::Response::decode(&mut frame, self.version).map_err(content)
    }
}

/// Puts the size before what `write` writes, or leaves `out` as it was.
fn framed(
    out: &mut BytesMut,
    write: impl FnOnce(&mut BytesMut) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    let start = begin_frame(out);
    write(out).inspect_err(|_| out.truncate(start))?;
    end_frame(out, start, 0);
    Ok(())
}

/// Leaves room for a frame's size, and returns where that is.
pub(crate) fn begin_frame(out: &mut BytesMut) -> usize {
    let start = out.len();
    out.put_u32(0);
    start
}

/// Fills in the size of the frame at `start`, which has `in_files` bytes besides those in `out`.
pub(crate) fn end_frame(out: &mut BytesMut, start: usize, in_files: usize) {
    let size = (out.len() - start - 4 + in_files) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

fn content(error: impl ToString) -> Malformed {
    Malformed::Content(error.to_string().trim_end().into())
}
