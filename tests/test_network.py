"""A master and its workers over loopback TCP."""

import contextlib
import json
import select
import signal
import socket
import stat
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import zmq
from helpers import (
    admissions,
    advances,
    assert_sound,
    cli,
    ends,
    rows,
    small,
    start,
    until,
    write_config,
)

import dasgd
from dasgd.execution.joining import work
from dasgd.protocol import messages, sockets
from dasgd.protocol.join import Ticket
from dasgd.protocol.wire import Layout, worker_wire

JOIN = Path("out/join.json")
LAYOUT = Layout(10, np.dtype(float))
PACED = {"slowdown": {"seconds": 0.002}}
MODEL = """
class Model:
    dim = 2
    def gradient(self, x, rng):
        return x - 1 + rng.normal(size=2)
def build():
    return Model()
"""


def serve(*options, **keys):
    config = write_config(small(engine="cluster", **keys))
    master = start("master", config, "--bind", "127.0.0.1:0", "-o", "out", *options)
    until(lambda: JOIN.exists() or master.poll() is not None)
    return master


def test_workers_that_start_first_join_with_the_file_alone_and_no_secret_is_left():
    early = start("worker", JOIN, "--count", 2, "--group", "late")
    until(lambda: "waiting" in early.log.read_text())
    groups = [{"count": 1}, {"count": 2, "name": "late", "lag": {"scale": 30}}]
    master = serve(workers=groups)
    assert stat.S_IMODE(JOIN.stat().st_mode) == 0o600
    (private,) = Path("state/dasgd").iterdir()
    assert stat.S_IMODE(private.parent.stat().st_mode) == 0o700
    keys = json.loads(private.read_text())
    assert keys["server_secret"] not in JOIN.read_text()
    ends(start("worker", JOIN))
    ends(early)
    assert f"dasgd worker {JOIN}" in ends(master)

    run = assert_sound("out")
    assert run.summary["groups"][1]["delay_median"] >= 30
    assert {entry.host for entry in run.manifest.workers} == {socket.gethostname()}
    dasgd.export("out", "trace.csv")
    everything = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert not any(keys[name].encode() in everything for name in ("server_secret", "client_secret"))


def test_workers_come_and_go_and_one_brings_its_own_slowdown():
    master = serve(
        updates=10**9, workers={"count": 3, **PACED}, cluster={"min_workers": 1, "grace": 0}
    )
    first = start("worker", JOIN)
    advances("out")
    second = start("worker", JOIN, "--slowdown", "seconds=0.01")
    until(lambda: 3 in dasgd.load("out").trace["worker"])
    first.send_signal(signal.SIGINT)
    ends(first, 130)
    until(lambda: dasgd.load("out").summary["lost"] == 1)
    advances("out", 10)
    second.kill()
    second.wait()
    until(lambda: "no worker is left; waiting" in master.log.read_text())
    master.terminate()
    ends(master, 130)
    run = assert_sound("out")
    assert run.summary["lost"] == 2
    assert np.nanmin(run.trace["service"][run.trace["worker"] == 3]) >= 0.01


def test_a_run_outlasts_a_killed_and_an_interrupted_master_and_a_dead_worker():
    master = serve(updates=10**9, workers={"count": 3, **PACED}, cluster={"grace": 0.5})
    pair, single = start("worker", JOIN, "--count", 2), start("worker", JOIN)
    advances("out")
    master.kill()
    single.kill()
    master.wait()
    single.wait()
    master = start("resume", "out")
    advances("out")
    assert "going on with 2 of 3 workers" in master.log.read_text()
    master.send_signal(signal.SIGINT)
    ends(master, 130)
    assert not JOIN.exists()
    ends(start("resume", "out", "--set", f"updates={rows('out') + 200}"))
    ends(pair)
    assert len({entry.pid for entry in assert_sound("out").manifest.workers}) == 3
    assert not JOIN.exists()
    with pytest.raises(dasgd.RunError, match="no worker came back within cluster.patience"):
        dasgd.resume("out", changes={"updates": 10**9, "cluster.patience": 0.1}, bind="127.0.0.1")


