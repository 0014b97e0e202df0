_gpuyard() {
    local IFS=$'\n'
    COMPREPLY=($(gpuyard --complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -F _gpuyard -o default gpuyard
