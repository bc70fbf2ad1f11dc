"""For when an answer looks wrong: fetches a model's intermediate tensors, and finds the node where it goes astray."""

from .checking import Finding, check
from .fetching import fetch

__all__ = ["Finding", "check", "fetch"]
