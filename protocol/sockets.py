"""The two sockets and their options. Whatever runs over TCP is encrypted and authenticated."""

import contextlib
import os
import resource
from collections.abc import Iterator
from typing import Any

import zmq

from ..errors import InputError
from .join import Keys, Ticket
from .messages import MAX_OFFER
from .wire import LARGE, largest_frame

_KERNEL_BUFFER = 2**22


def _open(kind: int, address: str, array_bytes: int) -> zmq.Socket:
    """A socket in a context of its own, whose I/O thread does not pre-empt the thread it serves.

    On a busy machine that saves a context switch for each message.
    """
    context = zmq.Context()
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(AttributeError, OSError):  # Linux only, and threads inherit it
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        socket = context.socket(kind)
    socket.linger = 0
    socket.ipv6 = "[" in address
    if address.startswith("ipc://"):  # TCP sizes its own buffers
        socket.sndbuf = socket.rcvbuf = _KERNEL_BUFFER if array_bytes >= LARGE else 2**20
    return socket


def close(socket: zmq.Socket, linger_ms: int = 0) -> None:
    socket.close(linger_ms)
    socket.context.term()


class _OneKey:
    def __init__(self, key: str) -> None:
        self.key = key.encode()

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self.key


@contextlib.contextmanager
def listening(
    address: str, keys: Keys | None, array_bytes: int, queued: int
) -> Iterator[zmq.Socket]:
    """The master's socket. It queues at most `queued` messages for any one peer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # each peer costs a descriptor
        wanted = 10240 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    socket = _open(zmq.ROUTER, address, array_bytes)
    with contextlib.ExitStack() as stack:
        stack.callback(close, socket, 500)
        socket.router_mandatory = socket.router_handover = 1
        socket.backlog = 4096
        socket.maxmsgsize = largest_frame(array_bytes)
        socket.sndhwm = min(queued, 2**31 - 1)
        socket.rcvhwm = max(4, 2**26 // largest_frame(array_bytes))
        if address.startswith("tcp://"):
            from zmq.auth.thread import ThreadAuthenticator

            assert keys is not None
            # Without an authenticator, a CURVE server lets in any key.
            guard = ThreadAuthenticator(socket.context)
            guard.start()
            stack.callback(guard.stop)
            stack.callback(socket.close, 500)
            guard.configure_curve_callback("*", _OneKey(keys.client_public))
            socket.curve_secretkey = keys.server_secret.encode()
            socket.curve_server = True
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            raise InputError(f"cannot listen on {address}: {os.strerror(error.errno)}") from None
        yield socket


def connect(ticket: Ticket, identity: bytes, array_bytes: int) -> zmq.Socket:
    socket: Any = _open(zmq.DEALER, ticket.address, array_bytes)
    socket.routing_id = identity
    socket.sndhwm = 0  # a worker sends no more than it was asked for
    socket.rcvhwm = 0
    socket.maxmsgsize = largest_frame(array_bytes, MAX_OFFER)
    if ticket.address.startswith("tcp://"):
        socket.curve_serverkey = ticket.server_public.encode()
        socket.curve_publickey = ticket.client_public.encode()
        socket.curve_secretkey = ticket.client_secret.encode()
    else:
        socket.reconnect_ivl = 10
    try:
        socket.connect(ticket.address)
    except zmq.ZMQError as error:
        close(socket)
        raise InputError(f"cannot connect to {ticket.address}: {error.strerror}") from None
    return socket
