"""Ways to hold out data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core._labels import Condition, as_list, as_text
from .._core._locate import Data
from .._core._messages import unknown
from ._assay import locate
from ._design import CONTROL, Design
from ._folds import Fold
from ._keys import Keys


def hold_out_contexts(
    data: Data,
    groupby: str,
    contexts: Sequence[Any] | None = None,
    *,
    n_query: int | None = 5000,
    seed: int = 0,
    **keys: Any,
) -> list[Fold]:
    """Hold out the perturbed cells of one cell type, donor or species at a time.

    The context's controls stay in the training data, and are the query.

    Parameters
    ----------
    data
        The whole experiment.
    groupby
        Column of ``obs`` with each cell's context.
    contexts
        Those to hold out; by default all that have control cells and perturbed cells.
    n_query
        The most control cells to perturb.
    seed
        Chooses the query cells, and the halves of the noise ceiling.
    **keys
        `perturbation_key`, `control` and the rest of :class:`Keys`.

    Returns
    -------
    A fold for each context. It leaves out perturbations that no other context has.

    Examples
    --------
    >>> from scvi_perturb.datasets import simulate_cell_types
    >>> adata = simulate_cell_types(n_cells=300, n_cell_types=2)
    >>> hold_out_contexts(adata, "cell_type", perturbation_key="condition", control="control")
    [Fold(name='type0'), Fold(name='type1')]
    """
    design = _read(data, keys | {"groupby": groupby}, n_query)
    groups_with: dict[Condition, list[str]] = {}
    for group, condition in design.perturbed:
        groups_with.setdefault(condition, []).append(group)
    usable = [
        (group, condition)
        for group, condition in design.perturbed
        if (group, CONTROL) in design.cells and len(groups_with[condition]) > 1
    ]
    names = list(dict.fromkeys(group for group, _ in usable))
    need = "A context needs control cells, and a perturbation that another context also has."
    if not names:
        raise ValueError(f"No context in obs[{groupby!r}] can be held out. {need}")
    wanted = [as_text(context) for context in as_list(contexts)] or names
    for name in wanted:
        if name not in names:
            raise unknown("context", name, names, need)
    folds = []
    for name in wanted:
        # Its other perturbed cells go too, for they would show how the context responds.
        hidden = {key for key in design.perturbed if key[0] == name} - set(usable)
        visible = Design(design.keys, design.obs, {k: v for k, v in design.cells.items() if k not in hidden})
        folds.append(Fold(name, data, visible, [key for key in usable if key[0] == name], n_query, seed))
    return folds


def hold_out_combinations(
    data: Data,
    combinations: Sequence[str] | None = None,
    *,
    n_folds: int | None = None,
    n_query: int | None = 500,
    seed: int = 0,
    **keys: Any,
) -> list[Fold]:
    """Hold out sets of combinations, under every spelling and at every dose, in every group.

    Parameters
    ----------
    data
        The whole experiment.
    combinations
        Those to hold out; by default all whose parts were also measured alone.
    n_folds
        How many folds share them; by default 4, or 1 if `combinations` is given.
    n_query
        The most control cells of each group to perturb.
    seed
        Deals the combinations, and chooses the query cells and the halves of the noise ceiling.
    **keys
        `perturbation_key`, `control` and the rest of :class:`Keys`. `separator` defaults to ``"+"``.

    Examples
    --------
    >>> from scvi_perturb.datasets import simulate_screen
    >>> mdata = simulate_screen(n_cells=300, n_perturbations=3, n_combinations=3)
    >>> (fold,) = hold_out_combinations(mdata, ["B+A"], perturbation_key="perturbation", control="control")
    >>> fold.task().perturbations
    ['A+B']
    """
    design = _read(data, {"separator": "+"} | keys, n_query)
    labels = {condition: design.keys.parser.label(condition) for _, condition in design.perturbed}
    singles = {label for condition, label in labels.items() if len(condition) == 1}
    measured = sorted({label for condition, label in labels.items() if len(condition) > 1})
    if combinations is None:
        wanted = [label for label in measured if singles.issuperset(design.keys.parser.parts(label))]
    else:
        wanted = sorted({design.keys.parser.canonical(label) for label in as_list(combinations)})
    if not wanted:
        raise ValueError(
            f"No label joins, with {design.keys.separator!r}, perturbations that were also measured alone. "
            "Pass the right `separator`, or name the `combinations`."
        )
    for label in wanted:
        if label not in measured:
            raise unknown("combination", label, measured)
    if n_folds is None:
        n_folds = min(4, len(wanted)) if combinations is None else 1
    if not 1 <= n_folds <= len(wanted):
        raise ValueError(f"`n_folds` must be between 1 and the {len(wanted)} combinations, not {n_folds}.")
    dealt = np.array_split(np.random.default_rng(seed).permutation(wanted), n_folds)
    return [
        Fold(f"fold {i}", data, design, [k for k in design.perturbed if labels[k[1]] in held], n_query, seed)
        for i, held in enumerate(map(set, dealt), start=1)
    ]


def _read(data: Data, arguments: dict[str, Any], n_query: int | None) -> Design:
    if n_query is not None and n_query < 1:
        raise ValueError(f"`n_query` must be at least 1, or None for all controls, not {n_query}.")
    design = Design.of(data, Keys.of(arguments), needs_each_control=True)
    locate(data, design.keys)  # A wrong layer or modality is refused now, not in the first fold.
    return design
