//! Faults in a fixed order, for the promises that have a number or need a rare coincidence.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_util::FutureExt;

use super::faults::Fault;
use super::history::Flaw;
use super::network::Message;
use super::node::Ending;
use super::world::{PLAIN, Setup, World, steps};
use crate::sabotage::{BROKEN, SafetyRule};
use crate::{Command, Configs, NodeId, Partition, PartitionChange, VERSION};

const SEEDS: u64 = 2;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

type Script = fn(&mut World) -> Result<(), Flaw>;

fn play(seed: u64, script: Script) -> Result<(), Flaw> {
    play_in(Setup::with(seed, &[Fault::Crash]), script)
}

fn play_in(setup: Setup, script: Script) -> Result<(), Flaw> {
    let mut world = World::new(setup);
    world.form()?;
    script(&mut world)?;
    world.conclude()
}

fn holds(script: Script) {
    (0..SEEDS).for_each(|seed| assert_eq!(play(seed, script), Ok(()), "with seed {seed}"));
}

fn needs(rules: &'static [SafetyRule], script: Script) {
    holds(script);
    BROKEN.set(rules);
    assert!((0..8 * SEEDS).any(|seed| play(seed, script).is_err()), "it holds without {rules:?}");
}

impl World {
    fn controller(&self) -> NodeId {
        let has_it =
            |node: &&super::node::Node| node.process.as_ref().is_some_and(|p| p.has_controller());
        self.nodes.iter().find(has_it).unwrap().id
    }

    fn plain(&self) -> &Partition {
        self.latest.metadata.partition(PLAIN).unwrap().1
    }

    fn voters(&self) -> Vec<NodeId> {
        self.ids().filter(|id| !self.latest.metadata.nodes.0[id].is_observer).collect()
    }

    /// Has `node` propose `command`, and returns whether it was applied.
    fn submit(&mut self, node: NodeId, command: Command) -> Result<bool, Flaw> {
        let proposal = self.node(node).process.as_ref().unwrap().propose(vec![command]);
        self.until("a proposal is answered", seconds(60), |_| proposal.is_finished())?;
        Ok(matches!(proposal.now_or_never(), Some(Ok(Ok(outcomes))) if outcomes[0].is_ok()))
    }

    fn change_a_config(&mut self, node: NodeId) -> Result<(), Flaw> {
        let before = self.latest.metadata.topics[&PLAIN.topic].configs.clone();
        let after = Configs::from([("segment.ms".into(), (1_000_000 + self.step).to_string())]);
        self.submit(node, Command::SetConfigs { id: PLAIN.topic, before, after: after.clone() })?;
        let has_changed =
            |world: &World| world.latest.metadata.topics[&PLAIN.topic].configs == after;
        self.until("the config has changed", seconds(1), has_changed)
    }

    fn end_for_good(&mut self, node: NodeId, ending: Ending) {
        self.end(node, ending);
        self.node(node).resting_until = u64::MAX;
    }

    fn await_sync(&mut self) -> Result<(), Flaw> {
        self.until("all are in sync", seconds(60), Self::are_in_sync)
    }

    /// Fails unless a write to the plain topic is acknowledged that was made from now on.
    fn await_failover(&mut self, from: NodeId, patience: Duration) -> Result<(), Flaw> {
        let began = self.step;
        self.until("the node has left the ISR", patience, |world| {
            !world.plain().isr.contains(&from)
        })?;
        let (before, left) = (
            self.histories[&PLAIN].acknowledged,
            patience - super::world::STEP * (self.step - began) as u32,
        );
        self.until("a write is acknowledged", left, |world| {
            world.histories[&PLAIN].acknowledged > before
        })
    }
}

#[test]
fn failover_on_healthy_disks_takes_under_three_seconds() {
    holds(|world| {
        let controller = world.controller();
        world.end_for_good(controller, Ending::PowerCut);
        world.await_failover(controller, seconds(3))
    });
}

