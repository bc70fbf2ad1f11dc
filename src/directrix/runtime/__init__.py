"""Models, contexts, and the cache of compiled code."""
