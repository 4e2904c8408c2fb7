"""`fidopt tune`: a method's settings compared on the development cases of a family of datasets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fidopt.boards.measuring import look_up
from fidopt.boards.ranking import places
from fidopt.contracts.applicability import why_not_applicable
from fidopt.contracts.documents import suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import NAME_PATTERN, ChosenMethod
from fidopt.contracts.text import Progress
from fidopt.corpus.built import BuiltDataset
from fidopt.corpus.catalogue import load_families
from fidopt.local.run import RunOptions, Trial, open_development, run_dataset
from fidopt.tasks import default_scoring


@dataclass(frozen=True)
class Standing:
    trial: Trial
    mean_rank: float
    means: dict[str, float]
    """Of each dataset's ranked metrics, by `<dataset> <metric>`."""
    failed_cases: int


def parse_trials(texts: Sequence[str]) -> list[Trial]:
    trials: dict[str, Trial] = {}
    for text in texts:
        label, equals, settings = text.partition("=")
        if not (equals and re.fullmatch(NAME_PATTERN, label) and len(label) <= 64):
            raise Refusal(f'--try "{text}" is not LABEL=SETTINGS. Write --try a="iterations=50", say.')
        if label.casefold() in trials:
            raise Refusal(f'Two settings have the label "{label}". Give each its own, as in --try a="{text}".')
        trials[label.casefold()] = Trial(label, settings)
    return list(trials.values())


def tune(chosen: ChosenMethod, family: str, trials: Sequence[Trial], options: RunOptions) -> list[Standing]:
    """The best first: by the mean rank over each dataset's ranked metrics, then over the datasets."""
    means, ranks, failures = {}, [], np.zeros(len(trials), int)
    for dataset in _datasets(chosen, family, options.progress):
        results = []
        for trial in trials:
            options.progress(f'{dataset.name}, {trial.label}: "{trial.settings}"')
            results.append(run_dataset(chosen, dataset, options, trial))
        losses = []
        for column in default_scoring(results[0].evaluation()).deciding_columns:
            values = [look_up(result.rows.metrics, column.path) for result in results]
            if None in values:
                raise Refusal(
                    f"{column.title} is undefined on the development cases of {dataset.name}. Add more cases."
                )
            means[f"{dataset.name} {column.key}"] = values
            losses.append(np.array(values) * (1 if column.order == "asc" else -1))
        ranks.append(places(np.array(losses)).mean(axis=0))
        failures += [sum(row["status"] != "ok" for row in result.rows.case.values()) for result in results]
    standings = [
        Standing(trial, float(rank), {title: values[index] for title, values in means.items()}, int(failures[index]))
        for index, (trial, rank) in enumerate(zip(trials, np.mean(ranks, axis=0), strict=True))
    ]
    return sorted(standings, key=lambda standing: standing.mean_rank)


def _datasets(chosen: ChosenMethod, family: str, progress: Progress) -> list[BuiltDataset]:
    families = load_families()
    if family not in families:
        known = f" Known: {', '.join(families)}." if families else ""
        raise Refusal(f'datasets/families.json has no family "{family}".{suggest(family, families)}{known}')
    datasets, reasons = [], []
    for name in families[family].datasets:
        try:
            dataset = open_development(name)
        except Refusal as refusal:
            reasons.append(f"{name} is left out. {refusal}")
            continue
        if reason := why_not_applicable(chosen, name, dataset.descriptor):
            reasons.append(f"{name} is left out: {reason}.")
        else:
            datasets.append(dataset)
    if not datasets:
        raise Refusal.listing(f"{chosen.full_name} can be tuned on no dataset of {family}:", reasons)
    for reason in reasons:
        progress(reason)
    return datasets
