//! A rate that can be saved up for a while, and overdrawn. It has no clock.

use std::time::Duration;

use tokio::time::Instant;

/// A longer wait would not fit in a response.
const LONGEST_WAIT: Duration = Duration::from_millis(i32::MAX as u64);

/// A token bucket. Whoever overdraws it waits until the debt is paid.
#[derive(Debug)]
pub(crate) struct Allowance {
    per_second: f64,
    /// What is earned in this time can be saved up.
    savings: Duration,
    balance: f64,
    as_of: Instant,
}

impl Allowance {
    /// It begins with full savings.
    pub fn new(per_second: f64, savings: Duration, now: Instant) -> Self {
        Self { per_second, savings, balance: per_second * savings.as_secs_f64(), as_of: now }
    }

    pub fn per_second(&self) -> f64 {
        self.per_second
    }

    /// A debt stays, and is paid at the new rate.
    pub fn set_rate(&mut self, per_second: f64, now: Instant) {
        self.spend(0.0, now);
        self.per_second = per_second;
    }

    /// Returns how long it then takes to pay the debt. A negative `amount` is a refund.
    pub fn spend(&mut self, amount: f64, now: Instant) -> Duration {
        let earned = self.per_second * now.saturating_duration_since(self.as_of).as_secs_f64();
        self.balance = ((self.balance + earned).min(self.most()) - amount).min(self.most());
        self.as_of = self.as_of.max(now);
        if self.balance >= 0.0 {
            return Duration::ZERO;
        }
        let wait = Duration::try_from_secs_f64(-self.balance / self.per_second);
        wait.map_or(LONGEST_WAIT, |wait| wait.min(LONGEST_WAIT))
    }

    /// Forgives the debt that takes longer than `wait` to pay.
    pub fn limit_debt(&mut self, wait: Duration) {
        self.balance = self.balance.max(-self.per_second * wait.as_secs_f64());
    }

    /// Whether a new one would be the same.
    pub fn is_full(&mut self, now: Instant) -> bool {
        self.spend(0.0, now);
        self.balance >= self.most()
    }

    fn most(&self) -> f64 {
        self.per_second * self.savings.as_secs_f64()
    }
}

#[test]
fn clients_that_wait_as_they_are_told_get_the_rate_and_the_savings_and_share_them() {
    let start = Instant::now();
    let mut allowance = Allowance::new(1000.0, Duration::from_secs(10), start);
    let (mut rng, mut clients) = (fastrand::Rng::with_seed(1), [(start, 0.0); 3]);
    let end = start + Duration::from_secs(1000);
    while let Some((due, spent)) = clients.iter_mut().filter(|c| c.0 < end).min_by_key(|c| c.0) {
        let amount = f64::from(rng.u16(1..500));
        *spent += amount;
        *due += allowance.spend(amount, *due).max(Duration::from_millis(1));
    }
    let all: f64 = clients.iter().map(|(_, spent)| spent).sum();
    assert!((1_009_000.0..1_012_000.0).contains(&all), "{all}");
    assert!(clients.iter().all(|(_, spent)| *spent > 0.3 * all), "{clients:?}");
    assert!(!allowance.is_full(end) && allowance.is_full(end + Duration::from_secs(12)));
}

#[test]
fn a_rate_of_zero_never_pays_a_debt_until_it_is_raised() {
    let now = Instant::now();
    let mut allowance = Allowance::new(0.0, Duration::from_secs(1), now);
    assert_eq!(allowance.spend(10.0, now), LONGEST_WAIT);
    allowance.set_rate(5.0, now);
    assert_eq!(allowance.spend(0.0, now), Duration::from_secs(2));
}
