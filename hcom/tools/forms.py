"""The forms that MCP servers and ACP agents ask to have filled in. There is no input or output."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from hcom.tools import asking
from hcom.tools.asking import Ask, UserVerdict


def fields_of(request: Mapping[str, Any]) -> Mapping[str, Any]:
    return (request.get("requestedSchema") or {}).get("properties") or {}


def ask(message: str, fields: Mapping[str, Any]) -> Ask | None:
    """None unless it asks only for words and choices."""
    given, titles = [], []
    for name, each in fields.items():
        many = each.get("type") == "array"
        if not many and each.get("type") != "string":
            return None
        choices = _choices(each.get("items", {}) if many else each)
        options = [{"label": value, "description": title} for value, title in choices.items()]
        words = f"{message} ({each.get('title', name)})" if len(fields) > 1 else message
        given.append({"question": words, "options": options, "many": many})
        titles.append(list(choices.values()))
    if not given:
        return None
    form = asking.questions("question", given, "many")
    pairs = zip(form.questions, titles, strict=True)
    return replace(form, questions=[replace(q, titles=t, only_options=bool(t)) for q, t in pairs])


def _choices(field: Mapping[str, Any]) -> dict[str, str]:
    """Each value that it allows, with its title or ''."""
    names = iter(field.get("enumNames") or ())
    plain = {str(value): str(next(names, "")) for value in field.get("enum") or ()}
    titled = field.get("oneOf") or field.get("anyOf") or ()
    return plain | {str(one["const"]): str(one.get("title") or "") for one in titled}


def result(form: Ask, fields: Mapping[str, Any], verdict: UserVerdict) -> dict[str, object]:
    if not verdict.allows:
        return {"action": "decline"}
    answers = zip(fields, form.questions, verdict.answers, strict=True)
    content = {name: said if asked.many else said[0] for name, asked, said in answers}
    return {"action": "accept", "content": content}
