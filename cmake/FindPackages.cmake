# Asks tools/packages.py where a package is, which fetches it if need be.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tools/packages.py)

function(reprise_package name result)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -B -m tools.packages "--site=${REPRISE_TARGET_PACKAGES}" ${name}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE
    RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "Could not get the package '${name}' with ${Python_EXECUTABLE}, which "
      "needs the build requirements of pyproject.toml. `./dev build` and pip install them.")
  endif()
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()
