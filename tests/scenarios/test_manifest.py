import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ocl_scenarios.labels import LabelTable
from ocl_scenarios.manifest import Manifest, ManifestError
from ocl_scenarios.online_vil import OnlineVil

LABELS = LabelTable(
    samples=np.array([0, 1, 5, 6, 9]),
    classes=np.array([0, 0, 1, 1, 0]),
    domains=np.array([0, 0, 0, 0, 1]),
    class_names=("cat", "dog"),
    domain_names=("art", "photo"),
)


@pytest.fixture
def path(tmp_path):
    Manifest.build(OnlineVil(tasks=4), LABELS, "abc", seed=7).write(tmp_path / "m.parquet")
    return tmp_path / "m.parquet"


def test_a_manifest_is_plain_parquet_that_describes_itself(path):
    rows = pq.read_table(path).to_pandas()
    assert list(rows) == ["position", "sample", "class_name", "domain", "task"]
    assert list(rows["position"]) == [0, 1, 2, 3, 4]
    assert rows.set_index("sample").loc[9, ["class_name", "domain"]].tolist() == ["cat", "photo"]
    header = Manifest.read(path).header
    assert (header.scenario, header.seed, header.dataset_fingerprint) == ("online_vil", 7, "abc")
    assert header.parameters["tasks"] == 4


def test_classes_are_numbered_by_first_appearance(path):
    manifest = Manifest.read(path)
    names, labels = manifest.classes_by_arrival()
    written = manifest.table["class_name"].to_pylist()
    assert names == tuple(dict.fromkeys(written))
    assert [names[label] for label in labels] == written


def test_an_edited_manifest_is_refused(path):
    table = pq.read_table(path)
    pq.write_table(table.set_column(1, "sample", pa.array([0, 0, 0, 0, 0])), path)
    with pytest.raises(ManifestError, match="do not match its hash"):
        Manifest.read(path)


def test_a_newer_manifest_is_refused(path):
    metadata = {"ocl_bench": json.dumps({"format_version": 99})}
    pq.write_table(pq.read_table(path).replace_schema_metadata(metadata), path)
    with pytest.raises(ManifestError, match="newer"):
        Manifest.read(path)
