"""The table file and the choice of its columns, as every command takes them."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from probgram.cli.options import parse_input_errors
lazy from probgram.data.readers.table import SourceTable, read_source_table
lazy from probgram.data.roles import ColumnSelection, assign_roles, split_column_names
lazy from probgram.data.validation import ROW_FIELDS


def add_table_arguments(parser: ArgumentParser) -> None:
    add_file_arguments(parser)
    add = parser.add_argument_group("columns").add_argument
    add("--target", metavar="C,...", help="the column to explain, or several (default: the last)")
    add("--inputs", metavar="C,...", help="the columns to explain it by (default: all usable others)")


def add_file_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="a table: CSV, TSV, whitespace-separated, Excel or Parquet")
    add = parser.add_argument_group("reading the file (needed only if a message asks)").add_argument
    add("--sep", metavar="CHAR", help="what separates the columns: a character, tab or space")
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add(
        "--encoding",
        metavar="NAME",
        help="the encoding of a text file (default: UTF-8, UTF-16 or Windows-1252, detected)",
    )


def read_input_table(options: Namespace) -> SourceTable:
    return read_source_table(options.file, options.sep, options.decimal, options.sheet, options.encoding)


def read_input_columns(options: Namespace, labels: bool = False) -> ColumnSelection:
    """Read the table, and select and validate its columns. If `labels`, `y` may be text."""
    table = read_input_table(options)
    inputs = None if options.inputs is None else split_column_names(options.inputs, table.values)
    columns = select_columns(table, options, options.target, inputs, labels)
    columns.validate(options.missing, labels)
    return columns


def select_columns(
    table: SourceTable,
    options: Namespace,
    target: str | None,
    inputs: Sequence[str] | None,
    labels: bool = False,
) -> ColumnSelection:
    """Resolve the flags that name columns. A command need not have all of them."""
    row_options = {name: text for name in ROW_FIELDS if (text := getattr(options, name, None))}
    x_sigma = parse_input_errors(options.x_sigma) if "x_sigma" in options else {}
    return assign_roles(table, target, inputs, getattr(options, "groups", None), labels, row_options, x_sigma)
