"""Reads a Parquet file."""

from pathlib import Path

import pandas as pd
lazy from pyarrow import dataset

from probgram.data.readers.limits import check_file_size, check_table_shape
from probgram.runtime.errors import InputError


def read_parquet(path: Path) -> pd.DataFrame:
    """Read the table, with named index levels as its first columns and DECIMAL columns as floats."""
    try:
        source = dataset.dataset(path)
        row_groups = [group for fragment in source.get_fragments() for group in fragment.row_groups]
        check_table_shape(path, sum(group.num_rows for group in row_groups), len(source.schema))
        check_file_size(path, sum(group.total_byte_size for group in row_groups))
        table = pd.read_parquet(path)
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{path} cannot be read as a Parquet file. Save it again.") from None
    named_levels = [(level, name) for level, name in enumerate(table.index.names) if name is not None]
    levels = {str(name): pd.Series(table.index.get_level_values(level)) for level, name in named_levels}
    columns = {str(name): column for name, column in table.reset_index(drop=True).items()}
    for name in levels.keys() & columns.keys():
        if not levels.pop(name).equals(columns[name]):
            raise InputError(f"The index and a column are both named {name!r}, but differ. Rename one.")
    table = pd.DataFrame(levels | columns, copy=False)
    return table.astype({name: float for name in table if pd.api.types.infer_dtype(table[name]) == "decimal"})
