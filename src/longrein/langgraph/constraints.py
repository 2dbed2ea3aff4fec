"""`output=` as the arguments that hold a LangChain model's reply to it."""

from typing import Any
from urllib.parse import urlsplit

from longrein.models import Request, schemas

# Elsewhere, as on vLLM, the schema may become a grammar that leaves no way to call a tool.
_CALL_DESPITE_SCHEMA = (".openai.com", ".openai.azure.com", ".anthropic.com")


def constraint(model: Any, request: Request, given: dict[str, Any]) -> dict[str, Any]:
    """What to add to the arguments `given`. Nothing if the model has no way, or it could suppress calls."""
    schema = request.output
    if schema is None or (model.profile or {}).get("structured_output") is False:
        return {}
    calls = bool(request.tools or given.get("tools"))
    if model._llm_type == "anthropic-chat":
        host, bind = urlsplit(getattr(model, "anthropic_api_url", None) or "").hostname or "", _for_anthropic
    elif hasattr(model, "_use_responses_api"):  # ChatOpenAI, and the many that are built on it
        host, bind = model.root_async_client.base_url.host if model.root_async_client else "", _for_openai
    else:
        return {} if calls else {name: value for name, value in _their_way(model, schema).items() if name not in given}
    return {} if calls and not request.final and not host.endswith(_CALL_DESPITE_SCHEMA) else bind(model, schema, given)


def _for_anthropic(model: Any, schema: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    config = (getattr(model, "output_config", None) or {}) | given.get("output_config", {})
    if "format" in config or not (closed := schemas.for_anthropic(schema)):
        return {}
    return {"output_config": config | {"format": {"type": "json_schema", "schema": closed}}}


def _for_openai(model: Any, schema: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    given = model._default_params | given
    if "response_format" in given:
        return {}
    bound = {"response_format": {"type": "json_schema", "json_schema": schemas.for_openai(schema)}}
    if model._use_responses_api(given):
        return bound
    # As an argument, it has the client refuse tools that are not strict, and drop a reply that was cut short.
    return {"extra_body": bound | (given.get("extra_body") or {})}


def _their_way(model: Any, schema: dict[str, Any]) -> dict[str, Any]:
    """What the model's own `with_structured_output` binds, unless that is a tool to call."""
    try:
        bound = model.with_structured_output({"title": "output"} | schema, method="json_schema").first.kwargs
    except (NotImplementedError, ValueError, TypeError, AttributeError):
        return {}
    return {} if "tools" in bound else dict(bound)