@pytest.mark.long
@pytest.mark.parametrize(("dim", "pause", "lost"), [(10, 12, 0), (10**6, 45, 0), (10, 75, 3)])
def test_a_master_that_pauses_invents_no_worker(dim, pause, lost):
    """After half of their patience the workers dial again, which may cost each its request."""
    problem = {"name": "rosenbrock", "dim": dim}
    master = serve(updates=10**9, problem=problem, workers={"count": 3, **PACED})
    workers = start("worker", JOIN, "--count", 3)
    advances("out")
    master.send_signal(signal.SIGSTOP)
    time.sleep(pause)
    master.send_signal(signal.SIGCONT)
    advances("out", 200)
    time.sleep(3)
    master.terminate()
    ends(master, 130)
    workers.terminate()
    ends(workers, 130)
    run = dasgd.load("out")
    assert len(run.manifest.workers) == 3 and run.summary["lost"] <= lost


@contextlib.contextmanager
def relayed(address, seconds):
    """An address that leads to `address`, and holds back whatever passes in either direction."""
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    done, other = threading.Event(), {}

    def relay():
        while not done.is_set():
            for source in select.select([listener, *other], [], [], 0.05)[0]:
                if source is listener:
                    near, far = listener.accept()[0], socket.create_connection((host, port))
                    other.update({near: far, far: near})
                    continue
                time.sleep(seconds)
                with contextlib.suppress(OSError):  # that side has hung up
                    if data := source.recv(2**16):
                        other[source].sendall(data)
                        continue
                other.pop(source)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=relay)
        thread.start()
        try:
            yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            done.set()
            thread.join()
            for end in other:
                end.close()


def test_a_profile_keeps_the_time_that_a_real_network_took():
    master = serve(updates=100, workers={"count": 2, "slowdown": {"seconds": 0.01}})
    ticket = json.loads(JOIN.read_text())
    with relayed(ticket["address"], 0.05) as address:
        Path("far.json").write_text(json.dumps(ticket | {"address": address}))
        for process in start("worker", JOIN), start("worker", "far.json"), master:
            ends(process)
    again = dasgd.run(small(workers={"count": 2, "profile": "out"}, updates=100))
    real, profiled = (np.bincount(run.trace["worker"]).min() for run in (dasgd.load("out"), again))
    assert real < 25 and profiled == pytest.approx(real, abs=3)


def test_each_side_gives_up_in_words():
    master = serve(cluster={"join_timeout": 0.2})
    ticket = JOIN.read_text()
    assert "only 0 workers joined" in ends(master, 1)
    assert not Path("out").exists() and not list(Path("state/dasgd").iterdir())
    Path("old.json").write_text(ticket)
    assert (
        "no word from the master" in cli("worker", "old.json", "--patience", 0.3, status=1).stderr
    )


def test_a_worker_with_other_code_or_data_is_refused_and_the_file_is_named():
    model = """
import os, pathlib, numpy as np, helper
class Model:
    dim = 2
    def gradient(self, x, rng):
        return helper.SCALE * (x - self.target) + rng.normal(size=2)
def build():
    model = Model()
    model.target = np.loadtxt(pathlib.Path(__file__).with_name("target.txt"))
    model.target += float(os.environ.get("SHIFT", 0))
    return model
"""
    files = {"model.py": model, "helper.py": "SCALE = 1", "target.txt": "1 2"}
    config = small(problem={"file": "model.py:build"})
    for folder, changed in {".": None, "same": None, **{name[0]: name for name in files}}.items():
        Path(folder).mkdir(exist_ok=True)
        for name, text in files.items():
            Path(folder, name).write_text(
                text.replace("1", "3") + "\n" if name == changed else text
            )
        write_config(config, f"{folder}/own.toml")
    master = serve(problem=config["problem"], workers=1, updates=50)
    with pytest.raises(dasgd.InputError, match="never sends"):
        work(JOIN)
    for name in files:
        with pytest.raises(dasgd.InputError, match=f"{name} differs"):
            work(JOIN, f"{name[0]}/own.toml")
    with pytest.raises(dasgd.InputError, match="no group 'gpu'"):
        work(JOIN, "own.toml", group="gpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFT", "0.1")
        with pytest.raises(dasgd.InputError, match="compute other numbers"):
            work(JOIN, "own.toml")
    work(JOIN, "same/own.toml")
    ends(master)
    assert dasgd.replay("out", "config.toml").summary["verified"]


@contextlib.contextmanager
def dialled(ticket):
    wire = worker_wire(LAYOUT, LAYOUT)
    sockets.connect(wire, ticket, b"test").close()
    wire.socket.rcvtimeo = 60_000
    try:
        yield wire
    finally:
        sockets.close(wire.socket)


