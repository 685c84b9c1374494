//! Kafka's config providers, which put variables and the contents of files into settings.
//!
//! A value refers to one as `${NAME:KEY}` or `${NAME:PATH:KEY}`. As in Kafka, that is plain text
//! unless `config.providers` lists the name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use chiplog_security::entries;
use regex::Regex;

use super::properties;

const LIST: &str = "config.providers";
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{([^}:]*):(?:([^}:]*):)?([^}]*)\}").expect("the pattern is valid")
});

/// The settings that define the providers, by name.
#[derive(Clone, Default)]
pub struct ConfigProviders(BTreeMap<String, String>);

impl ConfigProviders {
    pub fn claims(name: &str) -> bool {
        name.strip_prefix(LIST).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Fails on a name that no provider reads, because that may be a misspelt restriction.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let ends = [".class", ".param.allowlist.pattern", ".param.allowed.paths"];
        if name != LIST && !ends.iter().any(|end| name.ends_with(end)) {
            return Err(format!(
                "there is no setting {name:?}; a provider's settings end in {}",
                ends.join(", ")
            ));
        }
        self.0.insert(name.into(), value.trim().into());
        Ok(())
    }

    /// `value` with each reference replaced. An error never shows what a provider has read.
    pub fn resolve(&self, value: &str) -> Result<String, String> {
        let Some(listed) = self.0.get(LIST) else { return Ok(value.into()) };
        let (mut resolved, mut rest) = (String::new(), 0);
        for found in REFERENCE.captures_iter(value) {
            let (whole, provider, key) = (found.get_match(), &found[1], &found[3]);
            if entries(listed).any(|name| name == provider) {
                let path = found.get(2).map_or("", |path| path.as_str());
                let text = self.look_up(provider, path, key);
                resolved += &value[rest..whole.start()];
                resolved +=
                    &text.map_err(|fault| format!("cannot resolve {}: {fault}", whole.as_str()))?;
                rest = whole.end();
            }
        }
        Ok(resolved + &value[rest..])
    }

    fn look_up(&self, provider: &str, path: &str, key: &str) -> Result<String, String> {
        let class = self.get(provider, "class").unwrap_or_default();
        match class.rsplit('.').next() {
            Some("EnvVarConfigProvider") if path.is_empty() => {
                let pattern = self.get(provider, "param.allowlist.pattern").unwrap_or(".*");
                let allowed = Regex::new(&format!("^(?:{pattern})$"));
                if !allowed.or(Err("allowlist.pattern is not a regular expression"))?.is_match(key)
                {
                    return Err("allowlist.pattern does not allow this variable".into());
                }
                std::env::var(key).or(Err("the variable is not set, or is not UTF-8".into()))
            }
            Some("EnvVarConfigProvider") => Err("a variable has no path".into()),
            Some("FileConfigProvider") => {
                let all = properties::read(&self.allowed(provider, Path::new(path))?)?;
                let found = all.into_iter().rfind(|property| property.name == key);
                found.map(|property| property.value).ok_or("the file has no such key".into())
            }
            Some("DirectoryConfigProvider") if !key.contains('/') => {
                let file = self.allowed(provider, &Path::new(path).join(key))?;
                std::fs::read_to_string(file).map_err(|error| error.to_string())
            }
            Some("DirectoryConfigProvider") => Err("the key must be the name of a file".into()),
            _ => Err(format!(
                "{LIST}.{provider}.class must be Kafka's EnvVarConfigProvider, FileConfigProvider or DirectoryConfigProvider"
            )),
        }
    }

    /// `path` without links, if the provider may read it.
    fn allowed(&self, provider: &str, path: &Path) -> Result<PathBuf, String> {
        let whole = path.canonicalize().map_err(|error| error.to_string())?;
        let is_above =
            |dir: &str| Path::new(dir).canonicalize().is_ok_and(|dir| whole.starts_with(dir));
        match self.get(provider, "param.allowed.paths") {
            Some(dirs) if !entries(dirs).any(is_above) => {
                Err("allowed.paths does not allow this file".into())
            }
            _ => Ok(whole),
        }
    }

    fn get(&self, provider: &str, setting: &str) -> Option<&str> {
        let value = self.0.get(&format!("{LIST}.{provider}.{setting}"));
        value.map(String::as_str).filter(|value| !value.is_empty())
    }
}

pub fn has_reference(value: &str) -> bool {
    REFERENCE.is_match(value)
}

/// If a `problem` quotes a value that was `resolved` by a provider, it quotes what was `given` instead.
pub fn conceal(problem: String, given: &str, resolved: &str) -> String {
    match problem.split_once(" cannot be \"").zip(problem.rsplit_once("\": it must be ")) {
        Some(((name, _), (_, expected))) if given != resolved => {
            format!("{name} cannot be what {given:?} stands for: it must be {expected}")
        }
        _ => problem,
    }
}

/// The settings of a file that defines its own providers, by name.
pub fn read_resolved(path: &Path) -> Result<BTreeMap<String, String>, String> {
    let (own, others): (Vec<_>, Vec<_>) =
        properties::read(path)?.into_iter().partition(|p| ConfigProviders::claims(&p.name));
    let at = |line| move |fault| format!("{}, line {line}: {fault}", path.display());
    let mut providers = ConfigProviders::default();
    own.iter().try_for_each(|p| providers.set(&p.name, &p.value).map_err(at(p.line)))?;
    let resolved =
        others.into_iter().map(|p| Ok((p.name, providers.resolve(&p.value).map_err(at(p.line))?)));
    resolved.collect()
}
