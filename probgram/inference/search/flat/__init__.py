"""A search for one subexpression, whose loop (propose, hash, fit, score) runs compiled on flat arrays."""
