"""A copy of a built-in dataset that lacks some of its domains."""

import pytest

from ocl_bench.datasets.catalog import add_dataset, departure_of, notes_on, open_dataset
from ocl_bench.datasets.known import KNOWN_DATASETS
from support import noise, write_files

pytestmark = pytest.mark.usefixtures("empty_home")

YEARS = [str(year) for year in range(2005, 2015)]
RECORDINGS = [f"s{recording}" for recording in range(1, 12)]


def copy(root, train, test, classes=("dog", "horse")):
    paths = [
        f"{split}/{domain}/{name}/0.png"
        for split, domains in (("train", train), ("test", test))
        for domain in domains
        for name in classes
    ]
    return write_files(root, {path: noise(n) for n, path in enumerate(paths)})


@pytest.mark.parametrize("name", [name for name, k in KNOWN_DATASETS.items() if k.domain_names])
def test_a_missing_domain_is_named(tmp_path, name):
    *present, missing = KNOWN_DATASETS[name].domain_names
    dataset = add_dataset(name, copy(tmp_path / "copy", present, present))
    assert departure_of(dataset).endswith(f"it lacks the domain {missing}.")


@pytest.mark.parametrize(
    ("name", "train", "test", "difference"),
    [
        ("clear100", YEARS[2:], YEARS, "no training images of the domains 2005 and 2006"),
        ("clear100", YEARS, YEARS[:-1], "no test images of the domain 2014"),
        ("core50", RECORDINGS, RECORDINGS, "test split is not the domains s03, s07 and s10"),
        ("office_home", ["art", "clipart"], ["art", "real_world"], "lacks the domain Product."),
        ("pacs", ["A", "C", "P", "S"], ["A"], "it has 10 images"),
    ],
)
def test_domains_are_compared_by_split_and_in_any_spelling(tmp_path, name, train, test, difference):
    assert difference in departure_of(add_dataset(name, copy(tmp_path / "copy", train, test)))


def test_a_path_is_told_what_it_lacks_only_if_its_classes_fit_too(tmp_path):
    domains = ["art_painting", "cartoon", "photo"]
    dataset = open_dataset(str(copy(tmp_path / "kfold", domains, domains)))
    assert notes_on(dataset) == ("This looks like PACS without the domain sketch.",)
    other = copy(tmp_path / "own", domains, domains, ("cup", "pen"))
    assert notes_on(open_dataset(str(other))) == ()
