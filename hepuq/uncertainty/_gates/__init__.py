"""Finding events and run periods that are unlike the training sample."""
