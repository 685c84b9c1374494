//! A broker's settings, from its file, its variables and its flags.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use chiplog::{Effect, Settings};
use chiplog_broker::internal;

use super::console::ConsoleOptions;
use super::variables::{EnvVariables, IMAGE_ROOT};
use crate::cli::{CliError, Result, properties, remote, units};

const PREFIX: &str = "CHIPLOG_";
/// The `CHIPLOG_*` variables that stand for a flag and not for a setting, spelt as settings.
const FLAGS: [&str; 3] = ["data.dir", "listen", "advertise"];
const VOTERS: [&str; 2] = ["controller.quorum.voters", "controller.quorum.bootstrap.servers"];

/// The settings so far. A later source overrides an earlier one.
#[derive(Default)]
pub(super) struct SettingLayers {
    pub settings: Settings,
    console: ConsoleOptions,
    /// Where each setting that is not empty came from.
    origins: BTreeMap<String, String>,
    ignored: BTreeSet<String>,
    /// The variables that set nothing.
    unused: BTreeSet<String>,
    /// Whether the settings were written for one of several Kafka nodes.
    has_voters: bool,
    is_only_controller: bool,
}

impl SettingLayers {
    /// The defaults of `--temporary`.
    pub fn temporary() -> Result<Self> {
        let mut layers = Self { settings: Settings::temporary(), ..Self::default() };
        layers.set("console", "off", "--temporary")?;
        Ok(layers)
    }

    pub fn has(&self, name: &str) -> bool {
        self.origins.contains_key(name)
    }

    /// Applies a variable that stands for the setting `name`, which may be unknown.
    pub fn add_variable(&mut self, variable: &str, name: &str, value: &str) -> Result<()> {
        let is_vital = internal::is_vital_setting(name);
        if !internal::is_known_setting(name) && !ConsoleOptions::knows(name) {
            if !is_vital {
                self.ignore_variable(variable);
                return Ok(());
            }
            let reason = "may be about security or retention, so correct it or unset it";
            return self.set(name, value, format!("{variable:?} {reason}"));
        }
        if !value.trim().is_empty() {
            return self.set(name, value, variable);
        }
        // A template leaves a variable empty where it lacks a value.
        let is_refused = match ConsoleOptions::claims(name) {
            true => ConsoleOptions::default().set(name, "").is_err(),
            false => Settings::default().set(name, "").is_err(),
        };
        match self.origins.get(name) {
            // Kafka's image also treats these as not set.
            _ if name == "listeners" || name == "advertised.listeners" => {}
            _ if is_refused && !is_vital => self.ignore_variable(variable),
            Some(origin) if !is_refused && name != "log.cleanup.policy" => {
                return Err(CliError::Usage(format!(
                    "{variable} is empty, which would undo {name} from {origin}; remove one of them"
                )));
            }
            _ => self.set(name, "", variable)?,
        }
        Ok(())
    }

    /// Records, for a warning, that a variable sets nothing.
    pub fn ignore_variable(&mut self, variable: &str) {
        self.unused.insert(variable.into());
    }

    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        properties::read(path).map_err(CliError::Usage)?.iter().try_for_each(|property| {
            let origin = format!("{}, line {}", path.display(), property.line);
            self.set(&property.name, &property.value, origin)
        })
    }

    /// Applies the `CHIPLOG_*` variables.
    pub fn add_own_variables(&mut self) -> Result<()> {
        let variables = EnvVariables::read(PREFIX)?;
        let mut own = Vec::from_iter(variables.iter().map(|(variable, value)| {
            (variable[PREFIX.len()..].to_lowercase().replace('_', "."), variable, value)
        }));
        // Variables that stand for flags are applied last, as the flags are.
        own.sort_by_key(|(name, ..)| FLAGS.contains(&name.as_str()));
        for (name, variable, value) in own {
            match name.as_str() {
                "config" | "log.format" => {}
                name if remote::VARIABLES.contains(&name) || variable == IMAGE_ROOT => {}
                "data.dir" if value.is_empty() => {
                    return Err(CliError::Usage(format!(
                        "{variable} is empty; give it a directory, or unset it"
                    )));
                }
                "listen" | "advertise" if value.is_empty() => self.ignore_variable(variable),
                "data.dir" => _ = self.settings.data_dir(value),
                "listen" => _ = self.settings.listen(value).map_err(invalid_in(variable))?,
                "advertise" => _ = self.settings.advertise(value).map_err(invalid_in(variable))?,
                name => self.add_variable(variable, name, value)?,
            }
        }
        Ok(())
    }

    /// Applies a setting from `--set`.
    pub fn add_argument(&mut self, name: &str, value: &str) -> Result<()> {
        if chiplog_security::is_secret(name) {
            let variable = format!("{PREFIX}{}", name.to_uppercase().replace(['.', '-'], "_"));
            return Err(CliError::Usage(format!(
                "every user of this machine can see command-line arguments; put {name} in {variable}, or in the --config file"
            )));
        }
        self.set(name, value, "--set")
    }

    /// `origin` names the setting's source in messages.
    pub fn set(&mut self, name: &str, value: &str, origin: impl Display) -> Result<()> {
        match value.trim() {
            "" => self.origins.remove(name),
            _ => self.origins.insert(name.into(), origin.to_string()),
        };
        if ConsoleOptions::claims(name) {
            return self.console.set(name, value).map_err(invalid_in(origin));
        }
        let effect = self.settings.set(name, &units::plain_number(name, value));
        if effect.map_err(invalid_in(origin))? == Effect::Ignored {
            self.ignored.insert(name.into());
        }
        if name == "process.roles" {
            self.is_only_controller = value.trim().eq_ignore_ascii_case("controller");
        }
        self.has_voters |= VOTERS.contains(&name) && chiplog_security::entries(value).count() > 1;
        Ok(())
    }

    /// Warns about what was ignored, and returns the final settings.
    pub fn finish(self) -> (Settings, ConsoleOptions) {
        self.log_warnings();
        (self.settings, self.console)
    }

    fn log_warnings(&self) {
        for name in &self.ignored {
            tracing::warn!("{name:?} has no effect in chiplog, and is ignored");
        }
        if !self.unused.is_empty() {
            tracing::warn!("these variables set nothing, and are ignored: {:?}", self.unused);
        }
        if self.is_only_controller {
            tracing::warn!(
                "process.roles is controller, but chiplog needs no separate controller; this process runs as one more broker"
            );
        } else if self.has_voters && !self.has("cluster") {
            tracing::warn!(
                "the settings name several controllers, but this broker runs alone; to make it a node of a cluster, set --cluster or CHIPLOG_CLUSTER"
            );
        }
    }
}

/// Makes a usage error that names the source of the invalid setting.
pub(super) fn invalid_in(origin: impl Display) -> impl FnOnce(chiplog::ConfigError) -> CliError {
    move |error| CliError::Usage(format!("{origin}: {error}"))
}
