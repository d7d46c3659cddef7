import os
from importlib.util import find_spec

# Tests run side by side, and the work is too small for threads to help.
for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")

import pytest  # noqa: E402

import grader  # noqa: E402, F401  (registers the grader/... ids, so that any test file runs alone)

# The simulators that have no wheel on some machines, by the extras that install them.
SIMULATORS = {"stack": "pybullet", "traffic": "libsumo"}
MISSING = {extra: module for extra, module in SIMULATORS.items() if find_spec(module) is None}


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX signals or a shell")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A test that fails only because grader asks for a missing simulator is skipped."""
    error = call.excinfo and call.excinfo.value
    while error:
        for extra, module in MISSING.items():
            if f"{module} is not installed: pip install 'grader-rl[{extra}]'" in str(error):
                with pytest.raises(pytest.skip.Exception) as call.excinfo:
                    pytest.skip(f"{module} is not installed")
                return (yield)
        error = error.__context__  # the command line turns it into an exit status
    return (yield)
