"""Builders of tiny files that claim something huge. Importing a module registers its claims."""

from claims import arrow_files, cask_files, flat_files, hpt_files, numpy_files, tar_files, torch_files, wrappers  # noqa: F401
