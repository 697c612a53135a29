"""`--method path/to/file.py:Class`, and code that is edited while Python holds it."""

import os
import py_compile
import sys
from pathlib import Path

import pytest

import ocl_bench
from ocl_bench.records.folder import read_record
from support import write_files

METHOD = b"""
import torch
from ocl_bench import Method
from my_choice import CHOICE

class Mine(Method):
    def observe(self, batch):
        pass

    def predict(self, images, classes):
        return torch.tensor([[float(name == CHOICE) for name in classes]] * len(images))
"""


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name in ("my_choice", "my_base"):
        sys.modules.pop(name, None)


@pytest.fixture
def chosen(cli, colours):
    """The class that the code which really ran has chosen, and the run's id."""

    def run(method):
        options = {"track": "demo", "dataset": colours, "backbone": "toy_clip", "device": "cpu"}
        [run_id] = ocl_bench.run(method, "dil", **options)["id"]
        outcome = read_record(next(Path("results").rglob(f"*{run_id}.json"))).outcome
        [predicted] = {predicted for _, predicted, _ in outcome.confusions}
        return outcome.classes[predicted], run_id

    return run


def choose(folder, name):
    write_files(Path(folder), {"my_choice.py": f"CHOICE = {name!r}".encode()})


def test_a_file_runs_under_its_own_name_and_no_path(run, cli):
    choose(write_files(Path("my ideas [2]"), {"idea.py": METHOD}), "red")
    result = run("my ideas [2]/idea.py:Mine")
    assert "To repeat: ocl-bench run --method 'my ideas [2]/idea.py:Mine'" in result.stderr
    assert "idea.py:Mine" in cli("report").stdout
    assert "my ideas" not in next(Path("results").rglob("*.json")).read_text()


@pytest.mark.parametrize("kind", ["file", "installed"])
def test_an_edit_in_a_live_process_runs_the_new_code(chosen, plugin, kind):
    plugin("methods", METHOD.decode())
    method, results = "site/my_plugin.py:Mine" if kind == "file" else "mine", []
    for name in ("red", "blue", "red"):
        choose("site", name)
        results.append(chosen(method))
    assert [name for name, _ in results] == ["red", "blue", "red"]
    assert results[0] == results[2]


def test_a_plugin_that_was_imported_before_its_edit_is_imported_again(chosen, plugin):
    plugin("methods", METHOD.decode())
    choose("site", "red")
    __import__("my_plugin")
    choose("site", "blue")
    assert chosen("mine")[0] == "blue"


def test_a_helper_that_two_methods_share_is_new_for_both(chosen):
    files = {"x.py": METHOD.replace(b"my_choice", b"my_base"), "y.py": METHOD}
    write_files(Path(), files | {"my_base.py": b"from my_choice import CHOICE"})
    for name, methods in (("red", "xy"), ("blue", "yx"), ("green", "x"), ("blue", "y")):
        choose(".", name)
        assert [chosen(f"{method}.py:Mine")[0] for method in methods] == [name] * len(methods)


def test_an_edit_of_the_same_size_in_the_same_second_counts(chosen, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write_files(Path(), {"idea.py": METHOD})
    choose(".", "green")
    assert chosen("idea.py:Mine")[0] == "green"
    py_compile.compile("my_choice.py")
    first = Path("my_choice.py").stat().st_mtime
    choose(".", "white")
    os.utime("my_choice.py", (first, int(first) + 0.5))
    os.utime(next(Path("__pycache__").glob("my_choice*")), (first, int(first) + 0.1))
    assert chosen("idea.py:Mine")[0] == "white"


def test_two_folders_keep_their_own_helpers(chosen):
    for name in ("red", "blue"):
        choose(write_files(Path(name), {"idea.py": METHOD}), name)
        for file in Path(name).iterdir():
            os.utime(file, (1e9, 1e9))
    assert [chosen(f"{n}/idea.py:Mine")[0] for n in ("red", "blue", "red")] == [
        "red",
        "blue",
        "red",
    ]


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("lost.py:Mine", METHOD, "lost.py does not exist"),
        ("idea.py", METHOD, "as in idea.py:Mine"),
        ("idea.py:mine", METHOD, "Did you mean 'Mine'?"),
        ("idea.py:CHOICE", METHOD, "idea.py:CHOICE is not a subclass"),
        ("idea.py:Mine", b"\nimport absent", "idea.py, line 2)"),
        ("idea.py:Mine", b"def (", "SyntaxError"),
        ("idea.py:Mine", b"raise SystemExit(0)", "failed to import: SystemExit"),
    ],
    ids=lambda value: value[-12:],
)
def test_a_mistake_is_explained(run, name, source, message):
    choose(write_files(Path(), {"idea.py": source}), "red")
    result = run(name, like="ncm")
    assert (result.exit_code, message in result.stderr) == (1, True), result.stderr
