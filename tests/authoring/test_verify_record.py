"""`ocl-bench verify`"""

import json
import shutil
from pathlib import Path

import pytest
import torch

from ocl_bench.backbones.engine import KERNELS_VERSIONS
from ocl_bench.records.folder import read_record
from ocl_bench.reporting.command import repeat_command
from resuming import KilledError, killer
from support import REPOSITORY, documented_code


@pytest.fixture
def made(cli):
    def make(*flags, method="er"):
        cli(
            "run", f"--method={method}", "--scenario=mid_blurry", "--track=demo", "--device=cpu",
            "--backbone=toy_clip", "--seed=2", "--set=protocol.image_size=28", *flags,
        )  # fmt: skip
        return next(Path("results").rglob("*.json"))

    return make


def edit(file, change):
    """As one would who knows of the checksum."""
    record = json.loads(file.read_text())
    record.pop("checksum", None)
    change(record)
    file.write_text(json.dumps(record))


def flatter(record, points=1):
    """Raise every periodic accuracy by about `points`. No other count contradicts that."""
    for evaluation in record["outcome"]["evaluations"][:-1]:
        for _ in range(points * sum(evaluation["total"]) // 100):
            correct = evaluation["correct"]
            correct[correct.index(min(correct))] += 1


def test_a_run_is_repeated_from_its_record_alone(cli, made, colours):
    settings = ["method.dfm.layers=5,11", "scenario.tasks=2", "protocol.split=validation"]
    file = made(f"--dataset={colours}", *(f"--set={s}" for s in settings), method="topflow")
    shutil.move(file, "mailed.json")
    shutil.rmtree("results")
    assert cli("verify", "mailed.json").stdout == "OK mailed.json: every count is the same.\n"
    assert list(Path().iterdir()) == [Path("mailed.json")]


def test_on_the_same_cpu_no_count_may_differ_whatever_the_threads(cli, made):
    threads = torch.get_num_threads()
    torch.set_num_threads(threads + 1)
    file = made()
    torch.set_num_threads(threads)
    edit(file, flatter)
    result = cli("verify", file)
    assert (result.exit_code, "on the same CPU they must not" in result.stdout) == (1, True)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(("precision", "status"), [("fp32", 1), ("bf16", 0)])
def test_only_half_precision_rounds_otherwise_than_in_kernels_version_3(
    cli, made, precision, status
):
    file = made(f"--set=protocol.precision={precision}", method="ncm")
    edit(file, lambda record: record["versions"].update(kernels="3"))
    edit(file, flatter)
    assert cli("verify", file).exit_code == status


@pytest.mark.parametrize(
    "elsewhere",
    [
        lambda r: r.update(device="NVIDIA H100"),
        lambda r: r["versions"].update(torch="2.0"),
        lambda r: r["versions"].pop("kernels"),
    ],
)
def test_elsewhere_the_tolerance_applies(cli, made, elsewhere):
    edit(file := made(), elsewhere)
    edit(file, flatter)
    assert "within 3 points (the record is from" in cli("verify", file).stdout
    assert cli("verify", file, "--tolerance=0.1").exit_code == 1
    edit(file, lambda record: flatter(record, 4))
    assert "more than 3 points apart" in cli("verify", file).stdout


def test_the_tolerance_applies_to_a_run_that_was_resumed_after_an_upgrade(cli, made, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setitem(KERNELS_VERSIONS, torch.float32, 0)
        killer(earlier)(1)
        with pytest.raises(KilledError):
            made("--checkpoint-seconds=0", method="ncm")
    edit(file := made(method="ncm"), flatter)
    assert "(the record is from a release that rounds differently)" in cli("verify", file).stdout


def test_local_things_are_asked_for_and_must_be_the_same(cli, run, tiny_vit, colours, empty_home):
    Path("idea.py").write_text(documented_code("docs/writing-a-method.md", "class Mine"))
    run("idea.py:Mine")
    shutil.rmtree(empty_home)
    flags = []
    for message, flag in [
        ("Give --method PATH/TO/idea.py:Mine", "--method=idea.py:Mine"),
        ("'colours', has not been imported here", "--dataset=fashion_styles"),
        ("local weights for 'tiny_vit'", "--backbone=toy_clip"),
        ("for lack of the same data", f"--dataset={colours}"),
        ("for lack of the same backbone's weights", f"--backbone={tiny_vit}"),
        ("every count is the same", "--device=cpu"),
    ]:
        assert message in cli("verify", "results", *flags).stdout
        flags.append(flag)
    Path("idea.py").write_text(Path("idea.py").read_text() + "EDITED = True")
    assert "is not the record's" in cli("verify", "results", *flags).stdout


def last(record):
    return record["outcome"]["evaluations"][-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r["run"]["method"]["config"].update(lr=1), "id does not match"),
        (lambda r: r.update(format_version=99), "a newer ocl-bench"),
        (lambda r: r["outcome"]["confusions"].pop(), "its confusions disagree"),
        (lambda r: r["outcome"]["by_domain"].update(correct=[0] * 4), "by domain disagree"),
        (lambda r: r["outcome"]["evaluations"].pop(1), "its evaluations are not those"),
        (lambda r: r["run"].update(changes={}), "mislabelled"),
        (lambda r: r["run"]["track"].update(name="paper"), "mislabelled"),
        (lambda r: r["run"]["dataset"].update(name="cifar100"), "is not that dataset"),
        (lambda r: r["outcome"]["classes"].reverse(), "its evaluations are not those"),
        (
            lambda r: (
                r["outcome"]["evaluations"][0]["total"].insert(0, 99)
                or r["outcome"]["evaluations"][0]["correct"].insert(0, 0)
            ),
            "changes between",
        ),
    ],
)
def test_without_a_run_an_edited_record_is_refused(cli, made, change, message):
    file = made()
    assert "agree with each other and with its stream" in cli("verify", "--no-run", file).stdout
    edit(file, change)
    result = cli("verify", "--no-run", "results")
    assert (result.exit_code, result.stdout[:4], message in result.stdout) == (1, "FAIL", True)


