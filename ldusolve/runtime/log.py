"""The package's logger. Its records are INFO, but for a failure that cannot be raised."""

import logging

logger = logging.getLogger("ldusolve")
