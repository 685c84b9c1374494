//! Measuring the time that a future takes on its thread, without the time that it waits.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::{Duration, Instant};

/// Runs `work`, and returns that time. Unless it `is_on`, it reads no clock and returns zero.
pub(super) fn timed<E>(
    is_on: bool,
    mut work: Pin<&mut impl Future<Output = Result<(), E>>>,
) -> impl Future<Output = Result<Duration, E>> {
    let mut taken = Duration::ZERO;
    poll_fn(move |context| {
        let began = is_on.then(Instant::now);
        let polled = work.as_mut().poll(context);
        taken += began.map_or(Duration::ZERO, |began| began.elapsed());
        polled.map_ok(|()| taken)
    })
}
