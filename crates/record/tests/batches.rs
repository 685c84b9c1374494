//! Batches through building, validation and reading, whole and damaged.

use std::io::Write;
use std::time::Duration;

use chiplog_record::*;

const NOW: Timestamp = Timestamp(1_000_000);
const RULES: Rules = Rules {
    max_bytes: 8 << 20,
    max_expanded: usize::MAX,
    max_record_bytes: usize::MAX,
    compression: None,
    timestamp_type: TimestampType::CreateTime,
    max_before: Duration::MAX,
    max_after: Duration::from_secs(1),
    keyed: false,
    validation: Validation::Full,
};

type Nullable = Option<Vec<u8>>;
type Plain = (i64, Nullable, Nullable, Vec<(Vec<u8>, Nullable)>);

fn random_records(rng: &mut fastrand::Rng, largest: usize) -> Vec<Plain> {
    let bytes = |rng: &mut fastrand::Rng, most: usize| {
        let length = if rng.bool() { rng.usize(..3) } else { rng.usize(..most) };
        (rng.u8(..5) > 0).then(|| (0..length).map(|_| rng.u8(b'a'..b'e')).collect::<Vec<_>>())
    };
    let record = |rng: &mut fastrand::Rng| {
        let headers = (0..rng.u8(..3)).map(|_| (b"h".to_vec(), bytes(rng, 9))).collect();
        (rng.i64(0..NOW.0), bytes(rng, 20), bytes(rng, largest), headers)
    };
    (0..rng.usize(1..12)).map(|_| record(rng)).collect()
}

fn build(records: &[Plain], codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    for (time, key, value, headers) in records {
        let headers = headers.iter().map(|(name, value)| (name.as_slice(), value.as_deref()));
        builder.push(Timestamp(*time), key.as_deref(), value.as_deref(), headers);
    }
    builder.finish(codec).unwrap()
}

fn read(bytes: &[u8]) -> Result<Vec<Plain>, Error> {
    let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let plain = |r: RecordRef<'_>| {
        let headers = r.headers.map(|(name, value)| (name.to_vec(), own(value))).collect();
        (Timestamp::raw(r.timestamp), own(r.key), own(r.value), headers)
    };
    let batch = Batch::parse(bytes)?;
    batch.verify()?;
    batch.records(&mut Vec::new())?.map(|record| record.map(plain)).collect()
}

/// Makes the length and the CRC fit, as a faulty producer would.
fn reseal(mut bytes: Vec<u8>) -> Vec<u8> {
    let (length, crc) = (bytes.len() as u32 - 12, crc32c(&bytes[21..]));
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes
}

/// Replaces the payload of an uncompressed batch with what `compress` makes of it.
fn wrapped(plain: &[u8], codec: Codec, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let mut bytes = [&plain[..HEADER_BYTES], &compress(&plain[HEADER_BYTES..])].concat();
    bytes[22] = codec as u8;
    reseal(bytes)
}

fn stored(bytes: &[u8], rules: &Rules) -> Result<Vec<u8>, Error> {
    Ok(validate(bytes, rules, NOW)?.parts().concat())
}

fn one(time: i64, value: &[u8]) -> Vec<Plain> {
    vec![(time, None, Some(value.to_vec()), vec![])]
}

#[test]
fn every_codec_turns_into_every_other_and_is_otherwise_stored_as_sent() {
    let mut rng = fastrand::Rng::with_seed(1);
    for &from in Codec::ALL {
        for &to in Codec::ALL {
            // Values large enough to straddle each codec's blocks.
            let records = random_records(&mut rng, 200_000);
            let sent = build(&records, from);
            let kept = stored(&sent, &Rules { compression: Some(to.into()), ..RULES }).unwrap();
            assert_eq!(Header::parse(&kept).unwrap().codec, to);
            assert!(read(&kept).unwrap() == records, "{from} to {to}");
            assert_eq!(kept == sent, from == to, "{from} to {to}");
        }
    }
}

#[test]
fn placing_a_batch_keeps_its_crc() {
    let sent = build(&[one(1, b"a"), one(2, b"b")].concat(), Codec::Lz4);
    let mut accepted = validate(&sent, &RULES, NOW).unwrap();
    accepted.place(Offset(40), LeaderEpoch(7));
    let bytes = accepted.parts().concat();
    let batch = Batch::parse(&bytes).unwrap();
    assert_eq!((batch.verify(), &batch.header), (Ok(()), accepted.header()));
    assert_eq!(batch.find(|_, time| time.0 > 1), Ok(Some((Offset(41), Timestamp(2)))));
}

