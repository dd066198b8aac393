# SPDX-License-Identifier: Apache-2.0
"""Usage: toolstack.py xl|virsh ARGUMENT...

A stand-in for the toolstack, in the order in which xl and libvirt's Xen driver
migrate a PV guest. It uses real ssh, and runs the real hotplug script.

A guest is a network namespace. Its NICs are veths, whose outer ends move from
host to host. It is paused while the inner ends are down. A second copy gets
veths of its own. A guest's file has its JSON in the last line, as a comment.

A test steers it with files in STATE. At each stage it makes STAGE.reached,
waits for STAGE.seconds and while STAGE.hold exists, and fails if STAGE.fail
does.
"""

import contextlib
import json
import os
import pathlib
import subprocess
import sys
import time

STATE = pathlib.Path("/run/toolstack")
LIBVIRT = pathlib.Path("/run/libvirt/libxl")
AUTOSTART = pathlib.Path("/etc/libvirt/libxl/autostart")
LOCAL = "xen:///system"
RUNNING, PAUSED, SUSPENDED = "-b----", "--p---", "---ss-"


class Failure(Exception):
    pass


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, stdout=2, **options)


def stage(name):
    (STATE / f"{name}.reached").write_text(str(time.time()))
    if (STATE / f"{name}.seconds").exists():
        time.sleep(float((STATE / f"{name}.seconds").read_text()))
    while (STATE / f"{name}.hold").exists():
        time.sleep(0.02)
    if (STATE / f"{name}.fail").exists():
        raise Failure(f"a failure at {name}")


def replace(path, text):
    draft = STATE / f"draft{os.getpid()}"
    draft.write_text(text)
    draft.replace(path)