#[test]
fn a_killed_controller_is_replaced_before_any_timeout() {
    holds(|world| {
        let controller = world.controller();
        world.end_for_good(controller, Ending::Kill);
        // Its lease and the shortest election timeout take longer, even just before a heartbeat.
        world.until("there is a new controller", Duration::from_millis(400), |world| {
            world.nodes.iter().filter_map(|node| node.process.as_ref()).any(|p| p.has_controller())
        })?;
        world
            .until("it is fenced", seconds(1), |world| !world.plain().isr.contains(&controller))?;
        world.await_failover(controller, seconds(2))
    });
}

#[test]
fn a_voter_that_takes_the_controller_for_dead_does_not_depose_it() {
    holds(|world| {
        let controller = world.controller();
        let voter = world.ids().find(|&node| node != controller).unwrap();
        world.node(controller).seems_dead_to = Some(voter);
        world.send((controller, voter), Message::HangUp);
        let deposed = world.until("", seconds(3), |world| {
            !world.nodes[controller.0 as usize].process.as_ref().unwrap().has_controller()
        });
        deposed.map_or(Ok(()), |()| Err(Flaw::Stuck("the controller was deposed".into())))
    });
}

#[test]
fn a_controller_is_elected_however_slow_the_disks_are() {
    needs(&[SafetyRule::AdaptToSlowDisks], |world| {
        for millis in [120, 450, 1000, 2000] {
            world.await_sync()?;
            world.set_sync_time(|_| true, millis);
            let controller = world.controller();
            world.end_for_good(controller, Ending::Kill);
            world.await_failover(controller, seconds(3) + Duration::from_millis(20 * millis))?;
            world.set_sync_time(|_| true, 1);
            world.node(controller).calm();
        }
        Ok(())
    });
}

#[test]
fn three_nodes_keep_serving_with_every_sync_at_a_second() {
    holds(|world| {
        world.set_sync_time(|_| true, 1000);
        let (controller, epoch) = (world.controller(), world.plain().leader_epoch);
        for node in world.ids().cycle().take(6) {
            world.change_a_config(node)?;
        }
        world.await_writes(seconds(120))?;
        match world.are_whole()
            && (world.controller(), world.plain().leader_epoch) == (controller, epoch)
        {
            true => Ok(()),
            false => Err(Flaw::Stuck("a slow node was taken for dead".into())),
        }
    });
}

#[test]
fn pauses_that_are_shorter_than_a_session_fence_nobody() {
    holds(|world| {
        let epoch = world.plain().leader_epoch;
        for _ in 0..100 {
            let pause = Duration::from_millis(world.rng.u64(200..=600));
            for node in world.ids() {
                world.node(node).resting_until =
                    world.step + steps(pause) * u64::from(world.rng.bool());
            }
            let gap = Duration::from_millis(world.rng.u64(100..=300));
            world.wait(pause + gap)?;
        }
        match world.plain().leader_epoch == epoch && world.are_whole() {
            true => Ok(()),
            false => Err(Flaw::Stuck("a paused node was taken for dead".into())),
        }
    });
}

#[test]
fn a_stop_hands_the_controller_over_and_the_others_keep_serving_however_slow_the_disks_are() {
    holds(|world| {
        for millis in [1, 1000, 2000] {
            world.await_sync()?;
            world.set_sync_time(|_| true, millis);
            let old = world.controller();
            world.stop(old);
            while world.node(old).process.is_some() {
                world.advance()?;
                let mut others = world.nodes.iter().filter(|node| node.id != old);
                assert!(others.all(|node| node.process.as_ref().unwrap().is_serving()));
            }
            assert_ne!(world.controller(), old);
            world.set_sync_time(|_| true, 1);
        }
        Ok(())
    });
}

