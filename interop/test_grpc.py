"""What gRPC's own Python client can switch on."""

import os

import grpc
import pytest
from macp.v1 import core_pb2, core_pb2_grpc
from macp.v1.envelope_pb2 import Envelope

CALL = {"metadata": [("authorization", "bearer alice")], "timeout": 30}
GZIP, NONE = grpc.Compression.Gzip, grpc.Compression.NoCompression


def signal(data):
    payload = core_pb2.SignalPayload(signal_type="note", data=data).SerializeToString()
    return Envelope(macp_version="1.0", message_type="Signal", message_id="m", payload=payload)


def by_send(stub, envelope):
    return stub.Send(core_pb2.SendRequest(envelope=envelope), **CALL)


def by_stream(stub, envelope):
    return list(
        stub.StreamSession(iter([core_pb2.StreamSessionRequest(envelope=envelope)]), **CALL)
    )


def connect(server, compression):
    return grpc.insecure_channel(server.grpc_target, [("grpc.enable_http_proxy", 0)], compression)


def test_gzip_is_read_in_calls_and_streams(server):
    with connect(server, GZIP) as channel:
        stub = core_pb2_grpc.MACPRuntimeServiceStub(channel)
        # The client sends as it is what would not get smaller.
        for data in [b"a" * 500, b"a" * 900_000, os.urandom(500)]:
            assert by_send(stub, signal(data)).ack.ok
            [answer] = by_stream(stub, signal(data))
            assert "goes by Send" in answer.error.message


@pytest.mark.parametrize("compression", [GZIP, NONE])
@pytest.mark.parametrize("way", [by_send, by_stream])
def test_a_message_past_the_limit_is_too_large_however_it_comes(server, compression, way):
    with connect(server, compression) as channel, pytest.raises(grpc.RpcError) as refused:
        way(core_pb2_grpc.MACPRuntimeServiceStub(channel), signal(b"a" * 30_000_000))
    assert refused.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert dict(refused.value.trailing_metadata())["macp-error-code"] == "PAYLOAD_TOO_LARGE"


def test_another_compression_is_refused_by_name(server):
    with (
        connect(server, grpc.Compression.Deflate) as channel,
        pytest.raises(grpc.RpcError) as refused,
    ):
        by_send(core_pb2_grpc.MACPRuntimeServiceStub(channel), signal(b"a" * 500))
    assert (
        refused.value.code() == grpc.StatusCode.UNIMPLEMENTED and "gzip" in refused.value.details()
    )
