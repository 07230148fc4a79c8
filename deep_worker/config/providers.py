"""The model providers, one row each. Other code reads a row's fields, and never tests a provider's name."""

import re
from typing import Literal, NamedTuple

from deep_worker.config.plugins import load_plugins

WireFormat = Literal["anthropic-messages", "openai-chat", "openai-responses", "claude-cli", "script"]
ListFormat = Literal["anthropic-pages", "openai-list", "openai-ids", "ollama-show"]
EFFORTS = ("none", "low", "medium", "high", "xhigh", "max")
_UP_TO_HIGH = EFFORTS[:4]
_ALL = "."
_MISTRAL = "mistral|mixtral|ministral|magistral|codestral|devstral|pixtral"


class Provider(NamedTuple):
    name: str
    wire: WireFormat
    base_url: str | None = None  # None makes the user give an address, if the wire format uses HTTP
    default_model: str | None = None
    extra: str = ""  # the module that the package extra of the same name as the provider installs
    api_path: str = ""  # added to an address that has no path
    cloud: Literal["", "aws", "google"] = ""  # the cloud whose login and region give the credentials and the address
    credential_variables: tuple[str, ...] = ()  # these are masked, and never saved
    saved_variables: tuple[str, ...] = ()  # these choose the account and the region, and outlast a reboot

    needs_key: bool = False
    key_header: str = "Authorization"  # this header carries a bearer token, and any other the bare key
    key_from: str = ""  # another provider whose key this one uses
    key_page: str = ""  # where the user creates a key
    key_check_path: str = ""  # a route that checks the key, for a server that lists its models without one

    listing: ListFormat | None = "openai-list"
    lists_tool_support: bool = False  # the list marks the models that cannot call tools
    price_source: str = ""  # the provider's id in genai-prices
    telemetry_name: str = ""  # its name in OpenTelemetry's conventions, where that differs
    free: bool = False
    states_cost: bool = False  # each reply says what it cost
    self_hosted: bool = False  # the user runs the server, and chooses its context window
    managed: bool = False  # `local/` finds or starts the server, so the row has no address

    takes_reply_schema: bool = True  # if False, JSON mode asks for any JSON object
    needs_reasoning_field: bool = False  # every past reply must carry `reasoning_content`, even an empty one
    takes_stream_options: bool = True
    limit_field: str = "max_tokens"  # in chat completions, as is `effort_format`
    usual_output: int | None = None  # the output limit of every request, for a server whose own default is low
    max_output: int | None = None  # the limit after a reply was cut off; by default, four times that reply
    efforts: tuple[str, ...] = EFFORTS  # the levels that the API knows
    effort_format: Literal["flat", "nested", "switched"] = "flat"  # "switched" turns reasoning off in another field
    thread_field: str = ""  # the request field that keeps a thread on the host that has its prompt cache
    cache_on_request: str = ""  # models with this in their name use the prompt cache only when asked to
    adds_tools_on: str = ""  # a pattern for the models that take further tools in mid-thread

    # Each of these is a pattern for the names of the models that have the quirk. See `applies`.
    text_only: str = ""  # they refuse images
    short_call_ids: str = ""  # a call's id must be nine letters or digits
    alternating_roles: str = ""  # a user message must follow a reply, and never a result or another user message
    signed_calls: str = ""  # a reply's first call must carry a thought signature, even if another model made it

    label: str = ""  # `dwcli setup` offers the providers that have one
    about: str = ""
    address_example: str = "http://localhost:8080/v1"
    setup_note: str = ""
    unreachable_remedy: str = "Check the network, that the server is running, and --base-url."
    missing_model_remedy: str = ""  # {model} stands for the model's name

    @property
    def uses_http(self) -> bool:
        return self.wire not in ("claude-cli", "script")

    def adds_tools(self, model: str) -> bool:
        return bool(self.adds_tools_on and re.search(self.adds_tools_on, model))

    def api_url(self, base_url: str | None) -> str:
        """Return the URL that routes are appended to. Users often paste an address that ends in a route."""
        url = re.sub("(/chat/completions|/responses)?/*$", "", base_url or "")
        if self.api_path and re.fullmatch("[^/]+//[^/]+", url):
            return url + self.api_path
        return url.removesuffix("/v1") + "/v1" if self.wire == "anthropic-messages" else url

    def headers(self, key: str | None) -> dict[str, str]:
        headers = {"anthropic-version": "2026-10-21"} if self.wire == "anthropic-messages" else {}
        if key:
            headers[self.key_header] = f"Bearer {key}" if self.key_header == "Authorization" else key
        return headers


