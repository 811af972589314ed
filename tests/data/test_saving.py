"""Saved models and predictions come back as they were, and the user's data is never changed."""

import gc
import inspect
import pickletools
import subprocess
import sys
import weakref
import zipfile

import anndata as ad
import mudata
import numpy as np
import pandas as pd
import pytest
import scvi
import torch
from scvi.model.base import BaseModelClass

from scvi_perturb import evaluate
from scvi_perturb._core._quiet import quiet


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_no_call_changes_the_data(any_case, tmp_path):
    def state(data):
        parts = [data, *getattr(data, "mod", {}).values()]
        matrices = [part.X.copy() for part in parts if isinstance(part, ad.AnnData)]
        tables = [(p.obs.to_dict(), p.obs.dtypes.to_dict(), list(p.uns), list(p.obsm)) for p in parts]
        return tables, [ad.AnnData(x).to_df().to_dict() for x in matrices]

    data, query = any_case.data.copy(), any_case.controls()
    data.obs["note"] = "text"
    before = state(data), state(query)
    model = any_case.fit(data)
    evaluate(model.predict(query, ["A", "B"]), data)
    model.save(tmp_path / "model", save_anndata=True)
    any_case.cls.load(tmp_path / "model", query)
    assert (state(data), state(query)) == before


@pytest.mark.parametrize("output", ["sample", "mean"])
def test_a_prediction_is_written_and_read_back_the_same(any_case, output, tmp_path):
    query = any_case.controls()
    query.obs = query.obs.assign(
        mixed=[1, *["a"] * (query.n_obs - 1)],
        nothing=None,
        date=pd.Timestamp("2024-01-01"),
        nullable=pd.array(["x"] * query.n_obs, "string"),
        count=pd.array([None, *range(query.n_obs - 1)], "Int64"),
    )
    predicted = any_case.model.predict(query, ["A", "control", "A"], output=output)
    obs, is_adata = predicted.obs.copy(), isinstance(predicted, ad.AnnData)
    with quiet():
        predicted.write(path := tmp_path / ("p.h5ad" if is_adata else "p.h5mu"))
        read = ad.read_h5ad(path) if is_adata else mudata.read_h5mu(path)
    np.testing.assert_array_equal(any_case.values(read), any_case.values(predicted))
    assert read.obs[obs.columns].astype(str).equals(obs.astype(str))
    pd.testing.assert_frame_equal(evaluate(read, any_case.data), evaluate(predicted, any_case.data))


