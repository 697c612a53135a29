"""Show a run's progress: a bar on a terminal, and a line for each evaluation in a log."""

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ocl_bench.messages import console, say
from ocl_bench.runner.timing import Work


class RunProgress:
    def __init__(self, label: str, training: Work, evaluation: Work) -> None:
        self._label, self._training, self._evaluation = label, training, evaluation
        self._accuracy: float | None = None
        self.loss: float | None = None  # the mean of the last few seconds
        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[status]}"),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._task = self.bar.add_task(label, total=training.total, status="")

    def trained(self) -> None:
        self.bar.update(self._task, completed=self._training.done, status=self._status())

    def evaluated(self, accuracy: float) -> None:
        self._accuracy = accuracy
        self.trained()
        if self.bar.disable:
            say(f"{self._label}: {self._training.done}/{self._training.total}, {self._status()}")

    def _status(self) -> str:
        parts = [] if self.loss is None else [f"loss {self.loss:.3g}"]
        if self._accuracy is not None:
            parts.append(f"accuracy {self._accuracy:.1f}%")
        training, evaluation = self._training.seconds_left, self._evaluation.seconds_left
        if training is not None and evaluation is not None:  # after a resume, either can come first
            seconds = round(training + evaluation)
            parts.append(f"{seconds // 60}:{seconds % 60:02} left")
        return ", ".join(parts)