class Domain:
    def __init__(self, domid, guest):
        self.domid, self.guest = domid, guest
        self.attached = []
        self._name = None

    @classmethod
    def find(cls, word):
        for file in STATE.glob("*.json"):
            guest = json.loads(file.read_text())
            if word in (file.stem, guest["uuid"], guest["name"]):
                domain = cls(int(file.stem), guest)
                domain.attached = list(range(len(guest["nics"])))
                return domain
        raise Failure(f"{word} is an invalid domain identifier")

    @classmethod
    def create(cls, guest, name):
        domid = 1
        while True:
            try:
                (STATE / f"{domid}.used").touch(exist_ok=False)
                break
            except FileExistsError:
                domid += 1
        domain = cls(domid, guest)
        domain.call_libvirts_hooks("prepare")
        domain.show(PAUSED, name)
        return domain

    def call_libvirts_hooks(self, operation):
        if self.guest["toolstack"] == "virsh":
            for hook in pathlib.Path("/etc/libvirt/hooks/libxl.d").glob("*"):
                run(hook, self.guest["name"], operation, "begin", "-")

    def show(self, state, name=None):
        uuid, name = self.guest["uuid"], name or self.guest["name"]
        home = f"/local/domain/{self.domid}"
        run(
            *("xenstore-write", "--", f"{home}/vm", f"/vm/{uuid}"),
            *(f"{home}/name", name.replace("\\", "\\\\")),
        )
        if self.guest["toolstack"] == "virsh":
            LIBVIRT.mkdir(parents=True, exist_ok=True)
            (LIBVIRT / f"{name}.xml").write_text(f"<uuid>{uuid}</uuid>")
        replace(STATE / f"{self.domid}.json", json.dumps(self.guest))
        replace(
            STATE / f"{self.domid}.row",
            f"{name:40} {self.domid:5} {256:5} {1:5}     {state}  {1.5:8.1f} "
            f"{uuid}        -                -\n",
        )
        if name != self._name:
            # Only a new name causes an event. A pause does not.
            run("xenstore-write", "--", f"/vm/{uuid}/name", "renamed")
        self._name = name

    def ip(self, *words):
        run("nsenter", f"--net={self.guest['namespace']}", "ip", *words)

    def script(self, number, command):
        backend = f"backend/vif/{self.domid}/{number}"
        script = f"/etc/xen/scripts/{self.guest['nics'][number]['script']}"
        names = {"XENBUS_PATH": backend, "vif": f"vif{self.domid}.{number}"}
        try:
            run(script, command, "type_if=vif", env=names, timeout=40)
        except subprocess.CalledProcessError:
            cause = ["xenstore-read", f"{backend}/hotplug-error"]
            raise Failure(subprocess.check_output(cause, text=True)) from None

    def attach(self):
        numbers = range(len(self.attached), len(self.guest["nics"]))
        for number in numbers:
            backend = f"backend/vif/{self.domid}/{number}"
            keys = {
                "frontend": f"/local/domain/{self.domid}/device/vif/{number}",
                "frontend-id": self.domid,
                **self.guest["nics"][number],
            }
            pairs = [(f"{backend}/{k}", value) for k, value in keys.items()]
            run(
                "xenstore-write",
                "--",
                *(word for pair in pairs for word in pair),
            )
        for number in numbers:
            self.take_device(number)
            self.attached.append(number)
            self.script(number, "online")

    def take_device(self, number):
        name = f"vif{self.domid}.{number}"
        try:
            self.ip(
                *("link", "set", f"back{number}"),
                *("netns", os.getpid(), "name", name),
            )
        except subprocess.CalledProcessError:
            self.guest["is_copy"] = True
            run("ip", "link", "add", name, "type", "veth")

    def lend_device(self, number):
        name = f"vif{self.domid}.{number}"
        if self.guest.get("is_copy"):
            run("ip", "link", "delete", name)
        else:
            run(
                *("ip", "link", "set", name),
                *("netns", self.guest["namespace"], "name", f"back{number}"),
            )

    def set_links(self, state):
        for number in range(len(self.guest["nics"])):
            self.ip("link", "set", f"eth{number}", state)

    def unpause(self):
        stage("running")
        self.set_links("up")
        self.show(RUNNING)

    def suspend(self):
        """Stop the guest, and let the target have its devices."""
        stage("suspending")
        self.set_links("down")
        self.show(SUSPENDED)
        for number in self.attached:
            self.lend_device(number)

    def resume(self):
        for number in self.attached:
            device = f"vif{self.domid}.{number}"
            self.take_device(number)
            # Xen would have kept the device, and so its place on the bridge.
            run("ovs-vsctl", "--if-exists", "del-port", device)
            self.script(number, "online")
        self.unpause()

    def destroy(self, has_devices=True, runs_scripts=True):
        for number in self.attached:
            if runs_scripts:
                self.script(number, "offline")
            if has_devices:
                self.lend_device(number)
        (LIBVIRT / f"{self.guest['name']}.xml").unlink(missing_ok=True)
        for kind in ("row", "json"):
            (STATE / f"{self.domid}.{kind}").unlink()
        self.call_libvirts_hooks("release")


def send(domain, rune, guest):
    receiver = subprocess.Popen(
        ["sh", "-c", rune],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    )

    def ask(message):
        try:
            receiver.stdin.write(json.dumps(message).encode() + b"\n")
            is_ok = receiver.stdout.readline() == b"ok\n"
        except BrokenPipeError:
            is_ok = False
        if not is_ok:
            raise Failure("migration sender: the target has failed")

    ask(guest)
    stage("copying")
    ask("more memory")
    domain.suspend()
    try:
        ask("restore")
    except Failure:
        domain.resume()
        raise
    if guest["toolstack"] == "xl":
        domain.show(SUSPENDED, f"{guest['name']}--migratedaway")
    stage("committing")
    ask("go")
    stage("committed")
    domain.destroy(has_devices=False)


def receive():
    def await_message():
        print("ok", flush=True)
        if not sys.stdin.readline():
            raise Failure("migration target: the stream has ended")

    guest = json.loads(sys.stdin.readline())
    name = guest["name"] + "--incoming" * (guest["toolstack"] == "xl")
    is_paused = guest.pop("stays_paused", False)
    Domain(0, guest).call_libvirts_hooks("migrate")
    domain = Domain.create(guest, name)
    try:
        await_message()
        await_message()
        domain.attach()
        domain.call_libvirts_hooks("started")
        stage("restored")
        await_message()
    except (Failure, BrokenPipeError):
        domain.destroy()
        raise
    if is_paused:
        domain.show(PAUSED)
    else:
        domain.unpause()
    print("ok", flush=True)


