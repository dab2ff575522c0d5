"""The base of every typed record that is stored or sent."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedskew_common.base.errors import InputError
from fedskew_common.base.problems import in_one_line

Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
Count = Annotated[int, Field(ge=1, le=10**9)]
Fraction = Annotated[float, Field(ge=0, le=1)]


def added(default: Any, **rules: Any) -> Any:
    """A field that a release added. At its default it is not written, so older readers go on."""
    return Field(default, exclude_if=lambda value: value == default, **rules)


class Schema(BaseModel):
    """A frozen record that admits no unknown key, NaN or infinity."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], what: str) -> Self:
        """Validate what a user wrote. `what` names it in the error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = error.errors(include_input=False)
        unknown = [p for p in problems if p["type"] == "extra_forbidden" and len(p["loc"]) == 1]
        valid = ", ".join(cls.model_fields) or "none"
        lines = [in_one_line(p for p in problems if p not in unknown)]
        lines += [f"{p['loc'][0]!r} is unknown (valid: {valid})" for p in unknown]
        raise InputError(f"{what}: {'; '.join(filter(None, lines))}")

    @classmethod
    def from_toml(cls, path: Path, remedy: str) -> Self:
        """`remedy` says what to do if there is no such file."""
        try:
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. {remedy}") from None
        except ValueError as error:
            raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
        except RecursionError:
            raise InputError(
                f"{path} nests lists or tables too deeply. Mend its brackets."
            ) from None
        return cls.parse(values, str(path))
