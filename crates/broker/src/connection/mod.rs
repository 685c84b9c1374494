//! One client's connection.
//!
//! A Produce is appended as soon as it is read, and its reply is queued until its commit. Meanwhile
//! the connection reads on, so that many requests share one sync. Any other request waits for the
//! queue to empty, and holds up the connection until it is answered. So replies leave in order.

mod login;
mod pipeline;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chiplog_security::tls::Stream;
use chiplog_wire::messages::{MetadataRequest, ProduceRequest};
use chiplog_wire::{Code, Frames, Malformed, Replies, Request, RequestHead, Transport};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::login::Session;
use self::pipeline::Pipeline;
use crate::api::{self, Call, Caller, Exchange};
use crate::node::Node;
use crate::settings::Listener;

/// A client that holds memory which others want must move so many bytes in so much time, and
/// such a part of its request.
const PACE: (usize, Duration) = (64 << 10, Duration::from_secs(1));
const PACE_PARTS: usize = 16;

/// Why a connection is closed.
#[derive(Debug, thiserror::Error)]
enum Close {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("a write with acks=0 failed, and closing is the only way to say so: {0}")]
    Unacknowledged(Code),
    #[error("it is too slow with a request (connections.max.request.ms)")]
    HalfSent,
    #[error("it has stalled, and holds memory that others need")]
    Stalled,
    #[error("its reply is the largest of too many that are unsent (queued.max.response.bytes)")]
    Backlog,
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error("it did not log in in time (connections.max.login.ms)")]
    Late,
    #[error("{0}")]
    Login(String),
    #[error("it asked for metadata, and must find a node that is not cut off")]
    CutOff,
}

struct Connection {
    node: Arc<Node>,
    caller: Caller,
    session: Session,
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
    node: Arc<Node>,
    listener: Arc<Listener>,
    socket: TcpStream,
    stopping: watch::Receiver<bool>,
) {
    let (bounds, began) = (&node.settings.bounds, Instant::now());
    let Ok(mut caller) = Caller::new(&node, listener.clone(), &socket) else { return };
    let opening = timeout_at(
        began + bounds.login_time,
        Box::pin(open(&node, &listener, socket, &mut caller)),
    );
    let transport = match opening.await.unwrap_or(Err(Close::Late)) {
        Ok(stream) => Transport::new(stream, node.meters.traffic.clone()),
        Err(reason) => return report(&node, &caller, &reason),
    };
    let mut connection = Connection {
        node: node.clone(),
        caller,
        session: Session::new(&listener),
        transport,
        frames: Frames::new(node.budget.clone(), bounds.login_bytes),
        pipeline: Pipeline::default(),
        replies: Replies::default(),
        stopping,
    };
    let ended = match timeout_at(began + bounds.login_time, connection.log_in()).await {
        Ok(Ok(())) => connection.run().await,
        failed => failed.unwrap_or(Err(Close::Late)),
    };
    if let Err(reason) = &ended {
        report(&node, &connection.caller, reason);
    }
    if let Err(Close::Io(_) | Close::Stalled | Close::Backlog | Close::Late) = ended {
        return;
    }
    // What came before the end was good, and is owed its answer. A half-read frame is owed nothing.
    connection.frames = Frames::new(node.budget.clone(), 0);
    let patience = if connection.session.is_in() { bounds.idle_time } else { PACE.1 };
    if let Ok(Ok(())) = timeout(patience, connection.drain()).await {
        let _ = timeout(PACE.1, connection.transport.close()).await;
    }
}

async fn open(
    node: &Node,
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
        tls.user(&stream).map_err(failed)?.inspect(|user| caller.identify(node, user));
    }
    Ok(stream)
}

fn report(node: &Node, caller: &Caller, reason: &Close) {
    match reason {
        // Clients vanish all the time.
        Close::Io(error) => tracing::debug!("lost {caller}: {error}"),
        Close::CutOff => {}
        _ => node.complaints.add(format_args!("closing the connection of {caller}: {reason}")),
    }
}

