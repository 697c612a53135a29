"""The manual: its commands run, its links lead somewhere, and its tables are current."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sphinx.util.inventory import InventoryFile

from support import REPOSITORY, code_blocks, documented_code
from test_public_api import FLAGS, MEMBERS, PARTS, SIGNATURES
from tools import write_tables

PATTERNS = ["README.md", "CONTRIBUTING.md", "docs/*.md", "studies/*.md"]
PAGES = [str(p.relative_to(REPOSITORY)) for each in PATTERNS for p in sorted(REPOSITORY.glob(each))]
# These need a network, a cluster, or files that only their user has.
NOT_QUICK = re.compile(
    r"data fetch|data add cub200|Homework3-PACS|--weights|machine1/|leaderboard a b"
)
SMALL_MODEL = ["--backbone=toy_clip", "--set=protocol.image_size=28", "--device=cpu"]
# What makes each command quick. The rest of it is run as it is written.
SHORTCUTS = {
    "run": SMALL_MODEL,
    "analyze": SMALL_MODEL,
    "sweep": ["--dry-run"],
    "tune": ["--dry-run"],
    "check": ["--offline"],
}


def text_of(page):
    return (REPOSITORY / page).read_text("utf-8")


def commands_of(page):
    blocks = code_blocks(page, "sh")
    lines = re.split("\n| && ", "".join(blocks).replace("\\\n", ""))
    return [shlex.split(line, comments=True) for line in lines if line.strip()]


@pytest.fixture
def clone(cli, colours, empty_home, plugin):
    """The clone's results and the reader's own files, with tiny stand-ins for the datasets."""
    for folder in ("examples", "results", "studies"):
        shutil.copytree(REPOSITORY / folder, folder, ignore=shutil.ignore_patterns("demo*"))
    shutil.copytree(colours, "my_images")
    method = documented_code("docs/writing-a-method.md", "class Mine")
    Path("my_method.py").write_text(method)
    Path("study.toml").write_text(documented_code("docs/sweeps.md", "[[runs]]", "toml"))
    for name in ("cifar100", "pacs"):
        cli("data", "add", name, REPOSITORY / "benchmark/ocl_bench/datasets/fashion_styles.parquet")

    def install(folder):
        source = Path(folder, "my_idea_method/__init__.py").read_text("utf-8")
        plugin("methods", f"{source}\nMine = MyIdeaMethod\n", name="my_idea")

    return install


@pytest.mark.parametrize(
    "page", [p for p in PAGES if any(words[0] == "ocl-bench" for words in commands_of(p))]
)
def test_a_pages_commands_work_in_their_order(cli, clone, page):
    if "my_idea" in text_of(page) and "new-method my_idea" not in text_of(page):
        cli("new-method", "my_idea")
        clone("my_idea")
    for program, *words in commands_of(page):
        if program == "pip":
            clone(words[-1])
        if program != "ocl-bench" or NOT_QUICK.search(" ".join(words)):
            continue
        if "*" in words[-1]:  # the record of a sweep that was only a dry run
            flags = ["--method=my_idea", "--scenario=mid_blurry", "--track=demo", *SMALL_MODEL]
            cli("run", *flags)
            words[-1] = next(Path().glob(words[-1]))
        words = [word for word in words if word != "--serve"] + SHORTCUTS.get(words[0], [])
        if words[0] == "run" and "offline" in words:
            words += ["--set=protocol.epochs=2", "--set=protocol.train_per_category=2"]
        result = cli(*words)
        assert result.exit_code == 0, (words, result.output)


@pytest.mark.parametrize("page", PAGES)
def test_each_make_target_exists(page):
    targets = set(re.findall(r"^([\w-]+):", text_of("Makefile"), re.MULTILINE))
    in_blocks = {words[1] for words in commands_of(page) if words[0] == "make"}
    assert in_blocks | set(re.findall(r"`make ([\w-]+)", text_of(page))) <= targets


def anchors_of(file):
    prose = re.sub("```.*?```", "", file.read_text("utf-8"), flags=re.DOTALL)
    titles = re.findall("^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    here = REPOSITORY / page
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([^)]+))?\)", text_of(page)):
        file = here.parent / path if path else here
        assert file.exists(), path
        assert not anchor or anchor in anchors_of(file), f"{path}#{anchor}"


def test_the_tables_are_those_of_the_records():
    texts = {page: page.read_text("utf-8") for page in write_tables.pages()}
    stale = [page.name for page, text in texts.items() if write_tables.filled(text) != text]
    assert stale == [], "Run `make docs`."


def build_site(source, out, *flags):
    command = [sys.executable, "-m", "sphinx", "--fail-on-warning", "--quiet", *flags]
    command += ["--conf-dir", REPOSITORY / "docs", source, out]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_site_has_every_page_and_every_public_name(tmp_path):
    built = build_site(REPOSITORY, tmp_path)
    assert built.returncode == 0, built.stderr
    navigation = (tmp_path / "index.html").read_text("utf-8").partition('class="sidebar-tree"')[2]
    navigation = navigation.partition("</aside>")[0]
    assert [page for page in PAGES[1:] if f'"{page[:-3]}.html"' not in navigation] == []

    inventory = InventoryFile.loads((tmp_path / "objects.inv").read_bytes(), uri="").data
    documented = {name for names in inventory.values() for name in names}
    public = [f"ocl_bench.{name}" for name in SIGNATURES]
    for module, classes in (("ocl_bench", MEMBERS), ("ocl_bench.parts", PARTS)):
        for name, members in classes.items():
            public += [f"{module}.{name}", *(f"{module}.{name}.{m}" for m in members.split())]
    for command, flags in FLAGS.items():
        public += [f"ocl-bench-{command.replace(' ', '-')}.--{flag}" for flag in flags.split()]
    assert [name for name in public if name not in documented] == []


def test_a_broken_link_fails_the_build(tmp_path):
    broken = ["docs/gone.md", "docs/page.md#no-heading", "#nor-here", "gone.py"]
    links = " ".join(f"[link]({target})" for target in [*broken, "docs/page.md#a-heading"])
    listing = "## Documentation\n\n### Guides\n\n[Page](docs/page.md)"
    (tmp_path / "README.md").write_text(f"# Home\n\n{links} ![picture](gone.png)\n\n{listing}\n")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/page.md").write_text("# Page\n\n## A heading\n")
    built = build_site(tmp_path, tmp_path / "build")
    warnings = [line for line in built.stderr.splitlines() if "WARNING" in line]
    assert (built.returncode, len(warnings)) == (1, 5), built.stderr
    for name in ("docs/gone", "no-heading", "nor-here", "gone.py", "gone.png"):
        assert name in built.stderr
