"""All shortest paths of a road network, by squaring its matrix of lengths in the min-plus algebra."""

import argparse
import sys
import time

import numpy as np
import scipy.sparse.csgraph

import tenfold as ten


def roads(towns, neighbours=6):
    """Lengths of one-way roads from each of some random towns to its nearest neighbours, and infinity elsewhere."""
    places = np.random.default_rng(0).random((towns, 2))
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    reach = np.sort(distances, axis=1)[:, [min(neighbours, towns - 1)]]
    return np.where(distances <= reach, distances, np.inf)


def shortest_paths(lengths):
    """Each squaring doubles the number of roads that a path may take."""
    best = ten.asarray(lengths)
    for squarings in range(1, len(lengths).bit_length() + 1):
        previous, best = best, ten.matmul(best, best, algebra=ten.algebra.MIN_PLUS)
        # Adding the same roads in another order can still gain a last bit.
        if not (best < previous * (1 - 1e-12)).any():
            return best.numpy(), squarings
    return best.numpy(), squarings


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--towns", type=int, default=1000, help="from 1 to 10,000 (default: %(default)s)")
    towns = parser.parse_args(arguments).towns
    if not 1 <= towns <= 10_000:
        parser.error("--towns must be from 1 to 10,000")
    lengths, start = roads(towns), time.perf_counter()
    best, squarings = shortest_paths(lengths)
    middle = time.perf_counter()
    expected = scipy.sparse.csgraph.floyd_warshall(lengths)
    print(f"tenfold  {middle - start:6.2f} s for {squarings} products, compilation included")
    print(f"SciPy    {time.perf_counter() - middle:6.2f} s by Floyd and Warshall's algorithm")
    if not np.allclose(best, expected, rtol=1e-10, atol=0):
        sys.exit("They disagree.")
    print(f"They agree on all {towns**2:,} pairs, of which {np.isfinite(best).mean():.1%} are connected.")


if __name__ == "__main__":
    main()
