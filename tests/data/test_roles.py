import pandas as pd
import pytest

from probgram import InputError
from probgram.data.naming import split_name_and_unit
from probgram.data.readers.table import SourceTable
from probgram.data.roles import assign_roles


def test_name_without_unit_selects_unique_column():
    table = SourceTable(
        pd.DataFrame({name: [1.0, 2.0] for name in ["P (kPa)", "V [L]", "T (K)", "T (°C)"]}), {}
    )
    selection = assign_roles(table, target="P", inputs=["V"])
    assert (selection.y.name, list(selection.X)) == ("P (kPa)", ["V [L]"])
    with pytest.raises(InputError, match="no column 'T'"):
        assign_roles(table, target="T")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(["2024-03-01", "2024-03-02"], "dates"), (["1.3.2024", "2.3.2024"], "dates"), (["a", "b"], "words")],
)
def test_no_usable_input_raises_with_cause(cells, cause):
    with pytest.raises(InputError, match=f"'when' cannot be one, as it holds {cause}"):
        assign_roles(SourceTable(pd.DataFrame({"when": cells, "count": [1, 2]}), {}))


@pytest.mark.parametrize(
    ("column", "parts"),
    [
        ("t(s)", ("t", "s")),
        ("k (kg/(m*s))", ("k", "kg/(m*s)")),
        ("[S] (mM)", ("[S]", "mM")),
        ("signal (a.u.)", ("signal", None)),
        ("signal [arb. units]", ("signal", None)),
        ("log(c)", ("log(c)", None)),
        ("analog (V)", ("analog", "V")),
    ],
)
def test_name_is_split_from_unit(column, parts):
    assert split_name_and_unit(column) == parts
