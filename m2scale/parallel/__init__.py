"""Which batches make a step, which worker runs them, and how their gradients become an update."""
