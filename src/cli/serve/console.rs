//! The console's part in a start.

use chiplog::Starting;
use chiplog_broker::observe::Observer;
pub use chiplog_console::{Console, Options};
use chiplog_console::{Error, Port};

use crate::cli::Result;
use crate::cli::output::say;

/// Its address is taken before the broker starts, so that a wrong one leaves nothing behind.
pub struct Planned(std::result::Result<Option<Port>, Error>);

impl Planned {
    pub fn new(options: Options) -> Result<Self> {
        match Port::bind(options) {
            Err(error @ Error::Listen { was_given: true, .. }) => Err(error.into()),
            port => Ok(Self(port)),
        }
    }

    /// It is up while the broker starts, to say how that goes.
    pub fn serve(self, starting: &Starting) -> Result<Option<Console>> {
        let port = self.0.unwrap_or_else(|error| {
            tracing::warn!("{error}; going on without it, and --console can name another address");
            None
        });
        let console = port.map(|port| port.serve(Observer::of(starting))).transpose()?;
        if let Some((console, token)) = console.as_ref().and_then(|c| Some((c, c.token()?))) {
            say(format!("The console needs its access token: {}/#token={token}", console.url()));
        }
        Ok(console)
    }
}
