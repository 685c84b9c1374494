//! A fuzz target for each of chiplog's parsers. `README.md` says what each demands.

mod batches;
mod files;
mod fixtures;
mod network;
mod records;

/// One parser.
pub struct Target {
    /// What `fuzz/run` calls it.
    pub name: &'static str,
    /// Good inputs to begin with.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics on a finding. Returns whether the input was taken for a good one.
    pub run: fn(&[u8]) -> bool,
}

macro_rules! targets {
    ($($module:ident::$name:ident from $seeds:ident,)*) => {
        /// All of them.
        pub const TARGETS: &[Target] = &[$(Target { name: stringify!($name), seeds: $module::$seeds, run: $module::$name },)*];

        #[cfg(test)]
        mod tests {
            $(#[test]
            fn $name() {
                super::survives_mutations(super::$module::$seeds(), super::$module::$name);
            })*
        }
    };
}

targets! {
    network::frames from frame_seeds,
    batches::batches from batch_seeds,
    batches::legacy from legacy_seeds,
    batches::snappy from snappy_seeds,
    files::indexes from index_seeds,
    files::snapshots from snapshot_seeds,
    files::checkpoints from checkpoint_seeds,
    files::journal from journal_seeds,
    records::internal from internal_seeds,
    records::kraft from kraft_seeds,
    network::logins from login_seeds,
    network::peers from peer_seeds,
}

/// Makes one input of several pieces, each after its 16-bit length.
fn joined(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let piece = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    pieces.into_iter().flat_map(|bytes| piece(bytes.as_ref())).collect()
}

fn pieces(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?);
        rest.split_off(..rest.len().min(length.into()))
    })
}

#[cfg(test)]
fn survives_mutations(seeds: Vec<Vec<u8>>, run: fn(&[u8]) -> bool) {
    const ROUNDS: u64 = 300;
    assert!(seeds.iter().any(|seed| run(seed)), "no seed gets past the parser");
    let refused = (0..ROUNDS).filter(|&seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = rng.choice(&seeds).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            let (at, byte) =
                (rng.usize(..=bytes.len()), [0, 1, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..6)]);
            match rng.u8(..8) {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, byte),
                kind => bytes
                    .iter_mut()
                    .skip(at)
                    .take(if kind == 2 { 8 } else { 1 })
                    .for_each(|old| *old = byte),
            }
        }
        !std::panic::catch_unwind(|| run(&bytes)).unwrap_or_else(|_| panic!("seed {seed}"))
    });
    assert!(refused.count() > 0, "no mutation was noticed");
}
