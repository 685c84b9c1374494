//! Starting the console together with the broker.

use chiplog::Starting;
use chiplog_broker::internal;
pub use chiplog_console::{Console, ConsoleOptions};
use chiplog_console::{ConsolePort, Error};

use crate::cli::Result;
use crate::cli::output::say;

/// The console's port is bound before the broker starts, so that a bad address creates no files.
pub struct PlannedConsole(std::result::Result<Option<ConsolePort>, Error>);

impl PlannedConsole {
    pub fn new(options: ConsoleOptions) -> Result<Self> {
        match ConsolePort::bind(options) {
            Err(error @ Error::Listen { was_given: true, .. }) => Err(error.into()),
            port => Ok(Self(port)),
        }
    }

    /// The console runs while the broker starts, so that the probes can report on the start.
    pub fn serve(self, starting: &Starting) -> Result<Option<Console>> {
        let port = self.0.unwrap_or_else(|error| {
            tracing::warn!(
                "{error}; starting without the console; to choose another address, use --console"
            );
            None
        });
        let console = port.map(|port| port.serve(internal::observer(starting))).transpose()?;
        if let Some((console, token)) = console.as_ref().and_then(|c| Some((c, c.token()?))) {
            say(format!("The console needs its access token: {}/#token={token}", console.url()));
        }
        Ok(console)
    }
}
