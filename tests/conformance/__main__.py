"""Run the client scenarios of `@modelcontextprotocol/conformance`, or those named. See docs/mcp.md."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def main(names):
    if not shutil.which("conformance"):
        return "Put `conformance` and Node 22 on the PATH: npm install node@22 @modelcontextprotocol/conformance"
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "PATH": os.environ["PATH"], "PYTHONPATH": str(Path(__file__).parents[2])}

        def run(*words):
            return subprocess.run(["conformance", *words], env=env, cwd=home, capture_output=True, text=True)

        names = names or re.findall(r"^ +- (\S+)", run("list", "--client").stdout, re.MULTILINE)
        client, passed = f"{sys.executable} -m tests.conformance.client", 0
        for name in names:
            done = run("client", "--command", client, "--scenario", name, "--timeout", "120000")
            output = done.stdout + done.stderr
            print("FAIL" if done.returncode else "pass", name, *re.findall(r"Passed: .*", output), flush=True)
            if done.returncode:
                print(output, file=sys.stderr)
            passed += not done.returncode
    print(f"{passed} of {len(names)} scenarios pass.")
    return int(not names or passed < len(names))


sys.exit(main(sys.argv[1:]))
