"""The blocks of a smooth fit, each with its prior: selected terms, curves and surfaces."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from streamsel.data.frame import Floats, Frame
from streamsel.features.expressions.grids import Grid
from streamsel.inference.penalised import Component
from streamsel.kernels.block import Indices, Singles
from streamsel.model.smoothing.bases import Basis
from streamsel.model.terms import Term

_LANDMARKS = 1000
K = dict(
    wa=1.0,
    w0=0.3,
    alpha=2.0,
    s_own=1e-3,
    s_all=1e-3,
    s2=0,
    white=1e-4,
    bg_own=1e-4,
    smooth=1e-2,
    iso=0,
)


class Formula:
    """A selected term, standardised."""

    def __init__(self, term: Term, frame: Frame) -> None:
        self.term, self.columns = term, frozenset(term.columns)
        values = term.expression.evaluate(frame)
        self.centre, largest = float(values.mean()), float(np.ptp(values)) or 1.0
        self.scale = float(((values - self.centre) / largest).std()) * largest or 1.0
        self._values = ((values - self.centre) / self.scale).astype(np.float32)
        self.squares = np.ones(1)
        self.prior = {Component(("terms",), 0.02): np.ones(1)}

    def features(self, chosen: Indices, rows: slice) -> Singles:
        return self._values[None, rows]

    def constraints(self, chosen: Indices) -> None:
        return None


class Lattice:
    """Products of the functions of one basis or two. `signs` are the axes' directions, or 0."""

    def __init__(
        self, bases: Sequence[Basis], signs: Sequence[int], prior: Mapping[Component, Floats]
    ) -> None:
        self.bases, self.signs, self.prior = bases, signs, prior
        self.columns = frozenset(basis.axis.column for basis in bases)
        self.squares = _outer([basis.squares for basis in bases])

    def features(self, chosen: Indices, rows: slice) -> Singles:
        if len(self.bases) == 1:
            return self.bases[0].features(chosen, rows)
        factors = []
        for basis, picks in zip(self.bases, self._factors(chosen), strict=True):
            needed, order = np.unique(picks, return_inverse=True)
            factors.append(basis.features(needed, rows)[order])
        return np.multiply(*factors, out=factors[0])

    def _factors(self, chosen: Indices) -> tuple[Indices, ...]:
        return np.unravel_index(chosen, [len(basis.matrix) for basis in self.bases])

    def at_nodes(self, chosen: Indices) -> Floats:
        """The chosen features × the nodes of each axis."""
        pairs = zip(self.bases, self._factors(chosen), strict=True)
        first, *second = (basis.matrix[picks] for basis, picks in pairs)
        return first[:, :, None] * second[0][:, None, :] if second else first

    def constraints(self, chosen: Indices) -> Floats | None:
        """Each step between knots of a monotone axis, at every node of the other axis."""
        steps = [
            sign * np.diff(self.at_nodes(chosen).swapaxes(axis, -1)[..., :-1])
            for axis, sign in enumerate(self.signs, 1)
            if sign
        ]
        return np.hstack([s.reshape(len(chosen), -1) for s in steps]).T if steps else None

    def grids(self, chosen: Indices, coefficients: Floats) -> list[Grid]:
        table = np.tensordot(coefficients, self.at_nodes(chosen), 1)
        for axis, sign in enumerate(self.signs):
            if sign:  # The constraints hold up to rounding, and this makes them exact.
                known = table.swapaxes(axis, -1)[..., :-1]
                known[:] = sign * np.maximum.accumulate(sign * known, axis=-1)
        return [Grid(tuple(basis.axis for basis in self.bases), tuple(table.ravel().tolist()))]

    def shares(self) -> sparse.csr_array:
        """The rows × nodes matrix of each row's share in each node."""
        n_rows = len(self.bases[0].places.node)
        nodes, shares, size = np.zeros((1, n_rows), np.intp), np.ones((1, n_rows)), 1
        for basis in self.bases:
            places, count = basis.places, len(basis.axis)
            nodes = np.vstack([nodes * count + places.node, nodes * count + places.next])
            shares = np.vstack([shares * (1 - places.share), shares * places.share])
            size *= count
        starts = np.arange(n_rows + 1) * len(nodes)
        return sparse.csr_array((shares.T.ravel(), nodes.T.ravel(), starts), shape=(n_rows, size))


