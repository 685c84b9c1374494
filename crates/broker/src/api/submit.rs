//! Changing the metadata on a client's behalf.

use chiplog_cluster::Command;

use super::call::{Call, Guarded, Permit};
use super::mutations::MutationBill;
use crate::api_error::ApiError;
use crate::metadata::ControllerChannel;

/// For one entry of a request: its permit, its command if it needs one, and what to answer with.
pub(super) type PlannedChange<T> = Result<(Permit, Option<Command>, T), ApiError>;

/// Submits the commands of the entries that have one, records what they change, and answers for every entry in order.
pub(super) async fn submit<T>(
    call: Call<'_>,
    controller: Guarded<'_, ControllerChannel>,
    mut plans: Vec<PlannedChange<T>>,
    dry_run: bool,
) -> Vec<Result<T, ApiError>> {
    let mut outcomes = Vec::new().into_iter();
    if let Some(&(permit, ..)) = plans.iter().flatten().next() {
        let controller = controller.open(permit);
        if plans.iter().any(adds_partitions)
            && let Err(cause) = controller.check_can_add_partitions()
        {
            let refused = plans.iter_mut().filter(|plan| adds_partitions(plan));
            refused.for_each(|plan| *plan = Err(cause.clone().into()));
        }
        let (mut bill, mut costs, metadata) =
            (MutationBill::new(call), Vec::new(), controller.applied());
        for plan in plans.iter_mut().filter(|_| !dry_run) {
            let Ok((_, Some(command), _)) = plan else { continue };
            match bill.add(command, &metadata) {
                Ok(cost) => costs.push(cost),
                Err(refusal) => *plan = Err(refusal),
            }
        }
        let commands =
            Vec::from_iter(plans.iter().flatten().filter_map(|(_, command, _)| command.clone()));
        let real = commands.iter().filter(|_| !dry_run);
        let foreseen = Vec::from_iter(real.map(|command| call.changes().foresee(command)));
        outcomes = controller.submit(commands, dry_run).await.into_iter();
        let failed = costs.iter().zip(outcomes.as_slice()).filter(|(_, outcome)| outcome.is_err());
        bill.settle(failed.map(|(cost, _)| cost).sum());
        for (foreseen, outcome) in foreseen.into_iter().zip(outcomes.as_slice()) {
            call.changes().record_outcome(&call.author(), foreseen, outcome);
        }
    }
    let mut conclude = |(_, command, value): (_, Option<_>, _)| {
        command.and_then(|_| outcomes.next()).transpose().map(|_| value).map_err(ApiError::from)
    };
    plans.into_iter().map(|plan| plan.and_then(&mut conclude)).collect()
}

pub(super) async fn submit_one(
    call: Call<'_>,
    controller: Guarded<'_, ControllerChannel>,
    permit: Permit,
    command: Command,
) -> Result<(), ApiError> {
    submit(call, controller, vec![Ok((permit, Some(command), ()))], false)
        .await
        .into_iter()
        .collect()
}

fn adds_partitions<T>(plan: &PlannedChange<T>) -> bool {
    matches!(
        plan,
        Ok((
            _,
            Some(
                Command::CreateTopic { .. }
                    | Command::CreatePartitions { .. }
                    | Command::RestoreTopic(_)
            ),
            _
        ))
    )
}