def applies(quirk: str, model: str) -> bool:
    """Say whether a model has a quirk, which a row gives as a pattern of names."""
    return bool(quirk and re.search(quirk, model, re.IGNORECASE))


_NEWER_CLAUDE = r"claude-(fable|mythos|opus-(4-8|5)|\w+-(5-[5-9]|[6-9]))"
_BUILT_IN = (
    Provider(
        "anthropic", "anthropic-messages", "https://api.anthropic.com", "claude-opus-5-6",
        needs_key=True, key_page="https://platform.claude.com/settings/keys",
        listing="anthropic-pages", price_source="anthropic", label="Anthropic", about="Claude",
        adds_tools_on=_NEWER_CLAUDE,
    ),
    Provider(
        "openrouter", "openai-chat", "https://openrouter.ai/api/v1",
        needs_key=True, key_page="https://openrouter.ai/keys", key_check_path="/key",
        lists_tool_support=True, price_source="openrouter", states_cost=True,
        thread_field="session_id", cache_on_request="anthropic/", effort_format="nested",
        label="OpenRouter", about="hundreds of models, one key",
    ),
    Provider(
        "openai", "openai-responses", "https://api.openai.com/v1",
        needs_key=True, key_page="https://platform.openai.com/api-keys",
        listing="openai-ids", price_source="openai", label="OpenAI", about="GPT",
    ),
    Provider(
        "deepseek", "openai-chat", "https://api.deepseek.com", "deepseek-flash",
        needs_key=True, key_page="https://platform.deepseek.com/api_keys",
        listing="openai-ids", price_source="deepseek", label="DeepSeek",
        text_only="-pro", takes_reply_schema=False, needs_reasoning_field=True, max_output=384_000,
        efforts=("none", "low", "high", "max"), effort_format="switched",
    ),
    Provider(
        "gemini", "openai-chat", "https://generativelanguage.googleapis.com/v1beta/openai",
        needs_key=True, key_page="https://aistudio.google.com/apikey",
        listing="openai-ids", price_source="google", label="Gemini", about="Google",
        max_output=65_536, efforts=_UP_TO_HIGH, signed_calls="gemini",
        telemetry_name="gcp.gemini",
    ),
    Provider(
        "groq", "openai-chat", "https://api.groq.com/openai/v1",
        needs_key=True, key_page="https://console.groq.com/keys",
        listing="openai-ids", price_source="groq", label="Groq", about="open models",
        limit_field="max_completion_tokens", usual_output=8192, max_output=65_536, efforts=_UP_TO_HIGH,
    ),
    Provider(
        "mistral", "openai-chat", "https://api.mistral.ai/v1",
        needs_key=True, key_page="https://console.mistral.ai/api-keys",
        listing="openai-ids", price_source="mistral", label="Mistral",
        takes_stream_options=False, efforts=("none", "high"), short_call_ids=_ALL, alternating_roles=_ALL,
        telemetry_name="mistral_ai",
    ),
    Provider(
        "xai", "openai-chat", "https://api.x.ai/v1",
        needs_key=True, key_page="https://console.x.ai",
        listing="openai-ids", price_source="x-ai", label="xAI", about="Grok", efforts=EFFORTS[:5],
        telemetry_name="x_ai",
    ),
    Provider(
        "azure", "openai-responses", api_path="/openai/v1",
        needs_key=True, key_header="api-key", key_page="https://ai.azure.com",
        listing="openai-ids", price_source="azure", label="Azure OpenAI", about="your own resource",
        address_example="https://NAME.openai.azure.com",
        setup_note="On Azure, the model's name must be that of one of your deployments.",
        missing_model_remedy="Deploy a model under the name {model}, or pass a deployment's name to --model.",
        telemetry_name="azure.ai.openai",
    ),
    Provider(
        "local", "openai-chat", default_model="auto", managed=True,
        listing="ollama-show", lists_tool_support=True, free=True, self_hosted=True,
        label="This machine", about="no key; finds or downloads a model",
        unreachable_remedy="The local runtime has stopped. Send the message again, which starts it.",
    ),
    Provider(
        "ollama", "openai-chat", "http://localhost:11434/v1",
        listing="ollama-show", lists_tool_support=True, free=True, self_hosted=True, efforts=_UP_TO_HIGH,
        label="Ollama", about="local, no key",
        setup_note="Ollama's window is often only 4K tokens. Start it with OLLAMA_CONTEXT_LENGTH=32768 or more.",
        unreachable_remedy="Start it with `ollama serve`, or correct --base-url.",
        missing_model_remedy="Fetch the model with `ollama pull {model}`.",
    ),
    Provider(
        "openai-compatible", "openai-chat", self_hosted=True,
        short_call_ids=_MISTRAL, alternating_roles=f"{_MISTRAL}|gemma-?[23]", signed_calls="^(google/|models/)?gemini",
        label="Another server", about="llama.cpp, vLLM, LM Studio",
    ),
    Provider(
        "claude-code", "claude-cli", default_model="claude-opus-5-6", extra="claude_agent_sdk",
        needs_key=True, key_from="anthropic", listing=None, price_source="anthropic",
        telemetry_name="anthropic",
    ),
    Provider(
        "bedrock", "anthropic-messages", default_model="global.anthropic.claude-opus-5-6", extra="boto3", cloud="aws",
        credential_variables=(
            "AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN",
        ),
        saved_variables=(
            "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE",
            "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_EC2_METADATA_DISABLED",
        ),
        listing=None, price_source="aws", adds_tools_on=_NEWER_CLAUDE,
        telemetry_name="aws.bedrock",
    ),
    Provider(
        "vertex", "anthropic-messages", default_model="claude-opus-5-6", extra="google.auth", cloud="google",
        saved_variables=(
            "CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION", "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT",
            "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG",
        ),
        listing=None, price_source="google", adds_tools_on=_NEWER_CLAUDE,
        telemetry_name="gcp.vertex_ai",
    ),
    Provider("scripted", "script", listing=None, free=True),
)  # fmt: skip
PROVIDERS = {row.name: row for row in _BUILT_IN}


def register_provider(row: Provider) -> None:
    """Add a provider to this process. Flags, `provider:model` and `config.json` accept its name from then on."""
    if not re.fullmatch("[a-z][a-z0-9-]*", row.name):
        raise ValueError(f"{row.name!r} is not a valid provider name. Use lower-case letters, digits and dashes.")
    if PROVIDERS.setdefault(row.name, row) != row:
        raise ValueError(f"A different provider is already named {row.name}.")


def load_provider_plugins() -> tuple[str, ...]:
    """Add the providers of installed packages, and return a sentence for each that did not load."""
    return load_plugins("deep_worker.providers", register_provider)


def find_provider(name: str) -> Provider | None:
    """Plugins are looked for only when the name is not known, so that commands start fast."""
    if name not in PROVIDERS:
        load_provider_plugins()
    return PROVIDERS.get(name)


def provider_name(text: str) -> str:
    if not find_provider(name := text.strip().lower()):
        raise ValueError(". ".join([f"{text!r} is not one of {', '.join(PROVIDERS)}", *load_provider_plugins()]))
    return name