def create(word):
    if os.path.isfile(word):
        word = pathlib.Path(word).read_text().rpartition("# ")[2]
    guest = json.loads(word)
    domain = Domain.create(guest, guest["name"])
    try:
        domain.attach()
    except Failure:
        domain.destroy()
        raise
    domain.call_libvirts_hooks("started")
    domain.unpause()


def destroy(word, runs_scripts=True):
    domain = Domain.find(word)
    if not domain.guest.get("is_copy"):
        domain.set_links("down")
    domain.destroy(runs_scripts=runs_scripts)


def attach_nic(word, *settings):
    stage("plugging")
    domain, nic = Domain.find(word), dict(s.split("=") for s in settings)
    number = len(domain.guest["nics"])
    with contextlib.suppress(subprocess.CalledProcessError):
        # The guest may have this veth already.
        domain.ip(
            *("link", "add", f"back{number}", "type", "veth"),
            *("peer", "name", f"eth{number}", "address", nic["mac"]),
        )
    domain.guest["nics"].append(nic)
    domain.attach()
    domain.show(RUNNING)


def detach_last_nic(word, mac):
    domain = Domain.find(word)
    number = len(domain.guest["nics"]) - 1
    if domain.guest["nics"][number]["mac"] != mac:
        raise Failure(f"Unknown device {mac}")
    domain.script(number, "offline")
    run("ip", "link", "delete", f"vif{domain.domid}.{number}")
    run("xenstore-write", f"backend/vif/{domain.domid}/{number}/online", 0)
    domain.guest["nics"].pop()
    domain.show(RUNNING)


def migrate(*words):
    ssh = words[1] if words[0] == "-s" else "ssh"
    domain = Domain.find(words[-2])
    if domain.guest["toolstack"] != "xl":
        raise Failure("No config file stored for running domain")
    guest = {**domain.guest, "stays_paused": "-p" in words}
    send(domain, f"exec {ssh} {words[-1]} xl migrate-receive", guest)


def xl(verb, *words):
    {
        "create": create,
        "destroy": destroy,
        "crash": lambda word: destroy(word, runs_scripts=False),
        "pause": lambda word: Domain.find(word).show(PAUSED),
        "unpause": lambda word: Domain.find(word).unpause(),
        "network-attach": attach_nic,
        "network-detach": detach_last_nic,
        "migrate": migrate,
        "migrate-receive": receive,
    }[verb](*words)


def virsh(flag, uri, verb, *words):
    if uri.startswith("xen+ssh://"):
        run("ssh", uri.split("/")[2], "virsh", flag, LOCAL, verb, *words)
    elif (flag, uri) != ("--connect", LOCAL):
        raise Failure("failed to connect to the hypervisor")
    elif verb == "uri":
        print(uri)
    elif verb == "list":
        for file in STATE.glob("*.json"):
            print(json.loads(file.read_text())["uuid"])
    elif verb == "autostart":
        autostart(Domain.find(words[0]))
    elif verb == "resume":
        Domain.find(words[0]).unpause()
    elif verb == "migrate":
        domain, host = Domain.find(words[-2]), words[-1].split("/")[2]
        guest = {**domain.guest, "stays_paused": "--suspend" in words}
        send(domain, f"exec ssh {host} xl migrate-receive", guest)
        if "--undefinesource" in words:
            (AUTOSTART / f"{guest['name']}.xml").unlink(missing_ok=True)
    else:
        raise Failure("unknown command")


def autostart(domain):
    file = AUTOSTART.with_name(f"{domain.guest['name']}.xml")
    AUTOSTART.mkdir(parents=True, exist_ok=True)
    file.write_text(f"# {json.dumps(domain.guest)}")
    (AUTOSTART / file.name).unlink(missing_ok=True)
    (AUTOSTART / file.name).symlink_to(file)


if __name__ == "__main__":
    try:
        {"xl": xl, "virsh": virsh}[sys.argv[1]](*sys.argv[2:])
    except Failure as failure:
        sys.exit(str(failure))
