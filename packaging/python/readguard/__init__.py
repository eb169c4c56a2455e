"""Guards this process and its descendants against reads that hang or exhaust the host."""

from ._command import Error
from ._protect import protect
from ._refusals import Refusal, refusals

__all__ = ["Error", "Refusal", "protect", "refusals"]
