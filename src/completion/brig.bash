# shellcheck shell=bash
# Completion for brig, in bash.
_brig() {
    local typed=${COMP_LINE:0:COMP_POINT} words reply='' line current
    # Split here, because bash breaks its own words at the @ of a ref.
    # shellcheck disable=SC2162 # a backslash keeps a space inside a word
    read -a words <<<"$typed"
    if [[ $typed == *' ' && $typed != *'\ ' ]]; then words+=(''); fi
    current=${words[${#words[@]} - 1]}
    COMPREPLY=()
    while IFS= read -r line; do
        if [[ -z $reply ]]; then
            reply=$line
        else
            # Bash replaces only its own idea of the word, $2.
            COMPREPLY+=("${line:${#current}-${#2}}")
        fi
    done < <("${1/#\~/$HOME}" __complete -- "${words[@]:1}" 2>/dev/null)
    case $reply in
        :dirs) compopt -o dirnames 2>/dev/null ;;
        :files) compopt -o default 2>/dev/null ;;
    esac
    return 0
}
complete -F _brig brig