/// The nodes stop in any order, some of them at once. A majority starts, in any order, before the rest.
#[test]
fn stopping_the_whole_cluster_loses_no_write_with_acks_1() {
    let script: Script = |world| {
        let mut order = Vec::from_iter(world.ids());
        world.await_sync()?;
        world.rng.shuffle(&mut order);
        for &node in &order {
            world.stop(node);
            world.node(node).stays_down = true;
            let pause = world.rng.choice([0, 100, 1000, 3000]).unwrap();
            world.wait(Duration::from_millis(pause))?;
        }
        world.until("all have stopped", seconds(60), |world| {
            world.nodes.iter().all(|node| node.process.is_none())
        })?;
        for (place, &node) in order.iter().enumerate() {
            world.node(node).stays_down = false;
            world.wait(seconds(if 2 * (place + 1) > order.len() { 8 } else { 0 }))?;
        }
        world.await_writes(seconds(60))
    };
    let play = |seed| {
        let nodes = [3, 3, 4, 5][seed as usize % 4];
        play_in(Setup { nodes, ..Setup::with(seed, &[Fault::Stop]) }, script)
    };
    let seeds = 0..super::number("CHIPLOG_CLUSTERS").unwrap_or(8);
    seeds.for_each(|seed| assert_eq!(play(seed), Ok(()), "with seed {seed}"));
    BROKEN.set(&[SafetyRule::KeepTailThroughFullStop]);
    assert!((0..16).any(|seed| matches!(play(seed), Err(Flaw::Record(_)))));
}

/// Whichever node is the stale one, and whichever of the others stays down.
#[test]
fn a_stale_node_erases_nothing_after_all_were_killed() {
    needs(&[SafetyRule::VerifyAfterCrash], |world| {
        for stale in world.ids() {
            world.await_sync()?;
            world.with_node(stale, |node, world| node.copy_disk(&mut world.rng));
            world.wait(seconds(3))?;
            world.await_sync()?;
            world
                .ids()
                .filter(|&node| node != stale)
                .for_each(|node| world.end(node, Ending::Kill));
            world.end(stale, Ending::RollBack);
            let absent = NodeId((stale.0 + world.rng.i32(1..3)) % 3);
            world.node(absent).resting_until = u64::MAX;
            world.await_writes(seconds(120))?;
            world.node(absent).calm();
        }
        Ok(())
    });
}

#[test]
fn what_was_acknowledged_outlives_a_power_cut_in_which_the_leader_loses_its_disk() {
    needs(&[SafetyRule::WaitForFollowersSync], |world| {
        let leader = world.plain().leader.unwrap();
        world.set_sync_time(|node| node != leader, 450);
        world.wait(seconds(3))?;
        world.await_sync()?;
        let before = world.histories[&PLAIN].acknowledged;
        world.until("a write is acknowledged", seconds(30), |world| {
            world.histories[&PLAIN].acknowledged > before
        })?;
        for node in world.ids() {
            world.end(node, if node == leader { Ending::Wipe } else { Ending::PowerCut });
        }
        Ok(())
    });
}

/// Only two voters have an entry, and one of them loses it.
#[test]
fn a_stale_voter_does_not_elect_one_that_lacks_a_committed_entry() {
    needs(&[SafetyRule::VerifyAfterCrash], |world| {
        let intact = world.controller();
        let [stale, lagging] = [1, 2].map(|step| NodeId((intact.0 + step) % 3));
        world.with_node(stale, |node, world| node.copy_disk(&mut world.rng));
        world.isolate(lagging);
        world.change_a_config(intact)?;
        let configs = world.latest.metadata.topics[&PLAIN.topic].configs.clone();
        [intact, lagging].into_iter().for_each(|node| world.end(node, Ending::Kill));
        world.end(stale, Ending::RollBack);
        world.network.heal();
        world.nodes.iter_mut().for_each(|node| node.calm());
        world.node(intact).resting_until = world.step + steps(Duration::from_millis(1500));
        world.await_writes(seconds(60))?;
        match world.latest.metadata.topics[&PLAIN.topic].configs == configs {
            true => Ok(()),
            false => Err(Flaw::Record("a change of the metadata is lost".into())),
        }
    });
}