impl Connection {
    /// Returns at once if the listener has no logins.
    async fn log_in(&mut self) -> Result<(), Close> {
        while !self.session.is_in() {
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
        self.frames.largest = self.node.settings.bounds.request_bytes;
        Ok(())
    }

    async fn run(&mut self) -> Result<(), Close> {
        // Coarse timers cost less than a timeout around every read.
        let idle_time = self.node.settings.bounds.idle_time;
        let period = Duration::from_secs(30).min(idle_time / 4);
        let (mut tick, mut look) = (pin!(sleep(period)), pin!(sleep(PACE.1)));
        let (mut quiet, mut half_sent) = (Duration::ZERO, None);
        let mut stopping = self.stopping.clone();
        let mut stop = pin!(async move { stopping.wait_for(|stop| *stop).await.map(drop) });
        loop {
            while let Some(frame) = self.frames.take()? {
                self.handle(frame).await?;
                (quiet, half_sent) = (Duration::ZERO, None);
            }
            self.send_finished().await?;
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
                    half_sent = Some(self.look_at(half_sent)?);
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

    fn look_at(&self, before: Option<HalfSent>) -> Result<HalfSent, Close> {
        let (arrived, wanted) = (self.frames.arrived(), self.frames.wanted());
        let before = before.filter(|_| !self.frames.awaits_budget());
        let since = before.as_ref().map_or_else(Instant::now, |before| before.since);
        let due = PACE.0.max(wanted / PACE_PARTS);
        let is_slow = |before: HalfSent| before.held_up_others && arrived < before.arrived + due;
        match wanted > 0 && before.is_some_and(is_slow) {
            true => Err(Close::Stalled),
            false if since.elapsed() >= self.node.settings.bounds.request_time => {
                Err(Close::HalfSent)
            }
            false => Ok(HalfSent { since, arrived, held_up_others: wanted > 0 }),
        }
    }

    async fn handle(&mut self, mut frame: Bytes) -> Result<(), Close> {
        if self.session.wants(&frame) {
            self.drain().await?;
            let Self { node, caller, session, replies, .. } = self;
            return Box::pin(session.hear(node, caller, frame, replies)).await;
        }
        let (is_large, began) = (Frames::is_large(&frame), std::time::Instant::now());
        let head = RequestHead::parse(&mut frame)?;
        self.session.admit(&self.node, head.key)?;
        if head.key == ProduceRequest::KEY {
            let call = Call::new(&self.node, &self.caller, head);
            let produced = api::produce(call, call.decode(frame)?).await;
            match produced.map_err(Close::Unacknowledged)? {
                Some(appended) => self.pipeline.push(appended, began),
                None => self.node.meters.count_request(head.key, began),
            }
            while self.pipeline.is_overfull() {
                self.pipeline.first_commit().await;
                self.send_finished().await?;
            }
            return Ok(());
        }

        match is_large {
            true => timeout(self.node.settings.bounds.request_time, self.drain())
                .await
                .or(Err(Close::Stalled))??,
            false => self.drain().await?,
        }
        let Self { node, caller, transport, frames, replies, stopping, .. } = self;
        // A long poll ends early if its client has gone or the broker is stopping.
        let interrupt = pin!(async {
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
        });
        api::dispatch(Exchange { call: Call::new(node, caller, head), replies, interrupt }, frame)
            .await?;
        node.meters.count_request(head.key, began);
        // A client goes on asking whichever node it has a connection to.
        let is_stale = head.key == MetadataRequest::KEY && !node.member.lease().holds();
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
        while let Some((appended, began)) = self.pipeline.pop_finished() {
            self.node.meters.count_request(ProduceRequest::KEY, began);
            appended.push_to(&mut self.replies, &self.node.setbacks, &self.node.meters)?;
        }
        if self.replies.is_empty() {
            return Ok(());
        }
        let mut unsent = self.node.backlog.add(self.replies.excess());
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
            } else if still >= self.node.settings.bounds.idle_time {
                return Err(io::Error::from(io::ErrorKind::TimedOut).into());
            }
        }
    }
}
