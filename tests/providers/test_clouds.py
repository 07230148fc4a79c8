"""Claude on Bedrock and Vertex AI, with the real SDK and the clouds' own login libraries."""

import json
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from deep_worker.agent.environments import capture, saved_part
from deep_worker.config.file import Config
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.settings import Settings
from deep_worker.log.parts import Call, ToolSpec, Usage
from deep_worker.models.prices import published_facts
from deep_worker.net import close_clients
from deep_worker.providers.base import ModelError
from deep_worker.providers.registry import open_model
from deep_worker.safety.secrets import MASK, for_children, mask
from tests.fakes.clouds import BEARER, GOOGLE_TOKEN, KEY_ID, PROJECT, REGION, SECRET, SESSION, FakeCloud
from tests.fakes.model_server import Fail, FakeModel, Say
from tests.providers.talk import answer, conversation

KEYS = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": SESSION}
both_clouds = pytest.mark.parametrize("provider", ["bedrock", "vertex"])


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One server and one home for all the tests, so that the Google login is looked up once."""
    fake, home = FakeCloud(), tmp_path_factory.mktemp("cloud")
    key = rsa.generate_private_key(65537, 1024).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": PROJECT, "client_email": "tests@example.invalid"}
    (home / "key.json").write_text(
        json.dumps(account | {"private_key": key.decode(), "token_uri": f"{fake.url}/token"})
    )
    fake.env = {
        "HOME": str(home),
        "BEDROCK_BASE_URL": fake.url,
        "VERTEX_BASE_URL": f"{fake.url}/v1",
        # No library may look for a metadata server, and any other address leads to the fake.
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        **dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], fake.url),
        "NO_PROXY": "127.0.0.1",
    }
    fake.logins = {
        "bedrock": KEYS | {"AWS_REGION": REGION},
        "vertex": {"GOOGLE_APPLICATION_CREDENTIALS": str(home / "key.json")},
    }
    yield fake
    fake.stop()


@pytest.fixture
async def cloud(shared):
    shared.model, shared.seen, shared.damaged = FakeModel(), [], False
    yield shared
    await close_clients()


async def ask(cloud, provider, talk=None, login=None, **flags):
    env = cloud.env | (cloud.logins[provider] if login is None else login)
    model = await open_model(Settings({"provider": provider} | flags, env))
    return await model.complete(talk or conversation(), lambda *delta: None)


async def failure(*args, **options):
    with pytest.raises(ModelError) as caught:
        await ask(*args, **options)
    return caught.value


@both_clouds
async def test_a_call_and_its_signed_reasoning_go_round(cloud, provider):
    cloud.model.queue(Say("Looking.", [("ls", {"path": "é"})], thinking="Hm.", cached=5), "Done.")
    first = await ask(cloud, provider, talk := conversation())
    assert [part.arguments for part in first.parts if isinstance(part, Call)] == [{"path": "é"}]
    assert (await ask(cloud, provider, answer(talk, first))).parts[-1].text == "Done."
    assert "cache_control" in cloud.model.requests[1].body["messages"][-1]["content"][-1]


@both_clouds
async def test_tools_are_added_in_mid_thread(cloud, provider):
    talk = conversation()
    talk.added_tools, talk.added_count = [ToolSpec("more", "More.", {"type": "object"})], 1
    talk.tools += talk.added_tools
    await ask(cloud, provider, talk)
    assert cloud.model.requests[0].body["messages"][-1]["role"] == "system"


@pytest.mark.parametrize(
    ("provider", "model"),
    [("bedrock", "eu.anthropic.claude-haiku-4-5-20251001-v1:0"), ("vertex", "claude-haiku-4-5@20251001")],
)
async def test_an_older_model_is_known_by_the_clouds_id(cloud, provider, model):
    await ask(cloud, provider, model=model, temperature=0.2)
    assert cloud.model.requests[0].body["temperature"] == 0.2


@both_clouds
async def test_the_daemons_environment_is_not_used(cloud, provider, monkeypatch):
    names = ["AWS_BEARER_TOKEN_BEDROCK", "AWS_PROFILE", "AWS_REGION", "CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID"]
    for name in [*names, "ANTHROPIC_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS"]:
        monkeypatch.setenv(name, "of-the-daemon")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: of-the-daemon\nAuthorization: Bearer of-the-daemon")
    await ask(cloud, provider)
    assert not any("of-the-daemon" in f"{path}{headers}" for path, headers in cloud.seen)


@pytest.mark.parametrize("name", ["BEDROCK_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"])
async def test_a_bedrock_key_needs_no_signature(cloud, name):
    assert (await ask(cloud, "bedrock", login={name: BEARER, "AWS_REGION": REGION})).stop == "end"


async def test_a_profile_gives_the_keys_and_the_region(cloud, tmp_path):
    (tmp_path / ".aws").mkdir()
    profile = f"[profile work]\nregion={REGION}\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\n"
    (tmp_path / ".aws" / "config").write_text(profile)
    assert (await ask(cloud, "bedrock", login={"HOME": str(tmp_path), "AWS_PROFILE": "work"})).stop == "end"


async def test_a_token_that_was_looked_up_is_masked(cloud):
    await ask(cloud, "vertex")
    assert mask(GOOGLE_TOKEN) == MASK


async def test_the_region_gives_the_address(cloud):
    error = await failure(cloud, "bedrock", login=cloud.logins["bedrock"] | {"BEDROCK_BASE_URL": ""})
    assert [path for path, _ in cloud.seen] == [f"bedrock-runtime.{REGION}.amazonaws.com:443"]
    assert "The proxy for https://bedrock-runtime" in error.message


@pytest.mark.parametrize(
    ("provider", "options", "fault", "remedy"),
    [
        ("vertex", {"model": "opus"}, "fatal", "an id like claude-opus"),
        ("bedrock", {"model": "anthropic.claude-opus-5-6"}, "fatal", "an id like global."),
        ("bedrock", {"login": KEYS | {"AWS_REGION": "a.b/"}}, "account", "Set AWS_REGION"),
        ("bedrock", {"login": KEYS | {"AWS_REGION": "us-east-1"}}, "account", "aws sso login"),
        ("vertex", {"login": {"GOOGLE_APPLICATION_CREDENTIALS": "/missing.json"}}, "account", "gcloud auth"),
    ],
)
async def test_a_mistake_gives_its_remedy(cloud, provider, options, fault, remedy):
    error = await failure(cloud, provider, **options)
    assert error.fault == fault and remedy in error.message


@pytest.mark.parametrize(
    ("refusal", "fault"),
    [(Fail(400, "Input is too long for requested model."), "overflow"), (Fail(429, "Too many tokens."), "transient")],
)
async def test_bedrocks_errors_are_classified_and_not_retried_by_the_sdk(cloud, refusal, fault):
    cloud.model.queue(refusal)
    assert ((await failure(cloud, "bedrock")).fault, len(cloud.seen)) == (fault, 1)


async def test_a_damaged_frame_is_worth_a_retry(cloud):
    cloud.damaged = True
    assert (await failure(cloud, "bedrock")).fault == "transient"


async def test_a_missing_extra_gives_its_remedy(cloud, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    assert "[bedrock]" in (await failure(cloud, "bedrock")).message


def test_keys_lost_in_a_reboot_are_not_replaced_by_another_login():
    flags = {"provider": "bedrock"}
    saved = saved_part(capture(KEYS | {"AWS_REGION": REGION}, flags, Config()))
    assert saved["AWS_REGION"] == REGION and SECRET not in str(saved)
    assert "AWS_SECRET_ACCESS_KEY" in Settings(flags, saved).model_problem()


@pytest.mark.parametrize(
    ("provider", "model", "window", "price"),
    [
        ("bedrock", "global.anthropic.claude-opus-4-6-v1", 10**6, 5),
        ("bedrock", "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-5-5", 10**6, 2.2),
        ("vertex", "claude-haiku-4-5@20251001", 200_000, 1),
    ],
)
async def test_prices_and_windows(provider, model, window, price):
    facts = await published_facts(PROVIDERS[provider], model)
    assert (facts.window, facts.cost(Usage(1000, 0))) == (window, pytest.approx(price / 1000))


async def test_every_secret_in_the_login_files_is_masked(cloud, tmp_path):
    (tmp_path / ".aws/sso/cache").mkdir(parents=True)
    (tmp_path / ".aws/credentials").write_bytes(
        b"\xef\xbb\xbf[other]\r\nAWS_Secret_Access_Key = another/secret+0123\r\n"
    )
    (tmp_path / ".aws/sso/cache/a.json").write_text('{"region": "eu-north-1", "accessToken": "sso-token-0123456789"}')
    await ask(cloud, "bedrock", login=cloud.logins["bedrock"] | {"HOME": str(tmp_path)})
    assert mask("another/secret+0123 sso-token-0123456789 eu-north-1") == f"{MASK} {MASK} eu-north-1"
    await ask(cloud, "vertex")
    key = json.loads(Path(cloud.logins["vertex"]["GOOGLE_APPLICATION_CREDENTIALS"]).read_text())["private_key"]
    assert set(mask(key).split("\n")[1:-3]) == {MASK}


@pytest.mark.parametrize(
    "flags, given",
    [
        ({"provider": "bedrock"}, []),
        ({"provider": "bedrock", "pass_env": ["AWS_ACCESS_KEY_ID"]}, ["AWS_ACCESS_KEY_ID"]),
        ({"provider": "anthropic"}, [*KEYS]),
    ],
)
def test_commands_do_not_get_the_access_keys_that_pay_for_the_model(flags, given):
    assert [name for name in for_children(Settings(flags, KEYS)) if name in KEYS] == given
