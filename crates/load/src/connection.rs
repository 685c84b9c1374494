//! A blocking connection that sends frames which are already encoded.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use chiplog_client::login::{Exchange, log_in};
use chiplog_client::{BrokerConnection, Error, LARGEST_RESPONSE, Result, TIMEOUT, Versions};
use chiplog_security::tls::Blocking;
use chiplog_wire::messages::ApiVersionsRequest;
use chiplog_wire::{Malformed, Request, RequestHead};
use rustix::event::{PollFd, PollFlags, poll};

const FIRST_BUFFER: usize = 16 << 10;

pub(crate) struct BlockingConnection {
    address: String,
    versions: Versions,
    stream: Blocking,
    // Invariant: `buffer[taken..filled]` has arrived and is not decoded yet.
    buffer: BytesMut,
    taken: usize,
    filled: usize,
    sent: i32,
    /// The requests that have no response yet, each with the moment from which it is timed.
    in_flight: VecDeque<(RequestHead, Instant)>,
}

/// A request, as it goes on the wire.
pub(crate) struct EncodedRequest {
    head: RequestHead,
    bytes: BytesMut,
}

impl EncodedRequest {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

impl BlockingConnection {
    /// Another connection to the same broker.
    pub fn beside(other: &BrokerConnection) -> Result<Self> {
        let (address, versions) = (other.address().to_owned(), other.versions().clone());
        let stream = TcpStream::connect(&address).and_then(|stream| {
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(TIMEOUT))?;
            stream.set_write_timeout(Some(TIMEOUT))?;
            match &other.security().tls {
                Some(tls) => tls.connect_blocking(&address, stream),
                None => Ok(Blocking::plain(stream)),
            }
        });
        let stream =
            stream.map_err(|source| Error::Unreachable { address: address.clone(), source })?;
        let (buffer, in_flight) = (BytesMut::zeroed(FIRST_BUFFER), VecDeque::new());
        let mut connection =
            Self { address, versions, stream, buffer, taken: 0, filled: 0, sent: 0, in_flight };
        // What a server sends after its handshake would otherwise look like a response.
        connection.call(
            &ApiVersionsRequest::default()
                .with_client_software_name("chiplog".into())
                .with_client_software_version("1".into()),
        )?;
        if let Some(login) = other.login() {
            pollster::block_on(log_in(login, &mut connection))?;
        }
        Ok(connection)
    }

    fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.send(&mut self.encode(request)?, Instant::now())?;
        self.receive::<R, _>(|response, _| response)
    }

    pub fn encode<R: Request>(&self, request: &R) -> Result<EncodedRequest> {
        let head =
            RequestHead { key: R::KEY, version: self.versions.of::<R>()?, correlation_id: 0 };
        let mut bytes = BytesMut::new();
        head.encode("chiplog-bench", request, &mut bytes)?;
        Ok(EncodedRequest { head, bytes })
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// Sends `frame`, whose response will be timed from `since`.
    pub fn send(&mut self, frame: &mut EncodedRequest, since: Instant) -> Result<()> {
        self.sent = self.sent.wrapping_add(1);
        frame.bytes[8..12].copy_from_slice(&self.sent.to_be_bytes());
        self.in_flight.push_back((RequestHead { correlation_id: self.sent, ..frame.head }, since));
        self.stream.send(&frame.bytes).map_err(|error| self.lost(&error))
    }

    /// Waits until a response begins to arrive, or until `deadline`. Returns whether one has.
    pub fn has_response_by(&self, deadline: Instant) -> bool {
        let Ok(left) = deadline.saturating_duration_since(Instant::now()).try_into() else {
            return true;
        };
        let Some(socket) = self.stream.socket_if_drained() else { return true };
        let socket = &mut [PollFd::new(socket, PollFlags::IN)];
        self.taken < self.filled || poll(socket, Some(&left)).is_ok_and(|ready| ready > 0)
    }

    /// Hands `read` the oldest request's response, and how long that took.
    pub fn receive<R: Request, T>(
        &mut self,
        read: impl FnOnce(R::Response, Duration) -> T,
    ) -> Result<T> {
        // First, because a closed connection looks like a response even when none is due.
        self.fill(4)?;
        let (head, since) = self.in_flight.pop_front().ok_or(Error::Unanswered)?;
        let size = bytes::Buf::get_i32(&mut &self.buffer[self.taken..]);
        let length = usize::try_from(size).ok().filter(|&length| length <= LARGEST_RESPONSE);
        let length = 4 + length.ok_or(Malformed::Size { size, limit: LARGEST_RESPONSE })?;
        self.fill(length)?;
        let latency = since.elapsed();

        // The response borrows the buffer, which comes back without a copy once that is dropped.
        let lent = std::mem::take(&mut self.buffer).freeze();
        let response = head.decode_response::<R>(lent.slice(self.taken + 4..self.taken + length));
        let outcome = read(response?, latency);
        (self.buffer, self.taken) = (lent.into(), self.taken + length);
        Ok(outcome)
    }

    /// Reads until so many bytes are there to take.
    fn fill(&mut self, count: usize) -> Result<()> {
        while self.filled - self.taken < count {
            if self.taken > 0 {
                self.buffer.copy_within(self.taken..self.filled, 0);
                (self.taken, self.filled) = (0, self.filled - self.taken);
            }
            self.buffer.resize(self.buffer.len().max(count), 0);
            match self.stream.read(&mut self.buffer[self.filled..]) {
                Ok(0) => {
                    return Err(self.lost(&io::Error::other("the broker closed the connection")));
                }
                Ok(read) => self.filled += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.lost(&error)),
            }
        }
        Ok(())
    }

    fn lost(&self, error: &io::Error) -> Error {
        let reason = match error.kind() {
            ErrorKind::WouldBlock => {
                format!("no data was sent or received for {} s", TIMEOUT.as_secs())
            }
            _ => error.to_string(),
        };
        Error::Disconnected { address: self.address.clone(), reason }
    }
}

impl Exchange for BlockingConnection {
    async fn exchange<R: Request + Send + Sync>(&mut self, request: &R) -> Result<R::Response> {
        self.call(request)
    }
}
