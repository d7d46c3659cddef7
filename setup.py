"""Installs three top-level folders inside `grader`, so they never clash with a user's packages.

In a checkout, links in `grader/` lead editors and type checkers to them. Installing does not need the links.
"""

from setuptools import find_packages, setup

NESTED = {f"grader.{folder}": folder for folder in ("environments", "planners", "configs")}

setup(
    packages=sorted({*find_packages(include=["grader", "grader.*"]), *NESTED}),
    package_dir={"grader": "grader", **NESTED},
    package_data={"": ["*.yaml", "*.html", "*.css", "*.xml", "py.typed"]},
)
