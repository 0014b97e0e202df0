# Turn ARCHIVE, as store/download/commits.py writes it, into a shallow clone at TARGET_DIR.
# It must be a repository, or a patch step's `git apply` or `git reset` would act on the user's own.
cmake_minimum_required(VERSION 3.25)
find_program(GIT git REQUIRED)
set(ENV{GIT_CONFIG_GLOBAL} /dev/null)
set(ENV{GIT_CONFIG_NOSYSTEM} 1)
foreach(name IN ITEMS GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_COMMON_DIR)
  unset(ENV{${name}})
endforeach()

function(git folder)
  execute_process(COMMAND "${GIT}" -C "${TARGET_DIR}/${folder}" --git-dir=.git ${ARGN}
                  OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE "${TARGET_DIR}")
file(ARCHIVE_EXTRACT INPUT "${ARCHIVE}" DESTINATION "${TARGET_DIR}" TOUCH)
file(STRINGS "${TARGET_DIR}/.git/repositories" folders ENCODING UTF-8)
foreach(folder IN LISTS folders)
  file(MAKE_DIRECTORY "${TARGET_DIR}/${folder}/.git/refs")
  git("${folder}" index-pack .git/objects/pack/pack-pinned.pack)
  git("${folder}" reset --hard)
endforeach()
if(NOT TAG STREQUAL "") # for `git describe`
  git(. -c user.name=gpuyard -c user.email=gpuyard tag --annotate --message=pinned -- "${TAG}")
endif()
