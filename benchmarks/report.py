# SPDX-License-Identifier: Apache-2.0
"""Run the benchmarks side by side, and print medians as Markdown."""

import argparse
import collections
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile

from matplotlib import pyplot

from os_vif_xenbridge.testing import sandbox

PHASES = {
    "plug": "Plug, one by one",
    "threads_plug": "Plug from 32 threads",
    "replug": "Re-plug",
    "unplug": "Unplug, one by one",
    "threads_unplug": "Unplug from 32 threads",
}
HEADINGS = ["", "Ours", "Peer", "Times as fast", "Floor", "Times its time"]
MIGRATION = {
    "pause": "Paused",
    "share": "Network's share",
    "elsewhere": "Silence: third host",
    "source": "Source",
    "target": "Target",
}
KINDS = ("ovs", "hybrid", "linuxbridge")
NAMES = {"ours": "xenbridge", "peer": "per_port_bridge", "floor": "floor"}


def run(python, command):
    """Run a benchmark on the package that `python` has installed."""
    with tempfile.TemporaryDirectory() as elsewhere:
        for name in ("benchmarks", "tests"):
            os.symlink(os.path.abspath(name), f"{elsewhere}/{name}")
        programs = os.path.dirname(python)
        inside = [python, "-Wignore", "-m", *command]
        return subprocess.check_output(
            [python, "-m", sandbox.__name__, *inside],
            cwd=elsewhere,
            # Neutron's programs are beside it.
            env={**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"},
        )


def medians(rounds, runs):
    """Run each contender's commands in turn, each in a sandbox of its own."""
    samples = collections.defaultdict(lambda: collections.defaultdict(list))
    for number in range(1, rounds + 1):
        for contender, python, *command in runs:
            print(f"round {number}: {' '.join(command)}", file=sys.stderr)
            printed = run(python, command)
            for name, value in json.loads(printed).items():
                samples[contender][name].append(value)
    return {
        contender: {name: statistics.median(v) for name, v in values.items()}
        for contender, values in samples.items()
    }


def plugging(rounds, pythons, kind, count):
    runs = [
        (who, python, "benchmarks.plugging", who, kind, str(count), mode)
        for mode in ("serial", "threads")
        for who, python in pythons.items()
    ]
    return medians(rounds, runs)


def table(title, headings, rows):
    print(f"\n{title}\n")
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(row) + " |", flush=True)


def compared(results, phase):
    ours, peer = results["ours"][phase], results["peer"][phase]
    cells = [
        PHASES[phase],
        f"{ours:.3f} s",
        f"{peer:.3f} s",
        f"{peer / ours:.1f}",
    ]
    floor = results.get("floor", {}).get(phase)
    return cells + (
        [f"{floor:.3f} s", f"{ours / floor:.2f}"] if floor else ["", ""]
    )


def report_ovs(arguments):
    pythons = dict.fromkeys(NAMES, sys.executable)
    by_count = {}
    for count, rounds in arguments.nics:
        results = by_count[count] = plugging(
            rounds or arguments.rounds, pythons, "ovs", count
        )
        ours = results["ours"]
        table(
            f"{count} NICs: {ours['cpu_ms']:.2f} ms of our CPU for each plug, "
            f"and {ours['memory_mb']:.1f} MB more memory in all",
            HEADINGS,
            [compared(results, phase) for phase in PHASES],
        )
    if arguments.plot:
        plot(by_count, arguments.plot)


def report_linux(arguments):
    for kind, contenders in (
        ("linuxbridge", ("ours", "peer", "floor")),
        ("hybrid", ("ours", "peer")),
    ):
        pythons = dict.fromkeys(contenders, arguments.old_python)
        results = plugging(arguments.rounds, pythons, kind, 100)
        table(
            f"100 {kind} NICs, beside os-vif 4.3.1",
            HEADINGS,
            [compared(results, phase) for phase in PHASES],
        )


def report_traffic(arguments):
    runs = [
        (path, sys.executable, "benchmarks.traffic", path)
        for path in ("direct", "patch", "veth")
    ]
    table(
        "Traffic on the userspace datapath",
        ["Path", "TCP", "Round trip"],
        [
            [
                path,
                f"{r['megabits']:.0f} Mbit/s",
                f"{r['round_trip_us']:.0f} µs",
            ]
            for path, r in medians(arguments.rounds, runs).items()
        ],
    )


def report_adopt(arguments):
    gap = json.loads(run(sys.executable, ["benchmarks.adopt"]))
    table(
        "The longest silence of a guest that is adopted",
        ["Median", "Worst"],
        [[f"{seconds * 1000:.0f} ms" for seconds in gap.values()]],
    )


def report_scale(arguments):
    cases = list(itertools.product(KINDS, ("1", "100", "1000")))
    runs = [(c, sys.executable, "benchmarks.scale", *c) for c in cases]
    # Each run repeats its own measurements.
    results = medians(1, runs)
    table(
        "Milliseconds, by the kind of port and the number of NICs",
        ["", *map(" ".join, cases)],
        [
            [name, *(f"{results[case][name] * 1000:.0f}" for case in cases)]
            for name in results[cases[0]]
        ],
    )


def report_hotplug(arguments):
    cases = list(itertools.product(("ovs", "linuxbridge"), ("xen", "ours")))
    runs = [
        ((kind, who), sys.executable, "benchmarks.hotplug", who, kind, "200")
        for kind, who in cases
    ]
    table(
        "200 guests that start at once, with nothing plugged",
        ["", "Script", "Started", "Seconds"],
        [
            [*case, f"{r['started']:.0f}", f"{r['seconds']:.1f}"]
            for case, r in medians(arguments.rounds, runs).items()
        ],
    )


