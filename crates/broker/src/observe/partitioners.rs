//! Where the usual clients put a key.

/// The partitions, among `count`, that the defaults of Java's client, of librdkafka and of Sarama choose.
pub(super) fn likely_partitions(key: &[u8], count: usize) -> Vec<usize> {
    let java = murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff;
    let fnv1a = key
        .iter()
        .fold(0x811c_9dc5, |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let hashes = [java, crc32fast::hash(key), fnv1a.cast_signed().unsigned_abs()];
    let partitions = indexmap::IndexSet::<_>::from_iter(hashes.map(|hash| hash as usize % count));
    partitions.into_iter().collect()
}
