"""A run that is interrupted and resumed ends as if it had not been."""

import collections
import copy
import errno
import os
import random
import re
import shutil
import tempfile

import numpy as np
import pytest
import torch
from torch import nn

from ocl_baselines.ncm import NearestClassMean
from ocl_bench import Images, Method
from ocl_bench.errors import UserError
from ocl_bench.runner import hardware, provenance
from ocl_bench.runner.evaluator import evaluating
from resuming import KilledError, assert_resumes_exactly, killer, using
from support import counts_of, every_method, short_period

AUGMENTED = ("protocol.augment=true", "protocol.autoaugment=cifar10", "scenario.tasks=2")
# `check` resumes the others, but its stream is saved before a period ends, and is never shuffled.
PERIODIC_OR_BOUNDED = [
    "ewc",
    "icon",
    "joint",
    "lwf",
    "ocm",
    "onpro",
    "s_prompts",
    "slca",
    "topflow",
]
Kept = collections.namedtuple("Kept", "images labels")


@pytest.fixture
def kill_after(monkeypatch):
    return killer(monkeypatch)


@pytest.mark.parametrize("method", every_method(quick=PERIODIC_OR_BOUNDED))
def test_every_method_resumes_with_the_same_scores(experiment, kill_after, tmp_path, method):
    built = experiment(
        method, *AUGMENTED, "protocol.train_per_category=4", *short_period(method, 8)
    )
    # After the first batch, just before an evaluation, and at the very end.
    assert_resumes_exactly(built, kill_after, tmp_path, [1, 31, 48])


def test_the_backbone_keeps_its_own_learning_rate_when_classes_arrive_after_a_resume(
    experiment, kill_after, tmp_path
):
    settings = ("scenario.tasks=2", "protocol.train_per_category=2", "protocol.updates=1")
    built = experiment("finetune", *settings, scenario="cil")
    assert_resumes_exactly(built, kill_after, tmp_path, [1])


class Varied(Method):
    """Keeps state in the many ways that a plugin might."""

    def __init__(self, config, context):
        super().__init__(config, context)
        self.block = context.backbone.image.blocks[-1].requires_grad_()
        self.head = nn.Sequential(nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 6))
        self.head.register_forward_hook(lambda *_: self.counts.update(["calls"]))
        self.optimizer = torch.optim.AdamW(self.parameters(), 0.01)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.counts, self.by_name = collections.Counter(), collections.defaultdict(list)
        self.recent, self.seen = collections.deque(maxlen=2), set()
        self.total = self.last = np.zeros(6)
        self.others = random.Random(1), np.random.default_rng(2), np.random.RandomState(3)
        self.own_generator, self.teacher = torch.Generator().manual_seed(3), None

    def observe(self, batch):
        self.recent.append(Kept(batch.images, batch.labels))
        self.seen |= set(batch.classes)
        self.by_name[batch.classes[-1]].append(np.float32(random.random() + np.random.rand()))  # noqa: NPY002
        self.last = np.bincount(batch.host_labels, minlength=6)
        self.total += self.last
        images = Images.cat([batch.images[:1], *(kept.images for kept in self.recent)])
        labels = torch.cat([batch.labels[:1], *(kept.labels for kept in self.recent)])
        features = self.context.backbone.image(images.inputs()).features
        features = features + torch.rand(32, generator=self.own_generator)
        features = features + self.others[0].gauss() + sum(g.normal() for g in self.others[1:])
        loss = nn.functional.cross_entropy(self.head(features), labels)
        if self.teacher:
            loss = loss + (self.teacher(images.inputs()).features - features).square().mean()
        loss.backward()
        if self.counts["calls"] % 2 == 0:  # so that gradients are pending at some checkpoints
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.schedule.step()
            self.teacher = copy.deepcopy(self.context.backbone.image).requires_grad_(False)

    def predict(self, images, classes):
        scores = self.head.forward(self.context.backbone.image(images.inputs()).features)
        extra = sum(sum(values) for values in self.by_name.values()) + len(self.seen)
        return (scores + float(extra) + torch.from_numpy(self.total - self.last))[:, : len(classes)]


class Rebuilding(Method):
    """Builds its optimiser and closures anew along the way, and edits its backbone."""

    def __init__(self, config, context):
        super().__init__(config, context)
        context.backbone.image.readout.append(Counting())
        self.head, self.optimizer = nn.Linear(32, 6), None
        self.rescale(1)

    def rescale(self, factor):
        self.scaled = lambda scores, offset=factor: factor * scores + offset

    def observe(self, batch):
        self.rescale(len(batch.classes))
        if self.optimizer is None:
            self.optimizer = torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)
            self.schedule = torch.optim.lr_scheduler.StepLR(self.optimizer, 2)
        self.context.backbone.image.readout[-1].count += 1
        self.optimizer.zero_grad()
        scores = self.predict(batch.images, batch.classes)
        nn.functional.cross_entropy(scores, batch.labels).backward()
        self.optimizer.step()
        self.schedule.step()

    def predict(self, images, classes):
        features = self.context.backbone.image(images.inputs()).features
        return self.scaled(self.head(features))[:, : len(classes)]


