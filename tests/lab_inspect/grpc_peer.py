"""A gRPC server that answers each message of a stream with gzip, or a client that waits for each answer."""

import os
import queue
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

HOST = "grpc.example.test"


def chat(messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
    key = str(dict(context.invocation_metadata()).get("authorization"))
    if "ssl" in str(context.auth_context()) and key != f"Bearer {os.environ['REAL_KEY']}":
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "no key")
    context.set_trailing_metadata((("x-got", key),))
    for message in messages:
        yield key.encode() + b" " * 1000 if message == b"key" else message


def serve(address: str) -> None:
    server = grpc.server(ThreadPoolExecutor(), compression=grpc.Compression.Gzip)
    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        name: grpc.stream_stream_rpc_method_handler(chat) for name in ("Chat", "Admin")
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("lab.Echo", methods)])
    pair = (Path("grpc.key").read_bytes(), Path("grpc.pem").read_bytes())
    server.add_insecure_port(f"{address}:4317")
    server.add_secure_port(f"{address}:443", grpc.ssl_server_credentials([pair]))
    server.start()
    Path("serving").touch()
    server.wait_for_termination()


def call(method: str) -> None:
    outbox: queue.Queue[bytes] = queue.Queue()
    if os.environ.get("INSECURE"):
        channel = grpc.insecure_channel(f"{HOST}:4317")
    else:
        channel = grpc.secure_channel(HOST, grpc.ssl_channel_credentials())
    stub: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(method)
    answers = stub(iter(outbox.get, b""))
    # The second ends as the secret begins, and must not be held back.
    for message in (b"one", b"two can", b"x" * 3_000_000, b"key"):
        outbox.put(message)
        print(next(answers)[:30].decode().strip())
    outbox.put(b"")
    print(list(answers), answers.code(), answers.trailing_metadata())


{"serve": serve, "call": call}[sys.argv[1]](sys.argv[2])
