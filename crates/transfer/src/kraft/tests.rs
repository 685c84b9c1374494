//! Records made by Kafka's schemas. `interop/` reads those that Kafka writes.

use chiplog_record::{BatchBuilder, Codec, Timestamp};
use chiplog_wire::fields::FieldWriter;
use uuid::Uuid;

use super::*;

const TOPIC: Id = Id([7; 16]);

fn record(kind: u8, version: u8, body: FieldWriter) -> Vec<u8> {
    [vec![1, kind, version], body.finish()].concat()
}

fn body() -> FieldWriter {
    FieldWriter::tagged()
}

fn nodes(out: FieldWriter, nodes: &[i32]) -> FieldWriter {
    out.array(nodes.iter().copied(), FieldWriter::put)
}

fn config(name: &str, value: Option<&str>) -> Vec<u8> {
    record(4, 0, body().put(2i8).text("t").text(name).nullable_text(value).tags([]))
}

fn history() -> Vec<Vec<u8>> {
    let id = Uuid::from_bytes(TOPIC.0);
    let partition = [&[1, 2][..], &[1, 2], &[], &[]].into_iter().fold(body().put(0).put(id), nodes);
    let change = |tags| record(5, 0, body().put(0).put(id).tags::<2>(tags));
    vec![
        record(2, 0, body().text("t").put(id).tags([])),
        record(3, 0, partition.put(1).put(4).put(0).tags([])),
        change([Some(nodes(body(), &[2])), Some(body().put(2))]),
        change([Some(nodes(body(), &[2, 1])), None]),
        config("retention.ms", Some("5")),
        config("segment.ms", Some("6")),
        config("segment.ms", None),
        record(15, 0, body().put(1).put(9i64).put(3000i64).tags([])),
        record(
            18,
            0,
            body()
                .put(id)
                .put(2i8)
                .text("t")
                .put(3i8)
                .text("User:a")
                .text("*")
                .put(3i8)
                .put(3i8)
                .tags([]),
        ),
        record(19, 0, body().put(id).tags([])),
        record(99, 0, body().tags([])),
    ]
}

fn replay(records: &[Vec<u8>]) -> Result<KraftImage, String> {
    let mut replay = Replay::default();
    records.iter().try_for_each(|record| replay.apply(record)).map(|()| replay.finish())
}

#[test]
fn later_records_change_earlier_ones() {
    let image = replay(&history()).unwrap();
    let partition = &image.topics[&TOPIC].partitions[&0];
    assert_eq!((partition.leader_epoch, partition.complete()), (5, &[2, 1][..]));
    assert_eq!(image.topic_configs["t"], [("retention.ms".into(), "5".into())].into());
    assert_eq!((image.next_producer_id, image.acls.len()), (3000, 0));
    assert_eq!(image.unsupported, [(UnsupportedKind::UnknownRecord, "99".into())].into());
}

#[test]
fn only_a_transaction_that_has_ended_counts() {
    let with = |kinds: [u8; 2]| {
        let [begin, end] = kinds.map(|kind| record(kind, 0, body().tags([])));
        replay(&[history(), vec![begin, config("retention.ms", None), end]].concat()).unwrap()
    };
    let (before, nothing) = (replay(&history()).unwrap(), 20);
    assert_eq!([with([23, 25]), with([23, nothing])], [before.clone(), before]);
    assert!(with([23, 24]).topic_configs["t"].is_empty());
}

#[test]
fn a_version_that_is_too_new_is_refused_and_no_bytes_cause_a_panic() {
    assert!(replay(&[record(3, 3, body())]).unwrap_err().contains("a Kafka after 4.4"));
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(8), 0);
    for _ in 0..20_000 {
        let mut records = history();
        let victim = rng.choice(&mut records).unwrap();
        let at = rng.usize(..victim.len());
        victim[at] = if at == 1 { rng.u8(..32) } else { rng.u8(..) };
        victim.truncate(rng.usize(at..2 * victim.len()));
        refused += usize::from(replay(&records).is_err());
    }
    assert!((1000..19_000).contains(&refused), "{refused}");
}

#[test]
fn a_torn_end_of_the_log_is_passed_over_and_other_damage_is_not() {
    let batches = Vec::from_iter((0i64..).zip(history()).map(|(offset, record)| {
        let mut batch = BatchBuilder::default();
        batch.push(Timestamp(0), None, Some(&record), []);
        [&offset.to_be_bytes(), &batch.finish(Codec::None).unwrap()[8..]].concat()
    }));
    let read = |bytes: &[u8]| {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("00000000000000000000.log"), bytes).unwrap();
        KraftImage::read(dir.path()).map_err(|error| error.to_string())
    };
    let (whole, records) = (batches.concat(), history());
    assert_eq!(read(&whole), replay(&records));
    assert_eq!(read(&whole[..whole.len() - 1]), replay(&records[..records.len() - 1]));
    for at in [batches[0].len() + 9, batches[0].len() + 70] {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x40;
        assert!(read(&damaged).unwrap_err().contains("is damaged at byte"));
    }
    assert!(read(&batches[1..].concat()).unwrap_err().contains("lacks the records from offset 0"));
}
