"""Authentication and error bodies, which OpenAI's two APIs share."""

from .script import Raw

UNKNOWN = "Unknown parameter: '{}'."


def key(headers):
    return headers.get("authorization", "").removeprefix("Bearer ")


def error(status, kind, code, message):
    return Raw(status, {"error": {"message": message, "type": kind, "param": None, "code": code}})


def invalid(message, code=None):
    return error(400, "invalid_request_error", code, message)


WRONG_KEY = error(401, "invalid_request_error", "invalid_api_key", "Incorrect API key provided.")
FAILURES = {
    "overloaded": error(503, "server_error", "server_is_overloaded", "Our servers are currently overloaded."),
    "overloaded-429": error(429, "server_error", None, "The engine is currently overloaded, please try again later."),
    "rate-limit": error(429, "requests", "rate_limit_exceeded", "Rate limit reached on requests per min (RPM)."),
    "quota": error(
        429,
        "insufficient_quota",
        "insufficient_quota",
        "You exceeded your current quota, please check your plan and billing details.",
    ),
    "auth": WRONG_KEY,
    "server": error(500, "server_error", None, "The server had an error while processing your request."),
}
