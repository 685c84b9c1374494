//! Finding a store from its URL and from the provider's usual variables.

#[cfg(feature = "providers")]
mod crc_uploads;
#[cfg_attr(not(feature = "providers"), path = "no_providers.rs")]
mod providers;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use chiplog_record::Escaped;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use url::Url;

use crate::objects::Shortcut;
use crate::{Error, Objects, Result};

/// A variable whose name has one of these words is kept out of messages.
const SECRET_WORDS: [&str; 4] = ["KEY", "SECRET", "TOKEN", "SAS"];

/// A bucket and a prefix in it, or a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location(Url);

/// Where a store's credentials may come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Credentials {
    /// Only from the provider's variables.
    #[default]
    Keys,
    /// Also from the machine's metadata service.
    Instance,
}

/// The process's environment.
type Variables = BTreeMap<String, String>;
type Store = (Box<dyn ObjectStore>, Option<Shortcut>);

impl FromStr for Location {
    type Err = Error;

    /// A URL that is refused is not shown, because it may contain a key.
    fn from_str(text: &str) -> Result<Self> {
        let refuse = |reason: &str| Err(Error::Settings(format!("the bucket's URL {reason}")));
        let forms = "must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///DIRECTORY";
        let Ok(url) = Url::parse(text.trim()) else { return refuse(forms) };
        let has_extras = !url.username().is_empty()
            || url.password().is_some()
            || url.port().is_some()
            || url.query().or(url.fragment()).is_some();
        match url.scheme() {
            _ if has_extras => refuse(
                "must have no user, port or query; give the keys and the endpoint in the provider's variables",
            ),
            "s3" | "gs" | "az" if Path::from_url_path(url.path()).is_err() => {
                refuse("has a prefix with an empty part or a control character")
            }
            "s3" | "gs" | "az" if url.has_host() => Ok(Self(url)),
            "file" if text.trim().starts_with("file:///") => Ok(Self(url)),
            _ => refuse(forms),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

impl Location {
    /// Makes a client for the store. This sends no request.
    pub fn open(&self, credentials: Credentials, variables: &Variables) -> Result<Objects> {
        let is_secret = |name: &str| {
            ["AWS_", "GOOGLE_", "AZURE_"].iter().any(|prefix| name.starts_with(prefix))
                && SECRET_WORDS.iter().any(|word| name.contains(word))
        };
        let secrets = variables.iter().filter(|(name, _)| is_secret(name));
        // An endpoint or a proxy may have a password in its URL.
        let passwords =
            variables.values().filter_map(|v| Some(Url::parse(v).ok()?.password()?.into()));
        let secrets = Vec::from_iter(secrets.map(|(_, value)| value.clone()).chain(passwords));
        let (store, shortcut) = self.store(credentials, variables).map_err(|reason| {
            let reason = crate::objects::without_secrets(&reason.to_string(), &secrets);
            Error::Settings(format!("cannot use {self}: {}", Escaped(&reason)))
        })?;
        Ok(Objects::new(Arc::from(store), self.to_string(), secrets).with_shortcut(shortcut))
    }

    fn store(&self, credentials: Credentials, variables: &Variables) -> Result<Store, Reason> {
        if self.0.scheme() != "file" {
            let (store, shortcut) = providers::store(&self.0, credentials, variables)?;
            let prefix = Path::from_url_path(self.0.path())?;
            let prefixed = |store| Box::new(PrefixStore::new(store, prefix.clone()));
            let shortcut = shortcut.map(|way| Shortcut { store: prefixed(way.store), ..way });
            return Ok((prefixed(store), shortcut));
        }
        // It is not created, because a missing directory may be a disk that is not mounted.
        let directory = self.0.to_file_path().or(Err("it is not a path"))?;
        if !directory.exists() {
            return Err("the directory does not exist; mount it, or create it".into());
        }
        let store = LocalFileSystem::new_with_prefix(directory)?;
        Ok((Box::new(store.with_fsync(true).with_automatic_cleanup(true)), None))
    }
}

type Reason = Box<dyn std::error::Error>;
