//! One connection to one broker, with any number of requests in flight.

use std::collections::HashMap;
use std::io;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use chiplog_security::sasl::Login;
use chiplog_security::tls::Stream;
use chiplog_wire::messages::{ApiKey, ApiVersionsRequest};
use chiplog_wire::{Frames, Request, RequestHead, versions_of};
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf, split};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::timeout;

use crate::login::{Exchange, log_in};
use crate::{Error, Result, Security, TIMEOUT, check};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Above Kafka's largest request, since a batch that went in must be able to come out.
pub const LARGEST_RESPONSE: usize = 256 << 20;

/// A response's frame, or why there will be none.
type ResponseSender = oneshot::Sender<Result<Bytes, String>>;

/// A connection that has agreed on versions.
pub struct BrokerConnection {
    address: String,
    versions: Versions,
    security: Arc<Security>,
    /// When to log in again.
    renewal: Option<Instant>,
    /// The last that it has made.
    login: Option<Login>,
    writer: WriteHalf<Stream>,
    buffer: BytesMut,
    sent: i32,
    /// To the task that reads responses, so that writing can never wait for reading.
    expected: mpsc::UnboundedSender<ResponseSender>,
    reader: AbortHandle,
}

/// What a broker speaks of each API.
#[derive(Clone, Default)]
pub struct Versions(HashMap<i16, RangeInclusive<i16>>);

impl Versions {
    /// The newest version of `R` that both sides speak.
    pub fn of<R: Request>(&self) -> Result<i16> {
        let (min, max) = versions_of::<R>().into_inner();
        let common =
            self.0.get(&R::KEY).map(|theirs| min.max(*theirs.start())..=max.min(*theirs.end()));
        let name = || ApiKey::try_from(R::KEY).map_or(R::KEY.to_string(), |key| format!("{key:?}"));
        common
            .filter(|common| !common.is_empty())
            .map(|common| *common.end())
            .ok_or_else(|| Error::Unsupported(name()))
    }
}

/// A request that has been sent.
pub struct PendingResponse<R> {
    address: String,
    head: RequestHead,
    frame: oneshot::Receiver<Result<Bytes, String>>,
    reader: AbortHandle,
    /// It is the first after ApiVersions, where a broker that requires a login disconnects.
    may_need_login: bool,
    request: PhantomData<R>,
}

impl BrokerConnection {
    /// Connects in plain text.
    pub async fn open(address: &str) -> Result<Self> {
        Self::open_with(address, Arc::default()).await
    }

