import pickle

import pytest

from probgram import InputError


@pytest.mark.parametrize(
    ("option", "flag"), [("max_time", "--max-time"), ("max_size=", "--max-size"), ("n_jobs=1", "--jobs 1")]
)
def test_only_marked_options_become_flags(option, flag):
    column_name = "max_time"
    error = pickle.loads(
        pickle.dumps(InputError(t"Give {option:option} for {column_name!r}, {12345:,} rows."))
    )
    assert str(error) == f"Give {option} for 'max_time', 12,345 rows."
    assert error.command_line_message == f"Give {flag} for 'max_time', 12,345 rows."
