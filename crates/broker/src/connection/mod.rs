//! One client's connection.
//!
//! A Produce is pending as soon as it is read, and its reply is queued until its commit. Meanwhile
//! the connection reads on, so that many requests share one sync. Any other request waits for the
//! queue to empty, and holds up the connection until it is answered. So replies leave in order.

mod context;
mod login;
mod pipeline;
mod stopwatch;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chiplog_cluster::QuotaKind;
use chiplog_security::tls::Stream;
use chiplog_wire::messages::{MetadataRequest, ProduceRequest};
use chiplog_wire::{Code, Frames, Malformed, Replies, Request, RequestHead, Transport};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

pub(crate) use self::context::ConnectionContext;
pub(crate) use self::login::LoginContext;
use self::login::LoginSession;
use self::pipeline::Pipeline;
use self::stopwatch::timed;
use crate::api::{Caller, RawCall};
use crate::auth::Authorizer;
use crate::limits::Admission;
use crate::settings::Listener;

/// A client that holds memory which others want must move at least so many bytes in each such
/// period, and at least one in `PACE_PARTS` of its request.
const PACE: (usize, Duration) = (64 << 10, Duration::from_secs(1));
const PACE_PARTS: usize = 16;

/// Why a connection is closed.
#[derive(Debug, thiserror::Error)]
enum Close {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("a write with acks=0 failed, and closing is the only way to tell the producer: {0}")]
    Unacknowledged(Code),
    #[error("the client is too slow in sending a request (connections.max.request.ms)")]
    HalfSent,
    #[error("the client has stalled, and holds memory that other clients need")]
    Stalled,
    #[error(
        "unsent replies take too much memory, and the reply to this client is the largest (queued.max.response.bytes)"
    )]
    Backlog,
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error("the client did not log in in time (connections.max.login.ms)")]
    Late,
    #[error("{0}")]
    Login(String),
    #[error("the client asked for metadata, but this node is cut off from its cluster")]
    CutOff,
}

struct Connection {
    context: Arc<ConnectionContext>,
    caller: Caller,
    session: LoginSession,
    transport: Transport,
    frames: Frames,
    pipeline: Pipeline,
    replies: Replies,
    stopping: watch::Receiver<bool>,
}

/// A request that had begun to arrive at the last look.
struct HalfSent {
    since: Instant,
    arrived: usize,
    held_up_others: bool,
}

pub(crate) async fn serve(
    context: Arc<ConnectionContext>,
    listener: Arc<Listener>,
    (socket, from): (TcpStream, SocketAddr),
    stopping: watch::Receiver<bool>,
) {
    match context.quotas.admit(from.ip()) {
        Admission::Served(Duration::ZERO) => {}
        Admission::Served(wait) => sleep(wait).await,
        Admission::Closed(wait) => {
            let reason = "its address is beyond its connection_creation_rate";
            context.warnings.warn(format_args!("refusing a connection from {from}: {reason}"));
            return sleep(wait).await;
        }
    }
    let (limits, began) = (&context.settings.limits, Instant::now());
    let authorizer = &context.logins.authorizer;
    let Ok(mut caller) = Caller::new(context.node.id, authorizer, listener.clone(), &socket) else {
        return;
    };
    let opening = timeout_at(
        began + limits.login_time,
        Box::pin(open(authorizer, &listener, socket, &mut caller)),
    );
    let transport = match opening.await.unwrap_or(Err(Close::Late)) {
        Ok(stream) => Transport::new(stream, context.meters.traffic.clone()),
        Err(reason) => return report(&context, &caller, &reason),
    };
    let mut connection = Connection {
        context: context.clone(),
        caller,
        session: LoginSession::new(&listener),
        transport,
        frames: Frames::new(context.budget.clone(), limits.login_bytes),
        pipeline: Pipeline::default(),
        replies: Replies::default(),
        stopping,
    };
    let ended = match timeout_at(began + limits.login_time, connection.log_in()).await {
        Ok(Ok(())) => connection.run().await,
        failed => failed.unwrap_or(Err(Close::Late)),
    };
    if let Err(reason) = &ended {
        report(&context, &connection.caller, reason);
    }
    if let Err(Close::Io(_) | Close::Stalled | Close::Backlog | Close::Late) = ended {
        return;
    }
    // What came before the end was good, and is owed its answer. A half-read frame is owed nothing.
    connection.frames = Frames::new(context.budget.clone(), 0);
    let limit = if connection.session.is_logged_in() { limits.idle_time() } else { PACE.1 };
    if let Ok(Ok(())) = timeout(limit, connection.drain()).await {
        let _ = timeout(PACE.1, connection.transport.close()).await;
    }
}

