"""Many kinds of one thing: birds, cars, aircraft, flowers, pets and dishes."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ocl_bench.datasets.official.reading import pairs, through_torchvision, undoubled
from ocl_bench.datasets.source import Sample
from ocl_bench.datasets.spec import Download, KnownDataset, on_hub
from ocl_bench.datasets.tree import find


def _read_cub200(root: Path) -> list[Sample]:
    flags = find(root, "train_test_split.txt")
    is_training, base = pairs(flags), flags.parent
    images = undoubled(base / "images")
    return [
        Sample(
            images / path,  # 001.Black_footed_Albatross/x.jpg
            class_name=Path(path).parent.name.partition(".")[2],
            split="train" if is_training[number] == "1" else "test",
        )
        for number, path in pairs(base / "images.txt").items()
    ]


CUB200 = KnownDataset(
    title="CUB-200-2011",
    credit="Wah, Branson, Welinder, Perona and Belongie, 2011",
    source=[
        Download(
            "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
            "sha256:0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
        )
    ],
    read=_read_cub200,
    landmark="train_test_split.txt",
    image_count=11_788,
    test_count=5_794,
)

_CAR_SHARDS = {
    "train-00000": "b35f21fdeda40973f3b3e1d17bd7a0d2baf8ef249777fc0a0ea7c33c63fa718e",
    "train-00001": "b8fc512aac709672c09f17a1b5ee7ae47585894ca52be753cd4e3af726fdef77",
    "test-00000": "ddb15e6a44573203cc1be170be2f05d1e34b22532d37579a6d53cfd05c21485a",
    "test-00001": "22c54046e4beaeb01d4a6daa72a39c5af50feda6850dbf2b0f784cabf865ccaa",
}

STANFORD_CARS = KnownDataset(
    title="Stanford Cars",
    credit="Krause, Stark, Deng and Fei-Fei, 2013",
    # The official links are dead.
    source=[
        on_hub(
            "tanganke/stanford_cars",
            "9abf6cf7d6dfa7b95152a0d6e791ea9435b47a40",
            f"data/{shard}-of-00002.parquet",
            sha256,
        )
        for shard, sha256 in _CAR_SHARDS.items()
    ],
    read=partial(
        through_torchvision,
        reader="StanfordCars",
        folder="stanford_cars",
        names=("cars_train", "cars_test", "devkit", "cars_test_annos_withlabels.mat"),
        splits={"train": "train", "test": "test"},
    ),
    landmark="cars_meta.mat",
    image_count=16_185,
    test_count=8_041,
)


def _read_aircraft(root: Path) -> list[Sample]:
    data = find(root, "variants.txt").parent
    names = ("images", "variants.txt", "images_variant_trainval.txt", "images_variant_test.txt")
    folder = "fgvc-aircraft-2013b/data"
    return through_torchvision(
        data, "FGVCAircraft", folder, names, {"trainval": "train", "test": "test"}
    )


FGVC_AIRCRAFT = KnownDataset(
    title="FGVC-Aircraft",
    credit="Maji, Rahtu, Kannala, Blaschko and Vedaldi, 2013",
    source=[
        Download(
            "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/"
            "fgvc-aircraft-2013b.tar.gz",
            "sha256:e4e323d410e29f0370c81eabdcbb0e2b813acea1de22891b70b58ff41bfc9834",
        )
    ],
    read=_read_aircraft,
    landmark="variants.txt",
    image_count=10_000,
    test_count=3_333,
)

CUB_CARS_AIRCRAFT = KnownDataset(
    title="CUB-200-2011, Stanford Cars and FGVC-Aircraft as one",
    credit="Wah et al., 2011; Krause et al., 2013; Maji et al., 2013",
    parts=("cub200", "stanford_cars", "fgvc_aircraft"),
    image_count=37_973,
    test_count=17_168,
)


def _read_flowers(root: Path) -> list[Sample]:
    samples = through_torchvision(
        root,
        "Flowers102",
        "flowers-102",
        ("jpg", "imagelabels.mat", "setid.mat"),
        {"train": "train", "val": "train", "test": "test"},
    )
    # One of the authors' names is "pink-yellow dahlia?".
    return [replace(sample, class_name=sample.class_name.rstrip("?")) for sample in samples]


FLOWERS102 = KnownDataset(
    title="Flowers102",
    credit="Nilsback and Zisserman, 2008",
    source=[
        Download(f"https://www.robots.ox.ac.uk/~vgg/data/flowers/102/{file}", f"md5:{md5}")
        for file, md5 in {
            "102flowers.tgz": "52808999861908f626f3c1f4e79d11fa",
            "imagelabels.mat": "e0620be6f572b9609742df49c70aed4d",
            "setid.mat": "a5357ecc9cb78c4bef273ce3793fc85c",
        }.items()
    ],
    read=_read_flowers,
    landmark="setid.mat",
    image_count=8_189,
    test_count=6_149,
)

OXFORD_PETS = KnownDataset(
    title="Oxford-IIIT Pets",
    credit="Parkhi, Vedaldi, Zisserman and Jawahar, 2012",
    source=[
        Download(f"https://www.robots.ox.ac.uk/~vgg/data/pets/data/{file}", f"md5:{md5}")
        for file, md5 in {
            "images.tar.gz": "5c4f3ee8e5d25df40f4fd59a7f44e54c",
            "annotations.tar.gz": "95a8c909bbe2e81eed6a22bccdf3f68f",
        }.items()
    ],
    read=partial(
        through_torchvision,
        reader="OxfordIIITPet",
        folder="oxford-iiit-pet",
        names=("images", "annotations"),
        splits={"trainval": "train", "test": "test"},
    ),
    landmark="annotations/trainval.txt",
    image_count=7_349,
    test_count=3_669,
)


def _read_food(root: Path) -> list[Sample]:
    base = find(root, "meta/train.json").parents[1]
    return through_torchvision(
        base, "Food101", "food-101", ("images", "meta"), {"train": "train", "test": "test"}
    )


FOOD101 = KnownDataset(
    title="Food-101",
    credit="Bossard, Guillaumin and Van Gool, 2014",
    source=[
        Download(
            "http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz",
            "sha256:d97d15e438b7f4498f96086a4f7e2fa42a32f2712e87d3295441b2b6314053a4",
        )
    ],
    read=_read_food,
    landmark="meta/train.json",
    image_count=101_000,
    test_count=25_250,
)
