from hypothesis import given
from hypothesis import strategies as st

from gpuyard.init.listfile import Invocation, read_commands
from gpuyard.toolchain.templating import cmake_literal


def test_comments_quotes_and_brackets_are_read_as_cmake_reads_them():
    text = """
        # project(a)
        #[=[ project(b) ]] project(c) ]=]
        PROJECT ( d "x # (y" # z
          [[$ ") ]] a\\ b "")
        if((A) AND B)
          enable_language(CUDA)
        endif()
        last()
    """
    assert list(read_commands(text)) == [
        Invocation("project", ("d", "x # (y", '$ ") ', "a b", "")),
        Invocation("if", ("(", "A", "AND", "B")),
        Invocation("enable_language", ("CUDA",), True, ("( A AND B",)),
        Invocation("endif", (), True, ("( A AND B",)),
        Invocation("last", ()),
    ]


def test_a_command_knows_the_branches_around_it():
    text = "if(NOT A)\nx()\nelse()\nif(B)\nelseif(C)\nelse()\nx()\nendif()\nendif()\nendif()\nx()"
    guards = [command.guards for command in read_commands(text) if command.name == "x"]
    assert guards == [("NOT A",), ("A", "NOT C"), ()]


@given(st.lists(st.text('ab[]=#"() \n\\')))
def test_any_text_in_brackets_comes_back(arguments):
    text = f"set({' '.join(map(cmake_literal, arguments))})"
    assert list(read_commands(text)) == [Invocation("set", tuple(arguments))]


@given(st.text('a[]=#"() \n\\'))
def test_damage_does_not_hide_the_commands_before_it(damage):
    assert next(read_commands(f"project(a)\n{damage}")) == Invocation("project", ("a",))
