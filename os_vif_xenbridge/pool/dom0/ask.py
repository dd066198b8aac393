# SPDX-License-Identifier: Apache-2.0
"""Ask the daemon whether a VM may leave this member. For Python 3.6."""

import socket
import sys

SECONDS_FOR_A_SIGN_OF_LIFE = 3
SECONDS_FOR_THE_ANSWER = 130
OVERRIDE = (
    "To move it without its network, run "
    "'touch /run/xenbridge-allow-moves' in this dom0."
)


def ask(vm: str) -> str:
    """Return a status digit, and then the cause of a refusal."""
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.settimeout(SECONDS_FOR_A_SIGN_OF_LIFE)
        daemon.connect("/run/xenbridge-daemon.sock")
        daemon.recv(1)
        daemon.settimeout(SECONDS_FOR_THE_ANSWER)
        daemon.sendall(f"move {vm}\n".encode())
        return daemon.makefile(encoding="ascii", errors="ignore").readline()


def main() -> None:
    try:
        answer = ask(sys.argv[1])
    except OSError:
        answer = ""
    if not answer.startswith("0"):
        cause = answer[1:].strip() or "the control machine does not answer"
        sys.exit(f"xenbridge: {cause}. {OVERRIDE}")


if __name__ == "__main__":
    main()
