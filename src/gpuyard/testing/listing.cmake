# ctest reads the tests of ${_folder} through these, and they note in ${_gpuyard_top} what its
# JSON leaves out.

# The commands before and after the tests are for the run, not for the listing.
macro(_gpuyard_read_custom)
  include("${_folder}/CTestCustom.cmake" OPTIONAL)
  foreach(_name CTEST_CUSTOM_PRE_TEST CTEST_CUSTOM_POST_TEST)
    file(WRITE "${_gpuyard_top}/${_name}" "${${_name}}")
    unset(${_name})
  endforeach()
endmacro()

macro(_gpuyard_read_tests)
  execute_process(COMMAND /usr/bin/env -0 OUTPUT_FILE "${_gpuyard_top}/before")
  subdirs("${_folder}")
  execute_process(COMMAND /usr/bin/env -0 OUTPUT_FILE "${_gpuyard_top}/after")
endmacro()

# Makes each test's command an argument of a program that exists.
function(_gpuyard_read_commands)
  function(add_test)
    math(EXPR last "${ARGC} - 1")
    set(words "")
    foreach(index RANGE 1 ${last}) # ARGN would split at semicolons
      string(APPEND words " \"\${ARGV${index}}\"")
    endforeach()
    cmake_language(EVAL CODE "_add_test(\"\${ARGV0}\" /bin/sh ${words})")
  endfunction()
  subdirs("${_folder}")
endfunction()
