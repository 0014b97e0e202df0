# Answers what CMake and FindHIP ask of AMD's hipconfig.
case ${1-} in
-P | --platform) printf amd ;;
-c | --compiler) printf clang ;;
-r | --runtime) printf rocclr ;;
-v | --version) printf @HIP_VERSION@ ;;
-p | --path | -R | --rocmpath) printf %s "$rocm" ;;
-l | --hipclangpath) printf %s "$compilers" ;;
-C | --cpp_config) printf %s -D__HIP_PLATFORM_AMD__=1 ;;
*)
    echo "usage: hipconfig --platform | --compiler | --runtime | --version | --path |" \
        "--rocmpath | --hipclangpath | --cpp_config" >&2
    exit 2
    ;;
esac