/// Two stale nodes are more than an election can make up for.
#[test]
fn a_replica_does_not_cut_committed_records_for_a_stale_leader() {
    needs(&[SafetyRule::RefuseToCutCommitted], |world| {
        let (intact, stale) = (NodeId(0), [NodeId(1), NodeId(2)]);
        (world.begins_transactions, world.expects_stale_leader) = (false, true);
        world.wait(seconds(10))?;
        world.await_sync()?;
        stale
            .into_iter()
            .for_each(|id| world.with_node(id, |node, world| node.copy_disk(&mut world.rng)));
        world.wait(seconds(10))?;
        world.has_writers = false;
        world.wait(seconds(10))?;
        world.end_for_good(intact, Ending::Kill);
        stale.into_iter().for_each(|node| world.end(node, Ending::RollBack));
        let epoch = world.plain().leader_epoch;
        let has_stale_leader = |world: &World| {
            world.plain().leader_epoch > epoch
                && world.plain().isr.len() == 2
                && !world.plain().isr.contains(&intact)
        };
        world.until("a stale replica leads", seconds(60), has_stale_leader)?;
        world.node(intact).calm();
        world.until("the partition stops", seconds(60), |world| {
            world.plain().disputed_by == Some(intact)
        })?;
        world.wait(seconds(10))?;
        assert_eq!(world.plain().leader, None);
        for id in Vec::from_iter(world.histories.keys().copied()) {
            world.submit(intact, Command::Change(id, PartitionChange::ElectUnclean))?;
        }
        assert_eq!(world.plain().leader, Some(intact));
        Ok(())
    });
}

/// Two stale nodes have lost changes to the metadata too, and make others in their place.
#[test]
fn a_node_with_another_history_is_never_let_into_the_isr() {
    let script: Script = |world| {
        let (intact, stale) = (NodeId(0), [NodeId(1), NodeId(2)]);
        (world.begins_transactions, world.expects_stale_leader) = (false, true);
        world.wait(seconds(10))?;
        world.await_sync()?;
        for id in stale {
            world.with_node(id, |node, world| node.copy_disk(&mut world.rng));
        }
        let before = (world.latest.clone(), world.plain().leader_epoch);
        let order = PartitionChange::Reassign(Some(vec![stale[0], stale[1], intact]));
        world.submit(intact, Command::Change(PLAIN, order))?;
        world.submit(intact, Command::Change(PLAIN, PartitionChange::ElectPreferred))?;
        for _ in 0..world.rng.u8(..3) {
            world.stop(world.controller());
            world.wait(seconds(2))?;
            world.await_sync()?;
        }
        world.wait(seconds(10))?;
        world.has_writers = false;
        world.wait(seconds(6))?;
        world.end_for_good(intact, Ending::Kill);
        stale.into_iter().for_each(|node| world.end(node, Ending::RollBack));
        // What clients were told can no longer be checked.
        (world.latest, world.has_writers) = (before.0, true);
        world.histories.clear();
        world.until("a stale replica leads", seconds(60), |world| {
            world.plain().leader_epoch > before.1 && world.plain().isr.len() == 2
        })?;
        world.wait(seconds(20))?;
        world.node(intact).calm();
        world.is_checked = false;
        world.until("the partition stops", seconds(60), |world| {
            world.plain().disputed_by == Some(intact)
        })?;
        world.submit(intact, Command::Change(PLAIN, PartitionChange::ElectUnclean))?;
        world.until("all follow the intact replica", seconds(60), |world| {
            world.plain().isr.len() == 3
        })?;
        let applied = |id: NodeId| &world.nodes[id.0 as usize].process.as_ref().unwrap().broker;
        let broker_epochs = |id| {
            Vec::from_iter(world.ids().map(|of| applied(id).metadata().nodes.broker_epoch(of)))
        };
        assert_eq!(broker_epochs(intact), broker_epochs(stale[0]));
        Ok(())
    };
    let play = |seed| {
        // A node whose snapshot has the lost changes does not start, and asks for its operator.
        let mut world =
            World::new(Setup { least_log_growth: 1 << 20, ..Setup::with(seed, &[Fault::Crash]) });
        catch_unwind(AssertUnwindSafe(|| world.form().and_then(|()| script(&mut world))))
            .unwrap_or(Err(Flaw::Panic))
    };
    (0..2 * SEEDS).for_each(|seed| assert_eq!(play(seed), Ok(()), "with seed {seed}"));
    for rule in [&[SafetyRule::NeverReuseEpochs], &[SafetyRule::NeverReuseTerms]] {
        BROKEN.set(rule);
        assert!((0..16 * SEEDS).any(|seed| play(seed).is_err()), "it holds without {rule:?}");
    }
}

