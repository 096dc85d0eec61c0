"""What the accuracy benchmarks share: their options, their stored series or twins, and their summary."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from adm1opt.estimators.registry import METHODS


def make_parser(description, method, twins, first_seed):
    """Return a parser of the common options, with these defaults."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--method", choices=METHODS, default=method)
    parser.add_argument("--series", type=Path)
    parser.add_argument("--twins", type=int, default=twins)
    parser.add_argument("--first-seed", type=int, default=first_seed)
    parser.add_argument("--workers", type=int)
    return parser


def list_cases(arguments):
    """Return the folders of the stored series, if those are asked for, or else the seeds of the twins."""
    if arguments.series:
        return sorted(path.parent for path in arguments.series.glob("*/log.csv"))
    return range(arguments.first_seed, arguments.first_seed + arguments.twins)


def print_by_group(job, arguments):
    """Score each case with `job`, which returns its figures with a `name` and a `group`, and print their means."""
    with ProcessPoolExecutor(arguments.workers) as pool:
        rows = pd.DataFrame(pool.map(job, list_cases(arguments))).set_index("name")
    overall = rows.drop(columns="group").agg(["mean", "median"])
    print(f"\n{pd.concat([rows.groupby('group').mean(), overall]).round(3).to_string()}")
