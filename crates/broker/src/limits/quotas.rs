//! The client quotas of this node, and what clients have used of them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Release};
use std::time::Duration;

use arc_swap::ArcSwap;
use chiplog_cluster::{DynamicConfigs, QuotaKind};
use chiplog_log::internal::meters::Counter;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Allowance;
use crate::Settings;

/// Unused allowances are dropped when their number has doubled, but not below this.
const FEW: usize = 1024;

pub(super) type SharedAllowance = Arc<Mutex<Allowance>>;
/// Clients share an allowance if they have the same kind of quota, user or address, and client id.
/// A part that the quota's entity lacks is `None`.
type Sharers = (QuotaKind, Option<String>, Option<String>);

pub(crate) struct ClientQuotas {
    settings: Arc<Settings>,
    in_force: ArcSwap<DynamicConfigs>,
    /// Rises with each change to the quotas. It is odd while there are any.
    version: AtomicU64,
    /// With the number at which they are looked through next.
    allowances: Mutex<(HashMap<Sharers, SharedAllowance>, usize)>,
    /// The microseconds for which clients were held back, for each of [`QuotaKind::ALL`].
    throttled: [Counter; QuotaKind::ALL.len()],
}

/// What happens to a new connection, after it has waited.
pub(crate) enum Admission {
    Served(Duration),
    Closed(Duration),
}

impl ClientQuotas {
    pub fn new(settings: Arc<Settings>) -> Self {
        let (in_force, version, allowances, throttled) = Default::default();
        Self { settings, in_force, version, allowances, throttled }
    }

    /// Only one task may call this.
    pub fn follow(&self, dynamic: &Arc<DynamicConfigs>) {
        let before = self.in_force.swap(dynamic.clone());
        if !Arc::ptr_eq(&before, dynamic) && before.quotas != dynamic.quotas {
            let even = (self.version.load(Acquire) | 1) + 1;
            self.version.store(even + u64::from(!dynamic.quotas.is_empty()), Release);
        }
    }

    /// `None` while there are no quotas. This is all that a request then costs.
    pub(super) fn version(&self) -> Option<u64> {
        Some(self.version.load(Acquire)).filter(|version| version & 1 == 1)
    }

    /// The longest wait for request time or for a connection, and the most that one fetch takes.
    pub(super) fn window(&self) -> Duration {
        self.settings.limits.quota_windows.one()
    }

    pub(super) fn of_client(
        &self,
        kind: QuotaKind,
        user: &str,
        client_id: &str,
    ) -> Option<SharedAllowance> {
        let (entity, value) = self.in_force.load().quotas.of_client(kind, user, client_id)?;
        let sharers =
            (kind, entity.user.map(|_| user.into()), entity.client_id.map(|_| client_id.into()));
        let per_second = if kind == QuotaKind::RequestTime { value / 100.0 } else { value };
        Some(self.allowance(sharers, per_second))
    }

    pub fn admit(&self, from: IpAddr) -> Admission {
        let rate = self.version().and_then(|_| self.in_force.load().quotas.of_address(from));
        let Some(rate) = rate else { return Admission::Served(Duration::ZERO) };
        let sharers = (QuotaKind::Connections, Some(from.to_canonical().to_string()), None);
        let (shared, now) = (self.allowance(sharers, rate), Instant::now());
        let mut allowance = shared.lock();
        let wait = allowance.spend(1.0, now);
        self.count(QuotaKind::Connections, wait.min(self.window()));
        if wait <= self.window() {
            return Admission::Served(wait);
        }
        allowance.spend(-1.0, now);
        Admission::Closed(self.window())
    }

    pub(super) fn count(&self, kind: QuotaKind, wait: Duration) {
        self.throttled[kind as usize].add(wait.as_micros() as u64);
    }

    /// For how long each kind of quota has held clients back, in all.
    pub fn throttled(&self) -> [(&'static str, Duration); QuotaKind::ALL.len()] {
        let micros = |kind| self.throttled[kind as usize].get();
        QuotaKind::ALL.map(|kind| (kind.name(), Duration::from_micros(micros(kind))))
    }

    fn allowance(&self, sharers: Sharers, per_second: f64) -> SharedAllowance {
        let (limits, now) = (&self.settings.limits, Instant::now());
        let (all, next_look) = &mut *self.allowances.lock();
        if all.len() >= FEW.max(*next_look) {
            all.retain(|_, shared| Arc::strong_count(shared) > 1 || !shared.lock().is_full(now));
            *next_look = 2 * all.len();
        }
        let savings = match sharers.0 {
            QuotaKind::Mutations => limits.mutation_windows.all(),
            _ => limits.quota_windows.closed(),
        };
        let new = || Arc::new(Mutex::new(Allowance::new(per_second, savings, now)));
        let shared = all.entry(sharers).or_insert_with(new);
        shared.lock().set_rate(per_second, now);
        shared.clone()
    }
}
