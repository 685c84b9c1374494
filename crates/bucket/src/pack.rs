//! A pack: one object with the small spans of many partitions, and their manifests.
//!
//! It ends with a directory, and with the size and the CRC-32C of that. Only erasing reads those.

use std::ops::Range;

use bytes::Bytes;
use chiplog_log::internal::Id;
use chiplog_record::crc32c;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use object_store::ObjectMeta;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::names::{self, PACKS, Uploaded};
use crate::pieces::Pieces;
use crate::recorded::Piece;
use crate::{Catalog, Error, Objects, Result, encoding};

const FOOTER: u64 = 8;
/// So many packs are erased at once. Each is in memory meanwhile.
const TOGETHER: usize = 2;

/// A pack that is being filled.
pub(crate) struct Pack {
    pub nonce: Id,
    pieces: Pieces,
    sections: Vec<(Id, Range<u64>)>,
}

#[derive(Serialize, Deserialize)]
struct Directory {
    /// All that comes before the directory.
    contents: Piece,
    /// Which topic each stretch of that belongs to.
    sections: Vec<(Id, Range<u64>)>,
}

impl Pack {
    pub fn new(nonce: Id) -> Self {
        Self { nonce, pieces: Pieces::default(), sections: Vec::new() }
    }

    pub fn size(&self) -> u64 {
        self.pieces.size()
    }

    /// Has `write` add pieces that belong to `topic`.
    pub fn add<T>(&mut self, topic: Id, write: impl FnOnce(&mut Pieces) -> T) -> T {
        let (start, written) = (self.size(), write(&mut self.pieces));
        let end = self.size();
        match self.sections.last_mut() {
            Some((last, section)) if *last == topic => section.end = end,
            _ => self.sections.push((topic, start..end)),
        }
        written
    }

    pub fn finish(self) -> Vec<u8> {
        let Self { mut pieces, sections, .. } = self;
        let contents = Piece::of(0, &pieces.0);
        let directory = pieces.add_encoded(&Directory { contents, sections });
        pieces.add(&[(directory.size as u32).to_be_bytes(), directory.crc.to_be_bytes()].concat());
        pieces.0
    }
}

/// Overwrites with zeros the parts of packs that are no longer wanted. It reads the packs for which
/// `choose` has a rule, and the rule says what stays of each topic's section. All that stays keeps its
/// place, so a reader may get the old object or the new.
///
/// Returns an error for each pack that cannot be read.
pub(crate) async fn erase<Rule: Fn(Id, Range<u64>) -> Vec<Range<u64>>>(
    catalog: &Catalog,
    choose: impl Fn(Uploaded) -> Option<Rule>,
) -> Result<Vec<Error>> {
    // Of two that write a pack at once, the later would bring back what the other has erased.
    let (_only_one, objects) = (catalog.erasing.lock().await, catalog.objects());
    let chosen = |pack: ObjectMeta| {
        let rule = names::parse_upload(&pack.location).and_then(&choose);
        future::ok(rule.map(|rule| keep_only(objects, pack, rule)))
    };
    let erasures: Vec<_> = objects.describe(PACKS).try_filter_map(chosen).try_collect().await?;
    let (mut erasures, mut damaged) = (stream::iter(erasures).buffer_unordered(TOGETHER), vec![]);
    while let Some(erased) = erasures.next().await {
        match erased {
            // A sweep was quicker.
            Err(Error::Missing(_)) => {}
            Err(error @ Error::Damaged(_)) => damaged.push(error),
            erased => erased?,
        }
    }
    Ok(damaged)
}

async fn keep_only(
    objects: &Objects,
    ObjectMeta { location: path, size, .. }: ObjectMeta,
    rule: impl Fn(Id, Range<u64>) -> Vec<Range<u64>>,
) -> Result<()> {
    let Directory { contents, sections: before } = read_directory(objects, &path, size).await?;
    let kept = |(topic, at): (Id, _)| rule(topic, at).into_iter().map(move |at| (topic, at));
    let sections = Vec::from_iter(before.iter().cloned().flat_map(kept));
    let size = |all: &[(Id, Range<u64>)]| all.iter().map(|(_, at)| at.end - at.start).sum::<u64>();
    if size(&sections) == size(&before) {
        return Ok(());
    }
    let checked = |bytes: Bytes| contents.is(&bytes).then_some(bytes);
    let old = objects.get_checked(&path, Some(contents.range()), checked).await?;
    let mut new = vec![0; old.len()];
    for at in sections.iter().map(|(_, at)| at.start as usize..at.end as usize) {
        new[at.clone()].copy_from_slice(&old[at]);
    }
    let pack = Pack { nonce: Id([0; 16]), pieces: Pieces(new), sections };
    objects.put(&path, pack.finish().into()).await
}

async fn read_directory(objects: &Objects, path: &Path, size: u64) -> Result<Directory> {
    let end = size.checked_sub(FOOTER).ok_or_else(|| Error::Damaged(objects.url_of(path)))?;
    let parse = |footer: Bytes| match footer.as_chunks() {
        (&[length, crc], []) => Some((end.checked_sub(u32::from_be_bytes(length).into())?, crc)),
        _ => None,
    };
    let (start, crc) = objects.get_checked(path, Some(end..size), parse).await?;
    let checked =
        |bytes: Bytes| encoding::decode(&bytes).filter(|_| crc32c(&bytes).to_be_bytes() == crc);
    objects.get_checked(path, Some(start..end), checked).await
}
