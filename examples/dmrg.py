"""The ground state of the Heisenberg chain by two-site DMRG, with plain `einsum` on tensors that conserve spin.

Only the first tensors are given sectors. Contractions, reshapes and the truncated SVD keep them from there on. The
energy of a short chain is checked against exact diagonalisation, and with --tenpy any chain is raced against TeNPy.
It needs the physics extra.
"""

from __future__ import annotations

import argparse
import logging
import sys
import time
import warnings

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import threadpoolctl

import tenfold as ten

SPINS = [1, -1]  # charges are integers, so they are twice the spin
LONGEST_EXACT = 20  # sites
LANCZOS_STEPS = 4  # for each pair of sites; the sweeps do the rest
SMALLEST_WEIGHT = 1e-26  # less than this is rounding noise


def charged(array, labels, directions):
    return ten.asarray(array, sparsity=ten.Sectors(*labels, directions=directions))


def operator():
    """A site of the Hamiltonian's matrix product operator, by its two bonds, bra and ket. And its bonds' labels."""
    one, up, z = np.eye(2), np.array([[0, 1.0], [0, 0]]), np.diag([0.5, -0.5])
    w, labels = np.zeros((5, 5, 2, 2)), [0, 0, 0, 2, -2]
    w[0, 0], w[0, 1], w[0, 3], w[0, 4] = one, z, up, up.T
    w[1, 2], w[3, 2], w[4, 2], w[2, 2] = z, up.T / 2, up / 2, one
    return charged(w, (labels, labels, SPINS, SPINS), (1, -1, 1, -1)), labels


def neel_state(sites):
    """Spins that alternate. A bond's label is the total of those to its left."""
    ends = [([site % 2], SPINS, [1 - site % 2]) for site in range(sites)]
    return [charged(np.eye(2)[site % 2].reshape(1, 2, 1), labels, (1, 1, -1)) for site, labels in enumerate(ends)]


def lowest(apply, start):
    """The lowest eigenvalue and its vector, as a few steps of Lanczos's method find them."""
    basis, matrix = [start / np.linalg.norm(start)], np.zeros((LANCZOS_STEPS, LANCZOS_STEPS))
    for step in range(LANCZOS_STEPS):
        following = apply(basis[-1])
        matrix[step, step] = overlap = float(np.vdot(basis[-1], following))
        if step + 1 == LANCZOS_STEPS:
            break
        following = following - overlap * basis[-1]
        if step:
            following -= matrix[step, step - 1] * basis[-2]
        if (length := float(np.linalg.norm(following))) < 1e-9:
            break
        matrix[step + 1, step] = length
        basis.append(following / length)
    values, vectors = np.linalg.eigh(matrix[: len(basis), : len(basis)])
    first, *others = [weight * vector for weight, vector in zip(vectors[:, 0], basis, strict=True)]
    return values[0], sum(others, first)


class Chain:
    """A matrix product state, and the Hamiltonian of the sites to the left and to the right of each."""

    def __init__(self, sites, bond):
        (self.w, labels), self.state, self.bond = operator(), neel_state(sites), bond
        edges = [
            charged(np.eye(5)[at].reshape(1, 5, 1), ([0], labels, [0]), (way, -way, -way))
            for at, way in ((0, 1), (2, -1))
        ]
        self.lefts, self.rights = [edges[0]] * sites, [edges[1]] * sites
        for site in range(sites - 1, 1, -1):
            ket = self.state[site]
            self.rights[site - 1] = ten.einsum("cub,vuTt,dtb,eTc->evd", self.rights[site], self.w, ket, ket.conj())

    def update(self, site, moves_right):
        """Optimise two sites together, split them again, and return the energy."""
        left = ten.einsum("Awa,wvSs->ASvas", self.lefts[site], self.w).cache()
        right = ten.einsum("vuTt,Bub->vtbTB", self.w, self.rights[site + 1]).cache()
        pair = ten.einsum("asm,mtb->astb", *self.state[site : site + 2])
        energy, pair = lowest(
            lambda x: ten.einsum("ASvtb,vtbTB->ASTB", ten.einsum("ASvas,astb->ASvtb", left, x), right), pair
        )

        rows, _, _, columns = pair.shape
        u, s, vh, _ = ten.linalg.truncated_svd(pair.reshape(2 * rows, -1), count=self.bond, weight=SMALLEST_WEIGHT)
        s = s / np.linalg.norm(s)
        u, vh = (u, s[:, None] * vh) if moves_right else (u * s, vh)
        a, b = self.state[site : site + 2] = u.reshape(rows, 2, -1), vh.reshape(-1, 2, columns)
        if moves_right:
            self.lefts[site + 1] = ten.einsum("ASvas,asb,ASB->Bvb", left, a, a.conj()).materialize()
        else:
            self.rights[site] = ten.einsum("vtbTB,atb,ATB->Ava", right, b, b.conj()).materialize()
        return energy

    def sweep(self):
        last = len(self.state) - 2
        steps = [(site, True) for site in range(last)] + [(site, False) for site in range(last, 0, -1)]
        return [self.update(*step) for step in steps or [(0, True)]][-1]