class Counting(nn.Module):
    count = 0

    def forward(self, features):
        return features + self.count


@pytest.mark.filterwarnings("ignore:Seems like `optimizer.step")
@pytest.mark.parametrize("plugin", [Varied, Rebuilding])
def test_a_plugin_needs_no_code_for_it(experiment, kill_after, tmp_path, plugin):
    built = using(experiment("ncm", "scenario.tasks=2"), plugin)
    assert_resumes_exactly(built, kill_after, tmp_path, [1, 20, 31, 60])


class Normalised(Method):
    """Its backbone has batch norm, and is no attribute of its own."""

    def observe(self, batch):
        self.context.backbone.image.readout[-1].train()
        self.predict(batch.images, batch.classes)

    def predict(self, images, classes):
        return self.context.backbone.image(images.inputs()).features[:, : len(classes)]


def test_the_buffers_of_a_frozen_backbone_are_saved(experiment, kill_after, tmp_path):
    built = using(experiment("ncm", "scenario.tasks=2"), Normalised)
    built.backbone.image.readout.append(nn.BatchNorm1d(32).requires_grad_(False).eval())
    assert_resumes_exactly(built, kill_after, tmp_path, [1, 31])
    assert built.backbone.image.readout[-1].num_batches_tracked == 0


@pytest.mark.parametrize("training", [False, True])
def test_an_evaluation_leaves_the_backbones_mode_as_it_was(experiment, training):
    built = using(experiment("ncm"), Normalised)
    method = built.new_method(1, built.pool("train"))
    backbone = method.context.backbone.train(training)
    with evaluating(method):
        assert not backbone.image.training
    assert {module.training for module in backbone.modules()} == {training}


def test_settings_that_were_replaced_do_not_revert_in_silence(rig):
    saved, new = rig("er").method, rig("er").method
    saved.config = saved.config.model_copy(update={"lr": 1.0})
    with pytest.raises(ValueError, match="which its constructor does not make"):
        new.load_state(saved.save_state())


def test_the_peak_of_memory_outlasts_a_resume(experiment, kill_after, tmp_path, monkeypatch):
    kill_after(1)
    monkeypatch.setattr(hardware, "peak_memory_bytes", lambda device: 9)
    with pytest.raises(KilledError):
        experiment("ncm").run(1, tmp_path, checkpoint_seconds=0)
    monkeypatch.setattr(hardware, "peak_memory_bytes", lambda device: 5)
    assert experiment("ncm").run(1, tmp_path).outcome.cost.peak_memory_bytes == 9


class Opaque(Method):
    def __init__(self, config, context):
        super().__init__(config, context)
        self.generator, self.drawn = np.random.PCG64(0), 0.0

    def observe(self, batch):
        self.drawn = self.generator.random_raw() / 2**64

    def predict(self, images, classes):
        return torch.full((len(images), len(classes)), self.drawn)


def test_state_that_cannot_be_saved_is_named_and_the_run_goes_on(experiment, tmp_path, capsys):
    using(experiment("ncm"), Opaque).run(1, tmp_path, checkpoint_seconds=0)
    assert capsys.readouterr().err.count("it holds a numpy.random") == 1


def test_a_method_can_save_its_own_state(experiment, kill_after, tmp_path):
    class Saves(Opaque):
        def save_state(self):
            return self.generator.state, self.drawn

        def load_state(self, state):
            self.generator.state, self.drawn = state

    assert_resumes_exactly(using(experiment("ncm"), Saves), kill_after, tmp_path, [31])


def test_state_that_would_not_load_is_refused_when_saving(experiment, tmp_path, capsys):
    class Pickles(Opaque):
        def save_state(self):
            return self.generator

    using(experiment("ncm"), Pickles).run(1, tmp_path, checkpoint_seconds=0)
    assert "its save_state returned a numpy" in capsys.readouterr().err


def test_the_same_command_resumes(run, kill_after, tmp_path):
    kill_after(1)
    with pytest.raises(KilledError):
        run("mvp", "--checkpoint-seconds=0", "--set=scenario.tasks=1")
    [checkpoint] = tmp_path.glob("results/checkpoints/*.pt")
    nodes = torch.load(checkpoint, weights_only=True)["method"]
    assert (96, 32) not in [node[1].shape for node in nodes if node[0] == "tensor"]  # frozen qkv
    assert "Resuming at sample 8." in run("mvp", "--set=scenario.tasks=1").stderr


