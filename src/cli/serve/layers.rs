//! A broker's settings, from its file, its variables and its flags.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use chiplog::{Effect, Settings};

use super::Args;
use super::console::Options;
use super::image::{self, Image};
use super::variables::Variables;
use crate::cli::{Failure, Result, properties, remote, units};

const PREFIX: &str = "CHIPLOG_";
/// What follows it in the variables that stand for flags which are no settings.
const FLAGS: [&str; 3] = ["data.dir", "listen", "advertise"];
const VOTERS: [&str; 2] = ["controller.quorum.voters", "controller.quorum.bootstrap.servers"];

impl Args {
    /// Applies the file, then Kafka's variables, then ours, then the flags.
    pub(super) fn settings(&self) -> Result<(Settings, Options)> {
        let mut layers = Layers::default();
        if self.temporary {
            layers.settings = Settings::temporary();
            layers.set("console", "off", "--temporary")?;
        }
        self.config.iter().try_for_each(|path| layers.add_file(path))?;
        let image = Image::add_to(&mut layers)?;
        layers.add_own_variables()?;
        layers.add_flags(self)?;
        image.finish(&mut layers, self.config.as_deref())?;
        layers.warn();
        Ok((layers.settings, layers.console))
    }
}

#[derive(Default)]
pub(super) struct Layers {
    pub settings: Settings,
    console: Options,
    /// Where each setting that is not empty came from.
    origins: BTreeMap<String, String>,
    ignored: BTreeSet<String>,
    /// The variables that set nothing.
    unused: BTreeSet<String>,
    /// Whether the settings were written for one of several Kafka nodes.
    has_voters: bool,
    is_only_controller: bool,
}

impl Layers {
    pub fn has(&self, name: &str) -> bool {
        self.origins.contains_key(name)
    }

    /// Takes a variable that stands for the setting `name`, which may be unknown.
    pub fn add_variable(&mut self, variable: &str, name: &str, value: &str) -> Result<()> {
        let is_vital = Settings::is_vital(name);
        if !Settings::knows(name) && !Options::knows(name) {
            if !is_vital {
                self.pass_over(variable);
                return Ok(());
            }
            let reason = "may be about security or retention, so correct it or unset it";
            return self.set(name, value, format!("{variable:?} {reason}"));
        }
        if !value.trim().is_empty() {
            return self.set(name, value, variable);
        }
        // A template leaves a variable empty where it lacks a value.
        let is_refused = match Options::claims(name) {
            true => Options::default().set(name, "").is_err(),
            false => Settings::default().set(name, "").is_err(),
        };
        match self.origins.get(name) {
            // Kafka's image, too, takes these for not set.
            _ if name == "listeners" || name == "advertised.listeners" => {}
            _ if is_refused && !is_vital => self.pass_over(variable),
            Some(origin) if !is_refused && name != "log.cleanup.policy" => {
                return Err(Failure::Usage(format!(
                    "{variable} is empty, which would undo {name} from {origin}; remove one of them"
                )));
            }
            _ => self.set(name, "", variable)?,
        }
        Ok(())
    }

    /// Notes that a variable sets nothing.
    pub fn pass_over(&mut self, variable: &str) {
        self.unused.insert(variable.into());
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        properties::read(path).map_err(Failure::Usage)?.iter().try_for_each(|property| {
            let origin = format!("{}, line {}", path.display(), property.line);
            self.set(&property.name, &property.value, origin)
        })
    }

    fn add_own_variables(&mut self) -> Result<()> {
        let variables = Variables::read(PREFIX)?;
        let mut own = Vec::from_iter(variables.iter().map(|(variable, value)| {
            (variable[PREFIX.len()..].to_lowercase().replace('_', "."), variable, value)
        }));
        // Those that stand for flags go last, as the flags do.
        own.sort_by_key(|(name, ..)| FLAGS.contains(&name.as_str()));
        for (name, variable, value) in own {
            match name.as_str() {
                "config" | "log.format" => {}
                name if remote::VARIABLES.contains(&name) || variable == image::ROOT => {}
                "data.dir" if value.is_empty() => {
                    return Err(Failure::Usage(format!("{variable} is empty; set it or unset it")));
                }
                "listen" | "advertise" if value.is_empty() => self.pass_over(variable),
                "data.dir" => _ = self.settings.data_dir(value),
                "listen" => _ = self.settings.listen(value).map_err(wrong(variable))?,
                "advertise" => _ = self.settings.advertise(value).map_err(wrong(variable))?,
                name => self.add_variable(variable, name, value)?,
            }
        }
        Ok(())
    }

    fn add_flags(&mut self, args: &Args) -> Result<()> {
        for (name, value) in args.settings.iter().map(|(name, value)| (name.trim(), value)) {
            if chiplog_security::is_secret(name) {
                let variable = format!("{PREFIX}{}", name.to_uppercase().replace(['.', '-'], "_"));
                return Err(Failure::Usage(format!(
                    "every user of this machine can see arguments; put {name} in {variable}, or in the file of --config"
                )));
            }
            self.set(name, value, "--set")?;
        }
        args.node_id.iter().try_for_each(|id| self.set("node.id", id, "--node-id"))?;
        args.cluster.iter().try_for_each(|nodes| self.set("cluster", nodes, "--cluster"))?;
        args.console.iter().try_for_each(|address| self.set("console", address, "--console"))?;
        if let Some(dir) = &args.data_dir {
            self.settings.data_dir(dir);
        }
        if let Some(address) = &args.listen {
            self.settings.listen(address).map_err(wrong("--listen"))?;
        }
        if let Some(address) = &args.advertise {
            self.settings.advertise(address).map_err(wrong("--advertise"))?;
        }
        for (name, partitions) in &args.topics {
            self.settings.topic(name, *partitions).map_err(wrong("--topic"))?;
        }
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: &str, origin: impl Display) -> Result<()> {
        match value.trim() {
            "" => self.origins.remove(name),
            _ => self.origins.insert(name.into(), origin.to_string()),
        };
        if Options::claims(name) {
            return self.console.set(name, value).map_err(wrong(origin));
        }
        let effect = self.settings.set(name, &units::plain_number(name, value));
        if effect.map_err(wrong(origin))? == Effect::Ignored {
            self.ignored.insert(name.into());
        }
        if name == "process.roles" {
            self.is_only_controller = value.trim().eq_ignore_ascii_case("controller");
        }
        self.has_voters |= VOTERS.contains(&name) && chiplog_security::entries(value).count() > 1;
        Ok(())
    }

    fn warn(&self) {
        for name in &self.ignored {
            tracing::warn!("{name:?} means nothing to chiplog, and is ignored");
        }
        if !self.unused.is_empty() {
            tracing::warn!("these variables set nothing, and are ignored: {:?}", self.unused);
        }
        if self.is_only_controller {
            tracing::warn!(
                "the settings are a controller's, and chiplog needs none; this is one more broker"
            );
        } else if self.has_voters && !self.has("cluster") {
            tracing::warn!(
                "the settings name several controllers, but this broker runs alone; --cluster or CHIPLOG_CLUSTER makes it a node"
            );
        }
    }
}

fn wrong(origin: impl Display) -> impl FnOnce(chiplog::ConfigError) -> Failure {
    move |error| Failure::Usage(format!("{origin}: {error}"))
}
