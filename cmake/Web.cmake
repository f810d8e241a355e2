# The engine as one WebAssembly file, with none of Emscripten's JavaScript. `./dev build --web`
# sets this up.

reprise_package(json json_dir)
reprise_package(protozero protozero_dir)

# These need files, threads or a native driver, and `kIsWeb` rules out every call of them.
list(FILTER core_sources EXCLUDE REGEX
  "src/shader/(spirv/|glsl|opencl)|src/base/(digest|files|hidden_window|subprocess)")
list(FILTER core_sources EXCLUDE REGEX "src/device/(adapters|background|llvm_clash|renderdoc)")
list(FILTER core_sources EXCLUDE REGEX
  "src/engine/(graph_json|model_key|program_|saved_model|serialize|tuning_file)")

add_compile_options(-fwasm-exceptions -msimd128)
reprise_target(reprise EXECUTABLE ${core_sources} ${reader_sources} ${web_sources})
target_include_directories(reprise SYSTEM PRIVATE "${json_dir}/include" "${protozero_dir}")
# WebAssembly has no guard pages, so an index out of range would otherwise spoil results unnoticed.
target_compile_definitions(reprise PRIVATE REPRISE_VERSION="${PROJECT_VERSION}" JSON_NO_IO
  _LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_FAST)
# From -O2 on, Emscripten gives wasm-opt an option that conda-forge's is too old for.
target_link_options(reprise PRIVATE -O1 --profiling-funcs -Wno-version-check -fwasm-exceptions
  --no-entry -sSTANDALONE_WASM -sFILESYSTEM=0 -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB
  -sSTACK_SIZE=4MB -sINITIAL_HEAP=4MB LINKER:--stack-first)
set_target_properties(reprise PROPERTIES SUFFIX .wasm)

find_program(REPRISE_WASM_OPT wasm-opt REQUIRED)
set(features exception-handling simd bulk-memory sign-ext nontrapping-float-to-int mutable-globals
  reference-types multivalue)
list(TRANSFORM features PREPEND --enable-)
add_custom_command(OUTPUT reprise.min.wasm DEPENDS reprise VERBATIM
  COMMAND "${REPRISE_WASM_OPT}" -Oz ${features} --strip-debug reprise.wasm -o reprise.min.wasm)
add_custom_target(reprise_small ALL DEPENDS reprise.min.wasm)

# The licences that web/NOTICE.txt names.
set(system "${EMSCRIPTEN_ROOT_PATH}/system/lib")
configure_file(LICENSE licenses/reprise.txt COPYONLY)
configure_file("${json_dir}/info/licenses/LICENSE.MIT" licenses/nlohmann-json.txt COPYONLY)
configure_file("${protozero_dir}/../share/doc/libprotozero-dev/copyright" licenses/protozero.txt
  COPYONLY)
configure_file("${EMSCRIPTEN_ROOT_PATH}/LICENSE" licenses/emscripten.txt COPYONLY)
configure_file("${system}/libc/musl/COPYRIGHT" licenses/musl.txt COPYONLY)
configure_file("${system}/libcxx/LICENSE.TXT" licenses/llvm.txt COPYONLY)
