//! A broker's settings, from its file, its variables and its flags.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use chiplog::{ConfigError, Effect, Settings};
use chiplog_broker::internal;

use super::console::ConsoleOptions;
use super::variables::{EnvVariables, IMAGE_ROOT};
use crate::cli::providers::{self, ConfigProviders};
use crate::cli::{CliError, Result, properties, remote, units};

const PREFIX: &str = "CHIPLOG_";
/// The `CHIPLOG_*` variables that stand for a flag and not for a setting, spelt as settings.
const FLAGS: [&str; 5] = ["data.dir", "listen", "advertise", "bucket", "rack"];
/// The setting that `--bucket` stands for.
pub const BUCKET: &str = "remote.storage.url";
/// If one of these is invalid, other settings would be blamed for it too.
const BASES: [&str; 4] = ["broker.id", "cluster", "cluster.secret", "node.id"];
const VOTERS: [&str; 2] = ["controller.quorum.voters", "controller.quorum.bootstrap.servers"];

/// The settings so far. A later source overrides an earlier one. What is wrong with one setting is
/// noted, and the others are still read.
#[derive(Default)]
pub(super) struct SettingLayers {
    pub settings: Settings,
    pub console: ConsoleOptions,
    /// Those that resolve references, and those that the sources have defined so far.
    providers: ConfigProviders,
    pub defined_providers: ConfigProviders,
    /// Where each setting that is not empty came from.
    origins: BTreeMap<String, String>,
    /// Those of the `--config` file, with their references resolved.
    pub file: BTreeMap<String, String>,
    problems: Vec<String>,
    /// Whether a setting is invalid that the checks of the others rest on.
    lacks_a_basis: bool,
    /// The warning for each setting that is not honoured as it was given.
    passed_over: BTreeMap<String, String>,
    /// The variables that set nothing.
    unused: BTreeSet<String>,
    /// Whether the settings were written for one of several Kafka nodes.
    has_voters: bool,
    is_only_controller: bool,
}

impl SettingLayers {
    pub fn new(is_temporary: bool, providers: ConfigProviders) -> Self {
        let mut layers = Self { providers, ..Self::default() };
        if is_temporary {
            layers.settings = Settings::temporary();
            layers.set("console", "off", "--temporary");
        }
        layers
    }

    pub fn has(&self, name: &str) -> bool {
        self.origins.contains_key(name)
    }

    /// Applies a variable that stands for the setting `name`, which may be unknown.
    pub fn add_variable(&mut self, variable: &str, name: &str, value: &str) {
        let is_vital = internal::is_vital_setting(name);
        let is_ours = ConsoleOptions::knows(name) || ConfigProviders::claims(name);
        if !is_ours && !internal::is_known_setting(name) {
            if !is_vital {
                return self.ignore_variable(variable);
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
                self.problems.push(format!(
                    "{variable} is empty, which would undo {name} from {origin}; remove one of them"
                ))
            }
            _ => self.set(name, "", variable),
        }
    }

    /// Records, for a warning, that a variable sets nothing.
    pub fn ignore_variable(&mut self, variable: &str) {
        self.unused.insert(variable.into());
    }

