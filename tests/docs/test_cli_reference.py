"""Generates the option tables of docs/cli.md from argparse, and checks the flags that pages name."""

import argparse
import importlib
import re
from collections import defaultdict
from pathlib import Path

from probgram.cli import COMMANDS
from probgram.runtime.files import VERSION

ROOT = Path(__file__).parents[2]
CLI = ROOT / "docs/cli.md"
GENERATED = "<!-- `pytest tests/docs --refresh` writes the rest of this page from argparse. -->\n"
UNGROUPED = "other options"


def read_page(page):
    return page.read_text(encoding="utf-8")


def format_option_tables():
    """The commands and their options in Markdown, under the titles that `--help` gives them."""
    usage, sections = [], defaultdict(lambda: defaultdict(list))
    for command in COMMANDS:
        module, parser = importlib.import_module(f"probgram.cli.{command}"), argparse.ArgumentParser()
        module.add_arguments(parser)
        operands = []
        for group in parser._action_groups:
            for action in group._group_actions:
                value = action.metavar or ",".join(action.choices or ()) or action.dest.upper()
                if not action.option_strings:
                    operands.append(f"{value.upper()}..." if action.nargs == "+" else value.upper())
                elif action.dest != "help":
                    flag = action.option_strings[0] + (f" {value}" if action.nargs != 0 else "")
                    title = UNGROUPED if group is parser._optionals else group.title
                    sections[title][flag, action.help].append(command)
        usage.append([f"`probgram {command} {' '.join(operands)}`", module.__doc__])
    text = format_section("commands", ["Command", "Does"], usage)
    text += "\nBelow, *engines* means `search`, `rank` and `sample`.\n"
    for title, options in sorted(sections.items(), key=lambda item: item[0] == UNGROUPED):
        rows = [
            [f"`{flag}`", meaning, format_commands(commands)] for (flag, meaning), commands in options.items()
        ]
        text += format_section(title, ["Option", "Meaning", "Commands"], rows)
    return text


def format_commands(commands):
    return ", ".join(commands).replace("search, rank, sample", "engines")


def format_section(title, header, rows):
    escaped = [[re.sub(r"([*|])", r"\\\1", cell) for cell in row] for row in rows]
    lines = [f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *escaped)]
    return f"\n## {title[0].upper()}{title[1:]}\n\n{''.join(lines)}"


def test_the_command_line_page_is_current(refresh):
    introduction = read_page(CLI).partition(GENERATED)[0]
    if refresh:
        CLI.write_text(introduction + GENERATED + format_option_tables(), encoding="utf-8")
    assert read_page(CLI) == introduction + GENERATED + format_option_tables(), (
        "Run `pytest tests/docs --refresh`."
    )


def test_pages_name_only_flags_that_exist():
    flags = {"--help", *re.findall(r"`(--[a-z-]+)", format_option_tables())}
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for flag in re.findall(r"`(--[a-z-]+)", read_page(page)):
            assert flag in flags, f"{page.name}: {flag}"


def test_the_changelog_has_this_version_and_the_saved_format():
    version = re.search(r'^version = "(.*)"', read_page(ROOT / "pyproject.toml"), re.MULTILINE)[1]
    newest = read_page(ROOT / "docs/changelog.md").split("\n## ")[1]
    assert newest.startswith(version) and f"format version {VERSION}" in newest
