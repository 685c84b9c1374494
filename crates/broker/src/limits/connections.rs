//! Counting connections, in all and by address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::time::Instant;

use super::Allowance;
use crate::Settings;
use crate::settings::ClientLimits;

/// Descriptors that stay free for peers, and for the small files and directories that are open for a moment.
const SPARE_DESCRIPTORS: usize = 128;
/// What Kafka's admin tools need to take a limit away again.
const ADMIN_CONNECTIONS: usize = 3;

pub(crate) struct ConnectionLimiter {
    limits: ArcSwap<ClientLimits>,
    /// What the limit on open files leaves. A log that cannot open its directory to sync it must stop.
    descriptors: usize,
    open: Mutex<(usize, HashMap<IpAddr, usize>)>,
    creations: Mutex<Allowance>,
}

/// A connection counts until this is dropped.
pub(crate) struct AdmittedConnection(Arc<ConnectionLimiter>, IpAddr);

impl ConnectionLimiter {
    pub fn new(settings: &Settings) -> Arc<Self> {
        let all = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        let kept = settings.store.max_open_files + SPARE_DESCRIPTORS.min(all / 4);
        let limits = ArcSwap::from_pointee(settings.limits.clone());
        let descriptors = all.saturating_sub(kept).max(1);
        let rate = settings.limits.connection_rate.max(1).into();
        let creations =
            Allowance::new(rate, settings.limits.quota_windows.closed(), Instant::now());
        Arc::new(Self { limits, descriptors, open: Mutex::default(), creations: creations.into() })
    }

    /// Connections that are open stay so.
    pub fn set_limits(&self, limits: ClientLimits) {
        self.creations.lock().set_rate(limits.connection_rate.max(1).into(), Instant::now());
        self.limits.store(Arc::new(limits));
    }

    /// Counts a new connection, and returns how long no other may be accepted.
    pub fn count_creation(&self) -> Duration {
        self.creations.lock().spend(1.0, Instant::now())
    }

    /// Fails if the limits `wanted` would keep the `admin` who sets them from changing them again.
    /// They outlive a restart, so nothing else could.
    pub fn check_admits(&self, wanted: &ClientLimits, admin: IpAddr) -> Result<(), String> {
        let (admin, present, (all, by_address)) =
            (admin.to_canonical(), self.limits.load(), &*self.open.lock());
        let (own_setting, own_limit) = wanted.connections_from(admin);
        let own = by_address.get(&admin).copied().unwrap_or(0);
        for (name, most, before, open) in [
            ("max.connections", wanted.connections, present.connections, *all),
            (own_setting, own_limit, present.connections_from(admin).1, own),
        ] {
            let reason = if most < ADMIN_CONNECTIONS {
                format!("an admin tool needs {ADMIN_CONNECTIONS} to change it again")
            } else if most < before && most <= open {
                format!("{open} are open, so no admin tool could connect to change it again")
            } else {
                continue;
            };
            return Err(format!("{name} would allow {most} connections, but {reason}"));
        }
        Ok(())
    }

    /// Fails with the limit that has been reached.
    pub fn admit(self: &Arc<Self>, from: IpAddr) -> Result<AdmittedConnection, String> {
        let (from, limits, (all, by_address)) =
            (from.to_canonical(), self.limits.load(), &mut *self.open.lock());
        let own = by_address.get(&from).copied().unwrap_or(0);
        let (own_setting, own_limit) = limits.connections_from(from);
        let counts = [
            (own, own_limit, own_setting),
            (*all, limits.connections, "max.connections"),
            (*all, self.descriptors, "the limit on open files (ulimit -n)"),
        ];
        if let Some((_, most, name)) = counts.into_iter().find(|(count, most, _)| count >= most) {
            return Err(format!("{name} allows {most} connections"));
        }
        *all += 1;
        by_address.insert(from, own + 1);
        Ok(AdmittedConnection(self.clone(), from))
    }
}

impl Drop for AdmittedConnection {
    fn drop(&mut self) {
        let (all, by_address) = &mut *self.0.open.lock();
        *all -= 1;
        match by_address.get_mut(&self.1) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = by_address.remove(&self.1),
        }
    }
}
