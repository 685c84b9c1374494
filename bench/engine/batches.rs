//! Checksums and codecs, on one batch of 16 KB.

use std::time::Duration;

use chiplog_record::{BatchBuilder, Codec, Rules, Timestamp, crc32c, validate};
use divan::counter::BytesCount;
use divan::{Bencher, black_box};

use crate::{BATCH, VALUE_BYTES, values};

const BYTES: usize = BATCH * VALUE_BYTES;

pub fn build(values: &[Vec<u8>], codec: Codec) -> Vec<u8> {
    let mut batch = BatchBuilder::default();
    values.iter().for_each(|value| batch.push(Timestamp(0), None, Some(value), []));
    batch.finish(codec).unwrap()
}

#[divan::bench(min_time = 1)]
fn crc(bencher: Bencher) {
    let bytes = values(BATCH).concat();
    bencher.counter(BytesCount::new(BYTES)).bench(|| crc32c(black_box(&bytes)));
}

/// What a producer does.
#[divan::bench(args = Codec::ALL, min_time = 1)]
fn encode(bencher: Bencher, codec: Codec) {
    let values = values(BATCH);
    bencher.counter(BytesCount::new(BYTES)).bench(|| build(&values, codec));
}

/// What a leader does: the CRC, decompression and every record.
#[divan::bench(args = Codec::ALL, min_time = 1)]
fn check(bencher: Bencher, codec: Codec) {
    let batch = build(&values(BATCH), codec);
    let rules = Rules {
        max_bytes: usize::MAX,
        max_expanded: usize::MAX,
        max_record_bytes: usize::MAX,
        compression: None,
        timestamp_type: Default::default(),
        max_before: Duration::MAX,
        max_after: Duration::MAX,
        keyed: false,
        validation: Default::default(),
    };
    bencher
        .counter(BytesCount::new(BYTES))
        .bench(|| validate(black_box(&batch), &rules, Timestamp(0)).unwrap());
}
