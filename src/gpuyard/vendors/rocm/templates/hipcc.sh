# Stands in for AMD's hipcc, which mangles paths with spaces and probes the machine for GPUs.

# Whether an argument ($2) is an input file, given the one before it ($1).
is_input() {
    case $1 in
    -[oxDILU] | -M[FQT] | -include | -idirafter | -iquote | -isystem | -mllvm | -Xclang | -Xlinker)
        return 1
        ;;
    esac
    [ "${2#-}" = "$2" ]
}

inputs=0 previous=''
for argument; do
    is_input "$previous" "$argument" && inputs=$((inputs + 1))
    previous=$argument
done

unseen=$inputs links=yes targets='' language='' optimize=-O3 previous=''
for argument; do
    shift
    kind=''
    if is_input "$previous" "$argument"; then
        unseen=$((unseen - 1))
        case $language:$argument in
        :*.c) kind=c ;;
        :*.cc | :*.cpp | :*.cxx | :*.cu | :*.hip) kind=hip ;;
        esac
    elif [ "$previous" = -x ]; then
        language=${argument#none}
    elif [ "${previous#-X}" = "$previous" ]; then
        case $argument in
        -c | -E | -S | -M | -MM | -fsyntax-only | --offload-device-only) links='' ;;
        -O*) optimize='' ;;
        -x?*) language=${argument#-x} language=${language#none} ;;
        --offload-arch=* | --cuda-gpu-arch=*) targets=yes ;;
        --amdgpu-target=*) targets=yes argument=--offload-arch=${argument#*=} ;;
        --genco) links='' argument=--offload-device-only ;;
        esac
    fi
    set -- "$@" ${kind:+-x "$kind"} "$argument"
    if [ -n "$kind" ] && [ "$unseen" -gt 0 ]; then
        set -- "$@" -x none # after the last input, clang would warn of it
    fi
    previous=$argument
done

set -f # the variable is split into words, but holds no patterns
set -- ${HIPCC_COMPILE_FLAGS_APPEND-} --end-no-unused-arguments "$@"
if [ -z "$targets" ] && [ -n "${HCC_AMDGPU_TARGET-}" ]; then
    set -- "--offload-arch=$HCC_AMDGPU_TARGET" "$@"
fi
if [ "$inputs" -gt 0 ] && [ -n "$links" ]; then
    set -- --hip-link --rtlib=compiler-rt --unwindlib=libgcc "$@"
fi
exec "$compilers/clang++" --start-no-unused-arguments -D__HIP_PLATFORM_AMD__=1 $optimize "$@"
