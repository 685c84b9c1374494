//! The engine alone, with the `commitlog` crate beside it where that does the same job.
//!
//! Neither syncs, and all that is read is in the page cache. Bytes count the records' values.

mod batches;
mod logs;

const VALUE_BYTES: usize = 100;
/// The records in a batch of 16 KB.
const BATCH: usize = 160;

fn main() {
    divan::main();
}

/// Seeded lines of words and numbers, which compress to about half.
fn values(count: usize) -> Vec<Vec<u8>> {
    const WORDS: [&str; 6] = ["order", "shipped", "customer", "warehouse", "invoice", "returned"];
    let mut random = fastrand::Rng::with_seed(1);
    let mut field = || format!("{}={} ", WORDS[random.usize(..WORDS.len())], random.u16(..));
    let mut value = || {
        std::iter::repeat_with(&mut field).flat_map(String::into_bytes).take(VALUE_BYTES).collect()
    };
    (0..count).map(|_| value()).collect()
}
