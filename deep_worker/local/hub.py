"""Listing and downloading a model's files on Hugging Face. Downloads resume, and are checked against their hashes."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import httpx

from deep_worker import net
from deep_worker.config.file import Env
from deep_worker.config.proxy import proxy_for
from deep_worker.errors import DeepWorkerError

OnProgress = Callable[[int], None]  # gets the bytes that are done
_ATTEMPTS = 4  # in a row that bring nothing
_RETRY_SECONDS = 1.0
_BLOCK = 1 << 20


class HubFile(NamedTuple):
    repo: str
    name: str
    size: int
    digest: str  # SHA-256 for a large file, and git's SHA-1 for a small one

    def partial(self, folder: Path) -> Path:
        """The name holds the hash, so that a download never resumes into another version of the file."""
        return folder / f"{self.digest}.part"

    def missing(self, folder: Path) -> int:
        partial = self.partial(folder)
        return max(0, self.size - partial.stat().st_size) if partial.exists() else self.size


class Hub:
    def __init__(self, env: Env) -> None:
        self._url = (env.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        token, seconds = env.get("HF_TOKEN", "").strip(), env.get("HF_HUB_DOWNLOAD_TIMEOUT", "")
        headers = net.HEADERS | {"accept-encoding": "identity"}
        if re.fullmatch("[!-~]+", token):
            headers["authorization"] = f"Bearer {token}"  # httpx drops it at a redirect to another host
        self._http = httpx.Client(
            headers=headers, verify=net.tls_context(), proxy=proxy_for(self._url, env), trust_env=False,
            follow_redirects=True, timeout=httpx.Timeout(int(seconds) if seconds.isdecimal() else 60, connect=15),
        )  # fmt: skip
        self.close = self._http.close

    def files(self, repo: str) -> list[HubFile]:
        """List the top folder of a model. The list is empty if the model does not exist or is closed to us."""
        try:
            response = self._http.get(f"{self._url}/api/models/{repo}/tree/main")
            if response.status_code in (401, 403, 404):
                return []
            found = [
                HubFile(repo, item["path"], int(item["size"]), (item.get("lfs") or item)["oid"])
                for item in response.raise_for_status().json()
                if item["type"] == "file"
            ]
            return [file for file in found if "/" not in file.name and re.fullmatch(r"[0-9a-f*]{40,64}", file.digest)]
        except httpx.HTTPStatusError as error:
            cause = f"HTTP {error.response.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error) or type(error).__name__
        except (ValueError, TypeError, KeyError, AttributeError):
            cause = "the answer is no list of files"
        raise DeepWorkerError(
            f"Hugging Face cannot be asked about {repo} ({cause}). Check the network and HF_ENDPOINT, "
            "or name a file that you have: --model local:./model.gguf"
        )

    def download(self, file: HubFile, folder: Path, on_progress: OnProgress) -> Path:
        """Return the verified file. It stays where the next call resumes, until the caller moves or removes it."""
        partial, failures = file.partial(folder), 0
        partial.touch()
        while missing := file.missing(folder):
            try:
                self._fetch(file, partial, on_progress)
                cause = "the file ended early"
            except httpx.HTTPError as error:
                cause = str(error) or type(error).__name__
            failures = 0 if file.missing(folder) < missing else failures + 1
            if failures == _ATTEMPTS:
                raise DeepWorkerError(
                    f"The download of {file.name} stopped ({cause}). Run the command again, and it goes on from there."
                )
            time.sleep(_RETRY_SECONDS * failures)
        on_progress(file.size)
        if _digest(partial, file) != file.digest:
            partial.unlink()
            raise DeepWorkerError(f"{file.name} does not match its checksum, and was removed. Run the command again.")
        return partial

    def _fetch(self, file: HubFile, partial: Path, on_progress: OnProgress) -> None:
        done = partial.stat().st_size
        url = f"{self._url}/{file.repo}/resolve/main/{quote(file.name)}"
        with self._http.stream("GET", url, headers={"range": f"bytes={done}-"} if done else {}) as response:
            if response.status_code in (401, 403):
                raise DeepWorkerError(
                    f"Hugging Face refuses the download of {file.repo}. Accept the model's terms on its page, "
                    "and set HF_TOKEN."
                )
            if not response.is_success:
                raise httpx.HTTPError(f"HTTP {response.status_code}")
            with open(partial, "ab" if response.status_code == 206 else "wb", _BLOCK) as output:
                for chunk in response.iter_bytes():
                    output.write(chunk)
                    on_progress(output.tell())
                    if output.tell() > file.size:  # it will fail its check, and must not fill the disk
                        return


def _digest(path: Path, file: HubFile) -> str:
    start = hashlib.sha256() if len(file.digest) == 64 else hashlib.sha1(b"blob %d\0" % file.size)
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, lambda: start).hexdigest()
