"""Compiles the native kernels into the package, with the builder that serves a checkout too."""

import shutil
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_ext import build_ext

NATIVE = Path("handzoo", "ops", "native")
sys.path.insert(0, str(Path(__file__).parent / NATIVE))

import builder  # noqa: E402


class BuildKernels(build_ext):
    def run(self):
        folder = NATIVE if self.inplace else self.build_lib / NATIVE
        for stale in folder.glob("*.so"):
            stale.unlink()
        if not self.inplace:
            # The sources name the libraries, and let a missing one be built on first use.
            shutil.rmtree(folder / "csrc", ignore_errors=True)
            shutil.copytree("csrc", folder / "csrc", ignore=shutil.ignore_patterns("testing", ".*"))
        for target in builder.cpu_targets() + ([builder.CUDA] if builder.wants_cuda() else []):
            try:
                shutil.copy(builder.build(target, Path(self.build_temp).absolute()), folder)
            except builder.BuildError as error:
                if builder.is_strict():
                    raise
                self.warn(f"skipping the {target.name} kernels: {error}")


class BinaryDistribution(Distribution):
    def has_ext_modules(self):
        return True


setup(
    distclass=BinaryDistribution,
    cmdclass={"build_ext": BuildKernels},
    # The libraries use nothing of Python's, so one wheel serves every version.
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
