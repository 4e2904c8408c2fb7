"""Whether a method is made for a dataset. Every command and the server ask this one function."""

from collections.abc import Iterable, Iterator

from fidopt.contracts.datasets import DESCRIPTOR_FILE, Descriptor
from fidopt.contracts.documents import read_document
from fidopt.contracts.locations import search_path
from fidopt.contracts.methods import ChosenMethod, Method
from fidopt.contracts.structures import load_structures


def why_not_applicable(chosen: ChosenMethod, dataset_name: str, descriptor: Descriptor) -> str | None:
    """The first reason why the method is not run on the dataset, or None when it is."""
    return next(_reasons(chosen, dataset_name, descriptor), None)


def _reasons(chosen: ChosenMethod, dataset_name: str, descriptor: Descriptor) -> Iterator[str]:
    method = chosen.method
    if method.task != descriptor.task:
        yield f"it is a {method.task} method, and the dataset's task is {descriptor.task}"
    yield from _variant_reasons(chosen, dataset_name)
    images = descriptor.derivation.dataset if descriptor.derivation else dataset_name
    for seen in method.trained_on:
        if seen.casefold() == dataset_name.casefold():
            yield f"it was trained on {seen}"
        if _images_of(seen).casefold() == images.casefold():
            yield f"it was trained on {seen}, whose images the dataset shares"
    yield from _image_reasons(method, descriptor)
    yield from _registration_reasons(method, descriptor)
    truth = [*descriptor.truth.labels.values(), *descriptor.truth.regions]
    if method.structures and not load_structures().producible(method.structures, truth):
        yield f"the dataset's truth holds none of its structures ({_some(method.structures)})"


def _variant_reasons(chosen: ChosenMethod, dataset_name: str) -> Iterator[str]:
    method = chosen.method
    if chosen.variant:
        datasets = method.variants[chosen.variant].datasets
        if datasets and not _among(dataset_name, datasets):
            yield f"this {method.variant} was configured for {_some(datasets)}"
    elif method.variants_only:
        yield f"it runs only through a variant: {_some(f'{chosen.name}@{name}' for name in method.variants)}"


def _image_reasons(method: Method, descriptor: Descriptor) -> Iterator[str]:
    if descriptor.dimension not in method.dimensions:
        yield f"it takes {method.dimensions[0]}D images, and the dataset is {descriptor.dimension}D"
    if method.modalities and descriptor.has_target:
        source, target = descriptor.modalities
        sources, targets = method.modalities[:-1] or method.modalities, method.modalities[1:][-1:] or (target,)
        if source not in sources or target not in targets:
            yield f"it turns {' or '.join(sources)} into {targets[0]}, and the dataset asks for {source} into {target}"
    elif method.modalities and (others := [name for name in descriptor.modalities if name not in method.modalities]):
        yield f"it is made for {_some(method.modalities)}, and the dataset has {others[0]}"
    if method.anatomy and not _among(descriptor.anatomy or "", method.anatomy):
        anatomy = descriptor.anatomy or "not given"
        yield f"it is made for {_some(method.anatomy)}, and the dataset's anatomy is {anatomy}"
    if method.channels != descriptor.channels and not method.do_nothing:
        taken, given = (
            f"the channels {', '.join(channels)}" if channels else "one image"
            for channels in (method.channels, descriptor.channels)
        )
        yield f"it takes {taken}, and the dataset gives {given}"


def _registration_reasons(method: Method, descriptor: Descriptor) -> Iterator[str]:
    if descriptor.registration == "rigid":
        if not method.rigid:
            yield "the dataset is a rigid registration, and the method has no rigid stage"
    elif method.monomodal:
        for pair in (descriptor.modalities, descriptor.contrasts):
            if len(set(pair)) > 1:
                yield f"it compares intensities, and the dataset pairs {' with '.join(pair)}"


def _images_of(dataset_name: str) -> str:
    """The dataset that holds the images of this one: itself, unless it is known to be derived from another."""
    for folder in search_path("datasets"):
        for path in folder.glob(f"*/{DESCRIPTOR_FILE}"):
            if path.parent.name.casefold() == dataset_name.casefold():
                derivation = read_document(Descriptor, path).derivation
                return derivation.dataset if derivation else dataset_name
    return dataset_name


def _among(word: str, words: Iterable[str]) -> bool:
    return word.casefold() in (other.casefold() for other in words)


def _some(names: Iterable[str], shown: int = 5) -> str:
    listed = list(names)
    return ", ".join(listed[:shown]) + (f" and {len(listed) - shown} more" if len(listed) > shown else "")