def test_a_changed_setting_cannot_be_hidden(cli, made):
    edit(
        file := made("--set=method.buffer_size=2000"),
        lambda r: r["run"]["changes"].pop("method.buffer_size"),
    )
    assert "departs from the demo track in {'buffer_size': 2000}" in cli("verify", file).stdout


def test_a_record_from_before_lites_rates_were_tuned_is_still_confirmed(cli, made, colours):
    def made_at(rate):
        shutil.rmtree("results", ignore_errors=True)
        file = made("--track=lite", f"--dataset={colours}", f"--set=method.lr={rate}", method="pec")
        edit(file, lambda record: record["run"]["changes"].pop("method.lr"))
        return file

    assert "every count is the same" in cli("verify", made_at(1e-3)).stdout
    assert "mislabelled" in cli("verify", made_at(6e-3)).stdout


def test_a_paper_record_from_before_test_images_were_rounded_is_still_confirmed(cli, made, colours):
    def made_with(interpolation):
        shutil.rmtree("results", ignore_errors=True)
        setting = f"--set=protocol.interpolation={interpolation}"
        file = made("--track=paper", f"--dataset={colours}", setting, method="ncm")
        edit(file, lambda record: record["run"]["changes"].pop("protocol.interpolation"))
        return file

    file = made_with("bilinear")
    assert "every count is the same" in cli("verify", file).stdout
    assert "protocol.interpolation=bilinear " in repeat_command(read_record(file).run, [2]).text
    assert "mislabelled" in cli("verify", made_with("bicubic")).stdout


def test_a_setting_that_undoes_part_of_a_preset_is_repeated_as_it_ran(cli, made):
    settings = ["--set=method.preset=release", "--set=method.reset_optimizer=false"]
    short = ["--set=protocol.train_per_category=2", "--set=protocol.test_per_category=1"]
    file = made(*settings, *short, method="sit_clip")
    assert "every count is the same" in cli("verify", file).stdout


def test_a_stream_other_than_the_registered_one_is_refused(cli, made):
    record = read_record(file := made())
    stream = record.run.stream.model_copy(update={"seed": 3})
    run = record.run.model_copy(update={"stream": stream})
    file.write_text(record.model_copy(update={"run": run, "id": run.id}).model_dump_json())
    assert "its stream is not the one" in cli("verify", "--no-run", file).stdout


def test_one_run_cannot_be_submitted_with_two_results(cli, made):
    edit(Path(shutil.copy(made(), "results/z.json")), flatter)
    assert "the same run with other counts" in cli("verify", "--no-run", "results").stdout


def test_a_pattern_that_also_matches_a_records_other_files_names_one_record(cli, made):
    record = made("--save-model")
    record.with_suffix(".wandb-sent").write_text("id 0")
    matches = sorted(record.parent.glob("er-seed2*"))
    assert len(matches) == 4
    result = cli("verify", "--no-run", *matches)
    assert (result.exit_code, result.stdout) == (0, cli("verify", "--no-run", record).stdout)
    for command in ("report", "leaderboard"):
        result = cli(command, *matches)
        assert (result.exit_code, "Skipping" in result.stderr) == (0, False)
    assert cli("verify", "--no-run", record.with_suffix(".scalars.csv")).exit_code == 1


def test_released_records_are_valid(cli):
    assert cli("verify", "--no-run", REPOSITORY / "tests" / "stored").stdout.count("OK") == 5
