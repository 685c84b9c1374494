//! Changing the metadata on a client's behalf.

use chiplog_cluster::Command;

use crate::failure::Failure;
use crate::node::Node;

/// For one entry of a request: the node that its check has given, its command if it needs one, and
/// what to answer with.
pub(super) type Plan<'a, T> = Result<(&'a Node, Option<Command>, T), Failure>;

/// Submits the commands of the entries that have one, and answers for every entry in order.
pub(super) async fn submit<T>(
    mut plans: Vec<Plan<'_, T>>,
    dry_run: bool,
) -> Vec<Result<T, Failure>> {
    let mut outcomes = Vec::new().into_iter();
    if let Some(&(node, ..)) = plans.iter().flatten().next() {
        // New partitions would use up the room that is kept for deleting old ones.
        let grows = |plan: &&mut _| {
            matches!(plan, Ok((_, Some(Command::CreateTopic { .. } | Command::Grow { .. }), _)))
        };
        if plans.iter_mut().any(|plan| grows(&plan))
            && let Err(full) = node.store.check_room()
        {
            plans.iter_mut().filter(grows).for_each(|plan| *plan = Err(full.clone().into()));
        }
        let commands =
            plans.iter().flatten().filter_map(|(_, command, _)| command.clone()).collect();
        outcomes = node.member.submit(commands, dry_run).await.into_iter();
    }
    let mut conclude = |(_, command, value): (_, Option<_>, _)| {
        command.and_then(|_| outcomes.next()).transpose().map(|_| value).map_err(Failure::from)
    };
    plans.into_iter().map(|plan| plan.and_then(&mut conclude)).collect()
}

pub(super) async fn submit_one(node: &Node, command: Command) -> Result<(), Failure> {
    submit(vec![Ok((node, Some(command), ()))], false).await.into_iter().collect()
}
