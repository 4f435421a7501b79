import doctest

from probgram.results import derived


def test_docstring_examples_run():
    results = doctest.testmod(derived)
    assert results.attempted and not results.failed
