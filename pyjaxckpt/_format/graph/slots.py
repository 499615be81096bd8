"""SPEC.md, "Programs": the type of one array that a program takes or gives."""

from collections.abc import Sequence

from .. import limits
from ..manifest import DType
from ..records import Count, Record, Text
from .values import graph_fault


class Slot(Record, frozen=True):
    name: str
    dtype: DType
    shape: tuple[Count | Text, ...]  # a text is a symbolic extent, such as "batch"
    prng: Text = ""  # for random keys, which are typed as the integers behind them
    weak: bool = False  # of an output, as JAX means it

    def check(self) -> None:
        if len(self.shape) > limits.RANK:
            raise limits.exceeded("the rank of an input or an output", limits.RANK)
        if self.prng and (self.dtype != "uint32" or not self.shape):
            raise graph_fault("keys must have the dtype uint32 and a rank of 1 or more.")

    @property
    def type_text(self) -> str:
        """As in `float32[batch,3]`."""
        dtype, shape = ("key", self.shape[:-1]) if self.prng else (self.dtype, self.shape)
        return f"{dtype}[{','.join(map(str, shape))}]"


def signature_text(inputs: Sequence[Slot], outputs: Sequence[Slot], most: int = 6) -> str:
    """As in `(x: float32[batch,3]) -> float32[batch]`."""

    def listed(slots: Sequence[Slot]) -> str:
        texts = [f"{s.name}: {s.type_text}" if s.name else s.type_text for s in slots[:most]]
        return ", ".join([*texts, f"and {len(slots) - most:,} more"] if slots[most:] else texts)

    is_one_array = [slot.name for slot in outputs] == [""]
    return f"({listed(inputs)}) -> {listed(outputs) if is_one_array else f'({listed(outputs)})'}"
