//! Cutting a byte stream into frames, in bounded memory.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::Malformed;
use crate::budget::{Budget, Claim};

/// A connection's own buffer. A frame that does not fit in it draws on the budget.
const OWN_BYTES: usize = 128 << 10;
/// What is read at first after a large frame, since the next is likely to be one too.
const PROBE_BYTES: usize = 512;

/// A large frame, which gives back its buffer and its share of the budget when it is dropped.
struct Large {
    /// Empty until the claim is granted.
    buffer: Vec<u8>,
    claim: Claim,
}

impl AsRef<[u8]> for Large {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Large {
    fn drop(&mut self) {
        self.claim.give_back(std::mem::take(&mut self.buffer));
    }
}

/// The frames that one connection has received.
pub struct Frames {
    /// The largest frame that is accepted.
    pub largest: usize,
    own: BytesMut,
    large: Option<Large>,
    /// Whether the last frame was large. Filling `own` first would then only mean copying it.
    was_large: bool,
    /// Whether any frame so far was large.
    is_proven: bool,
    budget: Arc<Budget>,
}

impl Frames {
    /// A connection that has received nothing yet.
    pub fn new(budget: Arc<Budget>, largest: usize) -> Self {
        let (was_large, is_proven) = (false, false);
        Self { largest, own: BytesMut::new(), large: None, was_large, is_proven, budget }
    }

    /// For a trusted peer, whose frames draw on no shared budget.
    pub fn up_to(largest: usize) -> Self {
        Self::new(Budget::new(largest, usize::MAX), largest)
    }

    /// The next frame, without its size, if all of it has arrived.
    pub fn take(&mut self) -> Result<Option<Bytes>, Malformed> {
        if let Some(large) = self.large.take_if(|large| large.buffer.len() == large.claim.size) {
            (self.was_large, self.is_proven) = (true, true);
            return Ok(Some(Bytes::from_owner(large)));
        }
        let size = self.next_size()?.filter(|size| 4 + size <= self.own.len());
        Ok(size.map(|size| {
            self.was_large = false;
            self.own.advance(4);
            self.own.split_to(size).freeze()
        }))
    }

    /// How many bytes have arrived and are not taken.
    pub fn arrived(&self) -> usize {
        self.own.len() + self.large.as_ref().map_or(0, |large| large.buffer.len())
    }

    /// How much of the budget a frame that is still arriving holds, if others wait for that.
    pub fn wanted(&self) -> usize {
        self.large
            .as_ref()
            .filter(|large| large.claim.is_wanted())
            .map_or(0, |large| large.claim.size)
    }

    /// Whether the next frame waits for its share of the budget.
    pub fn awaits_budget(&self) -> bool {
        self.large.as_ref().is_some_and(|large| !large.claim.is_granted())
    }

    /// Whether reading on would draw on the budget.
    pub fn is_full(&self) -> bool {
        let is_large_next =
            || self.missing().is_some_and(|missing| self.own.len() + missing > OWN_BYTES);
        self.own.len() == OWN_BYTES
            || (self.was_large && self.own.len() >= PROBE_BYTES && is_large_next())
    }

    /// Whether `frame` is large enough to be holding some of the budget.
    pub fn is_large(frame: &[u8]) -> bool {
        4 + frame.len() > OWN_BYTES
    }

    /// Reads more. Returns false when the peer has closed. Safe to cancel.
    ///
    /// It never completes while the buffer is full of frames that have not been taken.
    pub async fn receive(&mut self, from: &mut (impl AsyncRead + Unpin)) -> io::Result<bool> {
        // A size alone reserves nothing: the peer must first fill the connection's own buffer, or
        // have sent as much in the frame before.
        if self.is_full() {
            match self.next_size() {
                Ok(Some(size)) if 4 + size > OWN_BYTES => self.outgrow(size).await,
                _ => return std::future::pending().await,
            }
        }
        let read = match &mut self.large {
            Some(Large { buffer, claim }) if buffer.len() == claim.size => {
                return std::future::pending().await;
            }
            Some(Large { buffer, claim }) => {
                let missing = claim.size - buffer.len();
                if buffer.capacity() == buffer.len() {
                    buffer.reserve_exact(missing.min(8 * buffer.len()));
                }
                from.read_buf(&mut buffer.limit(missing)).await?
            }
            None => {
                // Making room moves what is there. So a read takes half of the buffer, and the
                // next completes the frame that this one cut, in place.
                let room = match self.missing() {
                    _ if self.was_large && self.own.len() < PROBE_BYTES => {
                        PROBE_BYTES - self.own.len()
                    }
                    Some(missing) if self.own.len() >= PROBE_BYTES => missing,
                    _ => OWN_BYTES / 2,
                };
                let room = room.min(OWN_BYTES - self.own.len());
                if self.own.capacity() < self.own.len() + room || self.own.is_empty() {
                    self.own.reserve(OWN_BYTES - self.own.len());
                }
                from.read_buf(&mut (&mut self.own).limit(room)).await?
            }
        };
        Ok(read > 0)
    }

