case ${1-} in
-cc1*) launch "$@" ;;
*) launch -no-canonical-prefixes "$@" ;;
esac
