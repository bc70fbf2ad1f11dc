from dispatching import dispatch, refused  # noqa: F401 (fixtures)
