"""What every daemon would do once, whatever its state folder holds. The nursery does it for them all."""

import ast
import gc
import importlib
import os
import pkgutil
import re
import select
from contextlib import suppress

import deep_worker

_IMPORTED_LATE = [
    "httpx", "pycurl", "http.cookiejar", "anyio._backends._asyncio", "anyio._core._subprocesses",
    "genai_prices.data", "uvicorn.protocols.http.auto", "uvicorn.lifespan.off",
]  # fmt: skip
_UNUSED = ("__main__", "deep_worker.api", "embeddings", "claude_code", "local.convert")  # by any workload


class Patterns:
    """Each daemon notes the regular expressions that it had to compile, so that the next finds them in `re`'s cache."""

    def __init__(self):
        self._reader, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def note_from_now_on(self):
        compile = re._compiler.compile

        def noting(pattern, flags=0):
            if len(line := f"{(pattern, int(flags))!a}\n".encode()) <= select.PIPE_BUF:  # so no kill can tear it
                with suppress(BlockingIOError):
                    os.write(self._writer, line)
            return compile(pattern, flags)

        re._compiler.compile = noting

    def compile_noted(self):
        with suppress(BlockingIOError):
            for line in os.read(self._reader, 1 << 20).decode().splitlines():
                with suppress(re.error):
                    re.compile(*ast.literal_eval(line))


def warm_up():
    gc.disable()
    ours = [module.name for module in pkgutil.walk_packages(deep_worker.__path__, "deep_worker.")]
    for name in [*_IMPORTED_LATE, *(name for name in ours if not any(part in name for part in _UNUSED))]:
        with suppress(ImportError):  # an extra that is not installed
            importlib.import_module(name)
    fill_caches()
    gc.freeze()
    gc.enable()


def fill_caches():
    from deep_worker.daemon.http.routing import Body
    from deep_worker.daemon.schedule_times import zone_named
    from deep_worker.tools.python.functions import load_tools
    from deep_worker.tools.typed import Arguments, _schema

    zone_named("UTC")
    load_tools((), "/")
    for model in [*_subclasses(Arguments), *_subclasses(Body)]:
        model.model_rebuild()
    for model in _subclasses(Arguments):
        _schema(model, True)
        _schema(model, False)


def _subclasses(base):
    return [found for child in base.__subclasses__() for found in (child, *_subclasses(child))]
