//! The console's socket and its thread, which shares nothing with the broker's network threads.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::Router;
use chiplog_broker::observe::{Observer, Tls};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::access::{ConsoleAuth, RequiredProof};
use crate::connection::HttpAcceptor;
use crate::guard::AllowedHosts;
use crate::history::ActivityHistory;
use crate::metrics::MetricsEndpoint;
use crate::options::{ConsoleAddress, ConsoleOptions, ConsoleTls, TLS};
use crate::routes::router;
use crate::tokens::new_token;

/// At this limit, a new connection closes the oldest one.
const MAX_CONNECTIONS: usize = 48;
/// For a handshake, and for the head of each request.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 128 << 10;

/// Why there is no console.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    /// Unless the address `was_given`, the broker should start all the same.
    #[error("cannot serve the console on {address}: {source}")]
    Listen { address: String, source: io::Error, was_given: bool },
    #[error("{TLS}: {0}")]
    Tls(String),
    #[error("cannot start the console: {0}")]
    Start(#[from] io::Error),
}

/// The console's listening socket, which is bound before the broker starts.
#[derive(Debug)]
pub struct ConsolePort {
    socket: std::net::TcpListener,
    options: ConsoleOptions,
}

/// A running console. It stops when it is dropped. Drop it before the broker stops.
#[derive(Debug)]
pub struct Console {
    url: String,
    token: Option<String>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl ConsolePort {
    /// `None` if the console is off.
    pub fn bind(options: ConsoleOptions) -> Result<Option<Self>, Error> {
        let Some(address) = options.address() else { return Ok(None) };
        let socket = std::net::TcpListener::bind(address).map_err(|source| Error::Listen {
            address: address.into(),
            source,
            was_given: options.address != ConsoleAddress::Default,
        })?;
        Ok(Some(Self { socket, options }))
    }

    /// Starts the console's thread.
    pub fn serve(self, observer: Observer) -> Result<Console, Error> {
        let Self { socket, options } = self;
        let address = socket.local_addr()?;
        let is_local = address.ip().is_loopback();
        let tls = match &options.tls {
            ConsoleTls::Default if is_local || !observer.relies_on_tls() => None,
            ConsoleTls::Off => None,
            ConsoleTls::Default | ConsoleTls::Broker => {
                Some(observer.tls(None).map_err(Error::Tls)?)
            }
            ConsoleTls::Listener(name) => Some(observer.tls(Some(name)).map_err(Error::Tls)?),
        };
        let needs_token = !is_local && !observer.requires_login() && options.token.is_none();
        let token = needs_token.then(new_token);
        let access_token = options.token.as_ref().map(|given| &*given.0).or(token.as_deref());
        let auth = Arc::new(ConsoleAuth::new(observer.clone(), access_token, needs_token));
        warn_of_missing_tls(&observer, auth.proof(), tls.as_ref(), is_local);

        let url = url_of(address, tls.is_some());
        let hosts = Arc::new(AllowedHosts::new(&options, &observer));
        let history = Arc::new(ActivityHistory::default());
        let metrics =
            MetricsEndpoint::new(observer.clone(), auth.clone(), hosts.clone(), needs_token);
        let router = router(observer.clone(), auth, hosts, history.clone(), metrics);

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("chiplog-console")
            .build()?;
        socket.set_nonblocking(true)?;
        let socket = {
            let _inside = runtime.enter();
            TcpListener::from_std(socket)
        };
        let (stop, stopping) = oneshot::channel();
        runtime.spawn(history.record(observer));
        let acceptor = Arc::new(HttpAcceptor {
            tls,
            accepts_http: matches!(options.tls, ConsoleTls::Default),
        });
        let socket = socket.map(|socket| runtime.spawn(accept(socket, acceptor, router)));
        // A runtime cannot be dropped inside another, and the caller may be in one.
        let run = move || _ = runtime.block_on(stopping);
        let thread = thread::Builder::new().name("chiplog-console".into()).spawn(run)?;
        Ok(socket.map(|_| Console { url, token, running: Some((stop, thread)) })?)
    }
}

impl Console {
    /// The console's URL for a browser on this machine.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The access token, if the console had to generate one.
    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn warn_of_missing_tls(
    observer: &Observer,
    proof: RequiredProof,
    tls: Option<&Tls>,
    is_local: bool,
) {
    if proof == RequiredProof::Certificate && !tls.is_some_and(|tls| tls.names_users) {
        tracing::warn!(
            "users have only certificates, so nobody can log in to the console without {TLS}"
        );
    } else if observer.wants_both_proofs() && tls.is_none() {
        tracing::warn!(
            "users need a certificate with their password, so nobody can log in to the console without {TLS}"
        );
    } else if !is_local && tls.is_none() {
        tracing::warn!(
            "the console has no TLS, so records and logins cross the network unencrypted; see {TLS}"
        );
    }
}

fn url_of(mut address: SocketAddr, has_tls: bool) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("{}://{address}", if has_tls { "https" } else { "http" })
}

async fn accept(socket: TcpListener, acceptor: Arc<HttpAcceptor>, router: Router) {
    let mut connections = VecDeque::<tokio::task::JoinHandle<_>>::new();
    loop {
        let Ok((socket, _)) = socket.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(serve(socket, acceptor.clone(), router.clone())));
    }
}

async fn serve(socket: TcpStream, acceptor: Arc<HttpAcceptor>, router: Router) -> io::Result<()> {
    let (stream, peer) = timeout(READ_TIMEOUT, acceptor.accept(socket)).await??;
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request| {
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}
