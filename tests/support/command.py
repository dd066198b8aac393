# SPDX-License-Identifier: Apache-2.0
"""The ``xenbridge`` command, as an operator runs it."""

import json
import subprocess
import sys

from os_vif_xenbridge.testing import loading


class Command:
    """Runs the real command, in a process of its own."""

    def __init__(self, config_file, python=(sys.executable,)):
        self.config_file = config_file
        self.argv = [*python, "-m", "os_vif_xenbridge.cli"]
        if config_file:
            self.argv += ["--config-file", str(config_file)]

    def configure(self, more="", **options):
        loading.write_config(self.config_file, **options)
        with self.config_file.open("a") as file:
            file.write(more)

    def attempt(self, *arguments, stdin=""):
        return subprocess.run(
            [*self.argv, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
        )

    def __call__(self, *arguments, status=0, stdin=""):
        done = self.attempt(*arguments, stdin=stdin)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, **expectations):
        return json.loads(
            self(*arguments, "-f", "json", **expectations).stdout
        )

    def by_port(self, *arguments, **expectations):
        rows = self.json(*arguments, **expectations)
        return {row["port"]: row for row in rows}

    def results(self, *arguments, **expectations):
        rows = self.json(*arguments, **expectations)
        return {row["port"]: row["result"] for row in rows}

    def why(self, *arguments, status):
        """Return the steps of one NIC, by their names."""
        rows = self.json("why", *arguments, status=status)
        assert len({row["port"] for row in rows}) == 1
        return {row["step"]: (row["state"], row["detail"]) for row in rows}

    def cause(self, *arguments):
        """Return the one broken step, as "step: detail"."""
        steps = self.why(*arguments, status=1).items()
        (broken,) = (f"{k}: {v[1]}" for k, v in steps if v[0] == "broken")
        return broken

    def codes(self, *arguments):
        """Return each finding's code, with its severity."""
        done = self.attempt("check", "-f", "json", *arguments)
        rows = json.loads(done.stdout)
        assert done.returncode == bool(rows)
        return {row["code"]: row["severity"] for row in rows}

    def error(self, *arguments, status, **expectations):
        """Return the one line that is all of the command's output."""
        done = self(*arguments, status=status, **expectations)
        assert done.stdout == ""
        (line,) = done.stderr.splitlines()
        return line
