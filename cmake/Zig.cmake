# A toolchain file that builds for REPRISE_ZIG_TARGET, on any system, with the Clang, linker and
# libraries of Zig. REPRISE_ZIG is its program. `./dev wheel` sets both.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES REPRISE_ZIG REPRISE_ZIG_TARGET)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR "${REPRISE_ZIG_TARGET}")
if(REPRISE_ZIG_TARGET MATCHES windows)
  set(CMAKE_SYSTEM_NAME Windows)
  set(CMAKE_RC_COMPILER "${REPRISE_ZIG}")
elseif(REPRISE_ZIG_TARGET MATCHES macos)
  set(CMAKE_SYSTEM_NAME Darwin)
  # CMake insists on one, though nothing here needs it.
  set(CMAKE_INSTALL_NAME_TOOL "${REPRISE_ZIG}")
  set(CMAKE_SKIP_RPATH ON)
else()
  set(CMAKE_SYSTEM_NAME Linux)
endif()

set(CMAKE_CXX_COMPILER "${REPRISE_ZIG}" c++ -target ${REPRISE_ZIG_TARGET})
# Zig adds debug information and UBSan unless it is told otherwise.
set(CMAKE_CXX_FLAGS_INIT "-g0 -fno-sanitize=undefined")
if(CMAKE_SYSTEM_NAME STREQUAL Darwin)
  # Otherwise Apple's <math.h> leaves <cfloat> empty.
  string(APPEND CMAKE_CXX_FLAGS_INIT " -fno-cxx-modules")
endif()
set(CMAKE_SHARED_LINKER_FLAGS_INIT -s)
set(CMAKE_CXX_ARCHIVE_CREATE "\"${REPRISE_ZIG}\" ar qcs <TARGET> <OBJECTS>")
set(CMAKE_CXX_ARCHIVE_FINISH "")
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
# The first link of each kind builds Zig's libraries, which takes minutes. So no probe links.
set(CMAKE_CXX_COMPILER_ID_FLAGS_ALWAYS -c)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(REPRISE_CCACHE "" CACHE FILEPATH "Zig has a cache of its own")
