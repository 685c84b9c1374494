//! Doing one thing to many items on a few threads.

use std::thread;

use parking_lot::Mutex;

/// The results, in the order of the items. The caller's is one of the `threads`, and if another
/// cannot be started, the rest do its share.
pub(crate) fn map<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.iter().zip(&mut results));
    let serve = || {
        std::iter::from_fn(|| queue.lock().next())
            .for_each(|(item, result)| *result = Some(work(item)))
    };
    thread::scope(|scope| {
        (1..threads.min(items.len()))
            .for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, serve));
        serve();
    });
    results.into_iter().flatten().collect()
}
