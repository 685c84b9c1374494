//! An identity provider's address, or a file that stands for it.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use chiplog_security::Lookup;
use chiplog_security::tls::Connector;
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, StatusCode};
use url::{Host, Url};

/// A login may wait for a request, and is allowed ten seconds in all.
const TIMEOUT: Duration = Duration::from_secs(5);
/// No set of keys and no token is larger.
const MOST_BYTES: usize = 1 << 20;

pub(crate) enum Endpoint {
    File(PathBuf),
    Http(Client, Url),
}

impl Endpoint {
    /// From the `value` of a `setting`. `tls` has the settings for `https`. Fails with what is wrong.
    pub fn new(setting: &str, value: &str, tls: Lookup<'_>) -> Result<Self, String> {
        let malformed =
            || format!("{setting} must be a URL that begins with https://, http:// or file://");
        let url = Url::parse(value).map_err(|_| malformed())?;
        let is_loopback = match url.host() {
            _ if url.scheme() == "file" => {
                return url.to_file_path().map(Self::File).or(Err(malformed()));
            }
            _ if !["http", "https"].contains(&url.scheme()) => return Err(malformed()),
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        if url.scheme() == "http" && !is_loopback {
            tracing::warn!(
                "{setting} does not use https, so anybody on the network can pose as the identity provider"
            );
        }
        let client = Client::builder()
            .tls_backend_preconfigured(Connector::new(tls)?.config())
            .redirect(Policy::none())
            .no_proxy()
            .timeout(TIMEOUT);
        Ok(Self::Http(client.build().map_err(describe)?, url))
    }
}

/// Returns the status and the body of the response.
pub(crate) async fn send(request: RequestBuilder) -> Result<(StatusCode, Vec<u8>), String> {
    let (mut response, mut body) = (request.send().await.map_err(describe)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend(chunk);
        if body.len() > MOST_BYTES {
            return Err(format!("the response has more than {MOST_BYTES} bytes"));
        }
    }
    Ok((response.status(), body))
}

/// With all of its causes, and without the URL, which may have a password.
fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}
