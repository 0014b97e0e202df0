# Only Debian has clang's SPIR-V translator, which starts on Debian's own glibc.
debian=$rocm/@LIBRARIES@
exec "$debian"/ld-linux*.so.? --library-path "$debian:$rocm/lib/runtime" "$rocm/@TRANSLATOR@" "$@"
