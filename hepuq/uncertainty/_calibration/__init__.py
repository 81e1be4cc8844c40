"""Maps from scores to the mean of what they predict, and measures of how well that holds."""