def report_daemon(arguments):
    runs = [
        ((what, n), sys.executable, "benchmarks.daemon", what, n)
        for what, n in (("adopt", "100"), ("adopt", "1000"), ("idle", "1000"))
    ]
    small, large, idle = medians(1, runs).values()
    table(
        f"The daemon with 1,000 NICs. A dry run of adopt takes "
        f"{small['cpu']:.1f} CPU seconds for 100, and {large['cpu']:.1f} for "
        "1,000",
        ["First pass", "Idle CPU", "Memory"],
        [
            [
                f"{idle['first_pass']:.1f} s",
                f"{idle['cpu']:.1%}",
                f"{idle['memory_mb']:.0f} MB",
            ]
        ],
    )


def report_ovn(arguments):
    runs = [
        (path, sys.executable, "benchmarks.ovn", path)
        for path in ("direct", "patch", "veth")
    ]
    table(
        "What a new port costs ovn-controller",
        ["Path", "CPU", "Full recomputes"],
        [
            [path, f"{r['cpu_ms']:.0f} ms", f"{r['recomputes']:g}"]
            for path, r in medians(1, runs).items()
        ],
    )


def report_restart(arguments):
    runs = [
        (n, sys.executable, "benchmarks.restart", n)
        for n in ("0", "50", "100")
    ]
    table(
        "Keeping the flows over a restart of Open vSwitch",
        ["NICs", "Save", "Restore"],
        [
            [count, f"{r['save']:.2f} s", f"{r['restore']:.2f} s"]
            for count, r in medians(arguments.rounds, runs).items()
        ],
    )


def report_migration(arguments):
    def seconds(moves, name):
        values = [move[name] for move in moves]
        return f"{statistics.median(values):.2f} ({max(values):.2f})"

    for driver, title in (
        ("agent", "the OVS agent"),
        ("vxlan", "VXLAN and l2_population"),
        ("ovn", "OVN"),
    ):
        command = ["benchmarks.migration", driver, str(arguments.rounds)]
        results = json.loads(run(arguments.neutron_python, command))
        table(
            f"Seconds of a migration with {title}: the median, and the worst "
            f"of {arguments.rounds}. Load average {results['load']:.1f}",
            ["", *MIGRATION.values(), "Datagrams to a closed port"],
            [
                [
                    contender,
                    *(seconds(moves, name) for name in MIGRATION),
                    str(sum(move["leaks"] for move in moves)),
                ]
                for contender, moves in results["moves"].items()
            ],
        )


def report_gate(arguments):
    def frames(runs, name="ours"):
        return str(sum(each[name] for each in runs))

    def seconds(runs, name="our_seconds"):
        return f"{statistics.median(each[name] for each in runs):.2f}"

    old_python = f"{os.environ['XENBRIDGE_RELEASES']}/2.0.0/venv/bin/python"
    command = ["benchmarks.gate", str(arguments.rounds), old_python]
    results = json.loads(run(arguments.neutron_python, command))
    before = results["before"]
    table(
        f"Forbidden frames in {arguments.rounds} runs, and the median seconds "
        "until allowed ones pass",
        ["", "Frames", "2.0.0", "Stock", "Seconds", "2.0.0", "Stock"],
        [
            [
                event,
                *(frames(runs), frames(before[event]), frames(runs, "stock")),
                *(seconds(runs), seconds(before[event])),
                seconds(runs, "stock_seconds"),
            ]
            for event, runs in results["ours"].items()
        ],
    )
    slowest = max(results["opening"])
    print(f"\nFrom a proof to the first frames: {slowest:.2f} s at worst")


def plot(by_count, path):
    figure, panels = pyplot.subplots(
        1, len(PHASES), figsize=(14, 3.2), sharey=True
    )
    for panel, (phase, title) in zip(panels, PHASES.items(), strict=True):
        for contender, name in NAMES.items():
            times = [r[contender].get(phase) for r in by_count.values()]
            if all(times):
                panel.loglog(list(by_count), times, "o-", label=name)
        panel.set(title=title, xlabel="NICs")
        panel.set_xticks(list(by_count), map(str, by_count))
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("seconds for all of them")
    panels[0].legend()
    figure.savefig(path, dpi=90, bbox_inches="tight")


def count_and_rounds(text):
    count, _, rounds = text.partition("x")
    return int(count), int(rounds) if rounds else None


def main():
    parts = {
        "ovs": report_ovs,
        "linux": report_linux,
        "traffic": report_traffic,
        "adopt": report_adopt,
        "scale": report_scale,
        "hotplug": report_hotplug,
        "daemon": report_daemon,
        "ovn": report_ovn,
        "restart": report_restart,
        "migration": report_migration,
        "gate": report_gate,
    }
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=parts, default=["ovs", "linux", "traffic"]
    )
    parser.add_argument(
        "--nics",
        nargs="+",
        type=count_and_rounds,
        default=[(100, None)],
        metavar="COUNT[xROUNDS]",
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--plot", metavar="FILE", help="time against NIC count"
    )
    parser.add_argument("--old-python", help=argparse.SUPPRESS)
    parser.add_argument("--neutron-python", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for part in arguments.only:
        parts[part](arguments)


if __name__ == "__main__":
    main()
