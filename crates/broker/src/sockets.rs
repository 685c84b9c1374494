//! What a run takes from the system before it touches its directory.

use std::net::{SocketAddr, TcpListener};

use chiplog_bucket::Objects;
use chiplog_cluster::peers::Protection;
use chiplog_log::ConfigError;

use crate::port::{Port, cannot_listen};
use crate::settings::Address;
use crate::settings::checks::{self, Checked};
use crate::{Error, Settings};

pub(crate) struct Sockets {
    /// For clients. Never empty.
    pub ports: Vec<Port>,
    /// For the other nodes, unless this is a single broker.
    pub peers: Option<TcpListener>,
    pub protection: Protection,
    /// The client of the bucket, which has sent no request yet.
    pub bucket: Option<Objects>,
}

impl Sockets {
    /// Checks the settings, and takes the ports: those that the broker had `before`, if it has run.
    pub fn bind(settings: &Settings, before: &[(String, SocketAddr)]) -> Result<Self, Error> {
        let Checked { listeners, peer_address, protection, bucket } = checks::check(settings)
            .map_err(|all| {
                ConfigError::new(
                    Vec::from_iter(all.iter().map(ToString::to_string)).join("; also, "),
                )
            })?;
        let mut before = before.iter().map(|(_, address)| address.port());
        let ports = listeners.into_iter().map(|listener| Port::bind(listener, before.next()));
        let ports = ports.collect::<Result<_, _>>()?;
        Ok(Self { ports, peers: peer_address.map(listen).transpose()?, protection, bucket })
    }
}

fn listen(address: &Address) -> Result<TcpListener, Error> {
    let socket = TcpListener::bind((address.host.as_str(), address.port));
    socket.and_then(|s| s.set_nonblocking(true).map(|()| s)).map_err(cannot_listen(address))
}
