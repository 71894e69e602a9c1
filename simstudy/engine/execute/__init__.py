"""Computing replicates: tasks, and the pools that run them."""
