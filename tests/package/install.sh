#!/usr/bin/env bash
# The steps of scripts/check-package that need Debian's mirror. It runs as the clean root's root.
set -euo pipefail
useradd -m user
install -D -o user /srv/kit/claude /home/user/.local/bin/claude
chown -R user: /home/user
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends /srv/kit/old.deb >/dev/null
runuser -l user -c 'brig kernel update'
exec unshare --net /srv/kit/use.sh
