"""A resumed study notices a change in the lists, dicts and objects that its custom metric reads."""

import dataclasses
import functools
import os
import subprocess
import sys
import types

import numpy as np
import pytest

import rp_mlir as rp
from tools import normal, program

X = normal(4, 3)
TEXT = program(["rp.sine %x"], X)


def study(metric, **options):
    return rp.sweep(TEXT, batches=[X, 2 * X], metric=metric, formats=["e5m2"], **options)


def score(y, limit):
    """The limit changes the rounded run's score, but not the reference's, which `resume` compares too."""
    return 1 + np.sum(np.asarray(y).astype(np.float16) == y) * limit


@dataclasses.dataclass(slots=True)
class Settings:
    limit: int = 1


def in_a_list():
    limits = [1]
    limits.append(limits)
    return lambda y, _: score(y, limits[0]), lambda: limits.insert(0, 2)


def in_a_dict():
    config = {"limits": {"top": np.ones(1)}}
    return lambda y, _: score(y, config["limits"]["top"][0]), lambda: config["limits"]["top"].fill(2)


def in_a_set():
    labels = {"cat"}
    return lambda y, _: score(y, len(labels)), lambda: labels.add("dog")


def in_an_object():
    settings = Settings()
    return lambda y, _: score(y, settings.limit), lambda: setattr(settings, "limit", 2)


def in_a_class():
    class Config:
        limit = 1

    return lambda y, _: score(y, Config.limit), lambda: setattr(Config, "limit", 2)


def in_a_module():
    config = types.ModuleType("config")
    config.limit = 1
    return lambda y, _: score(y, config.limit), lambda: setattr(config, "limit", 2)


def in_a_partial():
    limits = [1]
    return functools.partial(lambda limits, y, _: score(y, limits[0]), limits), lambda: limits.insert(0, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [in_a_list, in_a_dict, in_a_set, in_an_object, in_a_class, in_a_module, in_a_partial])
def test_a_change_within_what_the_metric_reads_is_refused(make, tmp_path):
    (metric, change), path = make(), tmp_path / "study.json"
    first = study(metric, resume=path)
    assert study(metric, resume=path).data == study(make()[0], resume=path).data == first.data
    change()
    assert study(metric).data["results"] != first.data["results"]
    with pytest.raises(rp.Error, match="a list, dict or object that the metric reads is not as it was"):
        study(metric, resume=path)


def test_a_study_that_began_without_resume_is_run_again():
    metric, change = in_a_list()
    earlier = study(metric)
    assert "metric_state" not in earlier.data["state"]
    with pytest.warns(UserWarning, match="all its runs are repeated"):
        assert study(metric, resume=earlier).data["results"] == earlier.data["results"]
    change()
    with pytest.warns(UserWarning, match="all its runs are repeated"):
        resumed = study(metric, resume=earlier)
    assert resumed.data["results"] == study(metric).data["results"] != earlier.data["results"]


def test_what_cannot_be_hashed_is_refused_only_with_resume(tmp_path):
    limits = (1 for _ in range(100))

    def metric(y, _):
        return score(y, next(limits))

    assert study(metric).data["batches"] == 2
    with pytest.raises(rp.Error, match="'limits' holds a generator, which cannot be hashed"):
        study(metric, resume=tmp_path / "study.json")


def test_another_process_resumes_a_metric_that_keeps_notes(tmp_path):
    script = f"""
import collections, dataclasses, enum, functools, logging, re, sys, threading
import numpy as np, rp_mlir as rp

Mode = enum.Enum("Mode", "SUM MEAN", module=__name__)

@dataclasses.dataclass
class Config:
    mode = Mode.SUM
    labels: set
    @property
    def count(self): return len(self.labels)

@functools.cache
def weight(): return config.count

config, notes, log = Config({{"cat", "dog", "eel", "fox"}}), collections.deque(), logging.getLogger("metric")
lock, pattern, random = threading.Lock(), re.compile("a+"), np.random.default_rng(0)

def metric(y, _):
    with lock:
        notes.append((pattern, random.random()))
    log.debug("scored", extra={{"stream": sys.stderr}})
    return y.sum() * weight()

path = {str(tmp_path / "study.json")!r}
rp.sweep({TEXT!r}, np.ones((4, 3), np.float32), metric=metric, formats=["e5m2"], resume=path)
print(len(notes))"""

    def calls(seed):
        options = {"env": {**os.environ, "PYTHONHASHSEED": seed}, "cwd": rp.__path__[0] + "/.."}
        return int(subprocess.check_output([sys.executable, "-W", "error", "-c", script], **options))

    # A resumed study scores the reference on the first batch, and nothing else.
    assert (calls("1"), calls("2")) == (2, 1)
