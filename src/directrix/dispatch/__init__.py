"""DxDispatch's JSON models: resources, dispatchables, and the commands that run and show them."""
