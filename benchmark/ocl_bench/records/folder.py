"""A folder of results: where a run's files go, and reading records back."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import to_json

from ocl_bench.errors import UserError, briefly
from ocl_bench.files import atomic_path, hash_of, partial_of
from ocl_bench.messages import say
from ocl_bench.records.confusions import checked, parsed, split_off
from ocl_bench.records.record import FORMAT_VERSION, Record, RunInfo
from ocl_scenarios.manifest import ManifestHeader


def record_path(folder: Path, run: RunInfo, targets: Set[str] = frozenset()) -> Path:
    board = _slug(f"{run.track.name}-{run.dataset.name}-{run.stream.scenario}")
    board += "-validation" if run.protocol.split == "validation" else ""
    name = f"{_slug(run.method.name)}-seed{run.stream.seed}-{_tagged_id(run, targets)}"
    return folder / board / f"{name}.json"


def scalars_path(record: Path) -> Path:
    return record.with_suffix(".scalars.csv")


def model_path(record: Path) -> Path:
    return record.with_suffix(".model")


def wandb_progress_path(record: Path) -> Path:
    return record.with_suffix(".wandb-sent")


def _tagged_id(run: RunInfo, targets: Set[str]) -> str:
    """A run that is made again for its zero-shot `targets` has files beside the first's."""
    return f"zs{hash_of(sorted(targets))[:6]}-{run.id}" if targets else run.id


def manifest_path(folder: Path, stream: ManifestHeader) -> Path:
    key = hash_of(stream.model_dump(mode="json"))[:16]
    return folder / "manifests" / f"{_slug(stream.scenario)}-seed{stream.seed}-{key}.parquet"


def checkpoint_path(folder: Path, run: RunInfo, targets: Set[str] = frozenset()) -> Path:
    return folder / "checkpoints" / f"{_tagged_id(run, targets)}.pt"


def checkpoints_of(folder: Path, run: RunInfo) -> list[Path]:
    """With any zero-shot targets, or none."""
    return sorted((folder / "checkpoints").glob(f"*{run.id}.pt"))


def discard_checkpoint(path: Path) -> None:
    for file in (path, partial_of(path)):
        with suppress(OSError):  # a finished folder may be read-only
            file.unlink()


def write_record(folder: Path, record: Record) -> Path:
    """Only under the run's claim."""
    path, text = record_path(folder, record.run, record.targets), _with_checksum(record)
    try:
        with atomic_path(path, sole_writer=True) as partial:
            partial.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(
            f"The run is finished, but {path} cannot be written: {error.strerror}. "
            f"Make room, and {_rescued(path.name, text)}"
        ) from error
    return path


def _with_checksum(record: Record) -> str:
    text = record.model_dump_json()
    checksum = _checksum(Record.model_validate_json(text))
    return f'{text.removesuffix("}")},"checksum":"{checksum}"}}\n'


def _rescued(name: str, text: str) -> str:
    """Hours of work must not be lost to a full disk."""
    try:
        copy = Path(tempfile.mkdtemp(prefix="ocl-bench-"), name)
        copy.write_text(text, encoding="utf-8")
    except OSError:
        return f"save this line as that file:\n{text}"
    return f"move {copy} there."


class FinishedRuns:
    """A folder's records, under whatever track or dataset name they were made."""

    def __init__(self, folder: Path, pattern: str = "*") -> None:
        self._files: dict[str, list[Path]] = defaultdict(list)
        for file in sorted(folder.glob(f"*/*-{pattern}.json")):
            self._files[file.stem.rpartition("-")[2]].append(file)

    def find(self, run: RunInfo, targets: Set[str], *, quietly: bool = False) -> Record | None:
        records = _read_all(self._files[run.id], quietly=quietly)
        return next((r for _, r in records if r.id == run.id and targets <= r.targets), None)


def find_record(
    folder: Path, run: RunInfo, targets: Set[str], *, quietly: bool = False
) -> Record | None:
    return FinishedRuns(folder, run.id).find(run, targets, quietly=quietly)