def tenpy_sweeper(sites, bond, combines):
    """One sweep of TeNPy's DMRG, from the same state and with the same limits."""
    import tenpy

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    model = tenpy.SpinChain({"L": sites, "S": 0.5, "conserve": "Sz", "bc_MPS": "finite"})
    state = tenpy.MPS.from_lat_product_state(model.lat, [["up"], ["down"]])
    limits = {"chi_max": bond, "svd_min": None, "trunc_cut": SMALLEST_WEIGHT**0.5}
    lanczos = {"N_min": LANCZOS_STEPS, "N_max": LANCZOS_STEPS}
    options = {"trunc_params": limits, "lanczos_params": lanczos, "diag_method": "lanczos", "combine": combines}
    engine = tenpy.TwoSiteDMRGEngine(state, model, {**options, "mixer": False})

    def sweep():
        # TeNPy uses both NumPy's BLAS and SciPy's, whose threads get in each other's way. One thread is quicker.
        with threadpoolctl.threadpool_limits(1):
            engine.sweep()
        return engine.update_stats["E_total"][-1]

    return sweep


def exact_energy(sites):
    """By diagonalising the Hamiltonian on the states with as many spins up as down."""
    states = np.flatnonzero(np.bitwise_count(np.arange(2**sites)) == sites // 2)
    total = scipy.sparse.csr_array((len(states),) * 2)
    for site in range(sites - 1):
        are_unlike = (states >> site ^ states >> site + 1) & 1
        flipped = np.searchsorted(states, states ^ are_unlike * 3 << site)
        total += scipy.sparse.csr_array((are_unlike / 2, (flipped, np.arange(len(states)))), total.shape)
        total += scipy.sparse.diags_array(0.25 - are_unlike / 2)
    return scipy.sparse.linalg.eigsh(total, 1, which="SA")[0][0]


def race(sweepers, count):
    """Each one's energy after some sweeps, and the mean time of its last three. They take turns."""
    times, energies = {name: [] for name in sweepers}, {}
    for _ in range(count):
        for name, sweep in sweepers.items():
            start = time.perf_counter()
            energies[name] = sweep()
            times[name].append(time.perf_counter() - start)
    for name, own in times.items():
        print(f"{name:16} energy {energies[name]:.10f}, in {sum(own):.1f} s:", *[f"{each:.2f}" for each in own])
    return energies, {name: np.mean(own[-3:]) for name, own in times.items()}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=16, help="an even number (default: %(default)s)")
    parser.add_argument("--bond", type=int, default=256, help="the largest bond dimension (default: %(default)s)")
    parser.add_argument("--sweeps", type=int, default=10, help="(default: %(default)s)")
    parser.add_argument("--tenpy", action="store_true", help="run TeNPy too, in both of its modes")
    options = parser.parse_args(arguments)
    if options.sites < 4 or options.sites % 2 or min(options.bond, options.sweeps) < 1:
        parser.error("it needs an even number of sites from 4 on, a bond dimension and a sweep")
    chain = Chain(options.sites, options.bond)
    modes = {"TeNPy": False, "TeNPy, combined": True} if options.tenpy else {}
    others = {name: tenpy_sweeper(options.sites, options.bond, combines) for name, combines in modes.items()}
    energies, times = race({"tenfold": chain.sweep, **others}, options.sweeps)
    energy, middle = energies["tenfold"], chain.state[options.sites // 2]
    print(f"The middle tensor has shape {middle.shape}: {middle.physical}")
    if options.sites <= LONGEST_EXACT:
        if abs(error := energy - exact_energy(options.sites)) > 1e-9:
            sys.exit(f"The energy is {error:.1e} from the exact one. It needs more sweeps or a larger bond dimension.")
        print(f"The energy matches exact diagonalisation to {abs(error):.1e}.")
    if options.tenpy:
        best = min(others, key=times.get)
        if (gap := abs(energy - energies[best])) > 1e-8:
            sys.exit(f"The energy differs from TeNPy's by {gap:.1e}")
        print(
            f"The energy matches TeNPy's to {gap:.1e}. A sweep is {times[best] / times['tenfold']:.2f} times as fast."
        )


if __name__ == "__main__":
    main()
