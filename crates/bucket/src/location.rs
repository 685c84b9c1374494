//! Finding a store from its URL and from the provider's usual variables.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use chiplog_record::Escaped;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use url::Url;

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
type Store = Box<dyn ObjectStore>;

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
        let store = self.store(credentials, variables).map_err(|reason| {
            let reason = crate::objects::without_secrets(&reason.to_string(), &secrets);
            Error::Settings(format!("cannot use {self}: {}", Escaped(&reason)))
        })?;
        Ok(Objects::new(Arc::from(store), self.to_string(), secrets))
    }

    fn store(&self, credentials: Credentials, variables: &Variables) -> Result<Store, Reason> {
        let bucket = self.0.host_str().unwrap_or_default();
        let (store, needed) = match self.0.scheme() {
            "s3" => amazon(bucket, variables),
            "gs" => google(bucket, variables),
            "az" => azure(bucket, variables),
            _ => {
                // It is not created, because a missing directory may be a disk that is not mounted.
                let directory = self.0.to_file_path().or(Err("it is not a path"))?;
                let store = LocalFileSystem::new_with_prefix(directory)?;
                return Ok(Box::new(store.with_fsync(true).with_automatic_cleanup(true)));
            }
        };
        if let (Some(needed), Credentials::Keys) = (needed, credentials) {
            let advice =
                "to use the machine's own identity, set remote.storage.credentials=instance";
            return Err(format!("there are no keys: set {needed}; or {advice}").into());
        }
        Ok(Box::new(PrefixStore::new(store()?, Path::from_url_path(self.0.path())?)))
    }
}

type Reason = Box<dyn std::error::Error>;
/// What builds a client. It comes with the variables that are missing, if the client would ask the
/// machine's metadata service.
type Provider = (Box<dyn FnOnce() -> object_store::Result<Store>>, Option<&'static str>);

fn amazon(bucket: &str, variables: &Variables) -> Provider {
    use AmazonS3ConfigKey::{AccessKeyId, RoleArn, WebIdentityTokenFile};
    let builder =
        AmazonS3Builder::new().with_client_options(options(variables)).with_retry(retry());
    let builder = settings("AWS_", variables)
        .fold(builder, |builder, (key, value)| builder.with_config(key, value))
        .with_bucket_name(bucket);
    let has = |key| builder.get_config_value(&key).is_some();
    let has_keys = has(AccessKeyId) || (has(WebIdentityTokenFile) && has(RoleArn));
    let needed = (!has_keys).then_some("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    (Box::new(|| Ok(Box::new(builder.build()?))), needed)
}

fn google(bucket: &str, variables: &Variables) -> Provider {
    use GoogleConfigKey::{ApplicationCredentials, ServiceAccount, ServiceAccountKey};
    let builder = GoogleCloudStorageBuilder::new();
    let builder = builder.with_client_options(options(variables)).with_retry(retry());
    let builder = settings("GOOGLE_", variables)
        .fold(builder, |builder, (key, value)| builder.with_config(key, value))
        .with_bucket_name(bucket);
    let keys = [ApplicationCredentials, ServiceAccount, ServiceAccountKey];
    let has_keys = keys.iter().any(|key| builder.get_config_value(key).is_some());
    let needed = (!has_keys).then_some("GOOGLE_APPLICATION_CREDENTIALS");
    (Box::new(|| Ok(Box::new(builder.build()?))), needed)
}

fn azure(container: &str, variables: &Variables) -> Provider {
    use AzureConfigKey::{
        AccessKey, ClientSecret, CredentialType, FederatedTokenFile, SasKey, Token,
    };
    let builder = MicrosoftAzureBuilder::new();
    let builder = builder.with_client_options(options(variables)).with_retry(retry());
    let mut builder = settings("AZURE_", variables)
        .fold(builder, |builder, (key, value)| builder.with_config(key, value))
        .with_container_name(container);
    let kinds = [
        (Token, "bearer_token"),
        (AccessKey, "access_key"),
        (FederatedTokenFile, "workload_identity"),
        (ClientSecret, "client_secret"),
        (SasKey, "sas_token"),
    ];
    let kind = kinds.into_iter().find(|(key, _)| builder.get_config_value(key).is_some());
    if let Some((_, kind)) = kind {
        // Otherwise the client takes incomplete keys for none.
        builder = builder.with_config(CredentialType, kind);
    }
    let needed =
        kind.is_none().then_some("AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY");
    (Box::new(|| Ok(Box::new(builder.build()?))), needed)
}

/// The variables that begin with `prefix`, that are not empty, and that a provider knows.
fn settings<'a, K: FromStr>(
    prefix: &'a str,
    variables: &'a Variables,
) -> impl Iterator<Item = (K, &'a String)> {
    let own = variables.iter().filter(move |(name, v)| name.starts_with(prefix) && !v.is_empty());
    own.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)))
}

/// [`Objects`] has timeouts of its own, which grow with a request's size.
fn options(variables: &Variables) -> ClientOptions {
    let is_plain = |(name, value): (&String, &String)| {
        ["AWS_ENDPOINT", "AZURE_STORAGE_ENDPOINT", "GOOGLE_BASE_URL"]
            .iter()
            .any(|endpoint| name.starts_with(endpoint) && value.starts_with("http://"))
    };
    ClientOptions::new().with_timeout_disabled().with_allow_http(variables.iter().any(is_plain))
}

/// Callers try again too, so a request gives up early.
fn retry() -> RetryConfig {
    RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..Default::default() }
}
