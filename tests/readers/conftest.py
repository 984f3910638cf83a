import pytest

from jaxswarm.readers import csv, text
from jaxswarm.readers.source import ReadOptions
from jaxswarm.readers.training import ColumnRoles, read_training_table

pytest.register_assert_rewrite("tests.readers.samples")


@pytest.fixture
def read_table(tmp_path):
    """Write ``content``, unless it is None, and read it with column roles and read options."""

    def read_table(content, name="data", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        roles = {key: options.pop(key) for key in ColumnRoles._fields if key in options}
        options["missing"] = frozenset(options.get("missing", ()))
        return read_training_table(tmp_path / name, ColumnRoles(**roles), ReadOptions(**options))

    return read_table


@pytest.fixture(params=["one block", "tiny blocks"])
def any_block_size(request, monkeypatch):
    if request.param == "tiny blocks":
        monkeypatch.setattr(text, "BLOCK_SIZE", 12)
        monkeypatch.setattr(csv, "_CHARACTERS_PER_COLUMN", 1)
