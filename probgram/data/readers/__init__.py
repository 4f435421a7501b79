"""Readers for text files, workbooks and Parquet files."""
