"""The package's logger. All its records are INFO, so it is silent unless asked."""

import logging

logger = logging.getLogger("ldusolve")
