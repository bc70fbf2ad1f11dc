"""Inputs, attributes and expected outputs for every operator. The oracles share no code with Directrix."""

from harness import CASES

from . import elementwise, layer, movement, sampling, window

__all__ = ["CASES", "elementwise", "layer", "movement", "sampling", "window"]
