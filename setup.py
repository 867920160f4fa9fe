"""The metadata is in pyproject.toml. This file only moves `configs/` into the package."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["cgsa", "cgsa.*"]), "cgsa.configs"],
    package_dir={"cgsa.configs": "configs"},
)
