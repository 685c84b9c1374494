//! `chiplog completions`.

use std::io::{self, Write};

use super::Result;

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to print the script for
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl CompletionsArgs {
    pub fn run(self, mut command: clap::Command) -> Result<()> {
        // The generator would panic on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "chiplog", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
