from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import probgram as pg
from probgram.data.dataset import Dataset

CLEAN = "S,v\n0.5,1.25\n2,-3.5\n12.5,1204.5\n"
SPREADSHEET_ERRORS = [
    *(
        "#DIV/0!",
        "#N/A",
        "#NAME?",
        "#NV",
        "#WERT!",
        "#ÜBERLAUF!",
        "#ДЕЛ/0!",
        "#\u041d/Д",
        "#¡VALOR!",
        "#¿NOMBRE?",
    ),
    *("#N/D", "#N/B", "#I/T", "#N/D!", "#DELING.DOOR.0!", "#DĚLENÍ_NULOU!", "#HIÁNYZIK", "#YOK", "Err:502"),
]
EXPECTED = {"S": [0.5, 2, 12.5], "v": [1.25, -3.5, 1204.5]}


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return pg.read_table(tmp_path / name, **options).to_dict("list")

    return read_content


@pytest.fixture
def write_workbook(tmp_path):
    def write_workbook(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.XLSX")
        return tmp_path / "book.XLSX"

    return write_workbook


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "  S \t   v\n 0.5   1.25\n   2\t\t-3.5\n12.5 1204.5 \n",
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas between spaces": CLEAN.replace(",", " ").replace(".", ","),
    "decimal commas in quotes": 'S,v\n"0,5","1,25"\n2,"-3,5"\n"12,5","1204,5"\n',
    "thousands": CLEAN.replace("1204.5", '"1,204.5"'),
    "thousands points": "S;v\n0,5;1,25\n2;-3,5\n12,5;1.204,5\n",
    "Fortran": CLEAN.replace("1204.5", "1.2045D+03"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "title": "Assay of 3 March\n\n" + CLEAN,
    "title as wide as the table": "Assay, second try\n" + CLEAN,
    "padded title": "Assay,\n,\n" + CLEAN + ",\n,\n",
    "settings": "Operator,AB\nTemperature,25\npH,7.4\nRun,3\nWells,96\n" + CLEAN,
    "comments and blank rows": "# it's \"raw\nS,v\n0.5,1.25\n\n# 1,1\n2,-3.5\n  \n12.5,1204.5\n# end",
    "header in a comment": "# assay\n# " + CLEAN.replace(",", " "),
    "units row": CLEAN.replace("\n", "\nmM,umol/min\n", 1),
    "dashes for no unit": CLEAN.replace("\n", "\n-,-\n", 1),
    "full-width digits": CLEAN.replace("-3.5", "\uff0d\uff13\uff0e\uff15"),
    "Markdown fences": f"```csv\n{CLEAN}```\n",
    "units in brackets": CLEAN.replace("\n", "\n[mM],[-]\n", 1),
    "rule under the header": CLEAN.replace("\n", "\n---,---\n", 1),
    "separator at line ends": CLEAN.replace("\n", ",\n"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "names of column groups": "Inputs,\n" + CLEAN,
    "table of settings": "Model,Serial\n3000,AB12\n\n" + CLEAN,
    "units row with a missing unit": CLEAN.replace("\n", "\nmM,n/a\n", 1),
    "upper-case comments": CLEAN.replace("\n2,", "\n#TODO check\n#NVIDIA,2\n2,") + "#END\n",
    "zero-width spaces": CLEAN.replace("S", "\u200bS").replace("-3.5", "-3.5\u200b"),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_format_variant_parses_like_clean_file(read_content, variant):
    assert read_content(EQUIVALENT_FILES[variant]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("S,v\n", "no rows of numbers"),
        ("S,v\n1,2\n3\n5,6\n", r"Row 2 \(line 3\).*column 'v'"),
        ("S,v\n1,2\n3,4,7\n5,6\n", r"Row 2 \(line 3\) has 3 cells.*'v'"),
        ("S,v\n1,5,2,5\n3,5,4,5\n", "Row 1 .* has 4 cells"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n", "Row 2"),
        ("S,S\n1,2\n3,4\n", "Two columns are named 'S'"),
        ("S;v\n1;1,234\n2;2,468\n", r"'1,234' could be 1234 or 1.234.*--decimal"),
        ("S;v\n1;1.234\n2;2.468\n", "--decimal"),
        ("S;v\n0,5;1.234\n2;2.468\n", "--decimal"),
        ("S;v\n1;1.5\n2;2,5\n", "one decimal mark"),
        ("run,S,v\na,1,2\nb,3,4\nTotal,4,6\n", "Line 4 is marked 'Total'"),
        ('S,v,note\n1,2,"wet\n3,4,dry\n5,6,dry\n', "Line 2 opens a quotation mark"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(32)), "is not a text file"),
        ("v\n1,234\n2,468\n", "--decimal"),
    ],
)
def test_malformed_or_ambiguous_file_raises_with_cause(read_content, content, message):
    with pytest.raises(pg.InputError, match=message):
        read_content(content)


def test_options_resolve_ambiguity(read_content):
    text = "S;v\n1;1,234\n2;2,468\n"
    assert read_content(text, decimal=",")["v"] == [1.234, 2.468]
    assert read_content(text, decimal=".")["v"] == [1234, 2468]
    assert read_content(CLEAN.replace(",", ":"), sep=":") == EXPECTED
    assert read_content("время,v\n1,2\n".encode("cp1251"), encoding="cp1251") == {"время": [1], "v": [2]}
    assert read_content("\ufeff" + CLEAN, encoding="utf-8") == EXPECTED
    assert read_content("1,5\n2,5\n", decimal=",") == {"x0": [1.5, 2.5]}
    assert read_content("Assay\n1,5\n2,5\n", sep=",") == {"x0": [1, 2], "x1": [5, 5]}


@pytest.mark.parametrize(
    ("encoding", "message"), [("utf-8", "is not utf-8 text"), ("cp0", "no encoding 'cp0'")]
)
def test_wrong_encoding_option_raises(read_content, encoding, message):
    with pytest.raises(pg.InputError, match=message):
        read_content("T (°C),v\n1,2\n".encode("cp1252"), encoding=encoding)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encoding_of_short_file_is_detected(read_content, encoding):
    for name in ["T (°C)", "c (µM)", "A (m²)", "Müller", "Größe", "d (Å)", "± €", "‰", "°", "µ", "ü", "²"]:
        assert read_content(f"{name}\tv\r\n1\t2\r\n".encode(encoding)) == {name: [1], "v": [2]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_encoding_is_detected_from_last_row_of_long_file(read_content, encoding):
    text = "x,note\n" + f"1,{'a' * 1000}\n" * 400 + "2,5 µM\n"
    assert read_content(text.encode(encoding))["note"][-1] == "5 µM"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y\n1,5\n2,25\n", {"y": [1.5, 2.25]}),
        ("Assay\n\nT (°C)\n-1,5\n2,5\n", {"T (°C)": [-1.5, 2.5]}),
        ("Zeit in s\n1,5\n2,5\n", {"Zeit in s": [1.5, 2.5]}),
        ("reaction time\n1,5\n2\n", {"reaction time": [1.5, 2]}),
        ("y\n1,5\n#NV\n1.204,5\n", {"y": [1.5, "#NV", 1204.5]}),
        ("y\n1,204.5\n2.5\n", {"y": [1204.5, 2.5]}),
        ("1,5\n2,05\n", {"x0": [1.5, 2.05]}),
        ("year,month\n2020,01\n2020,02\n", {"year": [2020, 2020], "month": [1, 2]}),
        ("Assay\n\n1,5\n2,5\n", {"x0": [1, 2], "x1": [5, 5]}),
        ("Assay\n1.5,2.5\n2,5\n", {"x0": [1.5, 2], "x1": [2.5, 5]}),
    ],
)
def test_decimal_comma_is_distinguished_from_separator(read_content, content, expected):
    assert read_content(content) == expected


def test_decimal_mark_is_inferred_from_other_column(read_content):
    assert read_content("S;v\n0,5;1,234\n2;2,468\n")["v"] == [1.234, 2.468]


@pytest.mark.parametrize(
    "invalid_cells",
    [",", "n/a,n/a", ",2", "1,", "#DIV/0!,2", "#N/A,2", "oops,2", "1_0,2", "<0.1,n.d.", "#NUM!,#REF!"],
)
@pytest.mark.parametrize("row", [0, 1, 3])
def test_invalid_row_is_kept(read_content, invalid_cells, row):
    lines = ["a,1,2", "b,3,4", "c,5,6"]
    lines.insert(row, "d," + invalid_cells)
    table = read_content("\n".join(["run,S,v", *lines]))
    assert len(table["S"]) == 4
    with pytest.raises(pg.InputError, match=f"row {row + 1}:"):
        Dataset.from_user_input({"S": table["S"]}, table["v"], missing="error")


@pytest.mark.parametrize("error", SPREADSHEET_ERRORS)
def test_spreadsheet_error_is_not_comment_header_or_unit(read_content, error):
    for sep in ",;\t ":
        assert read_content(f"S,v\n1,2\n{error},4\n5,6\n".replace(",", sep))["S"] == [1, error, 5]
    assert read_content(f"S;v\n{error};{error}\n1;2\n3;4\n") == {"S": [error, 1, 3], "v": [error, 2, 4]}
    assert read_content(f"{error};{error}\n1;2\n3;4\n") == {"x0": [error, 1, 3], "x1": [error, 2, 4]}


@pytest.mark.parametrize("title", ["", "Operator,AB\nTemperature,25\n"])
@pytest.mark.parametrize(
    ("header", "invalid_rows"),
    [
        ("x,y", ["1,bad", "missing,fail"]),
        ("x,y", ["1,oops", "no,signal"]),
        ("x,y", ["1,", "no,signal", "lid,open"]),
        ("x,y", ["bad,1", "no,signal"]),
        ("x,y", ["missing,fail"]),
        ("x,y", ["N/A,N/A"]),
        ("run,x,y", ["a,1,oops", "b,no,signal"]),
    ],
)
def test_invalid_leading_row_is_not_header(read_content, title, header, invalid_rows):
    label = "c," if header.startswith("run") else ""
    table = read_content(title + "\n".join([header, *invalid_rows, *[label + "2,5"] * 4]))
    assert list(table) == header.split(",")
    assert len(table["x"]) == len(invalid_rows) + 4


@pytest.mark.parametrize("first_row", ["a,1,bad", "a,,2", "a,n/a,n/a"])
def test_invalid_first_row_of_headerless_file_is_kept(read_content, first_row):
    assert read_content(f"{first_row}\nb,1,2\nc,3,4\n")["x0"] == ["a", "b", "c"]


@pytest.mark.parametrize("title", ["", "Assay\n", "Operator,AB\n\n"])
def test_failure_word_can_be_column_name(read_content, title):
    assert read_content(title + "dose,failed\n1,2\n3,4\n") == {"dose": [1, 3], "failed": [2, 4]}


@pytest.mark.parametrize(
    "name", ["N", "E", "lambda", "T (°C)", "yield %", "<script>", "=1+1", "*/", "Na", "2020", "a;b", "a, b"]
)
def test_column_name_is_preserved(read_content, name):
    assert read_content(f'x,"{name}"\n1,2\n3,4\n') == {"x": [1, 3], name: [2, 4]}


@pytest.mark.parametrize("prefix", ["", "# "])
def test_whitespace_separator_keeps_unit_with_name(read_content, prefix):
    assert list(read_content(prefix + "T (K)  k [1 / s]  n\n1 2 3\n4 5 6\n")) == ["T (K)", "k [1 / s]", "n"]


def test_headerless_columns_get_default_names(read_content):
    assert read_content("A title\n\n1,2\n3,4\n") == {"x0": [1, 3], "x1": [2, 4]}


@pytest.mark.parametrize("name", ["flow rate", "Flow rate (L/min)"])
def test_comma_below_several_words_needs_an_option(read_content, name):
    content = f"{name}\n1,5\n3,25\n"
    with pytest.raises(pg.InputError, match="'1,5' is one number or two"):
        read_content(content)
    assert read_content(content, decimal=",") == {name: [1.5, 3.25]}
    assert read_content(content, sep=",") == {"x0": [1, 3], "x1": [5, 25]}


def test_numeric_label_stays_text(read_content):
    assert read_content("run,v\n007,1\nwild  type,2\nb,3\n")["run"] == ["007", "wild type", "b"]


def test_floats_round_trip_exactly(tmp_path):
    values = np.random.default_rng(0).normal(size=(500, 2)) * 10.0 ** np.arange(-250, 250)[:, None]
    np.savetxt(tmp_path / "table.txt", values, header="a b", delimiter=",")
    table = pg.read_table(tmp_path / "table.txt")
    assert list(table) == ["a", "b"]
    assert (table.to_numpy() == values).all()


def test_workbook_parses_like_clean_file(write_workbook):
    rows = [["Assay"], [], [None, "S", "v"], [None, 0.5, 1.25], [], [None, 2, "-3,5"], [None, 12.5, 1204.5]]
    assert pg.read_table(write_workbook(notes=[["By hand"]], data=rows)).to_dict("list") == EXPECTED


def test_workbook_error_cells_are_kept(write_workbook):
    rows = [["x", "y", "z"], [1, 2, "#REF!"], ["#DIV/0!"] * 3, [3, "#N/A", "#REF!"], [5, 6, "#REF!"]]
    assert pg.read_table(write_workbook(data=rows)).to_numpy().tolist() == rows[1:]


def test_multiple_numeric_sheets_require_sheet_option(write_workbook):
    path = write_workbook(one=[["x", "y"], [1, 2], [3, 4]], two=[["x", "y"], [5, 6], [7, 8]])
    with pytest.raises(pg.InputError, match=r"'one', 'two'.*--sheet"):
        pg.read_table(path)
    with pytest.raises(pg.InputError, match="Did you mean 'two'"):
        pg.read_table(path, sheet="Two")
    assert pg.read_table(path, sheet="two")["x"].tolist() == [5, 7]


def test_parquet_named_index_becomes_column(tmp_path):
    pd.DataFrame(EXPECTED).set_index("S").to_parquet(tmp_path / "table.parquet")
    assert pg.read_table(tmp_path / "table.parquet").to_dict("list") == EXPECTED


@pytest.mark.parametrize("keys", ["S", ["S", "v"], ["S", pd.Index([7, 8, 9])]])
def test_parquet_index_that_is_also_column_is_read_once(tmp_path, keys):
    pd.DataFrame(EXPECTED).set_index(keys, drop=False).to_parquet(tmp_path / "table.parquet")
    pd.testing.assert_frame_equal(pg.read_table(tmp_path / "table.parquet"), pd.DataFrame(EXPECTED))


def test_parquet_index_that_conflicts_with_column_raises(tmp_path):
    pd.DataFrame(EXPECTED, index=pd.Index([7, 8, 9], name="S")).to_parquet(tmp_path / "table.parquet")
    with pytest.raises(pg.InputError, match="both named 'S', but differ"):
        pg.read_table(tmp_path / "table.parquet")


@pytest.mark.parametrize("dtype", [object, pd.ArrowDtype(pa.decimal128(10, 3))])
def test_parquet_decimals_become_floats(tmp_path, dtype):
    columns = {"S": [Decimal("0.1"), Decimal(2)], "v": [Decimal("1204.567"), None]}
    pd.DataFrame(columns, dtype=dtype).set_index("S").to_parquet(tmp_path / "table.parquet")
    expected = pd.DataFrame({"S": [0.1, 2], "v": [1204.567, np.nan]})
    pd.testing.assert_frame_equal(pg.read_table(tmp_path / "table.parquet"), expected, check_exact=True)


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet"])
def test_corrupt_file_error_names_path(read_content, name):
    with pytest.raises(pg.InputError, match=f"{name} cannot be read"):
        read_content(CLEAN, name)


def test_missing_file_error_names_path(tmp_path):
    with pytest.raises(pg.InputError, match=r"Cannot read .*absent\.csv"):
        pg.read_table(tmp_path / "absent.csv")


@pytest.mark.parametrize("sep", [",", "\t", " ", "sheet"])
@pytest.mark.parametrize(
    ("first_cells", "expected_rows"),
    [
        (["blank", "#1", "#2", "#old"], [0, 1, 2]),
        (["#1", "#2", "#3"], [0, 1, 2]),
        ([1, "#2", 3], [0, 2]),
        ([1, "#2"], [0]),
    ],
)
def test_numbered_label_is_distinguished_from_commented_row(tmp_path, sep, first_cells, expected_rows):
    table = pd.DataFrame({"id": first_cells, "x": range(len(first_cells)), "y": 0.5})
    if sep == "sheet":
        table.to_excel(path := tmp_path / "rows.xlsx", index=False)
    else:
        table.to_csv(path := tmp_path / "rows.txt", sep=sep, index=False)
    assert pg.read_table(path).x.tolist() == expected_rows


def test_title_does_not_turn_commented_row_into_label(read_content):
    assert read_content("Assay\nSecond batch\nx,y\n1,2\n#2,9\n3,4\n") == {"x": [1, 3], "y": [2, 4]}
