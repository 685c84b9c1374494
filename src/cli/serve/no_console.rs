//! What takes the place of `console.rs` in a build without that feature.

use chiplog::{ConfigError, Starting};

use crate::cli::Result;

#[derive(Default)]
pub struct ConsoleOptions {}
pub struct PlannedConsole;
pub enum Console {}

impl ConsoleOptions {
    pub fn claims(name: &str) -> bool {
        name.split('.').next() == Some("console")
    }

    pub fn knows(name: &str) -> bool {
        Self::claims(name)
    }

    pub fn set(&mut self, name: &str, value: &str) -> std::result::Result<(), ConfigError> {
        match name == "console" && value.trim().eq_ignore_ascii_case("off") {
            true => Ok(()),
            false => Err(ConfigError::new("this chiplog was built without the feature `console`")),
        }
    }
}

impl PlannedConsole {
    pub fn new(_: ConsoleOptions) -> Result<Self> {
        Ok(Self)
    }

    pub fn serve(self, _: &Starting) -> Result<Option<Console>> {
        Ok(None)
    }
}

impl Console {
    pub fn url(&self) -> &str {
        match *self {}
    }
}
