//! The topics of a request about offsets, which newer versions name by their ids.

use chiplog_coordinator::Catalog;
use chiplog_security::acl::Operation;
use chiplog_wire::Code;
use chiplog_wire::messages::TopicName;
use uuid::Uuid;

use crate::api::{Call, Guarded};
use crate::metadata::MetadataCache;

/// Fills in the name of each topic that the client may read, and gives the code of its refusal for
/// each other. If the `whole` request is refused, there is no other code.
pub(super) fn name_by_id<'a>(
    call: Call<'_>,
    metadata: Guarded<'_, MetadataCache>,
    whole: Option<Code>,
    topics: impl Iterator<Item = (&'a mut TopicName, Uuid)>,
) -> Vec<Option<Code>> {
    let known = call.topics(metadata, Operation::Read);
    let fill_in = |(name, id): (&mut TopicName, _)| {
        whole.or_else(|| {
            known.with_id(id).map(|topic| name.clone_from(&topic.name)).err().map(|e| e.code)
        })
    };
    topics.map(fill_in).collect()
}

/// Fails if one of the topics has been deleted since it was named, because another topic may have
/// that name by now. A request that names no ids has nil in their place.
pub(super) fn check_ids(catalog: &dyn Catalog, ids: &[Uuid]) -> Result<(), Code> {
    let is_gone = |id: &Uuid| !id.is_nil() && catalog.name(*id).is_none();
    if ids.iter().any(is_gone) { Err(Code::UnknownTopicId) } else { Ok(()) }
}
