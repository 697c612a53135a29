"""Build a run's stream again without its data, from the labels in the lock file."""

from ocl_bench.errors import UserError
from ocl_bench.protocol import Protocol
from ocl_scenarios.lock import read_lock
from ocl_scenarios.manifest import Manifest, ManifestHeader
from ocl_scenarios.registry import SCENARIOS


def rebuilt_from_lock(header: ManifestHeader, protocol: Protocol) -> Manifest | None:
    dataset, cls = read_lock().dataset(header.dataset_fingerprint), SCENARIOS.get(header.scenario)
    # The validation split is carved by the images' digests, which the lock file lacks.
    if dataset is None or cls is None or protocol.split != "test":
        return None
    labels = dataset.labels().first_per_category(protocol.train_per_category)
    try:
        scenario = cls.model_validate(header.parameters)
        return Manifest.build(scenario, labels, dataset.fingerprint, header.seed)
    except ValueError:
        raise UserError("its scenario's parameters give no stream") from None
