# shellcheck shell=sh
# Takes the guest user's uid:gid, then three words for each step: its kind, a source and a target.
set -eu
owner=$1
shift
while [ $# -gt 0 ]; do
    case $1 in
    bind)
        if [ -d "$2" ]; then
            mkdir -p "$3"
        else
            mkdir -p "$(dirname "$3")"
            [ -e "$3" ] || : >"$3"
        fi
        mount --bind "$2" "$3"
        ;;
    tmpfs)
        mkdir -p "$3"
        mount -t tmpfs -o "$2" tmpfs "$3"
        ;;
    esac
    [ "$1" = bind ] || chown "$owner" "$3"
    shift 3
done
