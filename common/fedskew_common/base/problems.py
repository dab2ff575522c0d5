"""What is wrong with a value, in our words and not the validator's."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

Problem = Mapping[str, Any]
"""One of a ValidationError's `errors()`."""

_RULES = {
    "missing": "must be given",
    "extra_forbidden": "is unknown; check its spelling",
    "greater_than": "must be greater than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be at most {le}",
    "finite_number": "must be a finite number",
    "literal_error": "must be {expected}",
    "enum": "must be {expected}",
    "string_too_short": "must have {min_length} or more characters",
    "string_too_long": "must have at most {max_length} characters",
    "string_pattern_mismatch": "has a character or a length that is not allowed",
    "string_unicode": "must be text that UTF-8 can hold",
    "too_short": "must have {min_length} or more items",
    "too_long": "must have at most {max_length} items",
    "union_tag_invalid": "{discriminator} must be one of {expected_tags}",
    "union_tag_not_found": "{discriminator} must be given",
    "json_invalid": "is not valid JSON",
}
_FORMS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "path": "a path",
    **dict.fromkeys(("list", "tuple", "set"), "a list"),
    **dict.fromkeys(("dict", "model"), "a set of keys with their values"),
}
# A value that may have several forms fails once for each, under that form's name.
_FORM_NAME = re.compile(r"(constrained-)?(int|float|str|bool)|[a-z-]+\[.*\]|\[key\]")


def by_key(problems: Iterable[Problem]) -> dict[str, str]:
    """Such as {"noise.epsilon": "must be a number"}. The key is empty for the record as a whole."""
    rules: dict[str, dict[str, None]] = {}
    for problem in problems:
        parts = list(map(str, problem["loc"]))
        key = ".".join(parts[:1] + [part for part in parts[1:] if not _FORM_NAME.fullmatch(part)])
        rules.setdefault(key, {})[_rule(problem)] = None
    return {key: " or ".join(each).replace(" or must be ", " or ") for key, each in rules.items()}


def in_one_line(problems: Iterable[Problem]) -> str:
    return "; ".join(f"{key}: {rule}" if key else rule for key, rule in by_key(problems).items())


def _rule(problem: Problem) -> str:
    kind, context = problem["type"], problem.get("ctx", {})
    if kind in ("value_error", "assertion_error"):  # Raised by a check of ours.
        return str(context["error"])
    if kind in _RULES:
        return _RULES[kind].format_map({key: _shown(value) for key, value in context.items()})
    form = _FORMS.get(kind.partition("_")[0])
    return f"must be {form}" if form else "is not valid"


def _shown(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value
