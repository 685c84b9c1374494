//! FindCoordinator.

use chiplog_security::acl::Operation::Describe;
use chiplog_wire::messages::find_coordinator_response::Coordinator;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, StrBytes};

use super::{Call, Guarded};
use crate::api_error::ApiError;
use crate::coordination::{GroupCoordinator, TransactionCoordinator};
use crate::metadata::MetadataCache;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(super) async fn find_coordinator(
    call: Call<'_>,
    request: FindCoordinatorRequest,
    metadata: Guarded<'_, MetadataCache>,
    groups: Guarded<'_, GroupCoordinator>,
    transactions: Guarded<'_, TransactionCoordinator>,
) -> FindCoordinatorResponse {
    let kind = request.key_type;
    let locate = |key| locate(call, kind, key, metadata, groups, transactions);
    let mut response = FindCoordinatorResponse::default();
    if call.head.version < 4 {
        let Coordinator { error_code, error_message, node_id, host, port, .. } =
            locate(request.key).await;
        return response
            .with_error_code(error_code)
            .with_error_message(error_message)
            .with_node_id(node_id)
            .with_host(host)
            .with_port(port);
    }
    for key in request.coordinator_keys {
        response.coordinators.push(locate(key).await);
    }
    response
}

async fn locate(
    call: Call<'_>,
    kind: i8,
    key: StrBytes,
    metadata: Guarded<'_, MetadataCache>,
    groups: Guarded<'_, GroupCoordinator>,
    transactions: Guarded<'_, TransactionCoordinator>,
) -> Coordinator {
    let found = async {
        let id = match kind {
            GROUP => groups.open(call.group(Describe, &key)?).shards.coordinator_of(&key).await?,
            TRANSACTION => {
                transactions
                    .open(call.transaction(Describe, &key)?)
                    .shards
                    .coordinator_of(&key)
                    .await?
            }
            _ => {
                let reason = "chiplog coordinates only groups and transactions";
                return Err(ApiError::new(Code::CoordinatorNotAvailable, reason));
            }
        };
        let address = call.caller.address_of(call.topics(metadata, Describe).nodes(), id);
        Ok((id, address.ok_or(Code::CoordinatorNotAvailable)?))
    }
    .await;
    let (code, message) = ApiError::fields(&found);
    let coordinator =
        Coordinator::default().with_key(key).with_error_code(code).with_error_message(message);
    match found {
        Ok((id, (host, port))) => {
            coordinator.with_node_id(BrokerId(id.0)).with_host(host).with_port(port)
        }
        Err(_) => coordinator.with_node_id(BrokerId(-1)).with_port(-1),
    }
}