    /// Fails only if the file cannot be read.
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        for properties::Property { line, name, value } in
            properties::read(path).map_err(CliError::Usage)?
        {
            // The broker does not know the names of the console and of the providers.
            let is_ours = ConsoleOptions::claims(&name) || name.starts_with("config.");
            if !is_ours && internal::is_third_party_setting(&name) {
                let warning =
                    format!("{name:?} is a setting of neither chiplog nor Kafka, and is ignored");
                self.passed_over.insert(name, warning);
            } else {
                self.set(&name, &value, format!("{}, line {line}", path.display()));
                self.file.insert(name, self.providers.resolve(&value).unwrap_or(value));
            }
        }
        Ok(())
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
                "config" | "log.format" | "log.level" => {}
                name if remote::VARIABLES.contains(&name) || variable == IMAGE_ROOT => {}
                "data.dir" if value.is_empty() => self
                    .problems
                    .push(format!("{variable} is empty; give it a directory, or unset it")),
                "listen" | "advertise" if value.is_empty() => self.ignore_variable(variable),
                "data.dir" => _ = self.settings.data_dir(value),
                "listen" => self.change(variable, |settings| settings.listen(value)),
                "advertise" => self.change(variable, |settings| settings.advertise(value)),
                "rack" => self.add_variable(variable, "broker.rack", value),
                "bucket" => self.add_variable(variable, BUCKET, value),
                name => self.add_variable(variable, name, value),
            }
        }
        Ok(())
    }

    /// Applies a setting from `--set`.
    pub fn add_argument(&mut self, name: &str, value: &str) {
        if !chiplog_security::is_secret(name) {
            return self.set(name, value, "--set");
        }
        let variable = format!("{PREFIX}{}", name.to_uppercase().replace(['.', '-'], "_"));
        self.lacks_a_basis = true;
        self.problems.push(format!(
            "every user of this machine can see command-line arguments; put {name} in {variable}, or in the --config file"
        ));
    }

    /// For a flag, or for the variable that stands for one.
    pub fn change(
        &mut self,
        origin: &str,
        change: impl FnOnce(&mut Settings) -> std::result::Result<&mut Settings, ConfigError>,
    ) {
        let problem = change(&mut self.settings).err();
        self.problems.extend(problem.map(|problem| format!("{origin}: {problem}")));
    }

    /// `origin` names the setting's source in messages.
    pub fn set(&mut self, name: &str, value: &str, origin: impl Display) {
        match value.trim() {
            "" => self.origins.remove(name),
            _ => self.origins.insert(name.into(), origin.to_string()),
        };
        if let Err(problem) = self.apply(name, value) {
            self.lacks_a_basis |= name.contains("listener") || BASES.contains(&name);
            self.problems.push(format!("{origin}: {problem}"));
        }
    }

    fn apply(&mut self, name: &str, given: &str) -> std::result::Result<(), String> {
        if ConfigProviders::claims(name) {
            return self.defined_providers.set(name, given);
        }
        let value = &self.providers.resolve(given).map_err(|fault| format!("{name}: {fault}"))?;
        // Whoever has seen the file would know such a secret.
        if chiplog_security::is_secret(name) && value == given && providers::has_reference(given) {
            return Err(format!("{name} refers to a provider that config.providers does not list"));
        }
        let explain = |problem: ConfigError| providers::conceal(problem.to_string(), given, value);
        if ConsoleOptions::claims(name) {
            return self.console.set(name, value).map_err(explain);
        }
        let effect = self.settings.set(name, &units::plain_number(name, value));
        let warning = match effect.map_err(explain)? {
            Effect::Ignored => Some(format!("{name:?} has no effect in chiplog, and is ignored")),
            Effect::Narrowed(nearest) => Some(format!(
                "{name} is outside the range that chiplog supports, and counts as {nearest}"
            )),
            _ if value.contains("${") => Some(format!(
                "{name} has ${{...}}, which is plain text unless config.providers lists its provider"
            )),
            _ => None,
        };
        self.passed_over.remove(name);
        self.passed_over.extend(warning.map(|warning| (name.into(), warning)));
        if name == "process.roles" {
            self.is_only_controller = value.trim().eq_ignore_ascii_case("controller");
        }
        self.has_voters |= VOTERS.contains(&name) && chiplog_security::entries(value).count() > 1;
        Ok(())
    }

    /// Notes the failure of a step that reads a whole source.
    pub fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        let note = |error: CliError| {
            self.lacks_a_basis = true;
            self.problems.extend(error.into_messages());
        };
        outcome.map_err(note).ok()
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    /// All that would stop the start: what is wrong with each setting, and with them together.
    pub fn problems(&self) -> Vec<String> {
        let together = (!self.lacks_a_basis).then(|| internal::problems(&self.settings));
        let together = together.into_iter().flatten().map(|problem| problem.to_string());
        self.problems.iter().cloned().chain(together).collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut all = Vec::from_iter(self.passed_over.values().cloned());
        if !self.unused.is_empty() {
            all.push(format!("these variables set nothing, and are ignored: {:?}", self.unused));
        }
        if self.is_only_controller {
            all.push(
                "process.roles is controller, but chiplog needs no separate controller; this process runs as one more broker".into()
            );
        } else if self.has_voters && !self.has("cluster") {
            all.push(
                "the settings name several controllers, but this broker runs alone; to make it a node of a cluster, set --cluster or CHIPLOG_CLUSTER".into()
            );
        }
        all
    }
}
