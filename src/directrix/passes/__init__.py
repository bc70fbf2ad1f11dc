"""From a traced program to a plan of kernels. `pipeline` gives the order."""