async fn open(
    authorizer: &Authorizer,
    listener: &Listener,
    socket: TcpStream,
    caller: &mut Caller,
) -> Result<Stream, Close> {
    Transport::tune(&socket)?;
    let Some(tls) = &listener.tls else { return Ok(Stream::Plain(socket)) };
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::InvalidData => Close::Tls(error),
        _ => Close::Io(error),
    };
    let stream = tls.accept(socket).await.map_err(failed)?;
    if listener.logins.is_none() {
        tls.user(&stream).map_err(failed)?.inspect(|user| caller.identify(authorizer, user));
    }
    Ok(stream)
}

/// Completes when the client has gone or the broker is stopping. A long poll then ends early.
async fn interruption(
    transport: &mut Transport,
    frames: &mut Frames,
    stopping: &mut watch::Receiver<bool>,
) {
    let closed = async {
        // The next request may not draw on the budget yet, since nothing would time it.
        while !frames.is_full() {
            let Ok(true) = transport.receive(frames).await else { return };
        }
        std::future::pending().await
    };
    tokio::select! {
        () = closed => {}
        _ = stopping.wait_for(|stop| *stop) => {}
    }
}

fn report(context: &ConnectionContext, caller: &Caller, reason: &Close) {
    match reason {
        // Clients vanish all the time.
        Close::Io(error) => tracing::debug!("lost {caller}: {error}"),
        Close::CutOff => {}
        _ => context.warnings.warn(format_args!("closing the connection of {caller}: {reason}")),
    }
}

impl Connection {
    /// Returns at once if the listener has no logins.
    async fn log_in(&mut self) -> Result<(), Close> {
        while !self.session.is_logged_in() {
            if let Some(frame) = self.frames.take()? {
                Box::pin(self.handle(frame)).await?;
                self.send_finished().await?;
                continue;
            }
            let is_open = tokio::select! {
                open = self.transport.receive(&mut self.frames) => open?,
                _ = self.stopping.wait_for(|stop| *stop) => false,
            };
            is_open.then_some(()).ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
        }
        self.frames.largest = self.context.settings.limits.request_bytes;
        Ok(())
    }

    async fn run(&mut self) -> Result<(), Close> {
        // Coarse timers cost less than a timeout around every read.
        let idle_time = self.context.settings.limits.idle_time();
        let period = Duration::from_secs(30).min(idle_time / 4);
        let (mut tick, mut look) = (pin!(sleep(period)), pin!(sleep(PACE.1)));
        let (mut quiet, mut half_sent) = (Duration::ZERO, None);
        let mut stopping = self.stopping.clone();
        let mut stop = pin!(async move { stopping.wait_for(|stop| *stop).await.map(drop) });
        loop {
            while let Some(frame) = self.frames.take()? {
                let client_id = || RequestHead::client_id(frame.get(8..).unwrap_or_default());
                let Caller { quotas, principal, .. } = &mut self.caller;
                quotas.begin_request(&self.context.quotas, principal, client_id);
                let is_timed = quotas.has(QuotaKind::RequestTime);
                let taken = timed(is_timed, pin!(self.handle(frame))).await?;
                self.caller.quotas.add_time(taken);
                if let Some(until) = self.caller.quotas.take_mute() {
                    Box::pin(self.stay_muted(until)).await?;
                }
                (quiet, half_sent) = (Duration::ZERO, None);
            }
            let is_timed = self.caller.quotas.has(QuotaKind::RequestTime);
            let taken = timed(is_timed, pin!(self.send_finished())).await?;
            self.caller.quotas.add_time(taken);
            if *self.stopping.borrow() {
                return Ok(());
            }
            let has_begun = self.frames.arrived() > 0;
            tokio::select! {
                biased;
                open = self.transport.receive(&mut self.frames) => if !open? { return Ok(()) },
                () = self.pipeline.first_commit() => {}
                _ = &mut stop => return Ok(()),
                () = &mut look, if has_begun => {
                    half_sent = Some(self.check_progress(half_sent)?);
                    look.as_mut().reset(Instant::now() + PACE.1);
                }
                () = &mut tick => {
                    if quiet >= idle_time && self.pipeline.is_empty() {
                        return Ok(());
                    }
                    quiet += period;
                    tick.as_mut().reset(Instant::now() + period);
                }
            }
        }
    }

    /// Sends the replies that become ready, and handles no request. It ends early if the client has
    /// gone or the broker is stopping, so that the requests which have arrived are still handled.
    /// It also ends if the quotas change, so that a mistake in them can be undone.
    async fn stay_muted(&mut self, until: Instant) -> Result<(), Close> {
        // Behind a full buffer, nothing shows that the client has gone.
        let idle_at = Instant::now().checked_add(self.context.settings.limits.idle_time());
        let until = idle_at.map_or(until, |idle_at| idle_at.min(until));
        loop {
            let is_timed = self.caller.quotas.has(QuotaKind::RequestTime);
            let taken = timed(is_timed, pin!(self.send_finished())).await?;
            self.caller.quotas.add_time(taken);
            let Self { transport, frames, stopping, pipeline, .. } = self;
            tokio::select! {
                () = sleep_until(until) => return Ok(()),
                () = interruption(transport, frames, stopping) => return Ok(()),
                () = pipeline.first_commit() => {}
                () = sleep(PACE.1) => {}
            }
            if self.caller.quotas.is_outdated() {
                return Ok(());
            }
        }
    }