def test_the_same_seed_gives_the_same_cells_in_a_new_process(cases, tmp_path):
    for name in ("SCPRAM", "MultiCPA"):
        cases[name].model.save(tmp_path / name, save_anndata=True)
    script = """
import scvi, scvi_perturb
scvi.settings.seed = 5
for name in ("SCPRAM", "MultiCPA"):
    getattr(scvi_perturb, name).load(name).predict(None, "A", n_cells=9).write(f"{name}.h5ad")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for name in ("SCPRAM", "MultiCPA"):
        case = cases[name]
        for scvi.settings.seed, is_same in ((5, True), (6, False)):
            here, there = case.model.predict(None, "A", n_cells=9), ad.read_h5ad(tmp_path / f"{name}.h5ad")
            assert np.array_equal(case.values(here), case.values(there)) == is_same


def test_a_model_without_data_predicts_and_saves_again(any_case, tmp_path):
    any_case.model.save(tmp_path / "first", save_anndata=True)
    any_case.cls.load(tmp_path / "first", adata=False).save(tmp_path / "second")
    model = any_case.cls.load(tmp_path / "second", adata=False)
    any_case.check(model, any_case.controls())
    assert model.adata is None
    with pytest.raises(ValueError, match="loaded without its data"):
        model.predict(None, "A")


def test_the_pickle_holds_only_what_every_supported_version_reads(case, tmp_path):
    model = case.fit(case.data.copy(), control=pd.Index(["control"]))
    model.save(tmp_path, overwrite=True)
    pickled = zipfile.ZipFile(tmp_path / "model.pt").read("model/data.pkl")
    names = {arg for op, arg, _ in pickletools.genops(pickled) if op.name == "GLOBAL"}
    packages = {name.split()[0].split(".")[0] for name in names}
    assert "torch" in packages and packages <= {"torch", "numpy", "collections", "_codecs", "__builtin__"}


def test_a_newer_format_is_refused(case, tmp_path):
    case.model.save(tmp_path, overwrite=True)
    saved = torch.load(tmp_path / "model.pt", weights_only=False)
    assert case.cls.load_registry(str(tmp_path))["format_version"] == 1
    saved["attr_dict"]["registry_"]["format_version"] = 2
    torch.save(saved, tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"saved format 2.*Upgrade"):
        case.cls.load(tmp_path)


def test_a_failed_save_leaves_things_as_they_were(case, tmp_path):
    case.model.save(tmp_path / "model", save_anndata=True)
    before, data = files(tmp_path / "model"), case.data.copy()
    data.uns["unwritable"] = object()
    model = case.build(data)
    for name in ("model", "new"):
        with pytest.raises(Exception, match="No method registered for writing"):
            model.save(tmp_path / name, overwrite=True, save_anndata=True)
    with pytest.raises(ValueError, match=r"already exists.*overwrite=True"):
        model.save(tmp_path / "model")
    assert files(tmp_path / "model") == before and [path.name for path in tmp_path.iterdir()] == ["model"]


def test_data_from_an_earlier_save_is_neither_loaded_nor_deleted(any_case, tmp_path):
    any_case.model.save(tmp_path, overwrite=True, save_anndata=True)
    assert any_case.cls.load(tmp_path).adata.n_obs == 120
    any_case.model.save(tmp_path, overwrite=True)
    assert any_case.cls.load(tmp_path).adata is None and len(files(tmp_path)) == 2


def test_the_split_belongs_to_the_training_cells(case, tmp_path):
    model = case.build(case.data.copy())
    model.train(1, train_size=0.7, validation_size=0.1, enable_progress_bar=False)
    model.save(tmp_path, overwrite=True)
    same, other = (case.cls.load(tmp_path, data) for data in (case.data.copy(), case.data[::-1]))
    assert len(model.test_indices) == 24 and list(same.test_indices) == list(model.test_indices)
    assert other.test_indices is other.train_indices is other.validation_indices is None
    np.testing.assert_array_equal(*(case.means(m, case.controls()) for m in (other, model)))


def test_queries_and_released_data_are_freed(case):
    data, query = case.data.copy(), case.controls()
    model = case.fit(data)
    model.predict(query, "A")
    model.deregister_manager(data)
    references = weakref.ref(data), weakref.ref(query)
    del data, query, model
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize("has_data", [True, False])
def test_inherited_methods_work_or_say_why_not(any_case, has_data, tmp_path, capsys):
    any_case.model.save(folder := str(tmp_path / "model"))
    data = any_case.data.copy()
    model = any_case.cls.load(folder, data if has_data else False)
    works = {
        "get_var_names": lambda: list(model.get_var_names())[:2] == ["gene0", "gene1"],
        "get_setup_arg": lambda: model.get_setup_arg("control") == "control",
        "get_state_registry": lambda: model.get_state_registry("batch").categorical_mapping[0] == "batch0",
        "get_anndata_manager": lambda: model.get_anndata_manager(data).adata is data,
        "transfer_fields": lambda: model.transfer_fields(data).summary_stats.n_cells == 120,
        "get_from_registry": lambda: model.get_from_registry(data, "X").shape == (120, 30),
        "load_registry": lambda: model.load_registry(folder)["model_name"] == any_case.cls.__name__,
        "to_device": lambda: model.to_device("cpu") or model.device.type == "cpu",
        "register_manager": lambda: (
            model.register_manager(model.transfer_fields(data))
            or any_case.cls(data, n_hidden=8).adata is data
        ),
    }
    for name, check in works.items():
        assert check(), name
    views = {"view_setup_args": [folder], "view_anndata_setup": [], "view_registry": []}
    for name, arguments in (views := views | {"view_setup_method_args": []}).items():
        getattr(model, name)(*arguments)
        assert "perturbation_key" in capsys.readouterr().out
    if has_data:
        assert model.data_registry("X").shape == (120, 30)
    else:
        with pytest.raises(ValueError, match="adata is None"):
            model.data_registry("X")
    public = {name for name, _ in inspect.getmembers(BaseModelClass, callable) if name[0] != "_"}
    tested_elsewhere = {"setup_anndata", "train", "save", "load", "deregister_manager", "data_registry"}
    for name in public - {*works, *views, *tested_elsewhere, "get_normalized_expression"}:
        with pytest.raises(NotImplementedError, match=r"\w+ \w+"):
            getattr(model, name)({})
