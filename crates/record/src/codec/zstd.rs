//! Zstandard frames, read with one context for each thread.

use std::cell::Cell;
use std::io;

use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

use super::decoder::{CHUNK_BYTES, Decoder, broken, room};

/// 128 MiB, which is the window of level 22, the highest that Kafka's producers offer.
const MAX_WINDOW_LOG: u32 = 27;
/// A context that one odd batch grew past this is freed, not reused.
const KEPT_BYTES: usize = 16 << 20;

thread_local! {
    static CONTEXT: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

pub(super) struct ZstdFrames<'a> {
    // Invariant: present until dropped.
    context: Option<DCtx<'static>>,
    input: InBuffer<'a>,
    inside_frame: bool,
}

impl<'a> ZstdFrames<'a> {
    pub fn new(payload: &'a [u8]) -> io::Result<Self> {
        let context = CONTEXT.take().or_else(DCtx::try_create);
        let mut context = context.ok_or(io::ErrorKind::OutOfMemory)?;
        context.reset(ResetDirective::SessionOnly).map_err(failure)?;
        context.set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG)).map_err(failure)?;
        Ok(Self { context: Some(context), input: InBuffer::around(payload), inside_frame: true })
    }
}

impl Decoder for ZstdFrames<'_> {
    fn decode(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<usize>> {
        let drained = self.input.pos() == self.input.src.len();
        let Some(context) = self.context.as_mut().filter(|_| self.inside_frame || !drained) else {
            return Ok(None);
        };
        let mut output = OutBuffer::around(room(buffer, CHUNK_BYTES));
        let wanted = context.decompress_stream(&mut output, &mut self.input).map_err(failure)?;
        self.inside_frame = wanted != 0;
        if drained && self.inside_frame && output.pos() == 0 {
            return Err(broken("the frame ends early"));
        }
        Ok(Some(output.pos()))
    }
}

impl Drop for ZstdFrames<'_> {
    fn drop(&mut self) {
        CONTEXT.set(self.context.take().filter(|context| context.sizeof() <= KEPT_BYTES));
    }
}

fn failure(code: zstd_safe::ErrorCode) -> io::Error {
    broken(zstd_safe::get_error_name(code))
}
