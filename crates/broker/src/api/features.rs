//! UpdateFeatures. Each feature has one level, so the only update that succeeds changes nothing.

use chiplog_security::acl::Operation::Alter;
use chiplog_wire::Code;
use chiplog_wire::messages::update_features_request::FeatureUpdateKey;
use chiplog_wire::messages::update_features_response::UpdatableFeatureResult;
use chiplog_wire::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use super::Call;
use crate::api_error::ApiError;

/// The features that clients ask for before they use the consumer protocol, share groups and KIP-890, with their levels.
pub(super) const FEATURES: [(&str, i16); 3] =
    [("group.version", 1), ("share.version", 2), ("transaction.version", 2)];

pub(super) async fn update_features(
    call: Call<'_>,
    request: UpdateFeaturesRequest,
) -> UpdateFeaturesResponse {
    let permit = call.cluster(Alter).map_err(ApiError::from);
    let outcome = permit.and_then(|_| request.feature_updates.iter().try_for_each(check));
    let (code, message) = ApiError::fields(&outcome);
    let listed = request.feature_updates.into_iter().filter(|_| code == 0 && call.head.version < 2);
    let results =
        listed.map(|update| UpdatableFeatureResult::default().with_feature(update.feature));
    UpdateFeaturesResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_results(results.collect())
}

fn check(update: &FeatureUpdateKey) -> Result<(), ApiError> {
    let name = update.feature.as_str();
    let reason = match FEATURES.into_iter().find(|&(known, _)| known == name) {
        Some((_, level)) if level == update.max_version_level => return Ok(()),
        Some((_, level)) => format!("chiplog always has {name} at level {level}"),
        None if update.max_version_level == 0 => return Ok(()),
        None => format!("chiplog does not have the feature {name}"),
    };
    Err(ApiError::new(Code::InvalidUpdateVersion, reason))
}
