"""Reading and writing the ``.npz`` archive that holds a model or a checkpoint."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jaxswarm.formats import archive
from jaxswarm.formats.archive import ArchiveFormat, open_archive, write_archive
from jaxswarm.formats.stored_keys import MODEL_FORMAT
from jaxswarm.runtime.errors import InputError

RELEASED_MODEL = Path(__file__).parents[1] / "released" / "version_1.npz"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def read_content(path):
    with open_archive(path, MODEL_FORMAT) as content:
        return content


@pytest.mark.parametrize(
    ("archive_format", "message"),
    [
        (ArchiveFormat(MODEL_FORMAT.name, 99), "version 99.*Upgrade"),
        (ArchiveFormat("other format", 1), "not a jaxswarm model"),
    ],
)
def test_newer_version_and_other_format_are_rejected(path, archive_format, message):
    write_archive(path, archive_format, read_content(RELEASED_MODEL))
    with pytest.raises(InputError, match=message):
        read_content(path)


def test_missing_file_is_rejected(path):
    with pytest.raises(InputError, match="No such file"):
        read_content(path)


@pytest.mark.parametrize(
    "write", [pickle.dump, lambda array, file: np.savez(file, array)], ids=["pickle", "npz"]
)
def test_file_without_a_header_is_rejected(path, write):
    with open(path, "wb") as file:
        write(np.zeros(3), file)
    with pytest.raises(InputError, match="not a jaxswarm model"):
        read_content(path)


def test_file_above_the_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="limit"):
        read_content(RELEASED_MODEL)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0.001, 0.999))
def test_truncated_file_is_rejected(path, fraction):
    data = RELEASED_MODEL.read_bytes()
    path.write_bytes(data[: int(fraction * len(data))])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_content(path)


def test_failed_write_leaves_an_existing_file_unchanged(path, monkeypatch):
    def raise_disk_full(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    path.write_text("previous")
    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        write_archive(path, MODEL_FORMAT, read_content(RELEASED_MODEL))
    assert (path.read_text(), os.listdir(path.parent)) == ("previous", ["model"])