#[test]
fn a_later_version_rolls_through_a_node_at_a_time_and_is_used_only_then() {
    holds(|world| {
        for node in world.ids() {
            world.await_sync()?;
            assert!(!world.submit(node, Command::OfTheNextVersion)?);
            world.node(node).version = VERSION + 1;
            world.stop(node);
            let is_upgraded =
                |world: &World| world.latest.metadata.nodes.0[&node].version > VERSION;
            world.until("the node is back", seconds(60), is_upgraded)?;
        }
        world.await_sync()?;
        assert!(world.submit(NodeId(0), Command::OfTheNextVersion)?);
        world.await_writes(seconds(60))
    });
}

/// In the end, most of the first voters are gone.
#[test]
fn observers_take_the_votes_of_lost_voters_one_after_another() {
    let script: Script = |world| {
        let count = world.voters().len();
        assert_eq!(count, if world.setup.nodes == 4 { 3 } else { 5 });
        for _ in count..world.setup.nodes {
            let controller = world.controller();
            let any = world.voters()[world.rng.usize(..count)];
            let (lost, ending) =
                *world.rng.choice(&[(controller, Ending::PowerCut), (any, Ending::Kill)]).unwrap();
            world.end_for_good(lost, ending);
            world.until("an observer votes in its place", seconds(20), |world| {
                world.voters().len() == count && !world.voters().contains(&lost)
            })?;
        }
        for _ in 0..count / 2 {
            let controller = world.controller();
            world.end_for_good(controller, Ending::Kill);
            world.wait(seconds(4))?;
        }
        world.change_a_config(world.controller())
    };
    for (seed, nodes) in [4, 4, 6, 8].into_iter().enumerate() {
        let setup = Setup { nodes, ..Setup::with(seed as u64, &[Fault::Crash]) };
        assert_eq!(play_in(setup, script), Ok(()), "with {nodes} nodes and seed {seed}");
    }
}

#[test]
fn writes_resume_without_any_one_rack() {
    let script: Script = |world| {
        let rack = world.setup.rack_of(world.controller());
        let lost = Vec::from_iter(world.ids().filter(|&id| world.setup.rack_of(id) == rack));
        lost.into_iter().for_each(|id| world.end_for_good(id, Ending::PowerCut));
        world.await_writes(seconds(20))
    };
    for seed in 0..SEEDS {
        let setup = Setup { nodes: 6, ..Setup::with(seed, &[Fault::Crash]) };
        assert_eq!(play_in(setup, script), Ok(()), "with seed {seed}");
    }
}

#[test]
fn a_node_gets_entries_if_it_is_a_little_behind_and_else_a_snapshot() {
    holds(|world| {
        for changes in [3, 80] {
            world.await_sync()?;
            let controller = world.controller();
            let (absent, log_of) = (NodeId((controller.0 + 1) % 3), |world: &mut World, node| {
                world.node(node).process.as_ref().unwrap().parts.log.clone()
            });
            let reached = log_of(world, absent).last().unwrap().index;
            world.end_for_good(absent, Ending::PowerCut);
            (0..changes).try_for_each(|_| world.change_a_config(controller))?;
            assert_eq!(log_of(world, controller).purged() > reached, changes > 3);
            world.node(absent).calm();
            world.await_sync()?;
            let [caught_up, latest] = [absent, controller]
                .map(|node| world.node(node).process.as_ref().unwrap().parts.view.metadata());
            assert_eq!(caught_up, latest);
        }
        Ok(())
    });
}
