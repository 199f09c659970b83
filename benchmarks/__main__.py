"""Run benchmarks on fresh local servers, and print their tables."""

import argparse
import json
import resource
import sys
from importlib import import_module

import uvloop

from benchmarks.rig import Rig
from benchmarks.systems import SYSTEMS

AUTHORING = ("commits", "emit", "http", "sockets", "inbox", "flows", "deploy")
NAMES = (
    "peers",
    "scale",
    "million",
    "outage",
    "reads",
    "items",
    *AUTHORING,
    "pages",
    "file",
    "busy",
    "functions",
    "secrets",
    "calls",
    "fleet",
)
GROUPS = {"authoring": AUTHORING, "all": NAMES}


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"{', '.join([*NAMES, *GROUPS])}; default: peers")
    add("--size", type=int, help="replaces the benchmark's main count, such as its observers")
    add("--systems", default=",".join(SYSTEMS), help="for peers; default: %(default)s")
    add("--runs", type=int, help="figures are medians over them; default: 3 for peers, else 1")
    add("--no-frozen", action="store_true", help="for peers: leave out the frozen worker")
    add("--json", action="store_true", help="print JSON, with every run's figure, for Markdown")
    add("--keep", action="store_true", help="keep the logs, as after a failure")
    options = parser.parse_args()
    options.systems = options.systems.split(",")
    chosen = options.names or ["peers"]
    options.names = [name for given in chosen for name in GROUPS.get(given, [given])]
    for given, known in ((options.names, NAMES), (options.systems, SYSTEMS)):
        if unknown := set(given) - set(known):
            parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
    if any(number is not None and number < 1 for number in (options.size, options.runs)):
        parser.error("--size and --runs are 1 or more")
    return options


async def main(options):
    tables = []
    for name in options.names:
        async with Rig(name, options) as rig:
            await import_module(f"benchmarks.{name}").run(rig)
        tables.append(rig.table)
        # With --json, standard output holds nothing else.
        print(rig.table.markdown(), file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps([table.plain() for table in tables], indent=2))
    return any(table.failures for table in tables)


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sys.exit(uvloop.run(main(parse())))
