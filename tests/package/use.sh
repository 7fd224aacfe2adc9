#!/usr/bin/env bash
# The steps of scripts/check-package that run with no route out.
set -euxo pipefail
ip link set lo up

as_user() {
    runuser -l user -c "set -e; export BRIG_READY_TIMEOUT=200; $1"
}

as_user 'mkdir kept; brig run host kept -c "echo kept | tee /opt/root ~/home > /tmp/running"'
dpkg -i /srv/kit/new.deb
as_user 'brig sh host cat /tmp/running; brig stop host; brig sh host cat /opt/root /root/home; brig rm host'
ls /usr/share/man/man1/brig{,d}.1.gz /usr/share/{bash-completion/completions/brig,zsh/vendor-completions/_brig}
as_user 'brig doctor; brigd --help; /srv/kit/main-job /srv/kit/mock_model.py'

apt-get remove -y -qq brig
[[ ! -e /usr/bin/brig ]]
cp -r /srv/kit/cargo/bin/. /home/user/.local/bin
as_user 'brigd --help; /srv/kit/main-job /srv/kit/mock_model.py'
as_user 'find . -maxdepth 3 -name "*brig" ! -path "*/bin/*"'
