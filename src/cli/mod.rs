//! The commands: their arguments, their input and their output.

pub mod acl;
pub mod adopt;
pub mod backup;
pub mod bench;
mod bucket;
pub mod cluster;
pub mod completions;
mod confirm;
pub mod consume;
pub mod disk;
pub mod dump;
mod error;
pub mod export;
pub mod group;
mod input;
mod json;
mod logging;
pub mod mirror;
mod output;
pub mod produce;
mod properties;
mod providers;
pub mod quota;
mod remote;
pub mod repair;
pub mod restore;
pub mod serve;
pub mod topic;
mod topic_argument;
mod units;
pub mod user;
pub mod verify;

use tokio::signal::unix::{SignalKind, signal};

use self::confirm::Confirmation;
pub use self::error::{CliError, Result};
use self::remote::Remote;
use self::topic_argument::TopicArgument;

/// Takes over SIGTERM and SIGINT now, and completes when one has come.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let listen_for = |kind| signal(kind).map_err(CliError::new);
    let (mut terminate, mut interrupt) =
        (listen_for(SignalKind::terminate())?, listen_for(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Makes a write beyond `ulimit -f` return an error instead of killing the process.
fn survive_file_size_limit() -> Result<()> {
    signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))
        .map(drop)
        .map_err(CliError::new)
}

pub fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    // The command blocks this thread when it prints. The worker keeps connections and signals going.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.map_err(CliError::new)?.block_on(command)
}
