"""Portable kernels with no delegate. A case packs related variants, one in each output.

Cases named `*_kept` list operators that the exporter would otherwise decompose.
"""

from . import dtypes, elementwise, networks, reductions, shapes  # noqa: F401  (each adds its cases to the group)
from .support import group

__all__ = ["group"]
