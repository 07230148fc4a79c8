"""Claude on Amazon Bedrock and Google's Vertex AI. The `anthropic` SDK carries the Messages wire format there."""

from __future__ import annotations

import asyncio
import copy
import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from deep_worker import net
from deep_worker.config.proxy import proxy_for
from deep_worker.config.settings import Settings
from deep_worker.errors import how_to_install
from deep_worker.providers import failures
from deep_worker.providers.anthropic import CACHE, AnthropicModel
from deep_worker.providers.base import ModelError
from deep_worker.providers.claude_code_process import MissingRequirement
from deep_worker.providers.cloud_login import REMEDIES, Login, forget_logins, log_in
from deep_worker.safety.secrets import mask

if TYPE_CHECKING:
    import httpx2
    from anthropic import APIRequest, AsyncAnthropicBedrock, AsyncAnthropicVertex, AsyncAPIResponse, AsyncCallNext

_VERSIONS_WITH_TEMPERATURE = {"aws": "bedrock-2023-05-31", "google": "vertex-2023-10-16"}
_NO_MODEL = re.compile("model identifier is invalid|on-demand throughput|publisher model", re.IGNORECASE)


def check_extra(settings: Settings) -> None:
    try:
        if find_spec(settings.row.extra):
            return
    except ModuleNotFoundError:
        pass
    extra = settings.provider
    raise MissingRequirement("account", f"The {extra} extra is not installed. Run: {how_to_install(extra)}")


async def open_cloud_model(settings: Settings) -> CloudModel:
    check_extra(settings)
    login = await log_in(settings)
    addressed = copy.copy(settings)  # errors name the address, which follows from the region
    vars(addressed)["base_url"] = settings.base_url or _address(settings.row.cloud, login.region)
    return CloudModel(addressed, net.client_for(addressed.base_url, settings.env))


def _address(cloud: str, region: str) -> str:
    """Return the address. Left to choose it, the SDK would obey a variable of the daemon's."""
    if cloud == "aws":
        return f"https://bedrock-runtime.{region}.amazonaws.com"
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com/v1"
    return f"https://{'' if region == 'global' else region + '-'}aiplatform.googleapis.com/v1"


class CloudModel(AnthropicModel):
    @asynccontextmanager
    async def _send(self, pieces: list[bytes], headers: dict[str, str]) -> AsyncIterator[Any]:
        settings = self._settings
        login = await log_in(settings)
        body = await asyncio.to_thread(_body, pieces, settings.row.cloud)
        client = await asyncio.to_thread(_sdk_client, settings, login)
        import anthropic
        import httpx2

        betas = {name: value for name, value in headers.items() if name == "anthropic-beta"}
        try:
            # As `extra_body`, the history skips the SDK's slow walk over typed arguments.
            async with (
                client,
                client.messages.with_streaming_response.create(
                    model=self.name, max_tokens=1, messages=[], stream=True, extra_body=body, extra_headers=betas
                ) as response,
            ):
                yield response.http_response
        except anthropic.APIStatusError as error:
            raise _refusal(settings, login, error.response) from None
        except anthropic.APIConnectionError as error:
            cause = error.__cause__ or error
            raise net.RequestFailed("proxy" if isinstance(cause, httpx2.ProxyError) else "connect", cause) from None
        except Exception as error:
            # Bedrock's stream is binary, and botocore reports a damaged frame.
            if isinstance(error, httpx2.HTTPError) or type(error).__module__.startswith("botocore"):
                raise net.RequestFailed("broken", error) from None
            raise


def _body(pieces: list[bytes], cloud: str) -> dict[str, Any]:
    body: dict[str, Any] = json.loads(b"".join(pieces))
    # A breakpoint on the last block works on every cloud and model, which the top-level one does not.
    del body["cache_control"]
    if "thinking" not in (last := body["messages"][-1]["content"][-1])["type"]:
        last["cache_control"] = CACHE
    if "temperature" in body:
        body["anthropic_version"] = _VERSIONS_WITH_TEMPERATURE[cloud]
    return body


def _sdk_client(settings: Settings, login: Login) -> AsyncAnthropicBedrock | AsyncAnthropicVertex:
    """Build a client that takes nothing from the daemon's environment. The first call blocks on the import."""
    import anthropic
    import httpx2

    # The SDK sends the headers that this variable lists, unless each one is omitted by name.
    inherited = [line.partition(":")[0].strip() for line in os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n")]
    http = httpx2.AsyncClient(
        proxy=proxy_for(settings.base_url, settings.env),
        verify=net.tls_context(),
        trust_env=False,
        event_hooks={"request": [lambda request: asyncio.to_thread(_sign, login, request)] if login.key_id else []},
    )
    common: dict[str, Any] = {
        "base_url": settings.base_url,
        "http_client": http,
        "default_headers": dict.fromkeys(filter(None, inherited), anthropic.omit),
        "timeout": httpx2.Timeout(None, connect=15),
        "max_retries": 0,
        "open_telemetry": False,
    }
    if settings.row.cloud == "aws":
        key = "replaced by the signature" if login.key_id else login.token
        return anthropic.AsyncAnthropicBedrock(api_key=key, aws_region=login.region, middleware=[_unchanged], **common)
    return anthropic.AsyncAnthropicVertex(
        region=login.region, project_id=login.project, access_token=login.token, **common
    )


async def _unchanged(request: APIRequest, call_next: AsyncCallNext) -> AsyncAPIResponse[Any]:
    """With any middleware, the SDK turns Bedrock's binary frames into the events that Anthropic's own API sends."""
    return await call_next(request)


def _sign(login: Login, request: httpx2.Request) -> None:
    """Sign with botocore. The SDK's own signing opens a session, which reads the daemon's AWS_PROFILE."""
    keys = import_module("botocore.credentials").Credentials(login.key_id, login.secret, login.token or None)
    headers = {"content-type": request.headers["content-type"]}
    signed = import_module("botocore.awsrequest").AWSRequest(request.method, str(request.url), headers, request.content)
    import_module("botocore.auth").SigV4Auth(keys, "bedrock", login.region).add_auth(signed)
    request.headers.update(dict(signed.headers))


def _refusal(settings: Settings, login: Login, response: httpx2.Response) -> ModelError:
    status, data = response.status_code, net.json_or_text(mask(response.text).encode())
    data = data[0] if isinstance(data, list) and data else data  # Google wraps a streaming route's error in a list
    error = net.value_at(data, "error") or data
    said = failures.quote(settings, str(net.value_at(error, "message") or net.value_at(error, "Message") or error))
    answered = f"{settings.provider} answered {status}: {said.rstrip('.')}."
    if status in (401, 403):
        forget_logins()
        check = f"Check that the credentials are current, and may use {settings.model} in {login.region}."
        return ModelError("account", f"{answered} {check} {REMEDIES[settings.row.cloud]}")
    if status in (400, 404) and _NO_MODEL.search(said):
        remedy = f"Enable the model in {login.region}, or give --model an id like {settings.row.default_model}."
        return ModelError("fatal", f"{answered} {remedy}")
    if status == 400 and "input is too long" in said.lower():
        return ModelError("overflow", answered)
    return failures.server_error(settings, error, status, response.headers)
