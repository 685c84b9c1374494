//! IncrementalAlterConfigs, and the requests of chiplog's own commands that come as its tagged fields.

use chiplog_security::acl::Operation::Alter;
use chiplog_wire::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};
use chiplog_wire::restore::RestoreRequest;
use chiplog_wire::resume::{self, ResumeResponse};

use super::configs::alter;
use super::restore::RestoreCall;
use super::{Call, Guarded};
use crate::api_error::ApiError;
use crate::changes::Change;
use crate::deletion::DeletionControl;
use crate::metadata::{ConfigManager, ControllerChannel, MetadataCache};
use crate::mirrors::MirrorService;
use crate::restore::TopicRestorer;

#[expect(clippy::too_many_arguments, reason = "one for each service of each command")]
pub(super) async fn incremental_alter_configs(
    call: Call<'_>,
    request: IncrementalAlterConfigsRequest,
    metadata: Guarded<'_, MetadataCache>,
    configs: Guarded<'_, ConfigManager>,
    controller: Guarded<'_, ControllerChannel>,
    deletion: Guarded<'_, DeletionControl>,
    restorer: Guarded<'_, TopicRestorer>,
    #[cfg_attr(not(feature = "mirror"), expect(unused_variables))] mirrors: Guarded<
        '_,
        MirrorService,
    >,
) -> IncrementalAlterConfigsResponse {
    #[cfg(feature = "mirror")]
    if let Some(json) = chiplog_wire::mirror::among(&request.unknown_tagged_fields) {
        let answer = Box::pin(super::mirrors::answer(call, &json, request.validate_only, mirrors));
        let tags = chiplog_wire::mirror::to_tags(answer.await);
        return IncrementalAlterConfigsResponse::default().with_unknown_tagged_fields(tags);
    }
    let about_points = RestoreRequest::among(&request.unknown_tagged_fields);
    let (is_asked, dry_run) =
        (resume::is_requested(&request.unknown_tagged_fields), request.validate_only);
    let mut response =
        alter::incremental_alter_configs(call, request, metadata, configs, controller).await;
    if is_asked {
        let outcome = resume_deletion(call, dry_run, deletion).await;
        let (error, message) = ApiError::fields(&outcome);
        let message = message.map(|message| message.to_string());
        response.unknown_tagged_fields =
            ResumeResponse { error, message, ..outcome.unwrap_or_default() }.to_tags();
    } else if let Some(request) = about_points {
        let call = RestoreCall { call, dry_run, metadata, configs, controller, restorer };
        response.unknown_tagged_fields = Box::pin(call.answer(request)).await.to_tags();
    }
    response
}

async fn resume_deletion(
    call: Call<'_>,
    dry_run: bool,
    deletion: Guarded<'_, DeletionControl>,
) -> Result<ResumeResponse, ApiError> {
    let deletion = deletion.open(call.cluster(Alter)?);
    let waits = Vec::from_iter(deletion.waits().iter().map(ToString::to_string));
    if !dry_run {
        deletion.resume().await?;
        for wait in &waits {
            call.record(Change::new("resumed deletion by age", "cluster", wait, ""));
        }
    }
    Ok(ResumeResponse { time: deletion.time().0, waits, ..ResumeResponse::default() })
}
