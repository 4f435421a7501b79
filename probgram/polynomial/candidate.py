"""A tree under construction, and the edits to its structure.

A new node starts as u + 0*v + ..., which passes its first input through, so an insertion never
changes the output until its coefficients are fitted. That 1 stays fixed, and only the root has a
constant term: a node's own scale and offset would be redundant with its parent's coefficients.
"""

from dataclasses import dataclass, replace

import numpy as np

from probgram.data.columns import Floats, Indices
from probgram.polynomial.basis import CONSTANT, POWERS, TERM_COUNT, UU, UV, WITH_U, WITH_V, U, V
from probgram.polynomial.tree import Mask


@dataclass(frozen=True, eq=False)
class CandidateTree:
    """Has the layout of a `Tree`. The last input column is zero everywhere. Edits return a copy.

    The last step is always `constant + u`. Its u starts as the zero column.
    """

    column_count: int
    inputs: Indices
    coefficients: Floats
    free: Mask  # which coefficients are fitted

    @classmethod
    def from_constant(cls, column_count: int, value: float) -> CandidateTree:
        coefficients = np.zeros((1, TERM_COUNT))
        coefficients[0, [CONSTANT, U]] = value, 1
        return cls(
            column_count,
            np.full((1, 2), column_count - 1),
            coefficients,
            np.arange(TERM_COUNT)[None] == CONSTANT,
        )

    @property
    def node_count(self) -> int:
        return len(self.inputs) - 1

    @property
    def term_count(self) -> int:
        return int(np.count_nonzero(self.free))

    @property
    def parameters(self) -> Floats:
        """The free coefficients."""
        return self.coefficients[self.free]

    def replace_parameters(self, values: Floats) -> CandidateTree:
        coefficients = self.coefficients.copy()
        coefficients[self.free] = values
        return replace(self, coefficients=coefficients)

    def add_terms(self, step: int, terms: list[int]) -> CandidateTree:
        free = self.free.copy()
        free[step, terms] = True
        return replace(self, free=free)

    def insert_node(self, step: int, side: int, column: int, terms: list[int]) -> CandidateTree:
        """Insert a node between `step` and its input on `side`, with `column` as its second input."""
        return self._insert_step(step, side, (self.inputs[step, side], column), U).add_terms(step, terms)

    def add_product(self, first: int, second: int) -> CandidateTree:
        """Add a multiple of `first` times `second`, both column indices, to the output."""
        summed = self.insert_node(self.node_count, 0, first, [V])
        return summed._insert_step(self.node_count, 1, (first, second), UV)

    def insert_cube(self, step: int, side: int) -> CandidateTree:
        """Replace an input u by u + a*u*u**2. An odd function has no quadratic term that leads there."""
        u = self.inputs[step, side]
        return self.insert_node(step, side, u, [UV])._insert_step(step, 1, (u, self.column_count - 1), UU)

    def _insert_step(self, step: int, side: int, sources: tuple[int, int], unit_term: int) -> CandidateTree:
        inputs = self.inputs + (self.inputs >= self.column_count + step)
        inputs[step, side] = self.column_count + step
        unit = np.arange(TERM_COUNT) == unit_term
        return CandidateTree(
            self.column_count,
            np.concatenate([inputs[:step], [sources], inputs[step:]]),
            np.concatenate([self.coefficients[:step], [unit], self.coefficients[step:]]),
            np.concatenate([self.free[:step], np.zeros((1, TERM_COUNT), bool), self.free[step:]]),
        )

    def drop_terms(self, dropped: Mask) -> CandidateTree:
        """Remove the parameters in the mask `dropped`, and the nodes that then have no effect."""
        free, coefficients = self.free.copy(), self.coefficients.copy()
        free[self.free] = ~dropped
        coefficients[self.free & ~free] = 0
        inputs = self.inputs.copy()
        for step in range(self.node_count):
            if coefficients[step, U] == 1 and not free[step].any():
                inputs[inputs == self.column_count + step] = inputs[step, 0]
        inputs, kept = _remove_dead_steps(self.column_count, inputs, free | (coefficients != 0))
        return CandidateTree(self.column_count, inputs, coefficients[kept], free[kept])

    def to_steps(self) -> tuple[Indices, Floats]:
        """Return inputs and coefficients for the same function in fewer steps, without the zero column."""
        zero_column = self.column_count - 1
        inputs, coefficients = self.inputs.copy(), self.coefficients.copy()
        powers = np.array(POWERS)
        for step, a in enumerate(coefficients):
            for side in np.flatnonzero(inputs[step] == zero_column):
                a[powers[:, side] > 0] = 0
            if step < self.node_count and np.flatnonzero(a).tolist() in ([U], [V]):  # only scales an input
                for parent, side in np.argwhere(inputs == self.column_count + step):
                    inputs[parent, side] = inputs[step, int(a[V] != 0)]
                    coefficients[parent] *= a.sum() ** powers[:, side]
        top = inputs[-1, 0] - self.column_count
        if top >= 0:  # the constant moves into the node below it
            coefficients[top] *= coefficients[-1, U]
            coefficients[top, CONSTANT] = coefficients[-1, CONSTANT]
            inputs, coefficients = inputs[: top + 1], coefficients[: top + 1]
        inputs, kept = _remove_dead_steps(self.column_count, inputs, coefficients != 0)
        return np.where(inputs == zero_column, 0, inputs - (inputs > zero_column)), coefficients[kept]


def _remove_dead_steps(column_count: int, inputs: Indices, present: Mask) -> tuple[Indices, Mask]:
    """Return the live steps' renumbered inputs, and their mask. An unused input becomes the zero column."""
    used = np.column_stack([present[:, WITH_U].any(axis=1), present[:, WITH_V].any(axis=1)])
    inputs = np.where(used, inputs, column_count - 1)
    kept = np.zeros(column_count + len(inputs), bool)
    kept[:column_count] = kept[-1] = True
    for step in reversed(range(len(inputs))):
        kept[inputs[step]] |= kept[column_count + step]
    return (np.cumsum(kept) - 1)[inputs[kept[column_count:]]], kept[column_count:]
