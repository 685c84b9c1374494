//! Stands in for the providers' clients in a build that has none.

use url::Url;

use super::{Credentials, Reason, Store, Variables};

pub(super) fn store(_: &Url, _: Credentials, _: &Variables) -> Result<Store, Reason> {
    Err("this build lacks the cargo feature `cloud`, and takes only file:// URLs".into())
}
