"""The wire, and the contract with the parts of Flower that are not public."""

import numpy as np
import pytest
from flwr.app import Error, Message
from hypothesis import given, settings
from hypothesis import strategies as st

from fedskew_common.models.state import State
from fedskew_common.models.weights import Tensor, weights_sha256
from fedskew_common.queries.introduction import Identity
from fedskew_common.wire import frames
from fedskew_common.wire.flower_internals import allow_messages, assign_id, deserialise, serialise
from fedskew_common.wire.records import body_of, from_record, pack, to_record

WEIGHTS = {"z": np.arange(6, dtype=np.float32).reshape(2, 3).T, "a": np.array(7)}
LAYOUT = [
    Tensor(name="z", shape=(3, 2), dtype="float32"),
    Tensor(name="a", shape=(), dtype="int64"),
]


def test_messages_share_their_arrays_and_survive_flowers_decoder():
    allow_messages()
    record, shared = to_record(WEIGHTS), {}
    messages = [Message(pack(Identity(name=n), {"model": record}), 5, "train") for n in "ab"]
    ids = [assign_id(message) for message in messages]
    parts = [serialise(message, shared) for message in messages]
    assert parts[0][1] is parts[1][1]
    received = deserialise(b"".join(parts[1]))
    assert (received.metadata.message_id, received.metadata.dst_node_id) == (ids[1], 5)
    assert body_of(received, Identity).name == "b"
    np.testing.assert_equal(from_record(received.content["model"], LAYOUT), WEIGHTS)
    refusal = deserialise(b"".join(serialise(Message(Error(3, "no"), reply_to=received))))
    assert (refusal.error.reason, refusal.metadata.reply_to_message_id) == ("no", ids[1])


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.sampled_from([0, 1, 2**20 - 1, 2**20, 2**21 + 1]), max_size=4))
def test_chunks_join_to_the_message(sizes):
    parts = [np.random.default_rng(size).bytes(size) for size in sizes]
    sent = [frames.Frame.decode(data) for data in frames.chunks("ab" * 16, parts)]
    assert b"".join(frame.payload for frame in sent) == b"".join(parts)
    assert max(len(frame.payload) for frame in sent) <= frames.CHUNK_BYTES
    assert [frame.kind for frame in sent].index(frames.Kind.LAST_CHUNK) == len(sent) - 1


def test_state_keeps_order_shapes_and_strided_values(tmp_path):
    State({"a/b": WEIGHTS, "empty": {}}, {"round": 3}).save(tmp_path / "state")
    loaded = State.load(tmp_path / "state")
    assert (list(loaded.arrays["a/b"]), loaded.arrays["empty"]) == (["z", "a"], {})
    assert weights_sha256(loaded.arrays["a/b"]) == weights_sha256(WEIGHTS)
    assert loaded.data == {"round": 3}


@pytest.mark.parametrize("data", [b"", b"\x01\x03short", b"\x01\x63" + bytes(16)])
def test_broken_frames_are_refused(data):
    with pytest.raises(ValueError, match=r"cut short|not a valid"):
        frames.Frame.decode(data)
