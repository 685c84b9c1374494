//! The broker's users, keys and names, for the console's own door.

use std::net::IpAddr;

use chiplog_security::sasl::{Password, User};
use chiplog_security::tls::Acceptor;

use super::Observer;
use crate::disk::on_disk_thread;

/// Someone who has given the right password.
#[derive(Clone)]
pub struct Identity {
    pub user: String,
    /// What that was held against, unless the settings name the user.
    stored: Option<User>,
}

/// A listener's TLS.
pub struct Tls {
    pub acceptor: Acceptor,
    /// Whether a client's certificate says who it is.
    pub names_users: bool,
}

impl Observer {
    /// Whether any listener wants to know who its clients are.
    pub fn requires_login(&self) -> bool {
        self.listeners.iter().any(|listener| listener.knows_clients())
    }

    pub fn takes_passwords(&self) -> bool {
        self.listeners.iter().any(|listener| listener.logins.is_some())
    }

    /// Whether every listener that takes passwords wants a certificate too.
    pub fn wants_both_proofs(&self) -> bool {
        let mut with_sasl = self.listeners.iter().filter(|listener| listener.logins.is_some());
        self.takes_passwords()
            && with_sasl.all(|l| l.tls.as_ref().is_some_and(Acceptor::requires_certificates))
    }

    /// Whether other machines can reach a listener.
    pub fn is_off_loopback(&self) -> bool {
        self.listeners.iter().any(|listener| !listener.bind.is_loopback())
    }

    /// Whether the listeners keep logins from the network with TLS, or records if there are no logins.
    pub fn relies_on_tls(&self) -> bool {
        let all = self.listeners.iter().filter(|l| l.knows_clients() || !self.requires_login());
        all.clone().any(|listener| listener.tls.is_some())
            && all.clone().all(|listener| listener.tls.is_some() || listener.bind.is_loopback())
    }

    /// The hosts that listeners are bound to and that clients are told.
    pub fn hosts(&self) -> Vec<String> {
        let addresses = self.listeners.iter().flat_map(|l| l.advertise.iter().chain([&l.bind]));
        addresses.map(|address| address.host.clone()).collect()
    }

    /// That of the listener with this name, or else of the first that has TLS, or else what the
    /// settings give for all.
    pub fn tls(&self, name: Option<&str>) -> Result<Tls, String> {
        let node = self.node().map_err(|error| error.to_string())?;
        let mut secured = self.listeners.iter().filter(|listener| listener.tls.is_some());
        let listener = secured.find(|l| name.is_none_or(|name| l.name.eq_ignore_ascii_case(name)));
        if let (Some(name), None) = (name, listener) {
            return Err(format!("no listener with TLS is called {name:?}"));
        }
        let acceptor =
            node.settings.security.lenient_acceptor(listener.map_or("SSL", |l| &l.name))?;
        Ok(Tls { acceptor, names_users: listener.is_some_and(|l| l.logins.is_none()) })
    }

    /// Checks a password as a listener with SASL does.
    pub async fn log_in(&self, user: &str, password: &str, from: IpAddr) -> Option<Identity> {
        let node = self.node().ok().filter(|_| self.takes_passwords())?;
        let said = Password::parse(format!("\0{user}\0{password}").as_bytes()).ok()?;
        let mut named = self.listeners.iter().filter_map(|l| l.logins.as_ref()?.users.get(user));
        if named.any(|right| said.is(right)) {
            return Some(Identity { user: user.into(), stored: None });
        }
        let access = node.topics.load().metadata.access.clone();
        let (stored, turn) = (access.users.get(user).cloned(), node.turns.for_password().await);
        if on_disk_thread(move || said.check(&access)).await.is_ok() {
            return Some(Identity { user: user.into(), stored });
        }
        drop(turn);
        // A name that nobody has may be a password in the wrong field.
        let user = if stored.is_some() { user } else { "no user that is stored" };
        node.complaints.add(format_args!("{from} failed to log in to the console as {user}"));
        tokio::time::sleep(node.settings.security.refusal_delay).await;
        None
    }

    /// Whether the user still exists, with the same password.
    pub fn is_current(&self, Identity { user, stored }: &Identity) -> bool {
        let now = || self.node().ok()?.topics.load().metadata.access.users.get(user).cloned();
        stored.is_none() || *stored == now()
    }
}
