# shellcheck shell=sh
# Makes an empty file that can only rest in memory. Takes its path, mode and uid:gid.
set -eu
refuse() {
    echo "$1" >&2
    exit 1
}
make_directory() {
    [ ! -d "$1" ] || return 0
    make_directory "$(dirname "$1")"
    mkdir "$1"
    chown "$owner" "$1"
}
owner=$3
if [ -e /proc/swaps ] && { read -r _ && read -r _; } </proc/swaps; then
    refuse 'the guest has swap, which would put it on disk'
fi
make_directory "$(dirname "$1")"
rm -f "$1"
(set -C && umask 077 && : >"$1")
chmod "$2" "$1"
chown "$owner" "$1"
[ "$(stat -f -c %T "$1")" = tmpfs ] || refuse 'its directory is not on tmpfs'
[ "$(stat -c '%h %s %u:%g' "$1")" = "1 0 $owner" ] || refuse 'it was changed as it was made'
