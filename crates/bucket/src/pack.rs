//! A pack: one object with the small spans of many partitions, and their manifests.
//!
//! It ends with a directory, and with the size and the CRC-32C of that. Only a purge reads those.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use chiplog_log::internal::Id;
use chiplog_record::crc32c;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::pieces::Pieces;
use crate::recorded::Piece;
use crate::{Error, Objects, Result, encoding};

const FOOTER: u64 = 8;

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

/// Overwrites with zeros what the pack at `path`, of so many bytes, has of these `topics`. All other
/// pieces keep their places, so a reader may get the old object or the new.
pub(crate) async fn erase(
    objects: &Objects,
    (path, size): (Path, u64),
    topics: &BTreeSet<Id>,
) -> Result<()> {
    let Directory { contents, mut sections } = read_directory(objects, &path, size).await?;
    let erased = Vec::from_iter(sections.extract_if(.., |(topic, _)| topics.contains(topic)));
    if erased.is_empty() {
        return Ok(());
    }
    let checked = |bytes: Bytes| contents.is(&bytes).then(|| bytes.to_vec());
    let mut bytes = objects.get_checked(&path, Some(contents.range()), checked).await?;
    erased.iter().for_each(|(_, at)| bytes[at.start as usize..at.end as usize].fill(0));
    let pack = Pack { nonce: Id([0; 16]), pieces: Pieces(bytes), sections };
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
