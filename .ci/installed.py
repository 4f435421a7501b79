"""The main job, through the command and through Python, in a read-only install with no writable home."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

PROGRAM = """
import probgram as pg

table = pg.read_table("planets.csv")
X, y = table[["distance"]], table["period"]
pg.PolynomialTreeRegressor().fit(X, y).model_.report("tree.html")
post = pg.search(X, y)
assert post.best.form == pg.load("run.json").best.form
post.plot().savefig("plot.png")
assert "sigma" in post.to_arviz(draws=20).posterior
assert abs(post.best.jax()(X)[2] / y[2] - 1) < 0.01
print(post.best.form)
"""


def run_program(program, *arguments):
    process = subprocess.run(
        [Path(sys.executable).with_name(program), *arguments], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout, process.stderr.splitlines()


package = metadata.distribution("probgram")
assert {"py.typed", "page.css", "LICENSE"} <= {file.name for file in package.files}
assert not os.access(package.locate_file("probgram"), os.W_OK) and not os.access(Path.home(), os.W_OK)

search_arguments = ["search", "planets.csv", "--json", "--report", "report.html", "--save", "run.json"]
result, error_lines = run_program("probgram", *search_arguments)
assert json.loads(result)["verdict"] == "decided", result
assert len(error_lines) == 1 and error_lines[0].startswith("Compiling"), error_lines
assert "<style>" in Path("report.html").read_text(encoding="utf-8")
assert run_program("probgram", *search_arguments) == (result, []), (
    "the second run must find the compiled kernels"
)
output = run_program("python", "-c", PROGRAM)
assert output == ("c1*distance**(3/2)\n", []), output
print(f"probgram {package.version} runs from a read-only install on Python {sys.version.split()[0]}.")
