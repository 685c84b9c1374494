//! A broker's settings, from its file, its variables and its flags.

use std::collections::BTreeSet;
use std::fmt::Display;

use chiplog::{Effect, Settings};
use chiplog_console::Options;

use super::Args;
use crate::cli::{Failure, Result, properties, remote, units};

const PREFIX: &str = "CHIPLOG_";

impl Args {
    /// Applies the file, then the variables, then the flags.
    pub(super) fn settings(&self) -> Result<(Settings, Options)> {
        let mut layers = Layers::default();
        if let Some(path) = &self.config {
            for property in properties::read(path).map_err(Failure::Usage)? {
                layers.set(
                    &property.name,
                    &property.value,
                    format!("{}, line {}", path.display(), property.line),
                )?;
            }
        }
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let mut variables: Vec<_> = variables
            .filter(|(name, value)| name.starts_with(PREFIX) && !value.is_empty())
            .collect();
        // Those that stand for flags go last, as the flags do.
        variables.sort_by_key(|(name, _)| {
            (["DATA_DIR", "LISTEN", "ADVERTISE"].contains(&&name[PREFIX.len()..]), name.clone())
        });
        for (variable, value) in variables {
            let (name, text) = (
                variable[PREFIX.len()..].to_lowercase().replace('_', "."),
                value.to_string_lossy(),
            );
            match name.as_str() {
                "config" | "log.format" => {}
                name if remote::VARIABLES.contains(&name) => {}
                "data.dir" => _ = layers.settings.data_dir(&value),
                "listen" => _ = layers.settings.listen(&text).map_err(wrong(&variable))?,
                "advertise" => _ = layers.settings.advertise(&text).map_err(wrong(&variable))?,
                name if Settings::knows(name) || Options::knows(name) => {
                    layers.set(name, &text, &variable)?
                }
                // Kubernetes, for one, sets variables that begin with a service's name.
                _ => tracing::warn!("{variable:?} names no setting, and is ignored"),
            }
        }
        for (name, value) in self.settings.iter().map(|(name, value)| (name.trim(), value)) {
            if chiplog_security::is_secret(name) {
                let variable = format!("{PREFIX}{}", name.to_uppercase().replace(['.', '-'], "_"));
                return Err(Failure::Usage(format!(
                    "every user of this machine can see arguments; put {name} in {variable}, or in the file of --config"
                )));
            }
            layers.set(name, value, "--set")?;
        }

        self.node_id.iter().try_for_each(|id| layers.set("node.id", id, "--node-id"))?;
        self.cluster.iter().try_for_each(|nodes| layers.set("cluster", nodes, "--cluster"))?;
        self.console.iter().try_for_each(|address| layers.set("console", address, "--console"))?;

        let Layers { mut settings, console, ignored } = layers;
        self.data_dir.iter().for_each(|dir| _ = settings.data_dir(dir));
        self.listen.iter().try_for_each(|address| {
            settings.listen(address).map(drop).map_err(wrong("--listen"))
        })?;
        self.advertise.iter().try_for_each(|address| {
            settings.advertise(address).map(drop).map_err(wrong("--advertise"))
        })?;
        for name in ignored {
            tracing::warn!("{name:?} means nothing to chiplog, and is ignored");
        }
        Ok((settings, console))
    }
}

#[derive(Default)]
struct Layers {
    settings: Settings,
    console: Options,
    ignored: BTreeSet<String>,
}

impl Layers {
    fn set(&mut self, name: &str, value: &str, origin: impl Display) -> Result<()> {
        if Options::claims(name) {
            self.console.set(name, value).map_err(wrong(origin))?;
        } else if self
            .settings
            .set(name, &units::plain_number(name, value))
            .map_err(wrong(origin))?
            == Effect::Ignored
        {
            self.ignored.insert(name.into());
        }
        Ok(())
    }
}

fn wrong(origin: impl Display) -> impl FnOnce(chiplog::ConfigError) -> Failure {
    move |error| Failure::Usage(format!("{origin}: {error}"))
}
