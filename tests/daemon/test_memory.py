"""Unused memory goes back to the system."""

import platform
import subprocess
import sys

import pytest

_FRAGMENT = """
import asyncio, psutil
from deep_worker.daemon.memory import release_memory

blocks = [b"x" * 50_000 for _ in range(1000)]
kept = blocks[9::10]  # these pin the heap, so that freeing the others does not shrink it
blocks.append(blocks)  # a cycle
del blocks
before = psutil.Process().memory_info().rss
asyncio.run(release_memory())
print(before - psutil.Process().memory_info().rss)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc can be asked to")
def test_freed_memory_in_the_middle_of_the_heap_is_given_back(tmp_path):
    done = subprocess.run([sys.executable, "-c", _FRAGMENT], env={"HOME": str(tmp_path)}, capture_output=True)
    assert int(done.stdout) > 30_000_000, done.stderr
