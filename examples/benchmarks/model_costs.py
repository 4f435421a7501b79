"""Measures the CPU time of `probgram.search` under each extension of the model, against the plain search.

    python examples/benchmarks/model_costs.py [--tables N] [--rows 30 10000] [--variants NAME ...]

Every variant has the same laws and inputs, and noise of a similar size. To add one, add an entry to VARIANTS.
"""

import argparse
import itertools
import time

import numpy as np

import probgram as pg

LAWS = (  # each with its number of inputs; all are between 0 and 1, and satisfy CONSTRAINTS
    (1, lambda x: 0.9 * (1 - np.exp(-0.4 * x))),
    (2, lambda x, z: 0.9 * x / (x + z)),
)
CONSTRAINTS = {
    "bound": "0 <= y <= 1",
    "direction": "increasing(x)",
    "curvature": "concave(x)",
    "point": "y(x=0) == 0",
    "limit": "y(x=inf) < inf",
}
TRIALS, EXPOSURE, DISPERSION, SIGMA = 200, 400.0, 0.005, 0.035


def sample_normal(rng, f):
    return rng.normal(f, SIGMA)


def sample_poisson(rng, f):
    return rng.poisson(EXPOSURE * f)


def sample_negative_binomial(rng, f):
    return sample_poisson(rng, rng.gamma(1 / DISPERSION, DISPERSION * f))


def sample_beta_binomial(rng, f):
    return rng.binomial(TRIALS, rng.beta(f / DISPERSION, (1 - f) / DISPERSION))


VARIANTS = {  # the sampler of y, and the options of the search
    "plain": (sample_normal, {}),
    "binomial": (lambda rng, f: rng.binomial(TRIALS, f), {"noise": "binomial", "trials": TRIALS}),
    "beta_binomial": (sample_beta_binomial, {"noise": "beta_binomial", "trials": TRIALS}),
    "poisson": (sample_poisson, {"noise": "poisson", "exposure": EXPOSURE}),
    "negative_binomial": (sample_negative_binomial, {"noise": "negative_binomial", "exposure": EXPOSURE}),
    "lognormal": (lambda rng, f: f * rng.lognormal(0, 2 * SIGMA, len(f)), {"noise": "lognormal"}),
    "auto_trials": (sample_beta_binomial, {"trials": TRIALS}),
    "auto_counts": (sample_poisson, {}),
    **{name: (sample_normal, {"constraints": [text]}) for name, text in CONSTRAINTS.items()},
    "all_constraints": (sample_normal, {"constraints": list(CONSTRAINTS.values())}),
}


def measure_seconds(variant, row_count, table_count):
    sample, options = VARIANTS[variant]
    start = time.process_time()
    for seed, (input_count, law) in itertools.product(range(table_count), LAWS):
        rng = np.random.default_rng(seed)
        X = dict(zip("xz", rng.uniform(0.3, 5, (input_count, row_count)), strict=False))
        str(pg.search(X, sample(rng, law(**X)), n_jobs=1, **options))
    return (time.process_time() - start) / (table_count * len(LAWS))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=3, help="for each law")
    parser.add_argument("--rows", type=int, nargs="+", default=[30, 10_000])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    arguments = parser.parse_args()
    str(
        pg.search({"x": np.arange(1.0, 9.0)}, np.arange(1.0, 9.0) ** 2, constraints="y > 0", n_jobs=1)
    )  # loads the kernels
    print(f"{'variant':20}{'rows':>7}{'CPU seconds':>13}{'ratio':>7}")
    for row_count in arguments.rows:
        seconds = {}
        for variant in dict.fromkeys(["plain", *arguments.variants]):
            seconds[variant] = measure_seconds(variant, row_count, arguments.tables)
            ratio = seconds[variant] / seconds["plain"]
            print(f"{variant:20}{row_count:7}{seconds[variant]:13.2f}{ratio:7.2f}", flush=True)


if __name__ == "__main__":
    main()
