//! Batches, legacy message sets and snappy's framing.

use std::time::Duration;

use chiplog_record::*;

use crate::fixtures;

const RULES: Rules = Rules {
    max_bytes: 1 << 20,
    max_expanded: 1 << 20,
    max_record_bytes: usize::MAX,
    compression: None,
    timestamp_type: TimestampType::CreateTime,
    max_before: Duration::MAX,
    max_after: Duration::MAX,
    keyed: false,
    validation: Validation::Full,
};

fn built(codec: Codec) -> Vec<u8> {
    let mut batch = BatchBuilder::default();
    batch.push(Timestamp(5), Some(b"key"), Some(&[7; 100]), [(&b"name"[..], Some(&b"value"[..]))]);
    batch.push(Timestamp(9), None, None, []);
    batch.finish(codec).unwrap()
}

fn read(batch: Batch<'_>) -> Result<usize, Error> {
    let _ = (batch.verify(), batch.marker());
    batch
        .records(&mut Vec::new())?
        .try_fold(0, |count, record| record.map(|record| record.headers.count()).map(|_| count + 1))
}

pub fn batch_seeds() -> Vec<Vec<u8>> {
    Codec::ALL.iter().copied().map(built).collect()
}

pub fn batches(bytes: &[u8]) -> bool {
    let mut bytes = bytes.to_vec();
    if bytes.len() >= HEADER_BYTES {
        let (length, crc) = (bytes.len() as u32 - 12, crc32c(&bytes[21..]));
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    }
    let _ = (claims(&bytes), Batch::parse(&bytes).and_then(read));
    [None, Some(Codec::None.into()), Some(Codec::Lz4.into())].into_iter().all(|compression| {
        let taken = validate(&bytes, &Rules { compression, ..RULES }, Timestamp(0));
        let Ok(stored) = taken.map(|accepted| accepted.parts().concat()) else { return false };
        let batch = Batch::parse(&stored).unwrap();
        assert_eq!((batch.verify(), read(batch)), (Ok(()), Ok(batch.header.count as usize)));
        true
    })
}

pub fn legacy_seeds() -> Vec<Vec<u8>> {
    let segments = [
        fixtures::segments("zookeeper-legacy", "v0"),
        fixtures::segments("zookeeper-legacy", "v1-0"),
    ]
    .concat();
    let entries = segments.iter().flat_map(|segment| Batches(segment).map(Result::unwrap));
    entries.map(|entry| entry.bytes().into()).collect()
}

pub fn legacy(bytes: &[u8]) -> bool {
    Batches(bytes).all(|entry| entry.and_then(read).is_ok())
}

pub fn snappy_seeds() -> Vec<Vec<u8>> {
    /// The frame's header, and the length of its only block.
    const FRAMING: usize = 20;
    let framed = built(Codec::Snappy).split_off(HEADER_BYTES);
    vec![framed[FRAMING..].into(), framed]
}

pub fn snappy(payload: &[u8]) -> bool {
    batches(&[&built(Codec::Snappy)[..HEADER_BYTES], payload].concat())
}
