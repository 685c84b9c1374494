//! DescribeClientQuotas. There are no quotas, but `kafka-configs` asks for them before it lists users.

use chiplog_security::acl::Operation::DescribeConfigs;
use chiplog_wire::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use super::{Call, code_of};

pub(super) async fn describe_client_quotas(
    call: Call<'_>,
    _: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let permit = call.cluster(DescribeConfigs);
    DescribeClientQuotasResponse::default()
        .with_error_code(code_of(&permit))
        .with_entries(permit.ok().map(|_| Vec::new()))
}
