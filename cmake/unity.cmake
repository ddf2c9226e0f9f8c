# With FUSEWRIGHT_UNITY set in the environment, as it is in CI, a target's files are compiled in batches. That halves a
# build from nothing, and slows every other.
function(fusewright_batch target)
  if(NOT "$ENV{FUSEWRIGHT_UNITY}")
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  list(FILTER sources EXCLUDE REGEX "/module\\.cpp$")  # It has options of its own.
  execute_process(
    COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/scripts/batches.py" ${sources}
    OUTPUT_VARIABLE lines OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" ";" lines "${lines}")
  foreach(line IN LISTS lines)
    string(REPLACE "|" ";" files "${line}")
    list(GET files 0 first)
    file(RELATIVE_PATH name "${PROJECT_SOURCE_DIR}" "${first}")
    string(MAKE_C_IDENTIFIER "${name}" name)
    set_source_files_properties(${files} PROPERTIES UNITY_GROUP ${name})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()
