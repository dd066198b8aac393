# SPDX-License-Identifier: Apache-2.0
"""The real privsep helper: started late, killed, frozen and raced."""

from concurrent import futures
import contextlib
import os
import pathlib
import signal
import threading
import time

from os_vif import exception
from oslo_config import cfg
import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.conf import opts
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux.privsep import privileged
from os_vif_xenbridge.testing import commands, ports, privsep
from tests.functional.linux import rig

pytestmark = pytest.mark.usefixtures("network")

CAP_NET_ADMIN = 12


def status(pid, field):
    lines = pathlib.Path(f"/proc/{pid}/status").read_text().splitlines()
    return dict(line.split(":", 1) for line in lines)[field].split()[0]


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def taps():
    return [n for n in os.listdir("/sys/class/net") if n.startswith("tap")]


def wait_for_helpers(count):
    commands.wait_until(
        lambda: len(privsep.helpers()) == count, f"{count} helpers"
    )


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def helper_option(name, value):
    assert privileged.CONTEXT.cfg_section == opts.PRIVSEP_GROUP
    cfg.CONF.set_override(name, value, opts.PRIVSEP_GROUP)
    try:
        yield
    finally:
        cfg.CONF.clear_override(name, opts.PRIVSEP_GROUP)


def test_only_a_change_starts_the_helper(plugin, quiet):
    plugin(link_type="veth")
    plugged = [ports.port(n, kind) for n, kind in enumerate(rig.KINDS)]
    for port in plugged:
        port.plug()
    plugin(link_type="veth")
    wait_for_helpers(0)

    kernel = rig.loaded_backend()
    for port in plugged:
        port.plug()
        assert kernel.recorded(port.id, Deadline.after(30)) == rig.wiring_of(
            port
        )
        assert rig.differences(port) == []
        kernel.lower_local_port(ports.port(2).id, rig.call())
    assert len(rig.marks()) == 3 + 6 + 2
    for kind in rig.KINDS:
        ports.port(9, kind).unplug()
    kernel.remove_local_port(ports.port(9).id, rig.call())
    assert privsep.helpers() == []


@pytest.mark.parametrize("threads", ["native", "eventlet"])
def test_fifty_plugs_by_an_unprivileged_user_outlive_the_helper(
    sudo_for_nobody, start_worker, threads
):
    nova = start_worker(threads, "nobody", timeout=120)
    assert int(status(nova.process.pid, "CapEff"), 16) == 0

    nova.start("plug", range(50), kind="linuxbridge")
    commands.wait_until(taps, "the first device", 60)
    (first,) = privsep.helpers()
    with frozen(first):
        assert len(taps()) < 50
        assert int(status(first, "CapEff"), 16) == 1 << CAP_NET_ADMIN
        os.kill(first, signal.SIGKILL)
    assert nova.errors() == []

    (second,) = privsep.helpers()
    assert second != first
    for number in range(50):
        assert rig.differences(ports.port(number, "linuxbridge")) == []
    nova.call("unplug", range(50), kind="linuxbridge")
    assert set(rig.links()) == {"lo", "brq-test"}

    nova.process.kill()
    wait_for_helpers(0)


def test_two_processes_race_on_the_same_ports(start_worker):
    both = [start_worker(timeout=120), start_worker(timeout=120)]

    def race(*actions):
        for worker, action in zip(both, actions, strict=True):
            worker.start(action, range(4), kind="linuxbridge")
        assert [worker.errors() for worker in both] == [[], []]

    for _ in range(2):
        race("plug", "plug")
        for number in range(4):
            assert rig.differences(ports.port(number, "linuxbridge")) == []
        race("plug", "unplug")
        race("unplug", "unplug")
        assert set(rig.links()) == {"lo", "brq-test"}


def test_a_frozen_helper_is_replaced_and_does_nothing_on_thawing(hurried):
    late, other = ports.port(1, "linuxbridge"), ports.port(2, "linuxbridge")
    (stuck,) = privsep.helpers()
    with frozen(stuck):
        began = time.monotonic()
        with pytest.raises(exception.PlugException, match="did not answer"):
            late.plug()
        assert time.monotonic() - began < rig.SHORT_TIMEOUT + 1

        rig.loaded_backend().plug(rig.wiring_of(other), rig.call(60))
    wait_for_helpers(1)
    assert privsep.helpers() != [stuck]
    assert rig.own_links(late) == {}


def test_more_calls_than_a_frozen_helpers_socket_holds_all_end(hurried):
    kernel = rig.loaded_backend()
    deadline = Deadline.after(2)
    with (
        frozen(*privsep.helpers()),
        futures.ThreadPoolExecutor(400) as pool,
    ):
        calls = [pool.submit(kernel.probe, deadline) for _ in range(400)]
        errors = {type(call.exception(30)) for call in calls}
    assert errors == {exceptions.TimedOutError}


@pytest.mark.parametrize(
    ("command", "timeout", "cause"),
    [
        ("false", 60, r"cannot start the privsep helper .*non-zero"),
        ("/no/such/helper", 60, "/no/such/helper"),
        ("sh -c 'sleep 3; false'", 1, "did not start in time"),
    ],
)
def test_a_helper_that_does_not_start(load_plugin, command, timeout, cause):
    load_plugin(timeout=timeout)
    with (
        helper_option("helper_command", command),
        pytest.raises(exception.PlugException, match=cause),
    ):
        ports.port(1, "linuxbridge").plug()
    assert list(rig.links()) == ["lo"]


def test_probe_finds_a_helper_without_its_capability(load_plugin, tmp_path):
    load_plugin()
    path = tmp_path / "helper.conf"
    path.write_text(f"[{opts.PRIVSEP_GROUP}]\ncapabilities = CAP_CHOWN\n")
    with (
        helper_option(
            "helper_command", f"privsep-helper --config-file {path}"
        ),
        pytest.raises(exceptions.UnavailableError, match="CAP_NET_ADMIN"),
    ):
        rig.loaded_backend().probe(Deadline.after(60))


def test_cycles_and_restarts_leak_nothing(load_plugin):
    load_plugin()
    port = ports.port(1, "linuxbridge")
    port.unplug()  # This starts the plugin's one thread.
    before = descriptors(os.getpid()), threading.active_count()
    for _ in range(2):
        port.plug()
        (helper,) = privsep.helpers()
        held = descriptors(helper)
        for _ in range(10):
            port.unplug()
            port.plug()
        assert descriptors(helper) == held
        port.unplug()
        os.kill(helper, signal.SIGKILL)
    commands.wait_until(
        lambda: (
            descriptors(os.getpid()) <= before[0]
            and threading.active_count() <= before[1]
        ),
        "descriptors and threads to be released",
    )


def test_a_helper_with_debug_on_ends_quietly(plugin, tmp_path, quiet):
    config = tmp_path / "debug.conf"
    config.write_text("[DEFAULT]\ndebug = true\n")
    # An old oslo.privsep imports eventlet, which warns that it is deprecated.
    helper = "env PYTHONWARNINGS=ignore privsep-helper"
    command = f"{helper} --config-file {config}"
    plugin(link_type="veth")
    with helper_option("helper_command", command):
        ports.port().plug()
    plugin()
    wait_for_helpers(0)
    # A thread of oslo.privsep logs what the helper has left on its stderr.
    time.sleep(0.5)
