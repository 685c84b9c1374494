//! The requests of groups: membership, committed offsets, and looking after both.

pub(super) mod admin;
pub(super) mod commit;
pub(super) mod membership;
pub(super) mod offsets;

use chiplog_wire::Code;

use super::code_of;

/// One code for each item of a request, whether the request failed as a whole or not.
fn codes_of(outcome: Result<Vec<Result<(), Code>>, Code>) -> impl Iterator<Item = i16> {
    let whole = code_of(&outcome);
    outcome.into_iter().flatten().map(|item| code_of(&item)).chain(std::iter::repeat(whole))
}
