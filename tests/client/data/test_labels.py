"""Reading numbers, survival times and a table's own split."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fedskew_client.data.arrays import save_npz
from fedskew_client.data.draft import draft_task, federation_task
from fedskew_client.data.read import read_shard
from fedskew_common.base.errors import InputError, ShardError, TaskMismatch

RNG = np.random.default_rng(0)


def table(folder, name="a", rows=60, **columns):
    pd.DataFrame({"age": RNG.normal(60, 9, rows).round(1)} | columns).to_csv(
        folder / f"{name}.csv", index=False
    )
    return folder / f"{name}.csv"


def labels(path, task):
    shard = read_shard(path, task)
    return np.concatenate([shard.train.y, shard.test.y])


def test_a_label_with_fractions_is_a_number_and_keeps_its_digits(tmp_path):
    stay = 1e8 + np.arange(60) / 4
    task, warnings = draft_task([path := table(tmp_path, stay=stay)], "stay")
    assert (task.target, task.classes, warnings) == ("number", [], [])
    assert sorted(labels(path, task)) == stay.tolist()


def test_fractions_at_one_site_make_it_a_number_at_all(tmp_path):
    paths = [table(tmp_path, "a", y=[1, 2] * 30), table(tmp_path, "b", y=[1, 2.5] * 30)]
    assert draft_task(paths, "y")[0].target == "number"
    assert draft_task(paths, "y", target="class")[0].classes == ["1", "2", "2.5"]
    for name, y in (("c", [1, 2] * 30), ("d", [1, 2.5] * 30)):
        np.savez(tmp_path / f"{name}.npz", x=np.ones((60, 2)), y=y)
    assert federation_task(sorted(tmp_path.glob("*.npz")), None)[0].target == "number"


def test_whole_numbers_stay_classes_unless_they_plainly_are_not(tmp_path):
    assert draft_task([table(tmp_path, y=np.arange(60) % 7)], "y")[0].target == "class"
    task, warnings = draft_task([table(tmp_path, rows=4000, y=np.arange(4000) % 100)], "y")
    assert (len(task.classes), "--target number" in warnings[0]) == (100, True)
    days = table(tmp_path, rows=1500, y=RNG.integers(300, size=1500))
    with pytest.raises(InputError, match=r"looks like a quantity.*--target number"):
        draft_task([days], "y")
    assert draft_task([days], "y", target="number")[0].target == "number"
    assert len(draft_task([days], "y", target="class")[0].classes) > 250
    np.savez(tmp_path / "b.npz", x=np.ones((1500, 2)), y=RNG.integers(300, size=1500))
    with pytest.raises(InputError, match="looks like a quantity"):
        federation_task([tmp_path / "b.npz"], None)


def test_text_among_a_labels_numbers_names_its_row(tmp_path):
    with pytest.raises(ShardError, match=r"row 61, column 'y': 'n\.d\.' is not a number"):
        draft_task([table(tmp_path, y=[*np.arange(59) / 7, "n.d."])], "y")


def test_images_take_their_number_from_their_folder(tmp_path):
    for age in ("7.5", "30", "61"):
        (tmp_path / age).mkdir()
        for number in range(2):
            Image.new("L", (8, 8), int(float(age))).save(tmp_path / age / f"{age}-{number}.png")
    task, _ = draft_task([tmp_path])
    assert sorted(labels(tmp_path, task)) == [7.5, 7.5, 30, 30, 61, 61]
    (tmp_path / "30").rename(tmp_path / "thirty")
    with pytest.raises(ShardError, match="thirty is not named by a number"):
        read_shard(tmp_path, task)


@pytest.mark.parametrize("spelled", [(0, 1), ("0.0", "1.0"), ("No", "Yes"), (False, True)])
def test_an_event_may_be_spelled_in_the_usual_ways(spelled, tmp_path):
    path = table(tmp_path, died=list(spelled) * 30, days=[0, 0, 5, 5] * 15)
    task, _ = draft_task([path], "died", time="days")
    assert (task.target, [column.name for column in task.columns]) == ("survival", ["age"])
    assert sorted(map(tuple, labels(path, task))) == sorted([(0, 0), (1, 0), (0, 5), (1, 5)] * 15)


def test_any_other_event_must_be_explained(tmp_path):
    path = table(tmp_path, status=[1, 2] * 30, days=range(60))
    with pytest.raises(ShardError, match=r"row 3, column 'status': '2' is neither.*--class"):
        draft_task([path], "status", time="days")
    task, _ = draft_task([path], "status", time="days", aliases={"0": ["1"], "1": ["2"]})
    assert all(event == time % 2 for event, time in labels(path, task))


def test_a_negative_time_names_its_row_to_the_site_alone(tmp_path):
    path = table(tmp_path, died=[0, 1] * 30, days=[*range(40), -17, *range(19)])
    with pytest.raises(
        ShardError, match="row 42, column 'days': the time -17 is negative"
    ) as caught:
        draft_task([path], "died", time="days")
    assert caught.value.public == "its shard has a negative time"


def test_a_row_without_a_time_is_left_out_and_counted(tmp_path):
    path = table(tmp_path, died=[0, 1] * 30, days=[None, *range(59)])
    task, warnings = draft_task([path], "died", time="days")
    assert len(labels(path, task)) == 59
    assert "'days' are left out: 1, from row 2" in warnings[0]


@pytest.mark.parametrize(("label", "column"), [("y", "follow_up_days"), ("E", "T"), ("died", "TD")])
def test_a_follow_up_time_among_the_columns_is_pointed_out(label, column, tmp_path):
    event = np.arange(200) % 4 == 0
    time = np.where(event, RNG.integers(170, size=200), RNG.integers(150, 200, size=200))
    path = table(tmp_path, rows=200, **{label: event.astype(int), column: time})
    (warning,) = draft_task([path], label)[1]
    assert f"{column!r} looks like a follow-up time" in warning
    assert draft_task([path], label, time=column)[1] == []


def test_a_table_can_bring_its_own_test_part(tmp_path):
    path = table(tmp_path, y=np.arange(60) / 2, part=["Train", "train", "TEST"] * 20)
    assert "Name it with --split" in draft_task([path], "y")[1][0]
    task, _ = draft_task([path], "y", split="part")
    assert [column.name for column in task.columns] == ["age"]
    assert read_shard(path, task).test.y.tolist() == (np.arange(2, 60, 3) / 2).tolist()
    assert task.shared().split is None
    with pytest.raises(ShardError, match="row 4, column 'part': 'val' is neither train nor test"):
        read_shard(table(tmp_path, y=np.arange(60) / 2, part=["train", "test", "val"] * 20), task)


def test_an_npz_file_of_whole_numbers_remembers_that_they_are_no_classes(tmp_path):
    task, _ = draft_task([path := table(tmp_path, y=np.arange(60) % 5)], "y", target="number")
    save_npz(read_shard(path, task), tmp_path / "a.npz")
    assert read_shard(tmp_path / "a.npz").task.target == "number"
    assert np.load(tmp_path / "a.npz")["version"] == 2
    with pytest.raises(TaskMismatch, match="saved for the target number"):
        read_shard(tmp_path / "a.npz", draft_task([path], "y")[0])
