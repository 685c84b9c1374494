//! What `chiplog serve` prints once clients can connect.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use chiplog::Broker;

use crate::cli::Result;
use crate::cli::output::{Output, say};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn as_json(broker: &Broker, console_url: Option<&str>) -> Result<()> {
    let mut out = Output::new();
    out.json(&serde_json::json!({
        "address": broker.address(),
        "listeners": BTreeMap::from_iter(broker.listeners()),
        "console": console_url,
        "data_dir": broker.data_dir().to_string_lossy(),
        "cluster_id": broker.cluster_id(),
        "version": VERSION,
    }))?;
    Ok(out.flush()?)
}

pub fn as_text(broker: &Broker, console_url: Option<&str>) {
    let is_only_plaintext = BTreeMap::from_iter(broker.listeners()).keys().eq(&["PLAINTEXT"]);
    let listeners = broker.listeners().map(|(name, address)| format!("{name}://{address}"));
    let addresses = match is_only_plaintext {
        true => broker.address().to_string(),
        false => Vec::from_iter(listeners).join(" and "),
    };
    let dir = Vec::from_iter(broker.data_dirs().map(Path::to_string_lossy)).join(" and ");
    say(format!("chiplog {VERSION} is listening on {addresses}, with its data in {dir}"));
    if let Some(url) = console_url {
        say(format!("Its console is at {url}"));
    }
    if is_only_plaintext {
        let flag = bootstrap_flag(broker.address());
        say("Point any Kafka client at it, or try this in another terminal:");
        say(format!("  echo hello | chiplog produce greetings{flag}"));
        say(format!("  chiplog consume greetings --to end{flag}"));
    }
}

/// The flag with which a command on this machine reaches `address`. Empty for the default address.
fn bootstrap_flag(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    match address == SocketAddr::from((Ipv4Addr::LOCALHOST, 9092)) {
        true => String::new(),
        false => format!(" -b {address}"),
    }
}
