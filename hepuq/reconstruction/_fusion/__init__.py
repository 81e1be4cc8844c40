"""Long chains of arithmetic on arrays, compiled into loops that give numpy's results to the last bit."""
