"""Feature weights, blocks and importances from the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxswarm import load
from jaxswarm.cli.features import parse_feature_blocks
from jaxswarm.readers.training import Table

FIXED = ("-C", "4", "--gamma", "0.05", "--scale")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(100, 8))).add_prefix("gene_")
    table["age"], table["dose, mg"] = rng.normal(size=(2, 100))
    return table.assign(outcome=np.where(table.age + table["dose, mg"] > 0, "yes", "no"))


def test_tune_prints_and_saves_weights_and_importances(run, table):
    table.to_csv("data.csv", index=False)
    options = "--feature-weights", "learn", "--feature-blocks", "rna=gene_*", "--importances"
    options += "--report", "report.html"
    result = run(
        "tune", "data.csv", "--target", "outcome", *FIXED, *options, "-o", "m.npz", "--json"
    )
    summary, model = json.loads(result.stdout), load("m.npz")
    assert 'alt="Feature importance"' in Path("report.html").read_text(encoding="utf-8")
    assert summary["best_params"]["feature_blocks__rna"] < 0.5
    for key in ("feature_weights", "feature_importances"):
        assert set(list(summary[key])[:2]) == {"age", "dose, mg"}
        expected = [summary[key][name] for name in model.feature_names_in_]
        np.testing.assert_allclose(getattr(model, f"{key}_"), expected)


def test_block_columns_are_names_lists_ranges_or_patterns(table):
    table = Table(table, None)
    texts = ["a=gene_0, gene_2", "b=dose, mg", "a=gene_5:gene_7", "c=ag*"]
    assert parse_feature_blocks(texts, table) == {"a": [0, 2, 5, 6, 7], "b": [9], "c": [8]}
    for text, message in {"a=gene_9": "names 'gene_9'", "gene_1": "NAME=COLUMNS"}.items():
        with pytest.raises(ValueError, match=message):
            parse_feature_blocks([text], table)