    /// Connects, asks the broker which versions it speaks, and logs in if `security` has a login.
    pub async fn open_with(address: &str, security: Arc<Security>) -> Result<Self> {
        let connect = async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let stream = match &security.tls {
                Some(tls) => tls.connect(address, socket).await.map_err(|error| {
                    io::Error::new(io::ErrorKind::InvalidData, format!("TLS failed: {error}"))
                })?,
                None => Stream::Plain(socket),
            };
            let ((read, writer), (expected, answers)) = (split(stream), mpsc::unbounded_channel());
            let mut connection = Self {
                address: address.into(),
                security: security.clone(),
                renewal: None,
                login: None,
                versions: Versions::default(),
                writer,
                buffer: BytesMut::new(),
                sent: 0,
                expected,
                reader: tokio::spawn(read_responses(read, answers)).abort_handle(),
            };
            connection
                .agree_on_versions()
                .await
                .map_err(|error| security.explain_disconnect(error))?;
            Ok(connection)
        };
        let connected =
            timeout(CONNECT_TIMEOUT, connect).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        let mut connection =
            connected.map_err(|source| Error::Unreachable { address: address.into(), source })?;
        connection.log_in().await.map(|()| connection)
    }

    async fn log_in(&mut self) -> Result<()> {
        let (security, began) = (self.security.clone(), Instant::now());
        let Some(login) = security.current_login().await? else { return Ok(()) };
        self.login = Some(login.clone());
        let lifetime = u32::try_from(log_in(&login, self).await?).ok().filter(|&millis| millis > 0);
        self.renewal = lifetime.map(|millis| began + Duration::from_millis(millis.into()) * 3 / 4);
        Ok(())
    }

    async fn renew_login(&mut self) -> Result<()> {
        match self.renewal.is_some_and(|due| due <= Instant::now()) {
            true => Box::pin(self.log_in()).await,
            false => Ok(()),
        }
    }

    async fn agree_on_versions(&mut self) -> Result<()> {
        let response =
            self.send_without_renewal(0, &ApiVersionsRequest::default()).await?.response().await?;
        self.versions.0 = response
            .api_keys
            .iter()
            .map(|api| (api.api_key, api.min_version..=api.max_version))
            .collect();
        check(response.error_code, None, || self.address.clone())
    }

    /// The broker's host and port.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The versions that the broker supports.
    pub fn versions(&self) -> &Versions {
        &self.versions
    }

    /// The TLS settings and the login that it was opened with.
    pub fn security(&self) -> &Security {
        &self.security
    }

    /// What it has logged in with, which is a token under OAUTHBEARER.
    pub fn login(&self) -> Option<&Login> {
        self.login.as_ref()
    }

    /// Whether it can still be used, as far as is known.
    pub fn is_open(&self) -> bool {
        !self.expected.is_closed()
    }

    /// The newest version of `R` that both sides speak.
    pub fn version<R: Request>(&self) -> Result<i16> {
        self.versions.of::<R>()
    }

    /// Sends `request` and waits for the response.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        self.send(request).await?.response().await
    }

    /// Sends `request` in the newest version that both sides speak.
    pub async fn send<R: Request>(&mut self, request: &R) -> Result<PendingResponse<R>> {
        self.send_as(self.version::<R>()?, request).await
    }

    /// Sends `request` in this version.
    pub async fn send_as<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Result<PendingResponse<R>> {
        self.renew_login().await?;
        self.send_without_renewal(version, request).await
    }

    async fn send_without_renewal<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Result<PendingResponse<R>> {
        let (answer, frame) = oneshot::channel();
        let head = self.write(version, request, Some(answer)).await?;
        Ok(PendingResponse {
            address: self.address.clone(),
            head,
            frame,
            reader: self.reader.clone(),
            may_need_login: self.sent == 2 && self.security.login.is_none(),
            request: PhantomData,
        })
    }

    /// Sends a request that gets no response, which is a Produce with `acks=0`.
    pub async fn send_only<R: Request>(&mut self, request: &R) -> Result<()> {
        self.renew_login().await?;
        self.write(self.version::<R>()?, request, None).await.map(drop)
    }

    async fn write<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        answer: Option<ResponseSender>,
    ) -> Result<RequestHead> {
        self.sent = self.sent.wrapping_add(1);
        let head = RequestHead { key: R::KEY, version, correlation_id: self.sent };
        self.buffer.clear();
        head.encode("chiplog", request, &mut self.buffer)?;
        // If the reader has ended, `answer` is dropped, which tells whoever waits for it.
        let _ = answer.map(|answer| self.expected.send(answer));
        let written = timeout(TIMEOUT, async {
            self.writer.write_all(&self.buffer).await?;
            self.writer.flush().await
        })
        .await;
        if let Err(error) = written.unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
            self.reader.abort();
            return Err(Error::Disconnected {
                address: self.address.clone(),
                reason: error.to_string(),
            });
        }
        Ok(head)
    }
}

impl Exchange for BrokerConnection {
    async fn exchange<R: Request + Send + Sync>(&mut self, request: &R) -> Result<R::Response> {
        self.send_without_renewal(self.version::<R>()?, request).await?.response().await
    }
}

impl Drop for BrokerConnection {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

impl<R: Request> PendingResponse<R> {
    /// Waits for the response.
    pub async fn response(self) -> Result<R::Response> {
        self.response_within(TIMEOUT).await
    }

    /// The same, for longer or shorter than usual.
    pub async fn response_within(self, patience: Duration) -> Result<R::Response> {
        let reason = match timeout(patience, self.frame).await {
            Ok(Ok(Ok(frame))) => return Ok(self.head.decode_response::<R>(frame)?),
            Ok(Ok(Err(reason))) if self.may_need_login => {
                format!("{reason}; the broker may require a login")
            }
            Ok(Ok(Err(reason))) => reason,
            Ok(Err(_)) => "the connection is closed".into(),
            Err(_) => format!("no response came within {} s", patience.as_secs()),
        };
        self.reader.abort();
        Err(Error::Disconnected { address: self.address, reason })
    }
}

async fn read_responses(
    mut from: ReadHalf<Stream>,
    mut answers: mpsc::UnboundedReceiver<ResponseSender>,
) {
    let mut frames = Frames::up_to(LARGEST_RESPONSE);
    let reason = loop {
        match frames.take() {
            Ok(Some(frame)) => match answers.try_recv() {
                Ok(answer) => _ = answer.send(Ok(frame)),
                Err(_) => return,
            },
            Ok(None) => match frames.receive(&mut from).await {
                Ok(true) => {}
                Ok(false) => break "the broker closed the connection".into(),
                Err(error) => break error.to_string(),
            },
            Err(malformed) => break malformed.to_string(),
        }
    };
    answers.close();
    while let Ok(answer) = answers.try_recv() {
        let _ = answer.send(Err(String::clone(&reason)));
    }
}
