"""Runs named scenarios against Leveret and another broker in turn, and prints the medians as a Markdown table."""

import argparse
import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from brokers import Broker, Failed, Leveret, LeveretCluster, Other, Unavailable, greets
from clients import CLIENTS
from cores import CORES
from everyday import EVERYDAY
from protocols import PROTOCOLS
from report import Cell, Row, chart, figure, table
from scenarios import AMQP_SUITES
from trial import Scenario, Trial

TARGET = Path(__file__).resolve().parents[2] / "target"
SUITES = AMQP_SUITES | {"everyday": EVERYDAY, "clients": CLIENTS, "cores": CORES, "protocols": PROTOCOLS}
CHOICES = SUITES | {scenario.name: [scenario] for suite in SUITES.values() for scenario in suite}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name}: {' '.join(each.name for each in suite)}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        prog="python3 scripts/bench",
        description=__doc__,
        epilog=f"suites and their scenarios:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", default=["speed"], metavar="NAME", help="suites or scenarios (speed)")
    add("--rounds", type=int, default=3, help="runs of each scenario (3)")
    add("--seconds", type=float, default=2, help="how long a timed run publishes (2)")
    add("--limit", type=float, default=300, metavar="SECONDS", help="fail a run that takes longer (300)")
    add("--scale", type=float, default=1, help="multiplies the sizes of backlogs and the like, for a quick check (1)")
    add("--full", action="store_true", help="give the other broker every round and full sizes, however long it takes")
    add("--chart", type=Path, metavar="FILE", help="draw the ratios in this SVG file")
    add("--binaries", type=Path, default=TARGET / "release", metavar="DIRECTORY", help="(target/release)")
    add("--data", type=Path, default=TARGET, metavar="DIRECTORY", help="where Leveret's data goes for now (target)")
    add("--nodes", type=int, default=1, help="run Leveret as a cluster of this many nodes (1)")
    add("--cluster-port", type=int, metavar="PORT", help="the first of the nodes' ports for each other (any free ones)")
    add("--other", action="append", metavar="URL", help="the broker to compare with; repeat it for a cluster")
    add("--other-via", action="append", default=[], metavar="URL", help="its URL for amqps, amqp10, mqtt or stomp")
    add("--other-ca", type=Path, metavar="FILE", help="the authority of its certificate")
    add("--other-name", default="Other", metavar="NAME")
    add("--other-pid", metavar="PID", help="its process id, or a command that prints it")
    add("--other-api", metavar="URL", help="its management API, over HTTP")
    add("--other-second", metavar="URL", help="a second broker of its kind, for the far end of a shovel")
    add("--other-start", metavar="COMMAND", help="starts it")
    add("--other-wipe", metavar="COMMAND", help="stops it and deletes its data")
    arguments = parser.parse_args()

    if unknown := [name for name in arguments.names if name not in CHOICES]:
        parser.error(f"no suite or scenario is called {unknown[0]!r}; --help lists them")
    if min(arguments.rounds, arguments.seconds, arguments.scale, arguments.limit, arguments.nodes) <= 0:
        parser.error("--rounds, --seconds, --scale, --limit and --nodes must be above 0")
    if arguments.chart and not arguments.other:
        parser.error("--chart draws ratios, so it needs --other")
    if not all((arguments.binaries / name).exists() for name in ("leveret", "leveret-perf")):
        parser.error(f"{arguments.binaries} lacks leveret or leveret-perf; run cargo build --release")
    return arguments


def run_round(scenario: Scenario, trial: Trial, cells: list[Cell]) -> str:
    """Adds a value to each cell, and returns what to tell the user."""
    try:
        if not isinstance(trial.broker, Other) or scenario.reads_memory:
            with contextlib.suppress(Unavailable):
                trial.broker.start_empty()
        values = scenario.measure(trial)
    except Unavailable as reason:
        return f"skipped: {reason}"
    except (Failed, OSError, subprocess.SubprocessError) as cause:
        for cell in cells:
            cell.failed = True
        return f"failed: {cause}"
    for cell, value in zip(cells, values, strict=True):
        cell.values.append(value)
        cell.note = trial.note
    return ", ".join(
        f"{figure(value) or '?'} {metric.unit}" for value, metric in zip(values, scenario.metrics, strict=True)
    )


def run_scenario(scenario: Scenario, brokers: list[Broker], arguments: argparse.Namespace) -> list[Row]:
    """The brokers take turns, so that a slow spell of the machine falls on both."""
    rows = [Row(metric, [Cell() for _ in brokers]) for metric in scenario.metrics]
    for done in range(arguments.rounds):
        for column, broker in enumerate(brokers):
            is_other = isinstance(broker, Other)
            shorten = is_other and not arguments.full
            cells = [row.cells[column] for row in rows]
            if cells[0].failed or (is_other and scenario.leveret_only) or (shorten and scenario.slow and done):
                continue
            perf = arguments.binaries / "leveret-perf"
            trial = Trial(broker, perf, arguments.seconds, arguments.scale, arguments.limit, shorten)
            print(f"{scenario.name}, {broker.name}: {run_round(scenario, trial, cells)}", file=sys.stderr)
    return rows


def other_broker(arguments: argparse.Namespace, log: Path) -> Other:
    other = Other(
        arguments.other_name, arguments.other, arguments.other_pid, arguments.other_start, arguments.other_wipe, log
    )
    other.api, other.second_url = arguments.other_api, arguments.other_second
    other.authority = arguments.other_ca
    other.via = arguments.other + arguments.other_via
    if not greets(other.urls[0]):
        sys.exit(f"{other.name} does not answer at its URL; start it first")
    return other


def main() -> int:
    arguments = parse_arguments()
    scenarios = {scenario.name: scenario for name in arguments.names for scenario in CHOICES[name]}
    with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.data) as directory:
        binary, data = arguments.binaries / "leveret", Path(directory)
        size, port = arguments.nodes, arguments.cluster_port
        leveret = Leveret(binary, data) if size == 1 else LeveretCluster(binary, data, size, port)
        brokers: list[Broker] = [leveret]
        if arguments.other:
            brokers.append(other_broker(arguments, Path(directory) / "other.log"))
        try:
            rows = [row for scenario in scenarios.values() for row in run_scenario(scenario, brokers, arguments)]
        finally:
            leveret.stop()

    print(table(rows, [broker.name for broker in brokers]))
    if arguments.scale != 1:
        print(f"\nSizes were multiplied by {arguments.scale:g}.")
    if arguments.chart:
        arguments.chart.write_text(chart(rows, arguments.other_name), encoding="utf-8")
    return any(cell.failed for row in rows for cell in row.cells)


if __name__ == "__main__":
    sys.exit(main())
