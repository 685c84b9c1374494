//! Segments whose offsets lie too far apart for an index, as Kafka before 2.0 could write them.

use std::path::Path;

use chiplog_record::{BatchBuilder, Codec};

use super::{Rig, offsets};
use crate::fs::Disk;
use crate::fs::memory::Memory;
use crate::{Offset, Timestamp, layout};

const FAR: u64 = (1 << 31) + 9;
const WIDE: [u64; 7] = [0, 1, 2, 3, FAR, FAR + 1, 3 * FAR];
const COMPACTED: [(&str, &str); 1] = [("cleanup.policy", "compact")];

/// A directory of Kafka's with these segments, whose recovery point is `flushed`.
fn kafkas(segments: &[&[u64]], flushed: u64, is_clean: bool, tail: &[u8]) -> Memory {
    let memory = Memory::new();
    let (disk, dir) = (Disk::new(memory.clone()), Path::new("/data/t-0"));
    disk.create_dir(dir).and_then(|()| disk.sync_ancestors(dir)).unwrap();
    let batch = |&offset: &u64| {
        let mut builder = BatchBuilder::default();
        builder.push(Timestamp(1_000_000), Some(offset.to_string().as_bytes()), Some(b"v"), []);
        let mut bytes = builder.finish(Codec::None).unwrap();
        bytes[..8].copy_from_slice(&offset.to_be_bytes());
        bytes
    };
    for offsets in segments {
        let bytes = Vec::from_iter(offsets.iter().flat_map(batch).chain(tail.iter().copied()));
        disk.replace(&layout::file(dir, Offset(offsets[0]), layout::LOG), &bytes).unwrap();
    }
    let put = |name: &str, text: &str| {
        disk.replace(&Path::new("/data").join(name), text.as_bytes()).unwrap()
    };
    put("recovery-point-offset-checkpoint", &format!("0\n1\nt 0 {flushed}\n"));
    if is_clean {
        put(layout::CLEAN_MARKER, "");
    }
    memory
}

#[test]
fn every_record_is_served_wherever_a_crash_interrupts_the_split() {
    let (end, after) = (3 * FAR + 1, [3 * FAR + 5]);
    for (segments, flushed, is_clean, tail) in [
        (&[&WIDE[..], &after][..], after[0] + 1, true, &b""[..]),
        (&[&WIDE], end, true, b""),
        (&[&WIDE], 2, false, b""),
        (&[&WIDE], 2, false, b"torn"),
    ] {
        for changes in 0.. {
            let disk = kafkas(segments, flushed, is_clean, tail);
            disk.fail_after(changes);
            let opened = Rig::on(disk.clone(), 1_000_000)
                .and_then(|rig| rig.try_log("t", &COMPACTED).map(drop));
            let is_done = opened.is_ok() && disk.has_power();
            let after = disk.after_power_cut(&mut fastrand::Rng::with_seed(changes as u64));
            let rig = Rig::on(after, 1_000_000).unwrap();
            let log = rig.log("t", &COMPACTED);
            assert_eq!(offsets(&log), segments.concat(), "{flushed} {is_clean} after {changes}");
            assert!(log.failure().is_none() && rig.store.scrub().is_empty(), "after {changes}");
            assert_eq!(rig.files("t", ".cut").is_empty(), tail.is_empty());
            if is_done {
                break;
            }
        }
    }
}

#[test]
fn repair_loses_no_record_of_a_wide_segment() {
    let stopped = Rig { disk: kafkas(&[&WIDE, &[4 * FAR]], 4 * FAR + 1, true, b""), ..Rig::new() };
    assert!(stopped.repair().changes.iter().all(|change| change.lost.is_none()));
    let rig = Rig::on(stopped.disk, 1_000_000).unwrap();
    assert_eq!(offsets(&rig.log("t", &COMPACTED)), [&WIDE[..], &[4 * FAR]].concat());
}

#[test]
fn an_offset_that_a_flipped_bit_has_moved_far_is_not_believed() {
    for (segment, flushed, is_clean) in [(&[0, 1, FAR][..], 3, true), (&[0, FAR, 2], 0, false)] {
        let rig = Rig::on(kafkas(&[segment], flushed, is_clean, b""), 1_000_000).unwrap();
        let log = rig.log("t", &COMPACTED);
        assert!(log.ends().end < Offset(FAR));
        assert_eq!(rig.files("t", ".log"), ["0.log"]);
    }
}
