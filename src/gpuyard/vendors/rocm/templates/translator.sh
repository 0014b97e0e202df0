# Only Debian has clang's SPIR-V translator, which needs the runtime's glibc.
exec "$rocm/@LOADER@" --library-path "$rocm/@LIBRARIES@" "$rocm/@TRANSLATOR@" "$@"
