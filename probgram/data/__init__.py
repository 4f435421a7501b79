"""Checked columns of numbers, and the reading of table files."""
