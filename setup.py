"""Installs three top-level folders inside `grader`, so they never clash with a user's packages."""

from setuptools import find_packages, setup

NESTED = {f"grader.{folder}": folder for folder in ("environments", "planners", "configs")}

setup(
    packages=[*find_packages(include=["grader", "grader.*"]), *NESTED],
    package_dir={"grader": "grader", **NESTED},
    package_data={"": ["*.yaml", "*.html", "*.css", "*.xml", "py.typed"]},
)
