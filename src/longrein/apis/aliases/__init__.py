"""The built-in APIs. Each is an OpenAPI file in this folder, which loads like any other.

The modules here hold the functions that those files name in `x-longrein-prepare` and `x-longrein-result`.
"""

from pathlib import Path

NAMES = (
    "open-meteo",
    "open-weather-map",
    "github",
    "notion",
    "google-calendar",
    "google-gmail",
    "google-tasks",
    "google-drive",
)


def path(name: str) -> str:
    """The file of one of NAMES."""
    return str(Path(__file__).with_name(f"{name}.yaml"))
