"""What every daemon would do once, whatever its state folder holds. The nursery does it for them all."""

import gc
import importlib
import pkgutil
from contextlib import suppress

import deep_worker

_IMPORTED_LATE = ["httpx", "httpx_aiohttp", "http.cookiejar", "h11", "anyio._backends._asyncio", "genai_prices.data"]


def warm_up():
    gc.disable()
    ours = [module.name for module in pkgutil.walk_packages(deep_worker.__path__, "deep_worker.")]
    for name in [*_IMPORTED_LATE, *(name for name in ours if "__main__" not in name)]:
        with suppress(ImportError):  # an extra that is not installed
            importlib.import_module(name)
    _fill_caches()
    gc.freeze()
    gc.enable()


def _fill_caches():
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
