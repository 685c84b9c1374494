//! The form of indexes, manifests and restore points: JSON, compressed with zstd.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Roughly how many times its stored size a value takes in memory.
pub(crate) const EXPANSION: u64 = 4;

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(value).expect("its maps have strings or numbers as keys");
    zstd::bulk::compress(&json, 1).expect("only a lack of memory makes this fail")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice(&zstd::decode_all(bytes).ok()?).ok()
}
