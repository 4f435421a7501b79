"""The observation model: the likelihoods, and the scales of the priors."""
