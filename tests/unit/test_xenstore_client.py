# SPDX-License-Identifier: Apache-2.0
"""A host without Xen has no xenstore-read, and that is no fault."""

import pytest

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xen import xenstore


@pytest.mark.parametrize("is_denied", [False, True])
def test_no_device_has_a_backend(tmp_path, monkeypatch, is_denied):
    if is_denied:
        # The same error as from a closed directory, which root would not get.
        (tmp_path / "xenstore-read").touch(mode=0o644)
    monkeypatch.setenv("PATH", str(tmp_path))

    assert xenstore.backends(["vif1.0"], Deadline.after(30)) == {}
