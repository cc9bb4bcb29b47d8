"""Check random problems against the definition: any form, candidate, layout and kind of data.

Each violation of the accuracy rules is printed with the options that repeat it.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from problems import DATA, LAYOUTS, OUT_LAYOUTS, pick, random_case


def violation(seed):
    """What went wrong with this seed's problem, or None."""
    rng = np.random.default_rng([seed, 1])  # apart from the generator that draws the problem
    data, layout = pick(rng, DATA), pick(rng, LAYOUTS) if rng.random() < 0.3 else "contiguous"
    out_layout = pick(rng, OUT_LAYOUTS) if rng.random() < 0.3 else None
    prepared, strategy = rng.random() < 0.3, None
    case = random_case(seed, data=data, long=rng.random() < 0.01).map(LAYOUTS[layout])
    try:
        strategy = pick(rng, case.strategies())
        out = OUT_LAYOUTS[out_layout](case.blank()) if out_layout else None
        result = (
            case.prepare(strategy)(case.x, out=out) if prepared else case.run(strategy, out=out)
        )
        case.check(result, strategy)
    except Exception as error:  # a crash is a finding too, and must not end the search
        call = f"{strategy=}, {data=}, {layout=}, {out_layout=}, {prepared=}"
        return f"{call}: " + (
            str(error) if type(error) is AssertionError else f"{error!r} on {case}"
        )
    return None


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="problems (%(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="the first problem's seed (0)")
    options = parser.parse_args(arguments)
    violations = 0
    for done, seed in enumerate(range(options.seed, options.seed + options.count), 1):
        if report := violation(seed):
            violations += 1
            print(f"--seed {seed} --count 1: {report}", flush=True)
        if done % 5000 == 0:
            print(f"{done} of {options.count}", file=sys.stderr)
    print(f"{options.count} problems, {violations} violations")
    return int(violations > 0)


if __name__ == "__main__":
    sys.exit(main())