def flip_a_learned_bit(content, path):
    [sums] = [
        node[1]
        for node in torch.load(path)["method"]
        if node[:1] == ("tensor",) and node[1].dtype == torch.float64
    ]
    place = content.index(sums.numpy().tobytes()) + 7
    return content[:place] + bytes([content[place] ^ 128]) + content[place + 1 :]


@pytest.mark.parametrize("damage", [lambda c, _: c[:500], lambda c, _: b"", flip_a_learned_bit])
def test_a_damaged_checkpoint_is_named_and_never_used(
    experiment, kill_after, tmp_path, capsys, damage
):
    kill_after(1)
    with pytest.raises(KilledError):
        experiment("ncm").run(1, tmp_path, checkpoint_seconds=0)
    [checkpoint] = tmp_path.glob("checkpoints/*.pt")
    checkpoint.write_bytes(damage(checkpoint.read_bytes(), checkpoint))
    record = experiment("ncm").run(1, tmp_path)
    assert f"{checkpoint.name} is damaged, so the run starts from" in capsys.readouterr().err
    assert counts_of(record) == counts_of(experiment("ncm").unsaved_run(1))


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"device": "cuda"}, "with --device cuda"), ({"version": 2}, "ocl-bench wrote it")],
)
def test_a_checkpoint_of_another_device_or_release_is_refused_and_kept(
    experiment, kill_after, tmp_path, change, reason
):
    kill_after(1)
    with pytest.raises(KilledError):
        experiment("ncm").run(1, tmp_path, checkpoint_seconds=0)
    [checkpoint] = tmp_path.glob("checkpoints/*.pt")
    torch.save(torch.load(checkpoint) | change, checkpoint)
    with pytest.raises(UserError, match=rf"{reason}\. Delete it"):
        experiment("ncm").run(1, tmp_path)
    assert checkpoint.exists()


def test_a_record_names_every_device_that_worked_on_it(
    experiment, kill_after, tmp_path, monkeypatch
):
    kill_after(1)
    monkeypatch.setattr(hardware, "describe", lambda device: "one")
    with pytest.raises(KilledError):
        experiment("ncm").run(1, tmp_path, checkpoint_seconds=0)
    monkeypatch.setattr(hardware, "describe", lambda device: "another")
    assert experiment("ncm").run(1, tmp_path).device == "one; then another"


def test_a_record_names_every_version_that_worked_on_it(
    experiment, kill_after, tmp_path, monkeypatch
):
    expected, installed = experiment("ncm").unsaved_run(1).versions, provenance.version
    kill_after(1, 1, 1)
    for number in ("1.0", "1.0", "2.0"):
        monkeypatch.setattr(provenance, "version", (expected | {"timm": number}).get)
        with pytest.raises(KilledError):
            experiment("ncm").run(1, tmp_path, checkpoint_seconds=0)
    monkeypatch.setattr(provenance, "version", installed)
    expected["timm"] = f"1.0; then 2.0; then {expected['timm']}"
    assert experiment("ncm").run(1, tmp_path).versions == expected


def test_a_checkpoint_without_versions_still_resumes(experiment, kill_after, tmp_path):
    kill_after(1)
    with pytest.raises(KilledError):
        experiment("ncm").run(1, tmp_path, checkpoint_seconds=0)
    [checkpoint] = tmp_path.glob("checkpoints/*.pt")
    torch.save({k: v for k, v in torch.load(checkpoint).items() if k != "versions"}, checkpoint)
    record, whole = experiment("ncm").run(1, tmp_path), experiment("ncm").unsaved_run(1)
    assert (counts_of(record), record.versions) == (counts_of(whole), whole.versions)


def test_a_full_disk_costs_only_the_checkpoints(run, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", fail)
    result = run("ncm", "--checkpoint-seconds=0")
    assert (result.exit_code, "No space left" in result.stderr) == (0, True)


def test_a_full_disk_costs_neither_the_new_record_nor_an_old_one(
    run, cli, tmp_path, monkeypatch, empty_home
):
    run("ncm")
    [old] = tmp_path.glob("results/*/*.json")
    content, observe, fsync = old.read_bytes(), NearestClassMean.observe, os.fsync

    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_the_disk(self, batch):
        monkeypatch.setattr(os, "fsync", fail)
        observe(self, batch)

    shutil.rmtree(empty_home / "cache" / "features")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(NearestClassMean, "observe", fill_the_disk)
    result = run("ncm", "--seed=2", "--checkpoint-seconds=0")
    monkeypatch.setattr(os, "fsync", fsync)
    assert (result.exit_code, old.read_bytes()) == (1, content)
    assert "Cannot cache features" in result.stderr
    shutil.move(re.search("Make room, and move (.*) there", result.stderr)[1], old.parent)
    assert "already finished" in run("ncm", "--seed=2").stderr
