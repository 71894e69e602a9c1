"""The measures that a study declares: checked against it, or chosen for it if it declares none."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from simstudy.engine.design.axes import Axis, Level, python_name
from simstudy.engine.design.study import Study
from simstudy.engine.store.columns import declared_types, per_parameter
from simstudy.errors import InputError, Problems, unknown
from simstudy.summary import measures
from simstudy.summary.measure import TARGETS, Measure, Source


def measures_of(study: Study) -> list[Measure]:
    """The study's measures as one list, checked as far as they can be before its results are known."""
    problems, found = Problems(), {}
    for measure in _flattened(study.measures):
        with problems.noted(f"the measure {measure.name}"):
            if measure.name in found or measure.name == "failures":
                raise InputError('its name is taken; give it another with .named("...")')
            found[measure.name] = _in_table_names(measure, study)
    problems.raise_any()
    listed = [_at_level_of_size(measure, found.values()) for measure in found.values()]
    listed = [_at_axis_alpha(measure, study) for measure in listed]
    if study.columns is not None:
        check_columns(replace(study, measures=listed), declared_types(study.columns))
    return listed


def _at_level_of_size(measure: Measure, others: Iterable[Measure]) -> Measure:
    """A power without a level takes that of the size of the same p-values, beside which it is reported."""
    if not (measure.lacks_alpha and "power" in measure.name.lower().split("_")):
        return measure
    levels = {
        size.inputs[1]
        for size in others
        if size.kind == "rejection_rate" and size.inputs[0] == measure.inputs[0] and not size.lacks_alpha
        if size.nominal is not None or size.at_most is not None
    }
    if len(levels) != 1:
        return measure
    return replace(measure, inputs=(measure.inputs[0], *levels), lacks_alpha=False)


def _at_axis_alpha(measure: Measure, study: Study) -> Measure:
    """A rejection rate without a level takes an axis `alpha`, unless that is a penalty or a shape."""
    axis = {**study.axes, **study.methods}.get("alpha")
    if not measure.lacks_alpha or axis is None or not _could_be_level(axis):
        return measure
    _require_alpha_is_level(study, measure.inputs[0])
    return replace(measure, inputs=(measure.inputs[0], "alpha"))


def _could_be_level(axis: Axis) -> bool:
    defaults = axis.default if isinstance(axis.default, list) else [axis.default]
    return axis.dtype is float and all(0 < each < 0.5 for each in defaults if isinstance(each, int | float))


def _require_alpha_is_level(study: Study, p_value: Source) -> None:
    """The axis `alpha` is the tests' level if its default is 0.05, or if no function of the study uses it."""
    arguments = {name for names in study.parameters.values() for name in names}
    is_unused = arguments.isdisjoint({"alpha", "cell", "arms"}) and not study.resolve
    if not is_unused and {**study.axes, **study.methods}["alpha"].default not in (0.05, [0.05]):
        raise InputError(
            "the axis alpha may be the tests' level or something else. Say which in the study's `measures`: "
            f'rejection_rate("{p_value}", alpha="alpha"), or alpha=0.05'
        )


def check_columns(study: Study, results: Mapping[str, str]) -> None:
    """Refuse measures of columns that do not exist or hold text. `results` gives each one's type by name."""
    settings = {name: axis.dtype.__name__ for name, axis in {**study.axes, **study.methods}.items()}
    check_types(study.measures, {**settings, **results})
    defaults = [] if study.measures else default_measures(results, settings)
    if any(measure.inputs == ("p_value", "alpha") for measure in defaults) and "alpha" in settings:
        _require_alpha_is_level(study, "p_value")


def check_types(measures: Sequence[Measure], types: Mapping[str, str]) -> None:
    problems = Problems()
    for measure in measures:
        with problems.noted(f"the measure {measure.name}"):
            _check_types(measure, types)
    problems.raise_any()


def _check_types(measure: Measure, types: Mapping[str, str]) -> None:
    read = types if measure.reads_all else measure.columns
    has_parameters = any(per_parameter(types.get(name, "")) or types.get(name) == "unknown" for name in read)
    if "parameter" in (*measure.over, *measure.columns) and "parameter" not in types:
        if not has_parameters:
            raise InputError("it names `parameter`, but none of its results has a value for each parameter")
        types = {**types, "parameter": "str"}
    for name in measure.columns:
        if name not in types:
            is_label = name not in measure.required  # so it comes from a condition
            raise InputError(
                f"{unknown('column', name, types)}{' A label needs quotes.' if is_label else ''}"
            )
    texts = {name for name in measure.columns if types[name].startswith("str")}
    for source in measure.inputs:
        if source in texts and measure.kind not in ("custom", "frequencies"):
            raise InputError(f"{source} holds text, not numbers or truth values")
    for name, level in measure.where:
        if name in texts and not isinstance(level, str):
            raise InputError(f"{name} holds text, so when({name}=...) needs a label")
        if isinstance(level, str) and name not in texts and not types[name].startswith("unknown"):
            raise InputError(
                f'{name} holds no labels. Give a number, or a condition such as when("{name} > 1")'
            )


def default_measures(result_types: Mapping[str, str], axis_types: Mapping[str, str]) -> list[Measure]:
    """What to measure if the study does not say: the rate of each truth value, and each number's mean and SD.

    But `p_value` gives a rejection rate, and `estimate` with `true` and any `se` an estimator's measures.
    Text gives its frequencies.
    """
    types = {name: dtype.removesuffix("[]") for name, dtype in {**axis_types, **result_types}.items()}
    texts = [name for name in result_types if types[name] == "str"]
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
    return found + [measures.frequencies(name) for name in texts]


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

    axes = {**study.axes, **study.methods}
    numeric = [name for name, axis in axes.items() if axis.dtype is not str]
    targets = {name: renamed(getattr(measure, name)) for name in TARGETS}
    for name, target in targets.items():
        if isinstance(target, str) and target not in numeric:
            raise unknown(f"axis for its {'nominal value' if name == 'nominal' else name}", target, numeric)
    for name in map(renamed, measure.over):
        if name not in (*axes, "parameter"):
            raise unknown("axis to be over", name, [*axes, "parameter"])
    for name, _ in measure.reference:
        if name not in study.methods:
            raise unknown("method axis in its reference", name, study.methods)
    return replace(
        measure,
        inputs=tuple(map(renamed, measure.inputs)),
        over=tuple(map(renamed, measure.over)),
        reference=tuple(
            (name, _level(f"its reference {name}", v, axes[name])) for name, v in measure.reference
        ),
        where=tuple((renamed(name), _chosen(name, v, axes.get(renamed(name)))) for name, v in measure.where),
        **targets,
    )


def _chosen(name: str, typed: Any, axis: Axis | None) -> Any:
    """A value given to `when`, checked where the axis tells which values it can have."""
    if axis is None or isinstance(typed, bool) or axis.dtype is bool:
        return typed
    if axis.dtype is str and not (isinstance(axis.default, list) or axis.objects):
        return typed  # it may be the name that a design gives to a level
    return _level(f"when({name}=...)", typed, axis)


def _level(where: str, typed: Any, axis: Axis) -> Any:
    try:
        level = axis.parse(typed)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return level.label if isinstance(level, Level) else level