def expect(wire, kind):
    while type(message := wire.receive()[0]) is not kind:
        assert type(message) is messages.Beat
    return message


def test_a_client_without_the_runs_key_is_sent_nothing_and_changes_nothing():
    master = serve(workers=1)
    ticket = Ticket.read(JOIN)
    with zmq.Context() as context:
        strangers = [context.socket(zmq.DEALER) for _ in range(2)]
        strangers[1].curve_serverkey = ticket.server_public.encode()
        strangers[1].curve_publickey, strangers[1].curve_secretkey = zmq.curve_keypair()
        for stranger in strangers:
            stranger.linger = 0
            monitor = stranger.get_monitor_socket(zmq.EVENT_DISCONNECTED)
            stranger.connect(ticket.address)
            wire = worker_wire(LAYOUT, LAYOUT)
            wire.attach(stranger)
            wire.send(messages.Ask(messages.VERSION))
            assert monitor.poll(60_000)  # the master hung up
            stranger.disable_monitor()
            monitor.close(0)
        cli("worker", JOIN)
        ends(master)
        assert [stranger.poll(0) for stranger in strangers] == [0, 0]
        context.destroy(0)
    run = assert_sound("out")
    assert len(run.manifest.workers) == 1 and not run.summary["dropped"]


def test_bad_messages_from_an_admitted_worker_are_counted_and_never_applied():
    master = serve(
        workers=1, updates=2, constraint="none", step={"schedule": "constant", "scale": 1}
    )
    with dialled(Ticket.read(JOIN)) as wire:
        wire.send(messages.Ask(messages.VERSION + 1))
        assert "install the same dasgd" in expect(wire, messages.Refused).reason
        wire.send(messages.Ask(messages.VERSION))
        offer = expect(wire, messages.Offer)
        wire.send(messages.Join(b"test", "other", "host", 1))
        assert "another run" in expect(wire, messages.Refused).reason
        wire.send(messages.Join(b"test", offer.digest, "host", 1))
        token = expect(wire, messages.Welcome).token
        expect(wire, messages.Orders)

        def answer(request, gradient, token=token):
            wire.send(messages.Gradients(token, [messages.Answer(request, 0.0, 0.0)]), [gradient])

        huge = np.full(10, 1e6)
        wire.socket.send(b"\x80\x04not msgpack\x00\x00\x00\x00")
        wire.send(messages.Gradients(token, []), [huge])
        answer(0, huge[:9])
        answer(7, huge)
        answer(0, huge, token + 1)
        answer(0, np.ones(10))
        answer(0, huge)
        answer(1, np.ones(10))
        ends(master)
    run = dasgd.load("out")
    assert run.summary["dropped"] == {"malformed": 3, "unasked": 2, "duplicate or late": 1}
    np.testing.assert_allclose(run.x, run.start - 2)


@pytest.mark.parametrize(
    ("address", "bind", "key"),
    [("127.0.0.1", "localhost", 2**127), ("::1", "localhost", 1), ("::1", "[::1]", 1)],
)
def test_an_advertised_name_is_reached_by_its_one_address(address, bind, key, monkeypatch):
    """The first offer also carries an integer that is too large for msgpack."""
    lookup = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _, *rest, **more: lookup(address, *rest, **more)
    )
    problem = {"file": "model.py:build", "params": {"key": key}}
    Path("model.py").write_text(MODEL.replace("build()", "build(key)"))
    config = small(engine="cluster", problem=problem, workers=1, updates=5)
    worker = threading.Thread(target=work, args=[JOIN, config], kwargs={"patience": 60})
    worker.start()
    run = dasgd.run(config, "out", bind=f"{bind}:0", advertise="localhost")
    worker.join()
    assert run.summary["updates"] == 5


@pytest.mark.long
def test_256_worker_processes_join_at_once():
    master = serve(workers={"count": 256, **PACED}, updates=10**9)
    workers = start("worker", JOIN, "--count", 256)
    advances("out")
    until(lambda: len(set(dasgd.load("out").trace["worker"])) == 256)
    assert len(psutil.Process(workers.pid).children(recursive=True)) == 257
    master.terminate()
    ends(master, 130)
    workers.terminate()
    ends(workers, 130)
    assert len({entry["pid"] for entry in admissions("out")}) == 256
    assert assert_sound("out").summary["lost"] == 0
