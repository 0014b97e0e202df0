import re

from gpuyard.systems.cmake.commands import QUIET_POLICIES
from gpuyard.toolchain.programs import cmake_program


def test_every_policy_warning_that_tracing_would_turn_on_is_listed():
    named = re.findall(rb"CMAKE_POLICY_WARNING_CMP(\d{4})", cmake_program().read_bytes())
    assert set() < set(map(int, named)) <= set(QUIET_POLICIES)
