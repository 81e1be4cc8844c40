"""What is done to the events of one sample: cuts, weights, columns and normalisation."""
