#compdef brig
# Completion for brig, in zsh.
_brig() {
    local -a lines
    lines=("${(@f)$(${~words[1]} __complete -- "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)}")
    case $lines[1] in
        :names) compadd -- "${(@)lines[2,-1]}" ;;
        :dirs) _files -/ ;;
        :files) _files ;;
        *) return 1 ;;
    esac
}

if [[ $funcstack[1] == _brig ]]; then
    _brig "$@"
else
    compdef _brig brig
fi
