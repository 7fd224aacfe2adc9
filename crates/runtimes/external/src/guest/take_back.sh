# shellcheck shell=sh
# Removes a delivered file, unless it is known that the guest has changed it. Takes its path, and
# that of its checksum.
if given=$(cut -c 1-64 "$2") && now=$(sha256sum <"$1") && [ "${now%% *}" != "$given" ]; then
    exit 0
fi
rm -f "$1" "$2"
