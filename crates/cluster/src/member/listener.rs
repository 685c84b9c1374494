//! Accepting connections from peers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use chiplog_security::tls::Stream;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep;

use super::handler::ControlHandler;
use super::phase::Phase;
use crate::NodeId;
use crate::consensus::ConsensusView;
use crate::peers::{self, Hello, Peers, Purpose};
use crate::rpc::ControlRequest;

/// How many connections may be in their handshake. Beyond that, the oldest is closed.
const MAX_HANDSHAKES: usize = 64;

/// A peer's connection that is meant for the broker, which must [`rehome`](Stream::rehome) it.
pub type PeerConnection = (Stream, Hello);

/// Serves control connections, and passes the others on to the broker.
pub(super) struct PeerListener {
    pub peers: Arc<Peers>,
    pub view: ConsensusView,
    pub phase: watch::Receiver<Phase>,
    pub handler: Arc<ControlHandler>,
    pub broker: mpsc::UnboundedSender<PeerConnection>,
}

impl PeerListener {
    pub async fn run(self: Arc<Self>, socket: TcpListener) {
        // Dropping a sender cancels its handshake.
        let mut handshakes = VecDeque::<oneshot::Sender<()>>::new();
        loop {
            match socket.accept().await {
                Ok((stream, _)) => {
                    let (handshake, cancelled) = oneshot::channel();
                    handshakes.retain(|handshake| !handshake.is_closed());
                    handshakes.drain(..usize::from(handshakes.len() == MAX_HANDSHAKES));
                    handshakes.push_back(handshake);
                    tokio::spawn(self.clone().accept(stream, cancelled));
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    tracing::warn!("cannot accept a peer's connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn accept(self: Arc<Self>, socket: TcpStream, cancelled: oneshot::Receiver<()>) {
        let accepted = tokio::select! {
            accepted = self.peers.accept(socket) => accepted,
            _ = cancelled => return,
        };
        let Ok((stream, hello)) = accepted else { return };
        if self.view.is_member(hello.voter) {
            self.peers.set_address(hello.voter.node, &hello.address);
        }
        match hello.purpose {
            Purpose::Probe => {}
            Purpose::Broker | Purpose::Follow(_) => {
                // Before the node has registered, nothing would answer on the connection.
                if !matches!(*self.phase.borrow(), Phase::Joining) {
                    let _ = self.broker.send((stream, hello));
                }
            }
            Purpose::Control => self.serve_control(hello.voter.node, stream).await,
        }
    }

    async fn serve_control(&self, caller: NodeId, stream: Stream) {
        let mut had_heartbeats = false;
        let handle = |request| {
            had_heartbeats |=
                matches!(request, ControlRequest::Heartbeat(_) | ControlRequest::Consensus(..));
            self.handler.handle(caller, request)
        };
        peers::serve(stream, handle).await;
        if had_heartbeats {
            self.handler.clone().handle_hang_up(caller).await;
        }
    }
}
