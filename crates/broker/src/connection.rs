//! One client's connection.
//!
//! A Produce is appended as soon as it is read, and its reply is queued until its commit. Meanwhile
//! the connection reads on, so that many requests share one sync. Any other request waits for the
//! queue to empty, and holds up the connection until it is answered. So replies leave in order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use chiplog_wire::messages::{MetadataRequest, ProduceRequest};
use chiplog_wire::{Code, Frames, Malformed, Replies, Request, RequestHead, Transport};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{self, Appended, Caller, Exchange};
use crate::node::Node;
use crate::settings::Listener;

/// How many partitions' answers may wait for their commit before the connection stops reading.
const MAX_WAITING: usize = 4096;
/// A frame that has drawn on the memory budget has between one and two of these to arrive.
const LARGE_FRAME_TIME: Duration = Duration::from_secs(30);

/// Why a connection is closed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Close {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("a write with acks=0 failed, and closing is the only way to say so: {0}")]
    Unacknowledged(Code),
    #[error("it stalled in the middle of a large request")]
    Stalled,
    #[error("it asked for metadata, and must find a node that is not cut off")]
    CutOff,
}

struct Connection {
    node: Arc<Node>,
    caller: Caller,
    transport: Transport,
    frames: Frames,
    /// Produce requests whose commit has not come, oldest first.
    waiting: VecDeque<Appended>,
    waiting_partitions: usize,
    replies: Replies,
    stopping: watch::Receiver<bool>,
}

pub(crate) async fn serve(
    node: Arc<Node>,
    listener: Arc<Listener>,
    stream: TcpStream,
    stopping: watch::Receiver<bool>,
) {
    let Ok(caller) = Caller::new(listener, &stream) else { return };
    let Ok(transport) = Transport::plain(stream) else { return };
    let (frames, waiting, replies) =
        (Frames::new(node.budget.clone()), VecDeque::new(), Replies::default());
    let mut connection = Connection {
        node,
        caller,
        transport,
        frames,
        waiting,
        waiting_partitions: 0,
        replies,
        stopping,
    };
    match connection.run().await {
        // Clients vanish all the time.
        Err(Close::Io(error)) => return tracing::debug!("lost {}: {error}", connection.caller),
        Ok(()) | Err(Close::CutOff) => {}
        Err(reason) => tracing::warn!("closing the connection of {}: {reason}", connection.caller),
    }
    // What came before the end was good, and is owed its answer. A half-read frame is owed nothing.
    connection.frames = Frames::new(connection.node.budget.clone());
    let _ = connection.drain().await;
}

impl Connection {
    async fn run(&mut self) -> Result<(), Close> {
        let idle_limit = self.node.settings.idle_limit;
        // One coarse timer costs less than a timeout around every read.
        let period = LARGE_FRAME_TIME.min(idle_limit / 4);
        let mut tick = pin!(sleep(period));
        let mut quiet = Duration::ZERO;
        let mut on_budget = Duration::ZERO;
        let mut stopping = self.stopping.clone();
        let mut stop = pin!(async move { stopping.wait_for(|stop| *stop).await.map(drop) });
        loop {
            while let Some(frame) = self.frames.take()? {
                self.handle(frame).await?;
                (quiet, on_budget) = (Duration::ZERO, Duration::ZERO);
            }
            self.send_finished().await?;
            if *self.stopping.borrow() {
                return Ok(());
            }
            tokio::select! {
                biased;
                open = self.transport.receive(&mut self.frames) => if !open? { return Ok(()) },
                () = first_commit(&mut self.waiting) => {}
                _ = &mut stop => return Ok(()),
                () = &mut tick => {
                    if on_budget >= LARGE_FRAME_TIME {
                        return Err(Close::Stalled);
                    }
                    if quiet >= idle_limit && self.waiting.is_empty() {
                        return Ok(());
                    }
                    quiet += period;
                    on_budget += period * u32::from(self.frames.holds_budget());
                    tick.as_mut().reset(Instant::now() + period);
                }
            }
        }
    }

    async fn handle(&mut self, mut frame: Bytes) -> Result<(), Close> {
        let is_large = Frames::is_large(&frame);
        let head = RequestHead::parse(&mut frame)?;
        if head.key == ProduceRequest::KEY {
            if let Some(appended) =
                api::produce(&self.node, &self.caller, head, head.decode(frame)?).await?
            {
                self.waiting_partitions += appended.weight();
                self.waiting.push_back(appended);
            }
            while self.waiting_partitions > MAX_WAITING {
                first_commit(&mut self.waiting).await;
                self.send_finished().await?;
            }
            return Ok(());
        }

        match is_large {
            true => timeout(LARGE_FRAME_TIME, self.drain()).await.or(Err(Close::Stalled))??,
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
        api::dispatch(Exchange { node, caller, head, replies, interrupt }, frame).await?;
        // A client goes on asking whichever node it has a connection to.
        let is_stale = head.key == MetadataRequest::KEY && !node.member.lease().holds();
        if is_stale { Err(Close::CutOff) } else { Ok(()) }
    }

    /// Answers every Produce that has been read.
    async fn drain(&mut self) -> Result<(), Close> {
        self.send_finished().await?;
        while !self.waiting.is_empty() {
            first_commit(&mut self.waiting).await;
            self.send_finished().await?;
        }
        Ok(())
    }

    /// Sends the replies that are ready, several to a write.
    async fn send_finished(&mut self) -> Result<(), Close> {
        while let Some(appended) = self.waiting.pop_front_if(Appended::is_finished) {
            self.waiting_partitions -= appended.weight();
            appended.push_to(&mut self.replies)?;
        }
        if self.replies.is_empty() {
            return Ok(());
        }
        let sending = self.transport.send(&mut self.replies);
        let limit = if self.frames.holds_budget() {
            LARGE_FRAME_TIME
        } else {
            self.node.settings.idle_limit
        };
        Ok(timeout(limit, sending).await.map_err(io::Error::from)??)
    }
}

/// Completes when the oldest waiting request can be answered, and never if there is none.
fn first_commit(waiting: &mut VecDeque<Appended>) -> impl Future<Output = ()> {
    poll_fn(|context| waiting.front_mut().map_or(Poll::Pending, |first| first.poll(context)))
}
