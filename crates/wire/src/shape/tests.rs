//! The table against the decoder that it guards.

use bytes::{BufMut, Bytes};
use fastrand::Rng;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::table::{self, FieldType};
use super::{MAX_ELEMENTS, ShapeWalk};
use crate::{Malformed, RequestHead, versions_of};

/// Makes up a message of the given shape. Its structs also carry tags that the shape does not know.
struct Inventor {
    rng: Rng,
    version: i16,
    flexible: bool,
}

impl Inventor {
    fn value(&mut self, kind: &FieldType, out: &mut Vec<u8>) {
        let count = self.rng.usize(..3);
        match kind {
            FieldType::Fixed(size) => out.extend((0..*size).map(|_| self.rng.u8(..))),
            FieldType::String(_) | FieldType::Bytes => {
                self.length(count, if let FieldType::String(_) = kind { 2 } else { 4 }, out);
                out.put_bytes(b'x', count);
            }
            FieldType::Array(element) => {
                self.length(count, 4, out);
                (0..count).for_each(|_| self.value(element, out));
            }
            FieldType::Nullable(_) if count == 0 => out.push(0xff),
            FieldType::Nullable(inner) => {
                out.push(1);
                self.value(inner, out);
            }
            FieldType::Struct(fields) => {
                let version = self.version;
                for field in
                    fields.iter().filter(|f| f.tag.is_none() && f.versions.contains(&version))
                {
                    self.value(&field.kind, out);
                }
                let mut tagged = Vec::new();
                for tag in 0..6 {
                    let mut content = Vec::new();
                    match fields.iter().find(|field| field.tag == Some(tag)) {
                        Some(field) if field.versions.contains(&version) => {
                            self.value(&field.kind, &mut content)
                        }
                        Some(_) => continue,
                        None => content.push(0x7f),
                    }
                    let size = [content.len() as u8 | 0x80, (content.len() >> 7) as u8];
                    tagged.push([&[tag as u8], &size[..], &content].concat());
                }
                if self.flexible {
                    out.push(tagged.len() as u8);
                    out.extend(tagged.concat());
                }
            }
        }
    }

    fn length(&self, length: usize, width: usize, out: &mut Vec<u8>) {
        if self.flexible { out.push(length as u8 + 1) } else { out.put_uint(length as u64, width) }
    }
}

/// Whatever the walk accepts, the decoder reads to the same byte or refuses. So it never meets a
/// count that the walk has not seen.
fn agree<R: Request>() {
    for version in versions_of::<R>() {
        let flexible = R::header_version(version) == 2;
        let left_by = |bytes: &[u8]| {
            let mut walk = ShapeWalk::new(bytes, MAX_ELEMENTS, version, flexible);
            walk.request(R::KEY).ok()?;
            let mut rest = Bytes::copy_from_slice(bytes);
            Some((
                walk.rest.len(),
                R::decode(&mut rest, version).map(|_| rest.len()).map_err(|e| e.to_string()),
            ))
        };
        for seed in 0..40 {
            let context = format!("{} v{version}, seed {seed}", std::any::type_name::<R>());
            let (mut inventor, mut bytes) =
                (Inventor { rng: Rng::with_seed(seed), version, flexible }, Vec::new());
            inventor.value(table::lookup(R::KEY).unwrap(), &mut bytes);
            assert_eq!(left_by(&bytes), Some((0, Ok(0))), "{context}");
            for _ in 0..bytes.len().min(20) {
                let mut damaged = bytes.clone();
                damaged[inventor.rng.usize(..bytes.len())] =
                    *inventor.rng.choice(&[0, 1, 2, 0x7f, 0xff]).unwrap();
                if let Some((walked, Ok(decoded))) = left_by(&damaged) {
                    assert_eq!(walked, decoded, "{context}: {damaged:x?}");
                }
            }
        }
    }
}

#[test]
fn every_shape_is_the_decoders() {
    macro_rules! check {
        ($($request:ty),* $(,)?) => {[$({
            agree::<$request>();
            <$request>::KEY
        }),*]};
    }
    let checked = crate::with_requests!(check);
    assert_eq!(checked.len(), (0..200).filter_map(table::lookup).count());
}

#[test]
fn counts_are_held_against_the_bytes_and_the_limit() {
    let metadata = |count: i32, present: usize| {
        let bytes = [count.to_be_bytes().to_vec(), vec![0; 2 * present]].concat();
        ShapeWalk::new(&bytes, MAX_ELEMENTS, 1, false).request(MetadataRequest::KEY)
    };
    assert_eq!(metadata(i32::MAX, 3), Err(super::SHORT));
    assert_eq!(metadata(250_000, 250_000), Ok(()));
    assert_eq!(metadata(250_001, 250_001), Err(Malformed::Elements(250_000)));
}

#[test]
fn the_decoder_holds_a_responses_counts_against_its_bytes() {
    for (version, body) in [(1, &b"\x7f\xff\xff\xff"[..]), (9, b"\0\0\0\0\0\xff\xff\xff\xff\x0f")] {
        let head = RequestHead { key: MetadataRequest::KEY, version, correlation_id: 0 };
        let refused = head.decode_response::<MetadataRequest>([&[0; 4], body].concat().into());
        assert!(refused.unwrap_err().to_string().contains("exceeds the remaining frame"));
    }
}
