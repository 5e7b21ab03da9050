"""Put pydantic's findings in the words of a config."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ValidationError

from jaxreg.errors import InputError

SHOULD_BE = "Input should be "


def nearest(word: str, known: Iterable[str]) -> str:
    return get_close_matches(word.lower()[:100], known, n=1, cutoff=0)[0]


def validated[Section: BaseModel](schema: type[Section], given: dict[str, Any], section: str = "") -> Section:
    """Raise for the first key that is unknown, or else for the first whose value is wrong."""
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        errors = sorted(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
    first, prefix = errors[0], section and f"{section}."
    if not first["loc"]:
        raise InputError(f"[{section}]: {first['ctx']['error']}")
    key = str(first["loc"][0])
    if first["type"] == "extra_forbidden":
        guess = nearest(key, schema.model_fields)
        raise InputError(f"{prefix}{key:.60} is not a setting here. Did you mean {prefix}{guess}?")
    value = given[key]
    # A setting that has several forms fails once for each of them.
    own = [entry for entry in errors if entry["loc"][:1] == (key,)]
    inner = [entry for entry in own if entry["input"] is not value]
    forms = " or ".join(dict.fromkeys(map(_wanted, inner or own)))
    if inner:
        raise InputError(f"{prefix}{key} holds {inner[0]['input']!r:.60}. Give {forms}")
    several = section and isinstance(value, list) and value
    hint = f". To try several values, put {prefix}{key} under [grid]" if several else ""
    raise InputError(f"{prefix}{key} is {value!r:.60}. Give {forms}{hint}")


def _wanted(error: Any) -> str:
    own = {"string_pattern_mismatch": "'FILE.py:NAME'", "too_short": "at least one value"}
    text = own.get(error["type"]) or error["msg"].removeprefix(SHOULD_BE)
    if error["type"].startswith(("greater_than", "less_than")):
        return f"a number {text}"
    return text.replace("valid ", "").replace("a integer", "an integer").replace("dictionary", "table")
