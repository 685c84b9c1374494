//! One connection's quotas, and how long it is muted for going beyond them.
//!
//! As in Kafka, a request that goes beyond a quota is answered at once, with the time that the client
//! should wait. The connection handles no other request in that time.

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::QuotaKind;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::quotas::{ClientQuotas, SharedAllowance};

/// It has nothing while the cluster has no quotas.
#[derive(Default)]
pub(crate) struct QuotaAccount(Option<Box<OpenAccount>>);

struct OpenAccount {
    quotas: Arc<ClientQuotas>,
    /// What the `allowances` were chosen for.
    version: u64,
    client_id: String,
    /// For each of [`QuotaKind::ALL`].
    allowances: [Option<SharedAllowance>; QuotaKind::ALL.len()],
    muted_until: Mutex<Option<Instant>>,
    has_waited: bool,
    /// The time that earlier requests have taken. The next is charged for it, so that its response
    /// can name the wait.
    unpaid: Duration,
}

impl QuotaAccount {
    /// Call this before each request of a client that has logged in.
    pub fn begin_request<'a>(
        &mut self,
        quotas: &Arc<ClientQuotas>,
        principal: &str,
        client_id: impl FnOnce() -> &'a str,
    ) {
        let Some(version) = quotas.version() else { return self.0 = None };
        let client_id = client_id();
        let unpaid = self.0.as_mut().map_or(Duration::ZERO, |it| std::mem::take(&mut it.unpaid));
        if self.0.as_ref().is_none_or(|it| it.version != version || it.client_id != client_id) {
            let user = principal.strip_prefix("User:").unwrap_or(principal);
            self.0 = Some(Box::new(OpenAccount {
                quotas: quotas.clone(),
                version,
                client_id: client_id.into(),
                allowances: QuotaKind::ALL.map(|kind| quotas.of_client(kind, user, client_id)),
                muted_until: Mutex::default(),
                has_waited: false,
                unpaid: Duration::ZERO,
            }));
        }
        self.charge(QuotaKind::RequestTime, unpaid.as_secs_f64());
    }

    /// Whether any quota has changed since the last request began.
    pub fn is_outdated(&self) -> bool {
        self.0.as_ref().is_some_and(|account| account.quotas.version() != Some(account.version))
    }

    pub fn has(&self, kind: QuotaKind) -> bool {
        self.find(kind).is_some()
    }

    /// For time that the connection has taken on a network thread.
    pub fn add_time(&mut self, taken: Duration) {
        self.0.iter_mut().for_each(|account| account.unpaid += taken);
    }

    /// Mutes the connection if that overdraws the quota.
    pub fn charge(&self, kind: QuotaKind, amount: f64) {
        let Some((account, allowance)) = self.find(kind) else { return };
        let (now, mut allowance) = (Instant::now(), allowance.lock());
        let mut wait = allowance.spend(amount, now);
        // One pause of the machine must not count against a client for minutes.
        if kind == QuotaKind::RequestTime {
            wait = wait.min(account.quotas.window());
            allowance.limit_debt(2 * account.quotas.window());
        }
        if !wait.is_zero() {
            account.quotas.count(kind, wait);
            let mut until = account.muted_until.lock();
            *until = Some(now + wait).max(*until);
        }
    }

    /// Like [`charge`](Self::charge), but it mutes nothing. A negative `amount` is a refund.
    pub fn reserve(&self, kind: QuotaKind, amount: f64) {
        self.find(kind).map(|(_, allowance)| allowance.lock().spend(amount, Instant::now()));
    }

    pub fn is_overdrawn(&self, kind: QuotaKind) -> bool {
        self.find(kind).is_some_and(|(_, it)| !it.lock().spend(0.0, Instant::now()).is_zero())
    }

    /// Whether the next fetch gets no records. Otherwise a consumer could reconnect instead of waiting.
    pub fn must_wait_to_fetch(&self) -> bool {
        self.0.as_ref().is_some_and(|it| !it.has_waited) && self.is_overdrawn(QuotaKind::Fetch)
    }

    /// The most that one fetch should return, so that a consumer gets its quota in even steps.
    pub fn fetch_limit(&self) -> usize {
        self.find(QuotaKind::Fetch).map_or(usize::MAX, |(account, allowance)| {
            (allowance.lock().per_second() * account.quotas.window().as_secs_f64()) as usize
        })
    }

    /// For a response.
    pub fn throttle_time_ms(&self) -> i32 {
        let until = self.0.as_ref().and_then(|account| *account.muted_until.lock());
        let wait = until.map(|until| until.saturating_duration_since(Instant::now()));
        wait.map_or(0, |wait| wait.as_micros().div_ceil(1000).min(i32::MAX as u128) as i32)
    }

    /// When the next request may be handled, if the last one has overdrawn a quota.
    pub fn take_mute(&mut self) -> Option<Instant> {
        let account = self.0.as_mut()?;
        account.muted_until.get_mut().take().inspect(|_| account.has_waited = true)
    }

    fn find(&self, kind: QuotaKind) -> Option<(&OpenAccount, &SharedAllowance)> {
        let account = self.0.as_deref()?;
        Some((account, account.allowances[kind as usize].as_ref()?))
    }
}