def each_record(paths: Iterable[Path], *, confusions: bool = True) -> Iterator[tuple[Path, Record]]:
    """The records in these folders and files.

    A run comes again only with new zero-shot tests, or with the jackknife that older formats lack.
    Confusions are most of a record's bytes. A reader that needs none may have them left empty.
    """
    firsts: dict[str, tuple[Path, int]] = {}
    targets: dict[str, set[str]] = defaultdict(set)
    with_jackknife: set[str] = set()
    for file, record in _read_all(record_files(paths), confusions=confusions):
        counts = counts_hash(record)
        is_news = record.id not in firsts or not record.targets <= targets[record.id]
        twin, its_counts = firsts.setdefault(record.id, (file, counts))
        if its_counts == counts and record.outcome.jackknife and record.id not in with_jackknife:
            with_jackknife.add(record.id)
            is_news = True
        if is_news:
            targets[record.id] |= record.targets
            yield file, record
        elif its_counts != counts:
            say(f"Skipping {file}, which is the same run as {twin} with other counts.")


def counts_hash(record: Record) -> int:
    return hash(tuple(each.correct for each in record.outcome.evaluations))


def record_files(paths: Iterable[Path]) -> list[Path]:
    """Without a record's other files, which a shell's `er-seed1*` lists along with it."""
    files, named = [], list(paths)
    companions = {
        path_of(path)
        for path in named
        if path.suffix == ".json"
        for path_of in (scalars_path, model_path, wandb_progress_path)
    }
    for path in named:
        if not path.exists():
            raise UserError(
                f"{path} does not exist. `ocl-bench run` writes results; see its --out."
            )
        if path not in companions:
            files += sorted(path.rglob("[!.]*.json")) if path.is_dir() else [path]
    return files


def read_record(file: Path, *, confusions: bool = True) -> Record:
    try:
        content = file.read_bytes()
        with suppress(ValueError):  # the whole reading takes any layout, and names any fault
            if not confusions:
                return _without_confusions(content)
        return _whole(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "record"
        raise UserError(f"not a valid record: {place}: {problem['msg']}.") from error
    except (OSError, RecursionError, ValueError) as error:
        raise UserError(f"not a valid record: {briefly(error)}.") from error


def _read_all(
    files: Iterable[Path], *, confusions: bool = True, quietly: bool = False
) -> Iterator[tuple[Path, Record]]:
    for file in files:
        try:
            yield file, read_record(file, confusions=confusions)
        except UserError as error:
            if not quietly:
                say(f"Skipping {file}, which is {error}")


def _whole(content: bytes) -> Record:
    record = _parse(content)
    if record.checksum is not None and record.checksum != _checksum(record):
        raise ValueError("it fails its checksum, so it was damaged or edited after the run")
    checked(record.outcome.confusions, record.outcome.evaluations[-1])
    return record


def _without_confusions(content: bytes) -> Record:
    fields, confusions = split_off(content)
    record = _validated(fields)
    if record.checksum is None:  # they are slow to read, but the only second copy of its counts
        parsed(confusions, record.outcome.evaluations[-1])
    elif record.checksum != _checksum(record, confusions):
        raise ValueError("it is damaged, or its confusions are laid out differently")
    return record


def _parse(content: bytes) -> Record:
    # The quick way reads what this version wrote. The other says what is wrong with the rest.
    with suppress(ValidationError):
        if (record := Record.model_validate_json(content)).format_version <= FORMAT_VERSION:
            return record
    return _validated(json.loads(content))


def _validated(fields: object) -> Record:
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError("a newer ocl-bench wrote it; upgrade to read it")
    return Record.model_validate(fields)


def _checksum(record: Record, confusions: bytes | None = None) -> str:
    """It covers values and not bytes, so a reformatted file keeps it.

    `confusions` is their JSON without spaces, if the record was read without them.
    """
    outcome = record.outcome
    apart = {"outcome": {"evaluations", "confusions"}}  # too large to pass through Python's objects
    # Without the defaults, so that a field of a later version changes no earlier checksum.
    rest = record.model_dump(mode="json", exclude=apart, exclude_unset=True)
    counts = outcome.model_dump_json(include={"evaluations"}, exclude_unset=True)
    return hash_of([rest, counts, (confusions or to_json(outcome.confusions)).decode()])[:16]


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:120]
