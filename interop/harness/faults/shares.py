"""Jobs for a share group on three nodes, while its consumers and the nodes are killed."""

import random
from contextlib import ExitStack
from pathlib import Path

from harness.cluster import ChiplogCluster
from harness.jobs import BRISK, WORKERS, Jobs
from harness.process import PATIENCE, wait_until

PARTITIONS = 3


def run(home: Path, seed: int, count: int, rounds: int) -> str:
    """Each round adds its share of the jobs, and kills a worker and a node that are at work."""
    rng, clients = random.Random(seed), [*WORKERS] * 2
    with ChiplogCluster(home / "cluster", BRISK) as cluster, ExitStack() as stack:
        jobs = Jobs(cluster, home, PARTITIONS)
        workers = [stack.enter_context(jobs.worker(client)) for client in clients]

        def printed() -> int:
            return sum(output.stat().st_size for output in home.glob("*-worker-*"))

        for _ in range(rounds):
            before, place = printed(), rng.randrange(len(workers))
            jobs.add(count // rounds)
            wait_until(lambda before=before: printed() > before, "the workers are at work")  # type: ignore[misc]
            cluster.nodes[rng.choice(list(cluster.nodes))].kill()
            workers[place].__exit__()
            workers[place] = stack.enter_context(jobs.worker(clients[place]))
            cluster.start()
        wait_until(lambda: jobs.lag() == 0, "every job is finished", 10 * PATIENCE)
        # Whatever a new leader has forgotten would come back before these.
        cluster.kill()
        cluster.start()
        jobs.add(1000)
        wait_until(lambda: jobs.lag() == 0, "the last jobs are finished", 2 * PATIENCE)
        return f"{jobs.check()}; {rounds} nodes and {rounds} workers killed"
