//! How a command fails: one line with the cause and what to do, and an exit status.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use chiplog_client as client;
use chiplog_wire::Code;

use super::output::say;

pub type Result<T> = std::result::Result<T, CliError>;

#[derive(Debug)]
pub enum CliError {
    /// The command failed. Exit status 1.
    Failed(String),
    /// The arguments or settings are invalid. Exit status 2.
    Usage(String),
    /// Settings are invalid in all these ways. Exit status 2.
    Problems(Vec<String>),
    /// The reader of the output closed the pipe, which is not an error. Exit status 0.
    PipeClosed,
}

impl CliError {
    pub fn new(message: impl ToString) -> Self {
        Self::Failed(message.to_string())
    }

    fn with_advice(cause: impl std::fmt::Display, advice: Option<&str>) -> Self {
        Self::Failed(
            advice.map_or_else(|| cause.to_string(), |advice| format!("{cause}; {advice}")),
        )
    }

    /// Adds a remark to the message.
    pub fn with_remark(self, remark: impl std::fmt::Display) -> Self {
        if let Self::Failed(message) = self {
            Self::Failed(format!("{message} ({remark})"))
        } else {
            self
        }
    }

    pub fn report(self) -> ExitCode {
        let status = match self {
            Self::Failed(_) => 1,
            Self::Usage(_) | Self::Problems(_) => 2,
            Self::PipeClosed => 0,
        };
        for message in self.into_messages() {
            match super::logging::is_json() {
                true => tracing::error!("{}", chiplog_record::Escaped(message)),
                false => say(format!("chiplog: {message}")),
            }
        }
        status.into()
    }

    pub fn into_messages(self) -> Vec<String> {
        match self {
            Self::Failed(message) | Self::Usage(message) => vec![message],
            Self::Problems(messages) => messages,
            Self::PipeClosed => Vec::new(),
        }
    }
}

/// An error in writing the output.
impl From<io::Error> for CliError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::BrokenPipe => Self::PipeClosed,
            _ => Self::new(format!("cannot write the output: {error}")),
        }
    }
}

impl From<chiplog_log::Error> for CliError {
    fn from(error: chiplog_log::Error) -> Self {
        let is_locked = matches!(error, chiplog_log::Error::Locked(_));
        Self::with_advice(
            error,
            is_locked.then_some("stop the process that uses the directory first"),
        )
    }
}

#[cfg(feature = "console")]
impl From<chiplog_console::Error> for CliError {
    fn from(error: chiplog_console::Error) -> Self {
        match error {
            chiplog_console::Error::Tls(_) => Self::Usage(error.to_string()),
            _ => Self::with_advice(
                error,
                Some("choose another address with --console, or pass --console off"),
            ),
        }
    }
}

impl From<chiplog_transfer::Error> for CliError {
    fn from(error: chiplog_transfer::Error) -> Self {
        match error {
            chiplog_transfer::Error::Storage(error) => error.into(),
            refused => Self::new(refused),
        }
    }
}

impl From<chiplog_load::Error> for CliError {
    fn from(error: chiplog_load::Error) -> Self {
        match error {
            chiplog_load::Error::Client(error) => error.into(),
            other => Self::new(other),
        }
    }
}

impl From<client::Error> for CliError {
    fn from(error: client::Error) -> Self {
        let advice = match (&error, error.code()) {
            (client::Error::Unreachable { source, .. }, _)
                if source.kind() == ErrorKind::InvalidInput =>
            {
                Some("an address is HOST:PORT")
            }
            (client::Error::Unreachable { source, .. }, _)
                if source.kind() == ErrorKind::InvalidData =>
            {
                Some("see --tls-ca and --command-config")
            }
            (client::Error::Disconnected { reason, .. }, _) if reason.contains("login") => {
                Some("see --user")
            }
            (client::Error::Unreachable { .. }, _) => Some(
                "start a broker with `chiplog serve`, or name another broker with -b HOST:PORT",
            ),
            (_, Some(Code::UnknownTopicOrPartition)) => {
                Some("see `chiplog topic list` and `chiplog topic describe`")
            }
            _ => None,
        };
        Self::with_advice(error, advice)
    }
}

impl From<chiplog::Error> for CliError {
    fn from(error: chiplog::Error) -> Self {
        use chiplog::Error::{Foreign, Listen, Setting, Storage, Temporary};
        use chiplog_log::Error::{Format, Locked, Malformed, OtherNode};
        let advice = match &error {
            Setting(_) => return Self::Usage(error.to_string()),
            Listen { source, .. } if source.kind() == ErrorKind::AddrInUse => {
                "stop the process that uses the port, or choose another port with --listen"
            }
            Listen { .. } => "give --listen an address of this machine, with a port above 1023",
            Foreign(_) => {
                "if this is a Kafka log directory, take it over with `chiplog adopt`; otherwise choose another directory with --data-dir"
            }
            Temporary(_) => "set TMPDIR to a directory that you can write to",
            Storage(Format { .. }) => return Self::new(error),
            Storage(Locked(_)) => {
                "stop the process that uses the directory, or choose another directory with --data-dir"
            }
            Storage(OtherNode { .. }) => {
                "remove node.id from the settings, or choose another directory with --data-dir"
            }
            // What is wrong with a whole directory comes with its own advice.
            Storage(Malformed { path, .. }) if !path.is_file() && path.extension().is_none() => {
                return Self::new(error);
            }
            Storage(Malformed { .. }) => {
                "nothing was removed; restore that file, or choose another directory with --data-dir"
            }
            Storage(_) => {
                "make the directory writable, or choose another directory with --data-dir"
            }
            _ => return Self::new(error),
        };
        Self::with_advice(error, Some(advice))
    }
}
