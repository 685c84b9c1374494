//! The console's socket and its thread, which shares nothing with the broker's network threads.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::Router;
use chiplog_broker::observe::Observer;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::access::{Access, Proof, new_token};
use crate::app::{App, router};
use crate::door::Door;
use crate::guard::Hosts;
use crate::options::{Key, Place, TLS};
use crate::{Options, history};

/// A new connection beyond so many closes the oldest.
const CONNECTIONS: usize = 48;
/// For a handshake, and for the head of each request.
const PATIENCE: Duration = Duration::from_secs(30);
const HEAD_BYTES: usize = 128 << 10;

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

/// The console's address, before there is a broker to show.
#[derive(Debug)]
pub struct Port {
    socket: std::net::TcpListener,
    options: Options,
}

/// A running console. It stops when it is dropped, which should be before its broker does.
#[derive(Debug)]
pub struct Console {
    url: String,
    token: Option<String>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Port {
    /// `None` if the console is off.
    pub fn bind(options: Options) -> Result<Option<Self>, Error> {
        let Some(address) = options.address() else { return Ok(None) };
        let socket = std::net::TcpListener::bind(address).map_err(|source| Error::Listen {
            address: address.into(),
            source,
            was_given: options.place != Place::Usual,
        })?;
        Ok(Some(Self { socket, options }))
    }

    /// Starts to answer.
    pub fn serve(self, observer: Observer) -> Result<Console, Error> {
        let Self { socket, options } = self;
        let address = socket.local_addr()?;
        let is_local = address.ip().is_loopback();
        let tls = match &options.tls {
            Key::Usual if is_local || !observer.relies_on_tls() => None,
            Key::None => None,
            Key::Usual | Key::Broker => Some(observer.tls(None).map_err(Error::Tls)?),
            Key::Listener(name) => Some(observer.tls(Some(name)).map_err(Error::Tls)?),
        };
        let needs_token = !is_local && !observer.requires_login() && options.token.is_none();
        let token = needs_token.then(new_token);
        let access =
            Access::new(&observer, options.token.clone().map(|given| given.0).or(token.clone()));
        if access.proof == Proof::Certificate && !tls.as_ref().is_some_and(|tls| tls.names_users) {
            tracing::warn!(
                "users have only certificates, so nobody can log in to the console without {TLS}"
            );
        } else if observer.wants_both_proofs() && tls.is_none() {
            tracing::warn!(
                "users need a certificate with their password, so nobody can log in to the console without {TLS}"
            );
        } else if !is_local && tls.is_none() {
            tracing::warn!(
                "the console has no TLS, so the network sees its records and logins; see {TLS}"
            );
        }

        let url = url_of(address, tls.is_some());
        let hosts = Hosts::new(&options, &observer);
        let app = Arc::new(App::new(observer, access, hosts, needs_token));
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
        runtime.spawn(history::keep(app.clone()));
        let door = Arc::new(Door { tls, takes_http: matches!(options.tls, Key::Usual) });
        let socket = socket.map(|socket| runtime.spawn(accept(socket, door, router(app))));
        // A runtime cannot be dropped inside another, and the caller may be in one.
        let run = move || _ = runtime.block_on(stopping);
        let thread = thread::Builder::new().name("chiplog-console".into()).spawn(run)?;
        Ok(socket.map(|_| Console { url, token, running: Some((stop, thread)) })?)
    }
}

impl Console {
    /// Where a browser on this machine finds it.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The access token, if one had to be made up.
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

fn url_of(mut address: SocketAddr, has_tls: bool) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("{}://{address}", if has_tls { "https" } else { "http" })
}

async fn accept(socket: TcpListener, door: Arc<Door>, router: Router) {
    let mut connections = VecDeque::<tokio::task::JoinHandle<_>>::new();
    loop {
        let Ok((socket, _)) = socket.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(serve(socket, door.clone(), router.clone())));
    }
}

async fn serve(socket: TcpStream, door: Arc<Door>, router: Router) -> io::Result<()> {
    let (stream, peer) = timeout(PATIENCE, door.open(socket)).await??;
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request| {
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(HEAD_BYTES);
    http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}
