//! The broker's users and TLS keys, for logins to the console.

use std::net::IpAddr;
use std::sync::Arc;

use chiplog_security::sasl::{Password, User};
use chiplog_security::tls::Acceptor;

use crate::Settings;
use crate::auth::Authenticator;
use crate::limits::ClientWarnings;
use crate::settings::Listener;

/// Someone who has given the right password.
#[derive(Clone)]
pub struct VerifiedUser {
    pub user: String,
    /// The credentials that the password was checked against, unless the settings name the user.
    stored: Option<User>,
}

impl VerifiedUser {
    pub(super) fn is_stored(&self) -> bool {
        self.stored.is_some()
    }
}

/// A listener's TLS.
pub struct Tls {
    pub acceptor: Acceptor,
    /// Whether a client's certificate says who it is.
    pub names_users: bool,
}

pub(crate) struct ConsoleLogins {
    settings: Arc<Settings>,
    authenticator: Arc<Authenticator>,
    warnings: Arc<ClientWarnings>,
}

impl ConsoleLogins {
    pub fn new(
        settings: Arc<Settings>,
        authenticator: Arc<Authenticator>,
        warnings: Arc<ClientWarnings>,
    ) -> Self {
        Self { settings, authenticator, warnings }
    }

    pub(super) fn tls(
        &self,
        listeners: &[Arc<Listener>],
        name: Option<&str>,
    ) -> Result<Tls, String> {
        let mut secured = listeners.iter().filter(|listener| listener.tls.is_some());
        let listener = secured.find(|l| name.is_none_or(|name| l.name.eq_ignore_ascii_case(name)));
        if let (Some(name), None) = (name, listener) {
            return Err(format!("no listener with TLS is called {name:?}"));
        }
        let acceptor =
            self.settings.security.lenient_acceptor(listener.map_or("SSL", |l| &l.name))?;
        Ok(Tls { acceptor, names_users: listener.is_some_and(|l| l.logins.is_none()) })
    }

    pub(super) async fn log_in(
        &self,
        listeners: &[Arc<Listener>],
        user: &str,
        password: &str,
        from: IpAddr,
    ) -> Option<VerifiedUser> {
        let given = Password::parse(format!("\0{user}\0{password}").as_bytes()).ok()?;
        let mut named = listeners.iter().filter_map(|l| l.logins.as_ref()?.users.get(user));
        if named.any(|right| given.is(right)) {
            return Some(VerifiedUser { user: user.into(), stored: None });
        }
        let access = self.authenticator.stored();
        let stored = access.users.get(user).cloned();
        if self.authenticator.check(given, access).await.is_ok() {
            return Some(VerifiedUser { user: user.into(), stored });
        }

        // An unknown name is not logged, because it may be a password in the wrong field.
        let user = if stored.is_some() { user } else { "an unknown user" };
        self.warnings.warn(format_args!("{from} failed to log in to the console as {user}"));
        tokio::time::sleep(self.settings.security.refusal_delay).await;
        None
    }

    pub(super) fn is_current(&self, VerifiedUser { user, stored }: &VerifiedUser) -> bool {
        stored.is_none() || stored.as_ref() == self.authenticator.stored().users.get(user)
    }
}
