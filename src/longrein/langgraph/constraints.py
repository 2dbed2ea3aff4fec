"""`output=` as the arguments that hold a LangChain model's reply to it."""

from typing import Any

from longrein.models import Request, schemas


def constraint(model: Any, request: Request, given: dict[str, Any]) -> dict[str, Any]:
    """What to add to the arguments `given`. Nothing if the model has no way, or it could suppress calls."""
    schema = request.output
    if schema is None or (model.profile or {}).get("structured_output") is False:
        return {}
    if model._llm_type == "anthropic-chat":
        closed, config = schemas.for_anthropic(schema), given.get("output_config", {})
        return {"output_config": {"format": {"type": "json_schema", "schema": closed}} | config} if closed else {}
    calls = bool(request.tools or given.get("tools"))
    if hasattr(model, "_use_responses_api"):  # ChatOpenAI, and the many that are built on it
        host = model.root_async_client.base_url.host if model.root_async_client else ""
        if calls and not request.final and not host.endswith((".openai.com", ".openai.azure.com")):
            return {}
        return _for_openai(model, schema, model._default_params | given)
    return {} if calls else {name: value for name, value in _their_way(model, schema).items() if name not in given}


def _for_openai(model: Any, schema: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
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
