"""The parts that entries are made of. Their field names are the stored format."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from deep_worker.log.effects import FileRead


@dataclass(slots=True)
class Text:
    text: str


@dataclass(slots=True)
class Thinking:
    """A model's reasoning. Only the provider that made it may get it back."""

    verbatim: ClassVar = ("replay",)
    text: str
    # What that provider needs for the replay, such as a signature.
    replay: dict[str, Any] = field(default_factory=dict)
    # Signed reasoning is bound to everything before it, so any change to that voids it.
    signed: bool = False


@dataclass(slots=True)
class Call:
    verbatim: ClassVar = ("id", "name")
    id: str
    name: str
    arguments: dict[str, Any]
    # The raw arguments when they were no JSON object; the model then gets an error result.
    malformed: str | None = None


Part = Text | Thinking | Call
PART_TYPES: dict[str, type[Part]] = {"text": Text, "thinking": Thinking, "call": Call}


@dataclass(slots=True)
class Image:
    verbatim: ClassVar = ("media_type", "base64")
    media_type: str
    base64: str
    source: str  # where it came from, quoted once the image leaves the context


@dataclass(slots=True)
class Attachment:
    """A file as it was when the user attached it: its text, or an image."""

    name: str
    text: str = ""
    image: Image | None = None
    read: FileRead | None = None  # for a text file, which then counts as read

    def data(self) -> dict[str, Any]:
        return as_dict(self) | {"image": self.image and as_dict(self.image)}

    @classmethod
    def parse(cls, data: dict[str, Any]) -> Self:
        data["image"] = data["image"] and Image(**data["image"])
        return cls(**data)


@dataclass(slots=True)
class Usage:
    """Token counts. `input_tokens` is the whole prompt, cached tokens included."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


@dataclass(slots=True)
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    schema: dict[str, Any]
    short_calls: bool = False  # its arguments are never long, so a provider need not stream them as they are written


def as_dict(value: Any) -> dict[str, Any]:
    """Return a slotted dataclass's fields, without the deep copy that `dataclasses.asdict` makes."""
    return {name: getattr(value, name) for name in value.__slots__}
