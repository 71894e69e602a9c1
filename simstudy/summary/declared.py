"""The measures that a study declares: checked against it, or chosen for it if it declares none."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from simstudy.engine.design.axes import Axis, Level, python_name
from simstudy.engine.design.study import Study
from simstudy.engine.store.columns import declared_types
from simstudy.errors import InputError, Problems, unknown
from simstudy.summary import measures
from simstudy.summary.measures import Measure


def measures_of(study: Study) -> list[Measure]:
    """The study's measures as one list, checked as far as they can be before its results are known."""
    problems, found = Problems(), {}
    for measure in _flattened(study.measures):
        with problems.noted(f"the measure {measure.name}"):
            if measure.name in found or measure.name == "failures":
                raise InputError('its name is taken; give it another with .named("...")')
            found[measure.name] = _in_table_names(measure, study)
    problems.raise_any()
    if study.columns is not None:
        check_columns(replace(study, measures=[*found.values()]), declared_types(study.columns))
    return [*found.values()]


def check_columns(study: Study, results: Mapping[str, str]) -> None:
    """Refuse measures of columns that do not exist or hold text. `results` gives each one's type by name."""
    settings = {name: axis.dtype.__name__ for name, axis in {**study.axes, **study.methods}.items()}
    check_types(study.measures, {**settings, **results})


def check_types(measures: Sequence[Measure], types: Mapping[str, str]) -> None:
    problems = Problems()
    for measure in measures:
        for name in measure.columns:
            with problems.noted(f"the measure {measure.name}"):
                if name not in types:
                    raise unknown("column", name, types)
                if types[name].startswith("str") and measure.kind != "custom":
                    raise InputError(f"{name} holds text, not numbers or truth values")
    problems.raise_any()


def default_measures(result_types: Mapping[str, str], axis_types: Mapping[str, str]) -> list[Measure]:
    """What to measure if the study does not say: the rate of each truth value, and each number's mean and SD.

    But `p_value` gives a rejection rate, and `estimate` with `true` and any `se` an estimator's measures.
    """
    types = {name: dtype.removesuffix("[]") for name, dtype in {**axis_types, **result_types}.items()}
    types = {name: dtype for name, dtype in types.items() if dtype != "str"}
    results, found = [name for name in result_types if name in types], []
    if "p_value" in results:
        found += [measures.rejection_rate("p_value", "alpha" if "alpha" in types else 0.05)]
        results.remove("p_value")
    if "estimate" in results and "true" in types:
        found += measures.estimator("estimate", "true", "se" if "se" in types else None)
        results = [name for name in results if name not in ("estimate", "true", "se")]
    found += [measures.rate(name) for name in results if types[name] == "bool"]
    for name in [name for name in results if types[name] != "bool"]:
        found += [measures.mean(name).named(f"{name}_mean"), measures.empirical_se(name).named(f"{name}_sd")]
    return found


def _flattened(declared: Any) -> Iterator[Measure]:
    if isinstance(declared, Measure):
        yield declared
    elif isinstance(declared, Mapping) and all(isinstance(each, Measure) for each in declared.values()):
        yield from (measure.named(str(name)) for name, measure in declared.items())
    elif isinstance(declared, Sequence) and not isinstance(declared, str):
        for each in declared:
            yield from _flattened(each)
    else:
        raise InputError(
            f"the study's `measures` must be a list made with simstudy.measures, such as "
            f'[rejection_rate("p_value")], but it holds {declared!r:.60}'
        )


def _in_table_names(measure: Measure, study: Study) -> Measure:
    """Spell a measure's axes and reference levels as the tables do."""

    def renamed(source: Any) -> Any:
        return python_name(source) if isinstance(source, str) and "n_obs" in study.axes else source

    numeric = [name for name, axis in {**study.axes, **study.methods}.items() if axis.dtype is not str]
    if isinstance(measure.nominal, str) and renamed(measure.nominal) not in numeric:
        raise unknown("axis for its nominal value", measure.nominal, numeric)
    return replace(
        measure,
        inputs=tuple(map(renamed, measure.inputs)),
        nominal=renamed(measure.nominal),
        reference=tuple((name, _level(name, typed, study.methods)) for name, typed in measure.reference),
    )


def _level(name: str, typed: Any, methods: Mapping[str, Axis]) -> Any:
    if name not in methods:
        raise unknown("method axis in its reference", name, methods)
    try:
        level = methods[name].parse(typed)
    except InputError as error:
        raise InputError(f"its reference {name}: {error}") from None
    return level.label if isinstance(level, Level) else level
