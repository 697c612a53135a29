"""The datasets that ocl-bench knows by name: its own, and those of plugins."""

from pathlib import Path

from ocl_bench.datasets.official import (
    cifar10,
    cifar100,
    core50,
    digits,
    domains,
    fine_grained,
    general,
    ucf101,
)
from ocl_bench.datasets.spec import DatasetSpec, Download, KnownDataset
from ocl_bench.errors import UserError
from ocl_bench.plugins import find_plugin, plugins_of

KNOWN_DATASETS = {
    "caltech101": general.CALTECH101,
    "cifar10": cifar10.CIFAR10,
    "cifar100": cifar100.CIFAR100,
    "clear100": domains.CLEAR100,
    "core50": core50.CORE50,
    "cub200": fine_grained.CUB200,
    "cub_cars_aircraft": fine_grained.CUB_CARS_AIRCRAFT,
    "domainnet": domains.DOMAINNET,
    "eurosat": general.EUROSAT,
    "fashion_styles": KnownDataset(
        title="Fashion styles",
        credit="restyled from Fashion-MNIST; Xiao, Rasul and Vollgraf, 2017",
        source=Path(__file__).with_name("fashion_styles.parquet"),
        image_count=1_200,
        stored_side=28,
        fingerprint="ac9a3ba87b4a86189b144b7e6b83a55946f032ecb3bdc070f9798f7b96769b67",
    ),
    "fgvc_aircraft": fine_grained.FGVC_AIRCRAFT,
    "flowers102": fine_grained.FLOWERS102,
    "food101": fine_grained.FOOD101,
    "idigits": digits.IDIGITS,
    "imagenet_r": general.IMAGENET_R,
    "office_home": domains.OFFICE_HOME,
    "oxford_pets": fine_grained.OXFORD_PETS,
    "pacs": domains.PACS,
    "stanford_cars": fine_grained.STANFORD_CARS,
    "sun397": general.SUN397,
    "tiny_imagenet": general.TINY_IMAGENET,
    "ucf101": ucf101.UCF101,
}
# Built in after plugins could take these names, so such a plugin keeps its name.
_ADDED_LATER = {"cifar10"}


def built_in(name: str) -> KnownDataset | None:
    is_taken = name in _ADDED_LATER and name in plugins_of("dataset")
    return None if is_taken else KNOWN_DATASETS.get(name)


def declared_names() -> set[str]:
    return {*KNOWN_DATASETS, *plugins_of("dataset")}


def find_spec(name: str) -> DatasetSpec:
    plugin = find_plugin("dataset", name, list(filter(built_in, KNOWN_DATASETS)))
    if plugin is None:
        return KNOWN_DATASETS[name]
    spec = plugin.load()
    if not isinstance(spec, DatasetSpec):
        raise UserError(f"{plugin} is not an instance of ocl_bench.DatasetSpec.")
    files = spec.downloads
    if not (isinstance(files, tuple | list) and all(isinstance(f, Download) for f in files)):
        raise UserError(f"{plugin} must have a pathlib.Path or a list of Downloads as its source.")
    if len({file.file_name for file in files}) < len(files):
        raise UserError(f"{plugin} has two downloads whose URLs end in the same file name.")
    return spec
