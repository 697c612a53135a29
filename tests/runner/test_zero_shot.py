"""Zero-shot tests after the stream."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import ocl_bench
from resuming import KilledError, killer
from support import load_records, noise, write_files

NAMES = ["tea_pot", "violin", "red"]  # the last is also a class of the stream


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    files = {
        f"{split}/{name}/{number}.png": noise(100 * place + number + count, (20, 20), 128, 90)
        for split, count in (("train", 5), ("test", 12))
        for place, name in enumerate(NAMES)
        for number in range(count)
    }
    return write_files(tmp_path_factory.mktemp("data") / "things", files)


def records():
    return load_records([Path("results")])


def test_only_the_targets_names_compete_with_the_tuned_and_the_pretrained_towers(
    experiment, things
):
    settings = ("method.lr=0.05", "method.template=a drawing of {}")
    opened, kept = experiment("sit_clip", *settings, zero_shot=[str(things)]), []
    record = opened.unsaved_run(1, lambda method, _: kept.append(method) or (lambda _: None))
    [test], [target], [method] = record.outcome.zero_shot, opened.targets, kept
    inputs = opened.pool_of(target.dataset, "test", target.labels.samples).inputs(torch.arange(36))
    prompts = [f"a drawing of {name.replace('_', ' ')}" for name in target.labels.class_names]

    @torch.no_grad()
    def correct(backbone, on_images=None, on_texts=None):
        images, texts = backbone.image(inputs, on_images).features, backbone.text(prompts, on_texts)
        predicted = torch.cosine_similarity(images[:, None], texts, dim=2).argmax(1).numpy()
        truth = target.labels.classes
        return tuple(np.bincount(truth[predicted == truth], minlength=3))

    assert test.learned.total == (12, 12, 12)  # all of them, whatever the track's subset
    assert test.frozen.correct == correct(opened.backbone)
    tuned = correct(method.context.backbone, method.image_attachments(), method.text_attachments())
    assert test.learned.correct == tuned != test.frozen.correct


def test_a_frozen_method_scores_as_the_frozen_model_whatever_the_stream(run, things):
    run("continual_clip", f"--zero-shot={things}", "--seed=1", "--seed=2")
    tests = [record.outcome.zero_shot[0] for record in records()]
    assert tests[0] == tests[1]
    assert tests[0].learned == tests[0].frozen


@pytest.mark.parametrize("method", ["sit_clip", "mvp_clip"])
def test_the_tests_change_nothing_else_and_a_finished_run_gains_them(run, cli, things, method):
    run(method)
    [plain] = Path("results").rglob("*.json")
    before = plain.read_bytes()
    result = run(method, f"--zero-shot={things}")
    assert "run again to get its zero-shot tests" in result.stderr
    assert "zero-shot things" in result.stdout
    first, second = records()
    assert (plain.read_bytes(), first.id) == (before, second.id)
    assert first.outcome.evaluations == second.outcome.evaluations
    assert first.outcome.cost.backbone_flops == second.outcome.cost.backbone_flops

    [row] = json.loads(cli("report", "--format=json").stdout)
    learned = sum(second.outcome.zero_shot[0].learned.correct) * 100 / 36
    assert (row["n"], row["zero_shot"][0]["mean"]) == (1, learned)
    assert cli("verify", "--no-run", "results").exit_code == 0
    plain.unlink()
    for flags in ([], [f"--zero-shot={things}"]):
        assert "already finished" in run(method, *flags).stderr


@pytest.mark.parametrize("had_tests", [False, True])
def test_a_stopped_run_that_is_given_other_tests_says_why_it_starts_again(
    run, things, monkeypatch, had_tests
):
    tests = [f"--zero-shot={things}"]
    first, second = (tests, []) if had_tests else ([], tests)
    killer(monkeypatch)(1)
    with pytest.raises(KilledError):
        run("continual_clip", "--checkpoint-seconds=0", *first)
    [checkpoint] = Path("results").glob("checkpoints/*.pt")
    said = run("continual_clip", *second).stderr
    assert f"{checkpoint.name} is of this run with other zero-shot tests" in said
    assert checkpoint.exists()
    assert "other zero-shot tests" not in run("continual_clip", "--seed=2", *second).stderr


def test_a_run_that_is_being_tuned_never_sees_the_targets_test_images(run, things):
    run("continual_clip", f"--zero-shot={things}", "--set=protocol.split=validation")
    assert records()[0].outcome.zero_shot[0].learned.total == (1, 1, 1)


def test_verify_repeats_the_tests(cli, colours, things):
    options = {"track": "demo", "dataset": colours, "backbone": "toy_clip", "device": "cpu"}
    frame = ocl_bench.run("continual_clip", "dil", zero_shot=things, **options)
    assert frame["zero_shot"][0][0]["dataset"] == "things"
    assert "every count is the same" in cli("verify", "results").stdout
    [file] = Path("results").rglob("*.json")
    record = json.loads(file.read_text())
    record["outcome"]["zero_shot"][0]["learned"]["correct"] = [12, 12, 12]
    del record["checksum"]
    file.write_text(json.dumps(record))
    assert "zero-shot things 100.00 and" in cli("verify", "results").stdout


@pytest.mark.parametrize(
    ("method", "target", "message"),
    [("er", "pacs", "er scores only the classes"), ("sit_clip", "pasc", "Did you mean 'pacs'")],
)
def test_a_mistake_is_refused_before_the_run(run, method, target, message):
    assert message in run(method, f"--zero-shot={target}").stderr
    assert not Path("results").exists()


def test_check_catches_a_method_that_only_claims_an_open_vocabulary(cli, plugin):
    plugin(
        "methods",
        """
        import torch
        from ocl_bench import Method

        class Mine(Method):
            needs_text = open_vocabulary = True

            def observe(self, batch):
                pass

            def predict(self, images, classes):
                return images.frozen()[:, : len(classes)]
        """,
    )
    assert "do not follow the names" in cli("check", "mine", "--offline").stdout
