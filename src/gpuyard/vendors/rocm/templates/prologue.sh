#!/bin/sh
# Toolkit @FINGERPRINT@
# That line lets a compiler cache tell toolkits apart by this file's content.
self=$(readlink -f -- "$0") || exit
root=${self%/usr/bin/*}
rocm=$root/usr
compilers=$rocm/bin
libraries=$root/@LIBRARIES@
loader=$libraries/@LOADER@

# These programs need a newer glibc than the host may have. Under its loader they cannot find
# their own file, so they get this script's name, and find their tools beside it.
launch() {
    exec "$loader" --library-path "$libraries" --argv0 "$self" "$root/@LLVM@/bin/${self##*/}" "$@"
}

