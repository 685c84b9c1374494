//! A broker's settings, from its file, its variables and its flags.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use chiplog::{Effect, Settings};

use super::console::Options;
use super::{Args, image};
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
        let variables = variables()?;
        for image::Translated { variable, name, value } in image::settings(&variables) {
            layers.set(&name, &value, variable)?;
        }
        layers.add_own_variables(&variables)?;
        layers.add_flags(self)?;
        layers.warn();
        Ok((layers.settings, layers.console))
    }
}

/// Those that may be settings. One that is empty is not set.
fn variables() -> Result<BTreeMap<String, String>> {
    let all =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let is_meant = |name: &str| name.starts_with(PREFIX) || name.starts_with(image::PREFIX);
    let meant = all.filter(|(name, value)| is_meant(name) && !value.is_empty());
    let as_text = |(name, value): (_, std::ffi::OsString)| match value.into_string() {
        Ok(value) => Ok((name, value)),
        Err(_) => Err(Failure::Usage(format!("{name} is not UTF-8"))),
    };
    meant.map(as_text).collect()
}

#[derive(Default)]
struct Layers {
    settings: Settings,
    console: Options,
    ignored: BTreeSet<String>,
    has_cluster: bool,
    /// Whether the settings were written for one of several Kafka nodes.
    has_voters: bool,
    is_only_controller: bool,
}

impl Layers {
    fn add_file(&mut self, path: &Path) -> Result<()> {
        properties::read(path).map_err(Failure::Usage)?.iter().try_for_each(|property| {
            let origin = format!("{}, line {}", path.display(), property.line);
            self.set(&property.name, &property.value, origin)
        })
    }

    fn add_own_variables(&mut self, variables: &BTreeMap<String, String>) -> Result<()> {
        let mut own = Vec::from_iter(variables.iter().filter_map(|(variable, value)| {
            Some((variable.strip_prefix(PREFIX)?.to_lowercase().replace('_', "."), variable, value))
        }));
        // Those that stand for flags go last, as the flags do.
        own.sort_by_key(|(name, ..)| FLAGS.contains(&name.as_str()));
        for (name, variable, value) in own {
            match name.as_str() {
                "config" | "log.format" => {}
                name if remote::VARIABLES.contains(&name) => {}
                "data.dir" => _ = self.settings.data_dir(value),
                "listen" => _ = self.settings.listen(value).map_err(wrong(variable))?,
                "advertise" => _ = self.settings.advertise(value).map_err(wrong(variable))?,
                name if Settings::knows(name) || Options::knows(name) => {
                    self.set(name, value, variable)?
                }
                // Kubernetes, for one, sets variables that begin with a service's name.
                _ => tracing::warn!("{variable:?} names no setting, and is ignored"),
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

    fn set(&mut self, name: &str, value: &str, origin: impl Display) -> Result<()> {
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
        self.has_cluster |= name == "cluster";
        self.has_voters |= VOTERS.contains(&name) && chiplog_security::entries(value).count() > 1;
        Ok(())
    }

    fn warn(&self) {
        for name in &self.ignored {
            tracing::warn!("{name:?} means nothing to chiplog, and is ignored");
        }
        if self.is_only_controller {
            tracing::warn!(
                "the settings are a controller's, and chiplog needs none; this is one more broker"
            );
        } else if self.has_voters && !self.has_cluster {
            tracing::warn!(
                "the settings name several controllers, but this broker runs alone; --cluster or CHIPLOG_CLUSTER makes it a node"
            );
        }
    }
}

fn wrong(origin: impl Display) -> impl FnOnce(chiplog::ConfigError) -> Failure {
    move |error| Failure::Usage(format!("{origin}: {error}"))
}
