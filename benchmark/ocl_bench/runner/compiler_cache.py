"""Keep the code that torch.compile builds, so that later runs start sooner."""

import os
from contextlib import suppress
from pathlib import Path

from ocl_bench.files import home

_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


def keep_compiled_code() -> None:
    """torch's own folder is a temporary one, which a cluster empties after each job."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir  # slow to import

    # Its name holds the user's. torch itself puts it in the variable, as early as on an import.
    usual = Path(default_cache_dir())
    if Path(os.environ.get(_VARIABLE) or usual) == usual:
        folder = home().absolute() / "cache" / usual.name
        with suppress(OSError):  # a shared home may be read-only
            folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ[_VARIABLE] = str(folder)
