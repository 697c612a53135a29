"""The same classes in several styles or years."""

from pathlib import Path

from ocl_bench.datasets.official.reading import class_folders, pairs
from ocl_bench.datasets.source import SPLITS, Sample
from ocl_bench.datasets.spec import Download, KnownDataset, on_hub
from ocl_bench.datasets.tree import find, search


def _read_clear100(root: Path) -> list[Sample]:
    """Buckets 1 to 10 are the years 2005 to 2014. Bucket 0 is meant for pretraining."""
    train = search(root, "train/labeled_images") or find(root, "train_image_only/labeled_images")
    return [
        sample
        for split, folder in zip(SPLITS, (train, find(root, "test/labeled_images")), strict=True)
        for bucket in range(1, 11)
        for sample in class_folders(folder / str(bucket), str(2004 + bucket), split)
        if sample.class_name != "BACKGROUND"
    ]


CLEAR100 = KnownDataset(
    title="CLEAR100",
    credit="Lin, Shi, Pathak and Ramanan, 2021",
    source=[
        on_hub(
            "elvishelvis6/CLEAR-Continual_Learning_Benchmark",
            "b518a845a98f1c913497ab98a19727cb65b74e65",
            f"clear100-{part}.zip",
            sha256,
        )
        for part, sha256 in {
            "train-image-only": "0376b952674e6ef55c3923ee4ce61e5b299fea4e29bbc4780530636e8988fd72",
            "test": "c939753be4e62dc7732347e5e636ea599022c82f45443ea9e7166167e467abd0",
        }.items()
    ],
    read=_read_clear100,
    landmark="labeled_images",
    domain_names=tuple(map(str, range(2005, 2015))),
)

# The official copies of these two are on Google Drive, which limits scripted downloads.
PACS = KnownDataset(
    title="PACS",
    credit="Li, Yang, Song and Hospedales, 2017",
    source=[
        on_hub(
            "flwrlabs/pacs",
            "394113073258ead631f617d2e13bb377c0715c4b",
            "data/train-00000-of-00001.parquet",
            "4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5",
        )
    ],
    image_count=9_991,
    domain_names=("art_painting", "cartoon", "photo", "sketch"),
    is_known_by_domains=True,
    class_names=("dog", "elephant", "giraffe", "guitar", "horse", "house", "person"),
)

OFFICE_HOME = KnownDataset(
    title="Office-Home",
    credit="Venkateswara, Eusebio, Chakraborty and Panchanathan, 2017",
    source=[
        on_hub(
            "flwrlabs/office-home",
            "d430d44779e929b335be368ab3456484e5de36bb",
            f"data/train-{shard:05}-of-00003.parquet",
        )
        for shard in range(3)
    ],
    image_count=15_588,
    domain_names=("Art", "Clipart", "Product", "Real World"),
    is_known_by_domains=True,
)

_DOMAINNET_MD5 = {
    "groundtruth/clipart.zip": "cd0d8f2d77a4e181449b78ed62bccf1e",
    "infograph.zip": "720380b86f9e6ab4805bb38b6bd135f8",
    "groundtruth/painting.zip": "1ae32cdb4f98fe7ab5eb0a351768abfd",
    "quickdraw.zip": "bdc1b6f09f277da1a263389efe0c7a66",
    "real.zip": "dcc47055e8935767784b7162e7c7cca6",
    "sketch.zip": "658d8009644040ff7ce30bb2e820850f",
    "domainnet/txt/clipart_train.txt": "b4349693a7f9c05c53955725c47ed6cb",
    "domainnet/txt/clipart_test.txt": "f5ddbcfd657a3acf9d0f7da10db22565",
    "domainnet/txt/infograph_train.txt": "379b50054f4ac2018dca4f89421b92d9",
    "domainnet/txt/infograph_test.txt": "779626b50869edffe8ea6941c3755c71",
    "domainnet/txt/painting_train.txt": "7db0e7ca73ad9982f6e1f7f3ef372c0a",
    "domainnet/txt/painting_test.txt": "232b35dc53f26d414686ae579e38d9b5",
    "domainnet/txt/quickdraw_train.txt": "b732ced3939ac8efdd8c0a889dca56cc",
    "domainnet/txt/quickdraw_test.txt": "c1a828fdfe216fb109f1c0083a252c6f",
    "domainnet/txt/real_train.txt": "8ebf02c2075fadd564705f0dc7cd6291",
    "domainnet/txt/real_test.txt": "6098816791c3ebed543c71ffa11b9054",
    "domainnet/txt/sketch_train.txt": "1233bd18aa9a8a200bf4cecf1c34ef3e",
    "domainnet/txt/sketch_test.txt": "d8a222e4672cfd585298aa14d02ea441",
}


def _read_domainnet(root: Path) -> list[Sample]:
    """The lists decide, for the folders hold further images."""
    samples = []
    for domain in DOMAINNET.domain_names:
        for split in SPLITS:
            paths = list(pairs(find(root, f"{domain}_{split}.txt")))  # domain/class/x.jpg
            base = find(root, paths[0]).parents[2]
            samples += [Sample(base / path, path.split("/")[1], domain, split) for path in paths]
    return samples


DOMAINNET = KnownDataset(
    title="DomainNet",
    credit="Peng, Bai, Xia, Huang, Saenko and Wang, 2019",
    source=[
        Download(f"http://csr.bu.edu/ftp/visda/2019/multi-source/{file}", f"md5:{md5}")
        for file, md5 in _DOMAINNET_MD5.items()
    ],
    read=_read_domainnet,
    landmark="clipart_train.txt",
    image_count=586_575,
    test_count=176_743,
    domain_names=("clipart", "infograph", "painting", "quickdraw", "real", "sketch"),
)
