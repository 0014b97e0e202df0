# A program must start on the glibc that it was linked with. Unlike RUNPATH, RPATH also serves the
# HIP runtime's own dependencies. It does not serve a library that has a RUNPATH, so the program
# itself loads what such a library would otherwise take from the host.
for argument; do
    if [ "$argument" = -dynamic-linker ]; then
        launch "$@" -dynamic-linker "$loader" --disable-new-dtags -rpath "$libraries" \
            --no-as-needed -lstdc++ -lm -lgcc_s
    fi
done
launch "$@"
