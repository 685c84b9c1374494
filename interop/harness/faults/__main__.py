"""Puts a broker or a cluster through real faults, and checks what it had acknowledged."""

import argparse
import os
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

from harness.faults import cluster, disk, disks, full, kill, overflow, power, shares
from harness.faults.checks import BrokenPromiseError
from harness.process import unwind_on_sigterm
from harness.serve import BROKERS


def main() -> None:
    options = parse_arguments()
    if options.file_system and os.geteuid() != 0:
        sys.exit(f"`{options.fault}` mounts a file system, so it needs root")
    unwind_on_sigterm()
    rng, started = random.Random(options.seed), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="chiplog-faults-") as temporary:
        home = Path(temporary).resolve()
        try:
            if options.fault == "kill":
                kill.run(home, rng, options.rounds, options.file_system)
            elif options.fault == "cluster":
                kinds = options.only or cluster.KINDS
                running = cluster.run_with_bucket if options.bucket else cluster.run
                running(home, rng, options.rounds, kinds, options.nodes)
            elif options.fault == "overflow":
                overflow.run(home, rng, options.mib)
            elif options.fault == "disks":
                disks.run(home, rng)
            elif options.fault == "shares":
                print(shares.run(home, options.seed, options.jobs, options.rounds))
            elif options.fault == "full":
                full.run(home, rng)
            else:
                kind = BROKERS[options.broker]
                power.run(home, rng, options.rounds, kind, options.cached, options.file_system)
        except Exception:
            for log in home.glob("**/broker.log"):
                tail = log.read_text(errors="replace").splitlines()[-20:]
                print(f"{log.relative_to(home)} ends:", *tail, sep="\n", file=sys.stderr)
            if options.fault == "cluster":
                kept = home.rename(f"{home}-failed")
                print(f"The nodes' logs and data are kept in {kept}", file=sys.stderr)
            print(f"FAIL with seed {options.seed}", file=sys.stderr)
            raise
    print(f"PASS in {time.monotonic() - started:.0f} s")


def parse_arguments() -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("must be 1 or more")
        return int(text)

    parser = argparse.ArgumentParser(prog="interop/faults", description=__doc__)
    faults = parser.add_subparsers(dest="fault", required=True)
    killing = faults.add_parser("kill", help=kill.__doc__)
    filling = faults.add_parser("full", help=full.__doc__)
    cutting = faults.add_parser("power", help=power.__doc__)
    splitting = faults.add_parser("cluster", help=cluster.__doc__)
    failing = faults.add_parser("disks", help=disks.__doc__)
    failing.set_defaults(file_system="ext4")
    overflowing = faults.add_parser("overflow", help=overflow.__doc__)
    overflowing.add_argument("--mib", type=positive, default=1024, help="the disk (default 1024)")
    overflowing.set_defaults(file_system="ext4")
    splitting.add_argument("--bucket", action="store_true", help="keep history in a faulty bucket")
    splitting.add_argument("--rounds", type=positive, default=200, help="faults (default 200)")
    splitting.add_argument("--nodes", type=int, choices=range(3, 10), default=3, help="(default 3)")
    splitting.add_argument(
        "--only", action="append", choices=cluster.KINDS, metavar="KIND", help="of: %(choices)s"
    )
    sharing = faults.add_parser("shares", help=shares.__doc__)
    sharing.add_argument("--jobs", type=positive, default=1_000_000, help="(default a million)")
    sharing.add_argument("--rounds", type=positive, default=25, help="of kills (default 25)")
    sharing.set_defaults(file_system=None)
    for each in (killing, filling, cutting, splitting, failing, overflowing, sharing):
        each.add_argument("--seed", type=int, default=1, help="for the load (default 1)")
    killing.add_argument("--rounds", type=positive, default=200, help="kills (default 200)")
    cutting.add_argument("--rounds", type=positive, default=30, help="cuts under load (default 30)")
    killing.add_argument("--file-system", choices=[*disk.ON_A_DEVICE, "tmpfs"], help="a new one")
    cutting.add_argument("--file-system", choices=disk.ON_A_DEVICE, default="ext4")
    filling.set_defaults(file_system="ext4")
    splitting.set_defaults(file_system=None)
    cutting.add_argument("--broker", choices=BROKERS, default="chiplog", help="kafka must fail")
    cutting.add_argument("--cached", action="store_true", help="use cached topics, which must fail")
    return parser.parse_args()


if __name__ == "__main__":
    try:
        main()
    except (Exception, KeyboardInterrupt) as error:
        is_expected = isinstance(error, BrokenPromiseError | KeyboardInterrupt)
        traceback.print_exception(error, limit=0 if is_expected else None)
        sys.stdout.flush()
        # The brokers are gone, and a client's thread may wait for them for ever.
        os._exit(1)
