"""The moves of the local search. A move only proposes a formula; the archive fits and ranks it."""
