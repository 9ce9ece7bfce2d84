"""Per-case feature acquisition: which columns are worth paying for, one at a time."""

from streamsel.errors import require

require("torch", "acquire")
require("safetensors", "acquire")

from streamsel.acquire import methods  # noqa: E402
from streamsel.acquire.fitting import fit  # noqa: E402
from streamsel.acquire.policy import Policy, Result, load  # noqa: E402
from streamsel.acquire.serving.case import Case  # noqa: E402

__all__ = ["Case", "Policy", "Result", "fit", "load", "methods"]
