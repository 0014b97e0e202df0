import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.init.listfile import read_commands
from gpuyard.init.trace import trace

TOP = Path("/top")


def messages(text, given=None, **others):
    """Map the text of each message() that may run to whether it surely does."""
    files = {TOP / name: list(read_commands(body)) for name, body in others.items()}
    files[TOP / "CMakeLists.txt"] = list(read_commands(text))
    run = trace(TOP, files, given or {}).run
    return {"".join(c.arguments): not c.conditional for c in run if c.name == "message"}


@pytest.mark.parametrize(
    "text",
    [
        'option(A "" ON)\nif(NOT A)\nmessage(a)\nelseif(A AND B)\nmessage(b)\nelse()\n'
        "message(c)\nendif()",
        'set(A x)\nset(B y CACHE STRING "")\nif(A STREQUAL "x" OR C)\nmessage(${A}-${B})\nendif()',
        "set(L a)\nlist(APPEND L b)\nforeach(i IN LISTS L)\nmessage(${i})\nendforeach()",
        "macro(m x)\nstring(TOUPPER ${x} u)\nmessage(${u}${ARGN})\nendmacro()\nm(a)\nM(b c)",
        "message(a)\nif(NOT DEFINED B)\nif(1)\nreturn()\nendif()\nendif()\nmessage(b)",
        "function(f)\nreturn()\nmessage(a)\nendfunction()\nf()\nmessage(b)",
    ],
)  # fmt: skip
def test_decided_control_flow_is_followed_as_cmake_does(tmp_path, text):
    script = tmp_path / "script.cmake"
    script.write_text(f"cmake_minimum_required(VERSION 3.25)\n{text}")
    cmake = Path(sys.executable).with_name("cmake")
    said = subprocess.run([cmake, "-P", script], capture_output=True, text=True, check=True).stderr
    assert messages(text) == dict.fromkeys(said.split(), True)


def test_an_unknown_condition_keeps_both_branches_and_what_they_set_unknown():
    text = """
        if(X_FOUND)
          set(A 1)
          message(a)
        else()
          message(b)
        endif()
        if(NOT A)
          message(c)
        endif()
    """
    assert messages(text) == {"a": False, "b": False, "c": False}


def test_given_options_choose_the_files():
    text = 'option(A "" OFF)\nif(A)\nadd_subdirectory(a)\ninclude(Module)\nendif()'
    others = {"a/CMakeLists.txt": "message(a)", "cmake/Module.cmake": "message(m)"}
    assert messages(text, **others) == {}
    assert messages(text, {"A": "True"}, **others) == {"a": True, "m": True}


def test_endless_recursion_and_growth_are_cut_off():
    text = "message(a)\nmacro(m)\nset(A ${A} ${A} x)\nm()\nm()\nendmacro()\nm()"
    assert messages(text) == {"a": True}


NAMES = "if elseif else endif foreach endforeach macro endmacro m set list option string include"
WORDS = "m A ${A} NOT AND OR IN LISTS CACHE APPEND TOUPPER STREQUAL (A) ."
ARGUMENTS = st.lists(st.sampled_from(WORDS.split()), max_size=4)


@given(st.lists(st.tuples(st.sampled_from(NAMES.split()), ARGUMENTS)))
def test_malformed_commands_do_not_hide_those_before_them(commands):
    text = "".join(f"{name}({' '.join(words)})\n" for name, words in commands)
    assert messages(f"message(a)\n{text}") == {"a": True}
