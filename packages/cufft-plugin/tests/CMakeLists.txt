include_directories(../src)
add_library(fake-cufft MODULE fake_cufft.cpp)
add_library(fake-cufft-without-exec MODULE fake_cufft.cpp)
target_compile_definitions(fake-cufft-without-exec PRIVATE WITHOUT_EXEC)

find_package(Threads REQUIRED)
add_executable(loader-test loader_test.cpp)
target_compile_features(loader-test PRIVATE cxx_std_17)
target_link_libraries(loader-test PRIVATE cufft-plugin Threads::Threads ${CMAKE_DL_LIBS})

foreach(scenario IN ITEMS
    loads_the_real_library_on_first_use
    prefers_the_override
    passes_over_a_broken_override
    prefers_the_soname_of_its_sdk
    falls_back_to_an_older_soname
    lists_each_name_tried_and_why
    names_a_missing_symbol
    loads_once_for_racing_threads
    keeps_its_first_outcome)
  add_test(NAME loader.${scenario} COMMAND
    loader-test ${scenario} $<TARGET_FILE:fake-cufft> $<TARGET_FILE:fake-cufft-without-exec>)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${scenario})
  file(MAKE_DIRECTORY ${folder})
  set_tests_properties(loader.${scenario} PROPERTIES
    LABELS host
    WORKING_DIRECTORY ${folder}
    ENVIRONMENT LOADER_TEST_FOLDER=${folder}
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${folder})
endforeach()
