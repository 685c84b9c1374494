//! The environment variables that may be settings.

use std::collections::BTreeMap;

use crate::cli::{Failure, Result};

/// By name. One that is empty is there too.
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Those that begin with `prefix`.
    pub fn read(prefix: &str) -> Result<Self> {
        let mut found = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy().into_owned();
            if name.starts_with(prefix) && !is_about_a_service(&name, &value.to_string_lossy()) {
                let not_text = |_| Failure::Usage(format!("{name:?} is not UTF-8"));
                let value = value.into_string().map_err(not_text)?;
                found.insert(name, value);
            }
        }
        Ok(Self(found))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Removes one, and returns its value unless that is empty.
    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).filter(|value| !value.trim().is_empty())
    }

    /// Removes those whose names fit, and returns them.
    pub fn take_all(&mut self, fits: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        self.0.extract_if(.., |name, _| fits(name)).collect()
    }

    /// Gives `name` the text of the file that `{name}_FILE` names, if that is set.
    pub fn load(&mut self, name: &str) -> Result<()> {
        if let Some(path) = self.take(&format!("{name}_FILE")) {
            let text = std::fs::read_to_string(&path).map_err(|error| {
                Failure::Usage(format!("cannot read {path:?} ({name}_FILE): {error}"))
            })?;
            self.0.insert(name.into(), text.trim_start_matches('\u{feff}').trim().into());
        }
        Ok(())
    }
}

/// Kubernetes and Docker's links give a container the address of each service, in variables that
/// begin with the service's name. That may well be `kafka-ssl`.
fn is_about_a_service(name: &str, value: &str) -> bool {
    let words = Vec::from_iter(name.split('_'));
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    match words[..] {
        [.., "SERVICE", "HOST"] | [_, "ENV", ..] => true,
        [.., "PORT"] if value.contains("://") => true,
        _ if name.contains("_SERVICE_PORT") => is_port(value),
        _ => {
            words.windows(3).any(|w| matches!(w, ["PORT", n, "TCP" | "UDP" | "SCTP"] if is_port(n)))
        }
    }
}
