"""A program that prints a cloud's credentials as JSON. Its argument is `aws` or `google`.

Both clouds' libraries read the environment of their process, so this one runs with the agent's.
"""

from __future__ import annotations

import json
import sys
from importlib import import_module
from typing import Any


def aws(region_only: bool) -> dict[str, Any]:
    session = import_module("boto3").Session()
    found = {"region": session.region_name or ""}
    if region_only:
        return found
    if not (credentials := session.get_credentials()):
        raise LookupError("none were found")
    keys = credentials.get_frozen_credentials()
    return found | {"key_id": keys.access_key, "secret": keys.secret_key, "token": keys.token or ""}


def google() -> dict[str, Any]:
    credentials, project = import_module("google.auth").default(["https://www.googleapis.com/auth/cloud-platform"])
    credentials.refresh(import_module("google.auth.transport.requests").Request())
    return {"token": credentials.token, "project": project or credentials.quota_project_id or ""}


if __name__ == "__main__":
    try:
        print(json.dumps(google() if sys.argv[1] == "google" else aws(region_only="--region" in sys.argv)))
    except Exception as error:  # each source of credentials has errors of its own
        print(json.dumps({"error": str(error) or type(error).__name__}))
