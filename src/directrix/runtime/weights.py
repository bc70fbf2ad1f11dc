"""Packed constants, identified by their contents, so that a model's variants share one copy."""

from __future__ import annotations

import gc
from collections.abc import Mapping, Sequence

import numpy as np

from ..backends.memory import aligned_bytes
from ..ir.dtypes import ALIGNMENT
from .cache import Folder
from .executable import Location
from .files import digest_of

_WORTH_COLLECTING = 1 << 24  # Bytes.


class Weights:
    def __init__(self, cache: Folder | None) -> None:
        self._cache = cache
        self.blobs: dict[str, np.ndarray] = {}
        self.locations: dict[str, Location] = {}

    def add(self, arrays: Sequence[np.ndarray], is_sparse: bool) -> list[str]:
        """The digest of each array. New ones go into one blob, in order, as kernels prefetch past their own.

        With `is_sparse`, a call reads only a little of them.
        """
        blob = aligned_bytes(sum(array.nbytes + ALIGNMENT for array in arrays))
        digests, offsets, end = [], {}, 0
        for array in arrays:
            place = blob[end : end + array.nbytes]
            place.view(array.dtype).reshape(array.shape)[...] = array
            digests.append(digest_of(place))
            if digests[-1] not in self.locations and digests[-1] not in offsets:
                offsets[digests[-1]] = end
                blob[end + array.nbytes :][:ALIGNMENT] = 0
                end += array.nbytes + -array.nbytes % ALIGNMENT
        if offsets:
            blob = blob[: max(end, ALIGNMENT)]
            name = digest_of(blob)
            self.blobs[name] = blob
            self.locations.update((digest, Location(name, offset)) for digest, offset in offsets.items())
            if self._cache:
                self._cache.write_blob(name, blob, is_sparse)
        return digests

    def free_originals(self) -> None:
        """Traced graphs and parsed models hold the unpacked weights in cycles, and collecting those takes a while."""
        if sum(blob.nbytes for blob in list(self.blobs.values())) > _WORTH_COLLECTING:
            gc.collect()

    def recall(self, locations: Mapping[str, Location]) -> bool:
        """Loads cached constants, and tells whether they were all intact."""
        for name in {location.blob for location in locations.values()}.difference(self.blobs):
            if self._cache is None or (blob := self._cache.read_blob(name)) is None:
                return False
            self.blobs[name] = blob
        self.locations = {**locations, **self.locations}
        return True
