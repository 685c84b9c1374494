//! ApiVersions.

use bytes::Bytes;
use chiplog_wire::messages::api_versions_response::*;
use chiplog_wire::messages::{ApiVersionsRequest, ApiVersionsResponse};
use chiplog_wire::{Code, Malformed, Request, RequestHead, versions_of};

use super::features::FEATURES;
use super::{Call, RawCall};

/// An API's key, and its oldest and newest version.
pub(super) type ApiRange = (i16, i16, i16);

pub(super) const fn range<R: Request>() -> ApiRange {
    let versions = versions_of::<R>();
    (R::KEY, *versions.start(), *versions.end())
}

pub(super) fn api_versions(
    RawCall { call, replies, .. }: RawCall<'_>,
    frame: Bytes,
    supported: &[ApiRange],
) -> Result<(), Malformed> {
    let mut head = call.head;
    let (error, apis) = match call.decode::<ApiVersionsRequest>(frame) {
        // A newer client gets an answer in the version that all can read, and asks again.
        Err(Malformed::Version { .. }) => {
            head = RequestHead { version: 0, ..head };
            (Some(Code::UnsupportedVersion), &[range::<ApiVersionsRequest>()][..])
        }
        Err(malformed) => return Err(malformed),
        Ok(request) if head.version >= 3 && !names_itself(&request) => {
            (Some(Code::InvalidRequest), &[][..])
        }
        Ok(request) => match check_destination(call, &request) {
            Ok(()) => (None, supported),
            Err(code) => (Some(code), &[][..]),
        },
    };
    let entry = |&(key, min, max)| {
        ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(max)
    };
    let mut apis: Vec<_> = apis.iter().map(entry).collect();
    apis.sort_by_key(|api| api.api_key);
    let mut response =
        ApiVersionsResponse::default().with_error_code(error.map_or(0, |code| code.code()));
    for (name, level) in FEATURES.into_iter().filter(|_| error.is_none()) {
        let supported = SupportedFeatureKey::default().with_name(name.into());
        response.supported_features.push(supported.with_min_version(level).with_max_version(level));
        let finalized = FinalizedFeatureKey::default().with_name(name.into());
        response
            .finalized_features
            .push(finalized.with_min_version_level(level).with_max_version_level(level));
        response.finalized_features_epoch = 1;
    }
    replies.push(&head, &call.finish(response.with_api_keys(apis)))
}

/// A client may say which node it means to reach, in case another has that address by now (KIP-1242).
fn check_destination(call: Call<'_>, request: &ApiVersionsRequest) -> Result<(), Code> {
    match (request.cluster_id.as_deref(), request.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (_, -1) => Err(Code::InvalidRequest),
        (Some(cluster), node)
            if *cluster == *call.node().cluster_id() && node == call.node().id.0 =>
        {
            Ok(())
        }
        _ => Err(Code::RebootstrapRequired),
    }
}

fn names_itself(request: &ApiVersionsRequest) -> bool {
    [&request.client_software_name, &request.client_software_version].iter().all(|text| {
        let inner = |c: char| c == '-' || c == '.';
        !text.is_empty()
            && text.trim_matches(inner).len() == text.len()
            && text.chars().all(|c| c.is_ascii_alphanumeric() || inner(c))
    })
}
