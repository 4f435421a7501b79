"""What the user gets: posteriors and equations, their summaries, and their saved form."""
