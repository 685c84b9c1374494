//! How a command ends badly: one line with the cause and the cure, and an exit status.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use chiplog_wire::{Code, client};

use super::output::say;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {
    /// It did not work.
    Failed(String),
    /// It was asked for wrongly.
    Usage(String),
    /// Whoever read the output has seen enough, which is no fault.
    PipeClosed,
}

impl Failure {
    pub fn new(message: impl ToString) -> Self {
        Self::Failed(message.to_string())
    }

    fn with_cure(cause: impl std::fmt::Display, cure: Option<&str>) -> Self {
        Self::Failed(cure.map_or_else(|| cause.to_string(), |cure| format!("{cause}; {cure}")))
    }

    /// Adds a remark to the message.
    pub fn and(self, remark: impl std::fmt::Display) -> Self {
        if let Self::Failed(message) = self {
            Self::Failed(format!("{message} ({remark})"))
        } else {
            self
        }
    }

    pub fn report(self) -> ExitCode {
        let (message, status) = match self {
            Self::Failed(message) => (message, 1),
            Self::Usage(message) => (message, 2),
            Self::PipeClosed => return ExitCode::SUCCESS,
        };
        match super::logging::is_json() {
            true => tracing::error!("{}", chiplog_record::Escaped(message)),
            false => say(format!("chiplog: {message}")),
        }
        status.into()
    }
}

/// An error in writing the output.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::BrokenPipe => Self::PipeClosed,
            _ => Self::new(format!("cannot write the output: {error}")),
        }
    }
}

impl From<chiplog_log::Error> for Failure {
    fn from(error: chiplog_log::Error) -> Self {
        let is_locked = matches!(error, chiplog_log::Error::Locked(_));
        Self::with_cure(error, is_locked.then_some("stop that first"))
    }
}

#[cfg(feature = "console")]
impl From<chiplog_console::Error> for Failure {
    fn from(error: chiplog_console::Error) -> Self {
        match error {
            chiplog_console::Error::Tls(_) => Self::Usage(error.to_string()),
            _ => Self::with_cure(error, Some("give --console another address, or off")),
        }
    }
}

impl From<chiplog_transfer::Error> for Failure {
    fn from(error: chiplog_transfer::Error) -> Self {
        match error {
            chiplog_transfer::Error::Storage(error) => error.into(),
            refused => Self::new(refused),
        }
    }
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        let cure = match (&error, error.code()) {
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
            (client::Error::Unreachable { .. }, _) => {
                Some("start one with `chiplog serve`, or name another with -b HOST:PORT")
            }
            (_, Some(Code::UnknownTopicOrPartition)) => {
                Some("see `chiplog topic list` and `chiplog topic describe`")
            }
            _ => None,
        };
        Self::with_cure(error, cure)
    }
}

impl From<chiplog::Error> for Failure {
    fn from(error: chiplog::Error) -> Self {
        use chiplog::Error::{Foreign, Listen, Setting, Storage, Temporary};
        use chiplog_log::Error::{Format, Locked, Malformed, OtherNode};
        let cure = match &error {
            Setting(_) => return Self::Usage(error.to_string()),
            Listen { source, .. } if source.kind() == ErrorKind::AddrInUse => {
                "stop what has that port, or pick another with --listen"
            }
            Listen { .. } => "give --listen an address of this machine, with a port above 1023",
            Foreign(_) => {
                "if it is Kafka's, take it over with `chiplog adopt`, or else pick another with --data-dir"
            }
            Temporary(_) => "set TMPDIR to a directory that you can write in",
            Storage(Format { .. }) => return Self::new(error),
            Storage(Locked(_)) => "stop that one, or pick another directory with --data-dir",
            Storage(OtherNode { .. }) => {
                "leave node.id out, or pick another directory with --data-dir"
            }
            Storage(Malformed { .. }) => {
                "nothing was removed; restore that file, or pick another directory with --data-dir"
            }
            Storage(_) => "make the directory writable, or pick another with --data-dir",
            _ => return Self::new(error),
        };
        Self::with_cure(error, Some(cure))
    }
}
