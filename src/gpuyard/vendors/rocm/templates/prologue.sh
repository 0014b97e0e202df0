#!/bin/sh
# Toolkit @FINGERPRINT@
# That line lets a compiler cache tell toolkits apart by this file's content.
self=$(readlink -f -- "$0") || exit
rocm=${self%/bin/*}
compilers=$rocm/llvm/bin

