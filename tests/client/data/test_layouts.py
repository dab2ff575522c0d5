"""Image folders as people lay them out, and as their machines leave them."""

import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from fedskew_client.data import draft_task, read_inputs, read_shard
from fedskew_common.base.errors import ShardError


def fill(root, *folders, images=4):
    rng = np.random.default_rng(len(folders))
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for number in range(images):
            pixels = rng.integers(256, size=(8, 8), dtype=np.uint8)
            Image.fromarray(pixels).save(root / folder / f"{number}.png")
    return root


def seen(root):
    shard = read_shard(root, draft_task([root])[0])
    return shard.task.classes, len(shard.train), len(shard.test)


@pytest.mark.parametrize(
    "parts",
    [
        ("Training set", "Test set"),
        ("seg_train", "seg_test"),
        ("TrainData", "ValData"),
        ("export/v2/train", "export/v2/test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
    ],
)
def test_split_folders_under_other_names_are_no_classes(tmp_path, parts):
    fill(tmp_path, f"{parts[0]}/cat", f"{parts[0]}/dog", images=3)
    fill(tmp_path, f"{parts[1]}/cat", f"{parts[1]}/dog", images=5)
    assert seen(tmp_path) == (["cat", "dog"], 6, 10)


def test_a_wrapping_folder_is_no_class(tmp_path):
    assert seen(fill(tmp_path, "export/cat", "export/dog")) == (["cat", "dog"], 6, 2)


def test_a_site_of_one_class_keeps_it_though_it_has_a_folder_a_patient(tmp_path):
    sites = [fill(tmp_path / "a", "cat/p1", "cat/p2"), fill(tmp_path / "b", "cat/p3", "dog/p4")]
    task, warnings = draft_task(sites)
    assert (task.classes, warnings) == (["cat", "dog"], [])
    assert set(read_shard(sites[0], task).train.y) == {0}


def test_classes_that_only_sound_like_a_split_stay_classes(tmp_path):
    assert seen(fill(tmp_path, "steam train", "test card"))[0] == ["steam train", "test card"]


def test_outer_folders_that_all_hold_the_same_ones_are_warned_of(tmp_path):
    fill(tmp_path, "Lernen/cat", "Lernen/dog", "Probe/cat", "Probe/dog")
    assert "holds the same subfolders ('cat', 'dog')" in draft_task([tmp_path])[1][0]


def test_a_storage_servers_thumbnails_are_no_images(tmp_path):
    fill(tmp_path, "cat", "dog", "cat/@eaDir/0.png", "dog/@__thumb", "#recycle")
    assert seen(tmp_path) == (["cat", "dog"], 6, 2)


def test_a_few_images_under_two_classes_are_left_out_and_many_are_refused(tmp_path):
    fill(tmp_path, "ant", "cat", "dog")
    shutil.copy(tmp_path / "cat/0.png", tmp_path / "dog/0.png")
    shard = read_shard(tmp_path)
    assert len(shard.train) + len(shard.test) == 10
    assert "under two classes are left out: 1, as" in shard.warnings[0]
    shutil.copytree(tmp_path / "cat", tmp_path / "dog", dirs_exist_ok=True)
    with pytest.raises(ShardError, match="Multi-label"):
        read_shard(tmp_path)


def deep_png(path, pixels):
    """Pillow writes no colour of 16 bits."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, bands = pixels.shape
    head = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[bands], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    path.parent.mkdir(exist_ok=True)
    chunks = chunk(b"IHDR", head) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


@pytest.mark.parametrize("bands", [2, 3, 4])
def test_colour_of_sixteen_bits_is_scaled_by_the_range(tmp_path, bands):
    pixels = np.random.default_rng(0).integers(4096, size=(8, 8, bands))
    deep_png(tmp_path / "cat/0.png", pixels)
    task, _ = draft_task([tmp_path])
    assert task.pixel_range == (0, 4095)
    meant = (pixels[..., : 1 if bands == 2 else 3] * 255 / 4095).round()
    np.testing.assert_array_equal(read_inputs(tmp_path, task)[0][0], meant)
    with pytest.raises(ShardError, match="pixel_range"):
        read_inputs(tmp_path, task.model_copy(update={"pixel_range": None}))