class Principal:
    """Very many curves with one prior, in the directions along which some rows of them lie.

    A ridge estimate is a combination of the rows, so with all rows as landmarks nothing is lost.
    """

    def __init__(self, bases: Sequence[Basis], n_rows: int) -> None:
        self._bases = bases
        self._spreads = np.concatenate([np.maximum(b.orders, 1) ** -K["wa"] for b in bases])
        self._spreads /= np.sqrt(len(bases))
        landmarks = self._stacked(slice(None, None, -(-n_rows // _LANDMARKS)))
        variances, vectors = np.linalg.eigh((landmarks.T @ landmarks).astype(np.float64))
        kept = variances > 1e-5 * variances[-1]
        self._directions = landmarks @ (vectors[:, kept] / np.sqrt(variances[kept])).astype(
            np.float32
        )
        step = len(vectors)
        self._values = np.hstack(
            [
                self._directions.T @ self._stacked(slice(at, at + step))
                for at in range(0, n_rows, step)
            ]
        )
        self.squares = np.square(self._values).mean(axis=1, dtype=np.float64)
        self.prior = {Component(("wide",), K["w0"]): np.ones(len(self.squares))}

    def _stacked(self, rows: slice) -> Singles:
        stacked = np.vstack([b.features(np.arange(len(b.matrix)), rows) for b in self._bases])
        return np.multiply(stacked, self._spreads[:, None], dtype=np.float32)

    def features(self, chosen: Indices, rows: slice) -> Singles:
        return self._values[chosen, rows]

    def constraints(self, chosen: Indices) -> None:
        return None

    def grids(self, chosen: Indices, coefficients: Floats) -> list[Grid]:
        weights = self._spreads * (self._directions[:, chosen] @ coefficients)
        pieces = np.split(weights, np.cumsum([len(basis.matrix) for basis in self._bases])[:-1])
        pairs = zip(self._bases, pieces, strict=True)
        return [Grid((b.axis,), tuple((piece @ b.matrix).tolist())) for b, piece in pairs]


def lattice(bases: Sequence[Basis], signs: Sequence[int], *, background: bool) -> Lattice:
    if len(bases) == 1:
        return curve(bases[0], signs[0], background=background)
    # A pure interaction cannot be monotone, so it gets a part of the monotone column's curve.
    bases = [b.with_constant() if sign else b for b, sign in zip(bases, signs[::-1], strict=True)]
    return surface(bases, signs, background=background)


def curve(basis: Basis, sign: int, *, background: bool) -> Lattice:
    group = "background" if background else "curves"
    orders, axis = basis.orders, basis.axis
    waves, flags = orders > 0, 1.0 * (orders == 0)
    inverse = waves / np.maximum(orders, 1)
    small = 0.03 if background else 1.0
    prior = {
        Component((group, "rough"), 3e-3 * small): inverse**2,
        Component((group, "flags"), 0.02 * small): flags,
    }
    if background:
        prior[Component((group, "smooth"), 1e-3)] = inverse**4
        if K["bg_own"]:
            prior[Component(("bg", axis), K["bg_own"])] = inverse**2 + 4 * flags
    else:
        prior[Component(("rough", axis), 3e-3)] = inverse**2
        prior[Component(("flags", axis), 0.02)] = flags
        if K["smooth"]:
            prior[Component(("smooth", axis), K["smooth"])] = inverse**4
        if K["white"]:
            prior[Component(("white", axis), K["white"])] = waves / len(orders)
    return Lattice([basis], [sign], {c: share for c, share in prior.items() if share.any()})


def surface(bases: Sequence[Basis], signs: Sequence[int], *, background: bool = False) -> Lattice:
    a, b = [np.maximum(basis.orders, 1) for basis in bases]
    shares = _outer([a, b]) ** -K["alpha"]
    if K["iso"]:
        shares = ((a[:, None] ** 2 + b**2) / 2).ravel() ** -K["iso"]
    own = tuple(basis.axis for basis in bases)
    small = 0.2 if background else 1.0
    prior = {Component(("surface", own), K["s_own"] * small): shares}
    if K["s_all"]:
        prior[Component(("surfaces", background), K["s_all"] * small)] = shares
    if K["s2"]:
        prior[Component(("surface2", own), K["s2"] * small)] = shares**0.5
    return Lattice(bases, signs, prior)


def _outer(vectors: Sequence[Floats]) -> Floats:
    return vectors[0] if len(vectors) == 1 else np.outer(*vectors).ravel()
