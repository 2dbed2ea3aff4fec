"""When to try a model request again."""

import random

from longrein.errors import ModelError

FIRST_DELAY = 0.5
LONGEST_DELAY = 30.0
LONGEST_RETRY_AFTER = 120.0  # a provider that asks for more is down, and the caller should hear of it now


def delay_after(error: ModelError, failures: int) -> float | None:
    """Seconds to wait before the next attempt, or None if waiting will not help."""
    if not error.transient or (error.retry_after or 0) > LONGEST_RETRY_AFTER:
        return None
    if error.retry_after is not None:
        return error.retry_after * random.uniform(1, 1.2)
    return min(FIRST_DELAY * 2.0 ** min(failures - 1, 32), LONGEST_DELAY) * random.uniform(0.5, 1)
