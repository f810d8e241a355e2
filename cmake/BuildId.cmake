# A script that writes OUTPUT, which defines `build_id` as a digest of the files under SOURCES.

file(GLOB_RECURSE files "${SOURCES}/*.cpp" "${SOURCES}/*.h")
set(digests "")
foreach(file IN LISTS files)
  file(SHA256 "${file}" digest)
  string(APPEND digests "${digest}")
endforeach()
string(SHA256 id "${digests}")
file(WRITE "${OUTPUT}" "#include \"base/build_id.h\"\n"
  "const char* reprise::build_id() { return \"${id}\"; }\n")
