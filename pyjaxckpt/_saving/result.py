"""What a background save tells of itself when it has ended."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class SaveResult:
    """The result of the future that `save_async` and `Manager.save` return.

    Attributes:
        path: Where the checkpoint is. A URL is given without its password or signature.
        nbytes: The size of its arrays in memory, on all processes together.
        held_seconds: How long the call held up its caller.
        seconds: The time from the call until the save had ended.

    Examples:
        >>> import numpy as np, pyjaxckpt as ckpt
        >>> ckpt.save_async("timed.jaxckpt", np.ones(100)).result().nbytes
        800
    """

    path: str
    nbytes: int
    held_seconds: float
    seconds: float
