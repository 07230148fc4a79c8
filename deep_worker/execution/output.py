"""Shorten long output for the model."""


def excerpt(head: str, tail: str, note: str, limit: int) -> str:
    """Join the start of `head`, a note and the end of `tail` in `limit` characters."""
    marker = f"\n[{note}]\n"
    space = limit - len(marker)
    if space < 2:
        return marker.strip()[-limit:]
    return head[: space - space // 2] + marker + tail[-(space // 2) :]