    /// If it is cancelled, the claim keeps its place.
    async fn outgrow(&mut self, size: usize) {
        let claim = || Large { buffer: Vec::new(), claim: self.budget.claim(size, self.is_proven) };
        let large = self.large.get_or_insert_with(claim);
        large.claim.granted().await;
        large.buffer = self.budget.buffer();
        large.buffer.extend_from_slice(&self.own[4..]);
        self.own.clear();
    }

    /// What has yet to arrive of the first frame in the connection's own buffer, if anything.
    fn missing(&self) -> Option<usize> {
        (4 + self.next_size().ok()??).checked_sub(self.own.len()).filter(|&missing| missing > 0)
    }

    fn next_size(&self) -> Result<Option<usize>, Malformed> {
        let Some(size) = self.own.first_chunk().copied().map(i32::from_be_bytes) else {
            return Ok(None);
        };
        let limit = self.largest;
        usize::try_from(size)
            .ok()
            .filter(|&size| size <= limit)
            .map(Some)
            .ok_or(Malformed::Size { size, limit })
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    fn frame(size: usize) -> Vec<u8> {
        [(size as u32).to_be_bytes().to_vec(), vec![size as u8; size]].concat()
    }

    /// The next frame, or `None` if the input ends or the budget holds it back.
    fn next(frames: &mut Frames, input: &mut &[u8], step: usize) -> Option<Bytes> {
        loop {
            if let Some(frame) = frames.take().unwrap() {
                return Some(frame);
            }
            let context = &mut Context::from_waker(Waker::noop());
            let mut some = AsyncReadExt::take(&mut *input, step as u64);
            let Poll::Ready(Ok(true)) = pin!(frames.receive(&mut some)).poll(context) else {
                return None;
            };
        }
    }

    #[test]
    fn frames_come_out_whole_however_the_bytes_arrive() {
        let sizes = [
            0,
            1,
            OWN_BYTES - 4,
            OWN_BYTES - 3,
            7,
            3 << 20,
            OWN_BYTES,
            9,
            70_000,
            100_000,
            600,
            OWN_BYTES,
            600,
        ];
        let stream = sizes.map(frame).concat();
        for step in [3, 1001, 65_536, usize::MAX] {
            let (mut frames, mut input) = (Frames::up_to(3 << 20), &stream[..]);
            for size in sizes {
                assert!(
                    next(&mut frames, &mut input, step).unwrap() == frame(size)[4..],
                    "{size} by {step}"
                );
            }
        }
    }

    #[test]
    fn only_a_large_frame_earns_the_next_an_early_share() {
        for (before, is_early) in [(&[OWN_BYTES][..], true), (&[OWN_BYTES, 9], false)] {
            let mut stream: Vec<_> = before.iter().flat_map(|&size| frame(size)).collect();
            stream.extend(&frame(1 << 20)[..1000]);
            let (mut frames, mut input) = (Frames::up_to(1 << 20), &stream[..]);
            let count = std::iter::from_fn(|| next(&mut frames, &mut input, usize::MAX)).count();
            assert_eq!((count, frames.large.is_some()), (before.len(), is_early));
        }
    }

    #[test]
    fn a_large_frame_waits_for_the_budget_and_a_mere_claim_takes_none() {
        let (budget, large) = (Budget::new(2 << 20, 0), frame(2 << 20));
        let [mut claimant, mut first, mut second] =
            [(); 3].map(|()| Frames::new(budget.clone(), 2 << 20));
        assert_eq!(next(&mut claimant, &mut &large[..1000], usize::MAX), None);

        let held = next(&mut first, &mut &large[..], usize::MAX).unwrap();
        let mut input = &large[..];
        assert_eq!(next(&mut second, &mut input, usize::MAX), None);
        drop(held);
        assert!(next(&mut second, &mut input, usize::MAX).is_some());
    }
}
