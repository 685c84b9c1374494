//! Asking a person before records are destroyed.

use std::io::{self, IsTerminal, Write};

use chiplog_record::Escaped;

use super::{CliError, Result};

#[derive(clap::Args)]
pub struct Confirmation {
    /// Do not ask first. Only a command whose standard input and standard error are a terminal asks
    #[arg(short, long)]
    yes: bool,
}

impl Confirmation {
    pub fn will_ask(&self) -> bool {
        !self.yes && io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// Fails if a person is asked the `question`, and does not agree.
    pub fn ask(&self, question: &str) -> Result<()> {
        if !self.will_ask() {
            return Ok(());
        }
        write!(io::stderr(), "{} [y/N] ", Escaped(question))?;
        let answer = io::stdin().lines().next().and_then(io::Result::ok).unwrap_or_default();
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(CliError::new("nothing was changed")),
        }
    }
}
