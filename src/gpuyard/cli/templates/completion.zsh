_gpuyard() {
    local -a found
    found=(${(f)"$(gpuyard --complete -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -a found; else _files; fi
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _gpuyard gpuyard
