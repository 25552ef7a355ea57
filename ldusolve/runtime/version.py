"""The release, which the package and the command both tell."""

VERSION = "0.3.0"
