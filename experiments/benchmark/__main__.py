"""Time jaxreg beside the peers that are installed, and print Markdown tables."""

import argparse
import json
import os
import signal
import sys
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path

from experiments.benchmark import environments, report
from experiments.benchmark.cases import CASES, SUITES
from experiments.benchmark.measure import Result, run_case
from experiments.benchmark.tools import TOOLS

CAPS = {"main": 60.0, "wide": 15.0}  # seconds; the wide suite has more cases, so each gets less


def positive(text: str) -> float:
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m experiments.benchmark", description=__doc__)
    add = parser.add_argument
    add("--suite", choices=SUITES, default="main")
    add("--cases", nargs="+", metavar="NAME", help="names or patterns, such as 'logistic-*'")
    add("--tools", nargs="+", choices=TOOLS, default=list(TOOLS), metavar="TOOL", help=", ".join(TOOLS))
    add("--list", action="store_true", help="print the chosen cases and their peers, and stop")
    add("--shrink", type=positive, default=1, help="divide the sizes by this, for a smoke test")
    add("--cap", type=positive, help="stop a peer after this many seconds (main: 60, wide: 15)")
    add(
        "--cut",
        type=positive,
        default=2,
        help="and at this multiple of the fastest peer's time (2; inf: never)",
    )
    add("--tight", action="store_true", help="also tighten each peer until its true error is 1e-6")
    add("--json", type=Path, metavar="FILE", help="write every measurement here as it is made")
    add("--peers", metavar="FOLDER", help="where the peers are (default: $JAXREG_PEERS, or .peers)")
    options = parser.parse_args(argv)
    if options.peers:
        os.environ["JAXREG_PEERS"] = options.peers

    cases = SUITES[options.suite]
    if options.cases:
        names = {pattern: [name for name in CASES if fnmatchcase(name, pattern)] for pattern in options.cases}
        for pattern in (pattern for pattern, found in names.items() if not found):
            parser.error(f"no case matches {pattern!r}; --list names them")
        in_suite = {case.name for case in cases}
        chosen = [name for found in names.values() for name in [n for n in found if n in in_suite] or found]
        cases = [CASES[name] for name in dict.fromkeys(chosen)]
    if options.list:
        print("\n".join(f"{case.name}: {', '.join(case.peers) or 'jaxreg alone'}" for case in cases))
        return 0

    tools = [name for name in options.tools if environments.version(TOOLS[name].package)]
    absent = [name for name in options.tools if name not in tools] + [
        c.name for c in cases if not c.available
    ]
    heading = report.machine(tools)
    heading += f" Sizes divided by {options.shrink:g}." * (options.shrink != 1)
    heading += f" Not installed, so not run: {', '.join(absent)}." * bool(absent)
    settings = {name: getattr(options, name) for name in ("shrink", "cut", "tight")}
    settings["cap"] = options.cap or CAPS[options.suite]

    results: list[Result] = []
    for case in (case for case in cases if case.available):
        for result in run_case(case, [t for t in (*case.interfaces, *case.peers) if t in tools], **settings):
            results.append(result)
            print(*filter(None, report.measurement(result, results).values()), sep="  ", file=sys.stderr)
            if options.json:
                record = {"format": 1, "machine": heading, **settings, "results": list(map(asdict, results))}
                options.json.parent.mkdir(parents=True, exist_ok=True)
                options.json.write_text(json.dumps(record))
    print(heading, report.tables(results, by_ratio=options.suite == "wide"), sep="\n\n")
    return int(any(result.seconds is None for result in results if not TOOLS[result.tool].peer))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers and their files are removed
    sys.exit(main())
