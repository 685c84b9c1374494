//! The clients of Amazon's, Google's and Azure's stores.

use std::str::FromStr;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientOptions, RetryConfig};
use url::Url;

use super::{Credentials, Reason, Store, Variables, crc_uploads};

/// The client of the bucket that `url` names.
pub(super) fn store(
    url: &Url,
    credentials: Credentials,
    variables: &Variables,
) -> Result<Store, Reason> {
    let provider = match url.scheme() {
        "s3" => amazon,
        "gs" => google,
        _ => azure,
    };
    let (build, needed) = provider(url.host_str().unwrap_or_default(), variables);
    if let (Some(needed), Credentials::Keys) = (needed, credentials) {
        let advice = "to use the machine's own identity, set remote.storage.credentials=instance";
        return Err(format!("there are no keys: set {needed}; or {advice}").into());
    }
    Ok(build()?)
}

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
    let build = || -> object_store::Result<Store> {
        Ok((Box::new(builder.clone().build()?), Some(crc_uploads::client(builder)?)))
    };
    (Box::new(build), needed)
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
    (Box::new(|| Ok((Box::new(builder.build()?), None))), needed)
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
    (Box::new(|| Ok((Box::new(builder.build()?), None))), needed)
}

/// The variables that begin with `prefix`, that are not empty, and that a provider knows.
fn settings<'a, K: FromStr>(
    prefix: &'a str,
    variables: &'a Variables,
) -> impl Iterator<Item = (K, &'a String)> {
    let own = variables.iter().filter(move |(name, v)| name.starts_with(prefix) && !v.is_empty());
    own.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)))
}

/// [`Objects`](crate::Objects) has timeouts of its own, which grow with a request's size.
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
