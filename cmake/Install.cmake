# What `cmake --install` and the wheel hold.

include(CMakePackageConfigHelpers)

# Installs the library, its header, and the package that find_package(reprise) reads.
function(reprise_install target)
  set_target_properties(${target} PROPERTIES EXPORT_NAME reprise)
  install(TARGETS ${target} EXPORT reprise
    LIBRARY DESTINATION lib RUNTIME DESTINATION lib ARCHIVE DESTINATION lib
    INCLUDES DESTINATION include)
  install(DIRECTORY include/ DESTINATION include)
  install(EXPORT reprise NAMESPACE reprise:: FILE repriseConfig.cmake DESTINATION lib/cmake/reprise)
  # The C interface only grows.
  write_basic_package_version_file(repriseConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES "${PROJECT_BINARY_DIR}/repriseConfigVersion.cmake" DESTINATION lib/cmake/reprise)
  reprise_bundle_licence(LICENSE reprise.txt)
  reprise_bundle_licence(cmake/NOTICE.txt NOTICE.txt)
endfunction()

# Puts a shared library beside ours, which loads it from there by `name`.
function(reprise_bundle_library file name)
  if(NOT WIN32)
    string(PREPEND name "${CMAKE_SHARED_LIBRARY_PREFIX}")
  endif()
  string(APPEND name "${CMAKE_SHARED_LIBRARY_SUFFIX}")
  configure_file("${file}" "${PROJECT_BINARY_DIR}/lib/${name}" COPYONLY)
  install(PROGRAMS "${PROJECT_BINARY_DIR}/lib/${name}" DESTINATION lib)
  # `--strip` reaches only targets. Stripping would void a signature on macOS.
  if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
    install(CODE "
      if(CMAKE_INSTALL_DO_STRIP)
        execute_process(COMMAND_ERROR_IS_FATAL ANY
          COMMAND \"${CMAKE_STRIP}\" \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/lib/${name}\")
      endif()")
  endif()
endfunction()

# Installs a licence as licenses/`name`. cmake/NOTICE.txt says what it covers.
function(reprise_bundle_licence file name)
  # A copy, because the package that holds the file may be gone when `cmake --install` runs.
  configure_file("${file}" "${PROJECT_BINARY_DIR}/licenses/${name}" COPYONLY)
  install(FILES "${PROJECT_BINARY_DIR}/licenses/${name}" DESTINATION licenses)
endfunction()
