//! Entry points for the fuzzer: what a node does with a peer's bytes, without a socket.

use std::collections::BTreeMap;

use chiplog_log::internal::Id;
use chiplog_security::Secret;
use futures_util::FutureExt;

use crate::peers::{Channel, Handshake, Hello, Side};
use crate::rpc::ControlRequest;
use crate::{Command, Metadata, NodeId, Voter, json};

fn hello(node: i32) -> Hello {
    Hello::new(Voter { node: NodeId(node), directory: Id([7; 16]) }, &BTreeMap::new())
}

/// The handshake of a caller that does not know the secret.
pub fn greeting() -> Vec<u8> {
    let frame = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let share = [&b"A\x01"[..], &[0; 31]].concat();
    [frame(&json(&hello(2))), frame(&share), frame(&[0; 32])].concat()
}

/// Whether a caller that sends these bytes passes the handshake.
pub fn is_let_in(bytes: &[u8]) -> bool {
    let handshake = Handshake {
        mine: hello(1),
        side: Side::Callee,
        channel: Channel::Plain,
        binding: &[],
        secret: &Secret("secret".into()),
        version_1: &Default::default(),
    };
    let mut stream = tokio::io::join(bytes, tokio::io::sink());
    matches!(handshake.run(&mut stream).now_or_never(), Some(Ok(_)))
}

/// A request that proposes these commands.
pub fn proposal(commands: Vec<Command>) -> Vec<u8> {
    json(&ControlRequest::Propose(commands))
}

/// Decodes a request, and applies any commands that it proposes. Returns whether it decodes.
pub fn apply_request(bytes: &[u8], metadata: &mut Metadata) -> bool {
    let request = serde_json::from_slice(bytes).ok();
    if let Some(ControlRequest::Propose(commands)) = &request {
        commands.iter().for_each(|command| _ = metadata.apply(command.clone()));
    }
    request.is_some()
}