#[test]
fn whatever_damage_passes_validation_can_be_read() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..20_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = build(&random_records(&mut rng, 40), *rng.choice(Codec::ALL).unwrap());
        let at = rng.usize(..bytes.len());
        match rng.u8(..4) {
            0 => bytes.truncate(at.max(HEADER_BYTES)),
            1 => bytes.insert(at, rng.u8(..)),
            _ => bytes[at] = rng.u8(..),
        }
        let bytes = reseal(bytes);
        let direct = read(&bytes);
        match stored(&bytes, &RULES) {
            Ok(kept) => {
                assert_eq!(Ok(read(&kept).unwrap()), direct, "seed {seed}");
                accepted += 1;
            }
            Err(_) => refused += 1,
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} accepted, {refused} refused");
}

#[test]
fn times_are_checked_against_the_clock_or_replaced_by_it() {
    let late = build(&one(NOW.0 + 1001, b"x"), Codec::Gzip);
    assert!(matches!(stored(&late, &RULES), Err(Error::Timestamp { index: 0, .. })));
    assert!(stored(&build(&one(NOW.0 + 1000, b"x"), Codec::Gzip), &RULES).is_ok());
    let strict = Rules { max_before: Duration::ZERO, ..RULES };
    assert!(stored(&build(&one(NOW.0 - 1, b"x"), Codec::None), &strict).is_err());
    assert!(stored(&build(&one(-1, b"x"), Codec::None), &strict).is_ok());

    let stamped = Rules { timestamp_type: TimestampType::LogAppendTime, ..RULES };
    let kept = stored(&late, &stamped).unwrap();
    assert_eq!(read(&kept).unwrap(), one(NOW.0, b"x"));
    assert_eq!(stored(&kept, &stamped), Err(Error::TimestampType));
}

#[test]
fn header_validation_reads_records_only_when_it_must() {
    let trusting = Rules { validation: Validation::Header, ..RULES };
    let junk = |time| wrapped(&build(&one(time, b"x"), Codec::None), Codec::Zstd, |_| vec![1; 20]);
    assert_eq!(stored(&junk(5), &trusting), Ok(junk(5)));
    let recoding = Rules { compression: Some(Codec::Gzip.into()), ..trusting };
    for (time, rules) in
        [(5, RULES), (-1, trusting), (5, recoding), (5, Rules { keyed: true, ..trusting })]
    {
        assert!(matches!(stored(&junk(time), &rules), Err(Error::Decompress { .. })), "{rules:?}");
    }
    let mut flipped = junk(5);
    flipped[70] ^= 1;
    assert!(matches!(stored(&flipped, &trusting), Err(Error::Checksum { .. })));
}

#[test]
fn lz4_is_accepted_in_the_forms_that_java_reads() {
    let records = one(1, &[7; 100_000]);
    let framed = |mode| {
        wrapped(&build(&records, Codec::None), Codec::Lz4, |plain| {
            let mut options = lz4::EncoderBuilder::new();
            options.block_mode(mode).content_size(plain.len() as u64);
            let mut encoder = options.build(Vec::new()).unwrap();
            encoder.write_all(plain).unwrap();
            encoder.finish().0
        })
    };
    assert!(
        read(&stored(&framed(lz4::BlockMode::Independent), &RULES).unwrap()).unwrap() == records
    );
    let refusal = stored(&framed(lz4::BlockMode::Linked), &RULES).unwrap_err();
    assert!(refusal.to_string().contains("linked blocks"), "{refusal}");
}

#[test]
fn bombs_are_refused() {
    let plain = build(&one(1, b"x"), Codec::None);
    let claim = wrapped(&plain, Codec::Snappy, |_| vec![0xff, 0xff, 0xff, 0x3f, 0]);
    assert!(stored(&claim, &RULES).unwrap_err().to_string().contains("impossible length"));

    let endless = wrapped(&plain, Codec::Zstd, |_| {
        // A record whose key is a gigabyte long, then frame after frame of zeros.
        let gigabyte = [0x80, 0x80, 0x80, 0x80, 0x08];
        let start = zstd::encode_all(&[&gigabyte[..], &[0; 3], &gigabyte].concat()[..], 1).unwrap();
        [start, zstd::encode_all(&vec![0; 1 << 20][..], 1).unwrap().repeat(257)].concat()
    });
    assert_eq!(stored(&endless, &RULES), Err(Error::Expands { limit: 256 << 20 }));
    let strict = Rules { max_expanded: 1000, ..RULES };
    assert_eq!(stored(&endless, &strict), Err(Error::Expands { limit: 1000 }));

    let small = build(&one(1, &vec![0; 4 << 20]), Codec::Zstd);
    let inflate = Rules { max_bytes: 1000, compression: Some(Codec::None.into()), ..RULES };
    assert!(matches!(stored(&small, &inflate), Err(Error::TooLarge { size: ..200_000, .. })));
}
