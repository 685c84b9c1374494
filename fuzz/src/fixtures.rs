//! What Kafka has written, to begin with.

use std::io::Read;

use chiplog_record::Batches;

/// The segments of those partitions in an archive whose names begin like this.
pub fn segments(archive: &str, partition: &str) -> Vec<Vec<u8>> {
    let path =
        format!("{}/../crates/log/tests/fixtures/{archive}.tar.gz", env!("CARGO_MANIFEST_DIR"));
    let mut all =
        tar::Archive::new(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()));
    let wanted = all.entries().unwrap().map(Result::unwrap).filter_map(|mut entry| {
        let (path, mut bytes) = (entry.path().unwrap().to_str()?.to_owned(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        (path.starts_with(&format!("{archive}/{partition}")) && path.ends_with(".log"))
            .then_some(bytes)
    });
    wanted.filter(|bytes| !bytes.is_empty()).collect()
}

/// The key and the value of each record in a segment, other than control records.
pub fn records(segment: &[u8]) -> Vec<[Vec<u8>; 2]> {
    let mut all = Vec::new();
    for batch in Batches(segment).map_while(Result::ok).filter(|batch| !batch.header.control) {
        for record in batch.records(&mut Vec::new()).unwrap().map(Result::unwrap) {
            all.push([record.key, record.value].map(|bytes| bytes.unwrap_or_default().into()));
        }
    }
    all
}