    fn check_progress(&self, before: Option<HalfSent>) -> Result<HalfSent, Close> {
        let (arrived, wanted) = (self.frames.arrived(), self.frames.wanted());
        let before = before.filter(|_| !self.frames.awaits_budget());
        let since = before.as_ref().map_or_else(Instant::now, |before| before.since);
        let due = PACE.0.max(wanted / PACE_PARTS);
        let is_slow = |before: HalfSent| before.held_up_others && arrived < before.arrived + due;
        match wanted > 0 && before.is_some_and(is_slow) {
            true => Err(Close::Stalled),
            false if since.elapsed() >= self.context.settings.limits.request_time => {
                Err(Close::HalfSent)
            }
            false => Ok(HalfSent { since, arrived, held_up_others: wanted > 0 }),
        }
    }

    async fn handle(&mut self, mut frame: Bytes) -> Result<(), Close> {
        if self.session.wants(&frame) {
            self.drain().await?;
            let Self { context, caller, session, replies, .. } = self;
            return Box::pin(session.handle(&context.logins, caller, frame, replies)).await;
        }
        let (is_large, began) = (Frames::is_large(&frame), std::time::Instant::now());
        let head = RequestHead::parse(&mut frame)?;
        self.session.admit(&self.context.logins, head.key)?;
        if head.key == ProduceRequest::KEY {
            self.context.meters.produced_bytes.add(frame.len() as u64);
            self.caller.quotas.charge(QuotaKind::Produce, frame.len() as f64);
            let call = self.context.dispatcher.call(&self.caller, head);
            let produced = self.context.dispatcher.produce(call, call.decode(frame)?).await;
            match produced.map_err(Close::Unacknowledged)? {
                Some(pending) => self.pipeline.push(pending, began),
                None => self.context.meters.count_request(head.key, began),
            }
            while self.pipeline.is_overfull() {
                self.pipeline.first_commit().await;
                self.send_finished().await?;
            }
            return Ok(());
        }

        match is_large {
            true => timeout(self.context.settings.limits.request_time, self.drain())
                .await
                .or(Err(Close::Stalled))??,
            false => self.drain().await?,
        }
        let Self { context, caller, transport, frames, replies, stopping, .. } = self;
        let interrupt = pin!(interruption(transport, frames, stopping));
        let call = context.dispatcher.call(caller, head);
        context
            .dispatcher
            .dispatch(RawCall { call, replies, backlog: &context.backlog, interrupt }, frame)
            .await?;
        context.meters.count_request(head.key, began);
        // A client goes on asking the node that it is connected to, so closing makes it ask another.
        let is_stale = head.key == MetadataRequest::KEY && !context.node.holds_lease();
        if is_stale { Err(Close::CutOff) } else { Ok(()) }
    }

    /// Answers every Produce that has been read.
    async fn drain(&mut self) -> Result<(), Close> {
        self.send_finished().await?;
        while !self.pipeline.is_empty() {
            self.pipeline.first_commit().await;
            self.send_finished().await?;
        }
        Ok(())
    }

    /// Sends the replies that are ready, several to a write.
    async fn send_finished(&mut self) -> Result<(), Close> {
        while let Some((pending, began)) = self.pipeline.pop_finished() {
            self.context.meters.count_request(ProduceRequest::KEY, began);
            self.context.dispatcher.answer_produce(pending, &self.caller, &mut self.replies)?;
        }
        if self.replies.is_empty() {
            return Ok(());
        }
        let mut unsent = self.context.backlog.add(self.replies.excess());
        let mut still = Duration::ZERO;
        loop {
            let before = self.transport.sent();
            tokio::select! {
                biased;
                sent = self.transport.send(&mut self.replies) => return Ok(sent?),
                () = unsent.evicted() => return Err(Close::Backlog),
                () = sleep(PACE.1) => {}
            }
            let sent = self.transport.sent().wrapping_sub(before);
            still = if sent == 0 { still + PACE.1 } else { Duration::ZERO };
            if self.frames.wanted() > 0 && sent < PACE.0 {
                return Err(Close::Stalled);
            } else if still >= self.context.settings.limits.idle_time() {
                return Err(io::Error::from(io::ErrorKind::TimedOut).into());
            }
        }
    }
}
