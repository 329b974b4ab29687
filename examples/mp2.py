"""Coulomb and exchange matrices and the MP2 energy of a chain of water molecules, with plain `einsum`.

PySCF supplies the orbitals and the two-electron integrals. tenfold is told only their symmetry. It needs the chemistry
extra.
"""

from __future__ import annotations

import argparse
import sys
import time

import numpy as np
import opt_einsum
from pyscf import gto, mp, scf

import tenfold as ten

SYMMETRY = [ten.Symmetric(0, 1), ten.Symmetric(2, 3), ten.Permutation((2, 3, 0, 1))]
WATER = [("O", (0, 0, 0)), ("H", (0, 0.757, 0.587)), ("H", (0, -0.757, 0.587))]
SPACING = 3.0  # angstroms


def matrices(einsum, integrals, density):
    return einsum("pqrs,rs->pq", integrals, density), einsum("prqs,rs->pq", integrals, density)


def energy(einsum, integrals, occupied, virtual, gaps):
    mixed = einsum("pqrs,pi,qa,rj,sb->iajb", integrals, occupied, virtual, occupied, virtual)
    return (mixed * (2 * mixed - mixed.transpose(0, 3, 2, 1)) / (gaps[:, :, None, None] + gaps)).sum()


def _pairs(first, second):
    """Places in a packed triangle."""
    high, low = np.maximum.outer(first, second), np.minimum.outer(first, second)
    return high * (high + 1) // 2 + low


def block_of(packed, slices):
    p, q, r, s = (np.arange(each.start, each.stop) for each in slices)
    return packed[_pairs(_pairs(p, q), _pairs(r, s))]


def least_time(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return result, times


def measure(name, einsum, integrals, density, orbitals, repeats):
    def both():
        results = matrices(einsum, integrals, density)
        return list(map(np.asarray, ten.materialize(*results) if name == "tenfold" else results))

    (found, first), (correlation, second) = (
        least_time(call, repeats) for call in (both, lambda: float(energy(einsum, integrals, *orbitals)))
    )
    print(f"{name:10} matrices {min(first) * 1e3:6.1f} ms ({first[0] * 1e3:.0f} at first), ", end="")
    print(f"MP2 {min(second) * 1e3:6.1f} ms ({second[0] * 1e3:.0f} at first), energy {correlation:.10f}")
    return found, correlation, min(first), min(first) + min(second)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--molecules", type=int, default=8, help="in the chain (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=7, help="of each timing (default: %(default)s)")
    options = parser.parse_args(arguments)
    if min(options.molecules, options.repeats) < 1:
        parser.error("it needs a molecule and a repeat")
    atoms = [(name, (x + SPACING * n, y, z)) for n in range(options.molecules) for name, (x, y, z) in WATER]
    molecule = gto.M(atom=atoms, basis="6-31g", verbose=0)
    field = scf.RHF(molecule).run(conv_tol=1e-11)
    density, count = np.asarray(field.make_rdm1()), molecule.nelectron // 2
    expected, expected_energy = field.get_jk(dm=density), mp.MP2(field).kernel()[0]
    levels, packed, shape = field.mo_energy, molecule.intor("int2e", aosym="s8"), (molecule.nao,) * 4
    orbitals = field.mo_coeff[:, :count], field.mo_coeff[:, count:], levels[:count, None] - levels[count:]

    integrals = ten.from_blocks(shape, lambda slices: block_of(packed, slices), symmetry=SYMMETRY, sparsity="auto")
    print(f"{molecule.nao}^4 integrals: {integrals.physical}")
    tensors = ten.asarray(density, symmetry=ten.Symmetric(0, 1)), list(map(ten.asarray, orbitals))
    plans = (
        ten.explain(*matrices(ten.einsum, integrals, tensors[0])),
        ten.explain(energy(ten.einsum, integrals, *tensors[1])),
    )
    print(f"Working memory: {max([plan.peak_bytes for plan in plans]) / 1e6:.0f} MB")
    # tenfold goes first, since BLAS's threads keep spinning after NumPy has finished.
    found, correlation, *ours = measure("tenfold", ten.einsum, integrals, *tensors, options.repeats)
    *_, first, whole = measure(
        "opt_einsum", opt_einsum.contract, molecule.intor("int2e"), density, orbitals, options.repeats
    )
    if abs(correlation - expected_energy) > 1e-8 or not np.allclose(found, expected, rtol=0, atol=1e-8):
        sys.exit(f"The results differ from PySCF's, whose energy is {expected_energy:.10f}")
    print(f"The results match PySCF's; the energy differs by {abs(correlation - expected_energy):.1e}.")
    print(f"Share of the dense time: matrices {ours[0] / first:.2f}, the whole {ours[1] / whole:.2f}")


if __name__ == "__main__":
    main()
