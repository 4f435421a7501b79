"""Runs every page: its `python` blocks, and the `probgram` commands in its `sh` blocks.

A `text` block straight after one of those is its output. `pytest tests/docs --refresh` rewrites it.
"""

import contextlib
import io
import re
import runpy
import shlex
from decimal import Decimal
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from probgram.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
PICTURES = ROOT / "docs/pictures"
NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?%?)")
LOWER_RANKED_ROWS = re.compile(r"(probability +size +equation\n.*\n)(?:.+\n)*")

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def parse_blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def parse_inline_tokens(page):
    return [child for token in parse_blocks(page) for child in token.children or ()]


def run_commands(script):
    for command in re.findall(r"(?:^|&& \.venv/bin/)probgram (.*)", script, re.MULTILINE):
        words, _, destination = command.partition(" > ")
        with contextlib.redirect_stdout(io.StringIO()) as output:
            assert main(shlex.split(words, comments=True)) == 0, command
        if destination:
            Path(destination).write_text(output.getvalue(), encoding="utf-8")
        else:
            print(output.getvalue(), end="")


def run_snippets(page):
    """Run the page's snippets in order. Yield each block of shown output with the actual output."""
    names, blocks = {}, parse_blocks(page)
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        if block.info not in ("python", "sh"):
            continue
        with contextlib.redirect_stdout(io.StringIO()) as output:
            if block.info == "python":
                exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), names)
            else:
                run_commands(block.content)
        if following and following.info == "text":
            yield following, output.getvalue()


def is_close(shown, actual):
    if shown.endswith("%") and actual.endswith("%"):
        return abs(float(shown[:-1]) - float(actual[:-1])) <= 5
    first, second = Decimal(shown.rstrip("%")), Decimal(actual.rstrip("%"))
    last_digit_exponent = max(first.as_tuple().exponent, second.as_tuple().exponent)
    tolerance = 0 if shown.isdigit() or actual.isdigit() else 2 * Decimal(10) ** last_digit_exponent
    return abs(first - second) <= max(tolerance, first / 1000)


def split_words_and_numbers(text):
    parts = NUMBER.split(LOWER_RANKED_ROWS.sub(r"\1", text))
    return [re.sub(r"\s|[<>]$", "", words) for words in parts[::2]], parts[1::2]


def is_equivalent(shown, actual):
    """The same but for last digits, a few points of probability, line breaks and lower-ranked equations."""
    (words, numbers), (actual_words, actual_numbers) = (
        split_words_and_numbers(shown),
        split_words_and_numbers(actual),
    )
    return words == actual_words and all(map(is_close, numbers, actual_numbers, strict=False))


def list_anchors(page):
    blocks = parse_blocks(page)
    titles = [blocks[i + 1].content for i, block in enumerate(blocks) if block.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def list_links(page):
    """Each relative link or picture, as a path and an anchor."""
    for token in parse_inline_tokens(page):
        if (target := token.attrs.get("href") or token.attrs.get("src")) and "://" not in target:
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


@parametrize_pages
def test_snippets_run_and_print_what_is_shown(page, working_directory, refresh):
    pairs = list(run_snippets(page))
    if refresh:
        lines = page.read_text(encoding="utf-8").splitlines(keepends=True)
        for block, actual in reversed(pairs):
            lines[block.map[0] + 1 : block.map[1] - 1] = [actual.rstrip("\n") + "\n"]
        page.write_text("".join(lines), encoding="utf-8")
        return
    for block, actual in pairs:
        location = f"{page.name}:{block.map[0] + 1}"
        assert is_equivalent(block.content, actual), (
            f"{location} needs `pytest tests/docs --refresh`. It got:\n{actual}"
        )


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("365.166", "365.17", True),
        ("98.7%", ">99.9%", True),
        ("x/5", "sin(x)", True),
        ("365.166", "367.166", False),
        ("98.7%", "80.1%", False),
        ("**2", "**3", False),
        ("Decided", "Undecided", False),
    ],
)
def test_output_may_differ_only_where_it_is_unstable(old, new, expected):
    shown = "probability  size  equation\n 98.7%  5  365.166*x**2\n 1.0%  3  x/5\n\nDecided.\n"
    assert is_equivalent(shown, shown.replace(old, new)) == expected


@parametrize_pages
def test_links_resolve(page):
    for path, anchor in list_links(page):
        assert path.exists(), path
        assert not anchor or anchor in list_anchors(path), f"{path.name}#{anchor}"


@parametrize_pages
def test_source_files_that_are_named_exist(page):
    sources = [
        path for directory in ("probgram", "tests", "examples") for path in (ROOT / directory).rglob("*.py")
    ]
    for token in parse_inline_tokens(page):
        for name in re.findall(r"[\w/]*[a-z_]\.py\b", token.content):
            assert any(path.match(name) for path in sources), name


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in list_links(PAGES[0])}


def test_the_script_draws_the_pictures_that_are_shown(working_directory, refresh):
    directory = PICTURES if refresh else working_directory
    runpy.run_path("examples/pictures.py")["save_pictures"](directory)
    shown = {path.name for page in PAGES for path, _ in list_links(page) if path.parent == PICTURES}
    assert {path.name for path in directory.glob("*.png")} == shown
    assert all(5_000 < (directory / name).stat().st_size < 50_000 for name in shown)
