"""Coupled cluster with singles and doubles (CCSD) for water, in spin orbitals and with plain `einsum`.

PySCF supplies the orbitals and the integrals. tenfold is told only which axes of the integrals are antisymmetric, and
derives the rest. The same iteration is then timed on dense arrays with opt_einsum. It needs the chemistry extra.

The equations are those of Stanton, Gauss, Watts and Bartlett, J. Chem. Phys. 94, 4334 (1991), for canonical orbitals,
and arranged so that no intermediate has four virtual indices.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from types import SimpleNamespace

import numpy as np
import opt_einsum
from pyscf import ao2mo, cc, gto, scf

import tenfold as ten

WATER = [("O", (0, 0, 0)), ("H", (0, 0.757, 0.587)), ("H", (0, -0.757, 0.587))]
BLOCKS = ("oooo", "ooov", "oovv", "ovov", "ovvv", "vvvv")  # o is for occupied orbitals, and v for virtual ones
MOST_ITERATIONS = 100


def in_ij(y):
    return y - y.transpose(1, 0, 2, 3)


def in_ab(y):
    return y - y.transpose(0, 1, 3, 2)


def iteration(einsum, g, t1, t2):
    """The next amplitudes, and their correlation energy."""
    pairs = einsum("ia,jb->ijab", t1, t1)
    tau, half_tau = t2 + in_ab(pairs), t2 + 0.5 * in_ab(pairs)
    f_vv = einsum("mf,mafe->ae", t1, g.ovvv) - 0.5 * einsum("mnaf,mnef->ae", half_tau, g.oovv)
    f_oo = einsum("ne,mnie->mi", t1, g.ooov) + 0.5 * einsum("inef,mnef->mi", half_tau, g.oovv)
    f_ov = einsum("nf,mnef->me", t1, g.oovv)
    w_oooo = g.oooo + in_ab(einsum("je,mnie->mnij", t1, g.ooov)) + 0.5 * einsum("ijef,mnef->mnij", tau, g.oovv)
    w_ovvo = einsum("jf,mbef->mbej", t1, g.ovvv) + einsum("nb,mnje->mbej", t1, g.ooov)
    w_ovvo -= g.ovov.transpose(0, 1, 3, 2) + einsum("jnfb,mnef->mbej", 0.5 * t2 + pairs, g.oovv)

    r1 = einsum("ie,ae->ia", t1, f_vv) - einsum("ma,mi->ia", t1, f_oo) + einsum("imae,me->ia", t2, f_ov)
    r1 -= einsum("nf,naif->ia", t1, g.ovov)
    r1 -= 0.5 * (einsum("imef,maef->ia", t2, g.ovvv) + einsum("mnae,mnie->ia", t2, g.ooov))

    r2 = g.oovv + 0.5 * (einsum("mnab,mnij->ijab", tau, w_oooo) + einsum("ijef,abef->ijab", tau, g.vvvv))
    r2 += in_ab(einsum("ijae,be->ijab", t2, f_vv - 0.5 * einsum("mb,me->be", t1, f_ov)))
    r2 -= in_ij(einsum("imab,mj->ijab", t2, f_oo + 0.5 * einsum("je,me->mj", t1, f_ov)))
    r2 -= in_ab(einsum("ma,ijmb->ijab", t1, g.ooov + 0.5 * einsum("ijef,mbef->ijmb", tau, g.ovvv)))
    r2 -= in_ij(einsum("ie,jeab->ijab", t1, g.ovvv))
    r2 += in_ij(in_ab(einsum("imae,mbej->ijab", t2, w_ovvo) + einsum("ie,ma,mbje->ijab", t1, t1, g.ovov)))

    t1, t2 = r1 / g.gaps, r2 / g.pair_gaps
    return t1, t2, float(0.25 * einsum("ijab,ijab", g.oovv, t2) + 0.5 * einsum("ijab,ia,jb", g.oovv, t1, t1))


def integrals_of(field):
    """The antisymmetrised integrals <pq||rs> by blocks, and the differences of the orbitals' energies."""
    count, occupied = len(field.mo_energy), field.mol.nelectron
    spatial = ao2mo.restore(1, ao2mo.kernel(field.mol, field.mo_coeff), count)
    orbitals = {"o": np.arange(occupied), "v": np.arange(occupied, 2 * count)}  # the spin alternates

    def direct(name):
        p, q, r, s = np.ix_(*map(orbitals.get, name))
        return spatial[p // 2, r // 2, q // 2, s // 2] * ((p % 2 == r % 2) & (q % 2 == s % 2))

    blocks = {x: direct(x) - direct(x[:2] + x[3] + x[2]).transpose(0, 1, 3, 2) for x in BLOCKS}
    gaps = field.mo_energy[orbitals["o"] // 2, None] - field.mo_energy[orbitals["v"] // 2]
    return {**blocks, "gaps": gaps, "pair_gaps": gaps[:, None, :, None] + gaps[None, :, None, :]}


def structured(name, array):
    symmetry = [ten.Antisymmetric(a, a + 1) for a in (0, 2) if name in BLOCKS and name[a] == name[a + 1]]
    return ten.asarray(array, symmetry=symmetry or None)


def solve(name, einsum, g, most):
    """Iterate until the energy settles. Returns that energy, the last doubles, and the usual time of an iteration."""
    t1, t2, energies, times = 0 * g.gaps, g.oovv / g.pair_gaps, [1.0, 0.0], []
    while len(times) < most and abs(energies[-1] - energies[-2]) > 1e-11:
        start = time.perf_counter()
        t1, t2, energy = iteration(einsum, g, t1, t2)
        if name == "tenfold":
            ten.materialize(t1, t2)
        times.append(time.perf_counter() - start)
        energies.append(energy)
    usual = statistics.median(times)
    print(f"{name:10} {usual * 1e3:6.1f} ms an iteration ({times[0] * 1e3:.0f} at first), ", end="")
    print(f"{sum(times):.2f} s for {len(times)}, energy {energies[-1]:.10f}")
    return energies[-1], t2, usual


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--basis", default="aug-cc-pvdz", help="by its name in PySCF (default: %(default)s)")
    molecule = gto.M(atom=WATER, basis=parser.parse_args(arguments).basis, verbose=0)
    field = scf.RHF(molecule).run(conv_tol=1e-13, conv_tol_grad=1e-9)
    expected, arrays = cc.CCSD(field).run(conv_tol=1e-12, conv_tol_normt=1e-9).e_corr, integrals_of(field)

    tensors = SimpleNamespace(**{name: structured(name, array) for name, array in arrays.items()})
    # tenfold goes first, since BLAS's threads keep spinning after NumPy has finished.
    energy, t2, ours = solve("tenfold", ten.einsum, tensors, MOST_ITERATIONS)
    *_, theirs = solve("opt_einsum", opt_einsum.contract, SimpleNamespace(**arrays), MOST_ITERATIONS)
    print(f"The doubles have {t2.logical.symmetry}: {t2.physical}")
    if (gap := abs(energy - expected)) > 1e-8:
        sys.exit(f"The energy differs from PySCF's, which is {expected:.10f}")
    print(f"The energy matches PySCF's to {gap:.1e}. An iteration is {theirs / ours:.2f} times as fast.")


if __name__ == "__main__":
    main()
