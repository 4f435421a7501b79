"""Trees of two-input polynomials, for tables that follow no short law (Nikolaev and Iba)."""
