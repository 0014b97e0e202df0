launch "$@"
