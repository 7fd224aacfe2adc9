# shellcheck shell=bash
# What the demo and the tests need. Sourced from the top of the checkout.

CODEX=@openai/codex@0.177.3
AGENTS=(@anthropic-ai/claude-code@2.1.358 "$CODEX")
PNPM_AGENTS=(@google/gemini-cli@0.72.0 "$CODEX")
MORE_AGENTS=(opencode-ai@1.19.5 @github/copilot@1.0.102 @earendil-works/pi-coding-agent@1.12.0)
VERDACCIO=verdaccio@6.10.4
PYPISERVER=(pypiserver==2.4.3 passlib==1.10.0)
PNPM=pnpm@12.30.1
PG=pg@8.16.3
MANAGERS=(pnpm@10.34.11 @yarnpkg/cli-dist@4.19.0 bun@1.5.0)
PLAYWRIGHT=playwright-core@1.66.1
UV=uv==0.12.21
RATTLER=py-rattler==0.30.0
KUBERNETES=1.34

# Outside the checkout, so that the unprivileged user of the tests can read it.
export BRIG_TEST_ASSETS=${BRIG_TEST_ASSETS:-/var/tmp/brig-assets-$(id -u)}

say() {
    printf '\n== %s\n' "$*"
}

install_packages() {
    local package missing=() sudo=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "This script installs with apt. Install your distribution's ${missing[*]} by hand." >&2
        return 1
    fi
    ((EUID == 0)) || sudo=(sudo)
    say "Installing system packages${sudo:+ through sudo}: ${missing[*]}"
    "${sudo[@]}" apt-get update -qq || echo "Some package lists did not update; trying with the rest." >&2
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

qemu_package() {
    if [[ $(uname -m) == aarch64 ]]; then echo qemu-system-arm; else echo qemu-system-x86; fi
}

install_runtime() {
    local node=()
    command -v npm >/dev/null || node=(nodejs npm)
    install_packages "$(qemu_package)" e2fsprogs squashfs-tools kmod gcc libc6-dev ca-certificates git "${node[@]}" "$@"
}

open_assets() {
    mkdir -p "$BRIG_TEST_ASSETS"
    if [[ ! -O $BRIG_TEST_ASSETS || -L $BRIG_TEST_ASSETS ]]; then
        echo "$BRIG_TEST_ASSETS is not yours. Set BRIG_TEST_ASSETS to another directory." >&2
        return 1
    fi
}

fetch_agents() {
    local agents=$BRIG_TEST_ASSETS/agents
    open_assets
    [[ $(cat "$agents/pinned" 2>/dev/null) != "${AGENTS[*]}" ]] || return 0
    say "Fetching ${AGENTS[*]} into $agents"
    mkdir -p "$agents"
    npm install --prefix "$agents" --no-audit --no-fund --loglevel error "${AGENTS[@]}"
    echo "${AGENTS[*]}" >"$agents/pinned"
}

# As `pnpm add -g` leaves them. Gemini CLI needs a newer Node than Debian 12 has.
fetch_agents_with_pnpm() {
    local top=$BRIG_TEST_ASSETS/pnpm
    fetch_from_conda node nodejs=22
    [[ $(cat "$top/pinned" 2>/dev/null) != "$PNPM ${PNPM_AGENTS[*]}" ]] || return 0
    say "Fetching ${PNPM_AGENTS[*]} into $top"
    rm -rf "$top"
    mkdir -p "$top/home/bin"
    local run=(env -C "$top" PNPM_HOME="$top/home" PATH="$top/home/bin:$BRIG_TEST_ASSETS/node/bin:$PATH")
    "${run[@]}" npm install --prefix tool --no-audit --no-fund --loglevel error "$PNPM"
    "${run[@]}" tool/node_modules/.bin/pnpm add -g --store-dir "$top/home/store" --reporter append-only "${PNPM_AGENTS[@]}"
    echo "$PNPM ${PNPM_AGENTS[*]}" >"$top/pinned"
}

# Installs the npm packages after $1 in that directory of the assets.
fetch_from_npm() {
    local top=$BRIG_TEST_ASSETS/$1
    shift
    open_assets
    [[ $(cat "$top/pinned" 2>/dev/null) != "$*" ]] || return 0
    mkdir -p "$top"
    (cd "$top" && npm install --no-audit --no-fund --loglevel error --prefix . "$@")
    echo "$*" >"$top/pinned"
}

# The other package managers, and packages that the tests serve again from a package server of their own.
fetch_npm_packages() {
    fetch_from_npm managers "${MANAGERS[@]}"
    fetch_from_npm pg "$PG"
    fetch_from_npm playwright "$PLAYWRIGHT"
}

# Fetches the guest kernel with the brig at $1, leaving the user's own directories alone.
fetch_kernel() {
    open_assets
    compgen -G "$BRIG_TEST_ASSETS/brig/kernel/*/boot" >/dev/null && return
    say "Fetching a guest kernel into $BRIG_TEST_ASSETS. It is unpacked, not installed."
    local fetch=(env XDG_DATA_HOME="$BRIG_TEST_ASSETS" BRIG_RUNTIME=builtin "$1" kernel update) sudo=()
    ((EUID == 0)) || sudo=(sudo)
    # Old package lists name a kernel that the mirror no longer has.
    "${fetch[@]}" || { "${sudo[@]}" apt-get update -qq && "${fetch[@]}"; }
}

# Unpacked, since installing it would start a daemon on this machine.
fetch_docker() {
    local draft=$BRIG_TEST_ASSETS/docker.draft package
    open_assets
    [[ ! -d $BRIG_TEST_ASSETS/docker ]] || return 0
    say "Fetching Docker and gVisor into $BRIG_TEST_ASSETS. They run only inside a guest."
    mkdir -p "$draft"
    (cd "$draft" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" docker.io containerd runc runsc)
    for package in "$draft"/*.deb; do
        dpkg-deb -x "$package" "$draft"
    done
    mv "$draft" "$BRIG_TEST_ASSETS/docker"
}

# A QEMU 10, unpacked beside the system's. Debian 12 has it in the backports of the machine's own mirror.
fetch_newer_qemu() {
    local top=$BRIG_TEST_ASSETS/qemu-10 program mirror package
    program=qemu-system-$(uname -m)
    open_assets
    [[ ! -d $top ]] || return 0
    rm -rf "$top.draft"
    mkdir -p "$top.draft"/{usr/bin,lists/partial,archives/partial}
    if [[ $("$program" --version) == *" version 1"[0-9].* ]]; then
        ln -s "$(command -v "$program")" "$top.draft/usr/bin"
    else
        say "Fetching QEMU 10 into $top"
        # shellcheck disable=SC2016
        mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' | sed -n 's/^bookworm //p;T;q')
        printf 'deb %s %s main\n' "$mirror" bookworm "$mirror" bookworm-backports >"$top.draft/sources.list"
        local apt=(apt-get -qq -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" -o Dir::Cache="$top.draft"
            -o Dir::State::Lists="$top.draft/lists" -o Dir::Etc::SourceList="$top.draft/sources.list" -o Dir::Etc::SourceParts=-)
        "${apt[@]}" update
        "${apt[@]}" install --download-only --no-install-recommends -t bookworm-backports "$(qemu_package)"
        for package in "$top.draft"/archives/*.deb; do
            dpkg-deb -x "$package" "$top.draft"
        done
    fi
    mv "$top.draft" "$top"
}

# Takes a program's name, then the conda-forge packages that it needs.
fetch_from_conda() {
    local name=$1
    shift
    open_assets
    [[ ! -x $BRIG_TEST_ASSETS/$name/bin/$name ]] || return 0
    fetch_rattler
    say "Fetching $* into $BRIG_TEST_ASSETS"
    "$BRIG_TEST_ASSETS/rattler/bin/python" -B scripts/conda.py "$BRIG_TEST_ASSETS/$name" "$@"
}

# The control plane, and kubectl.
fetch_kubernetes() {
    fetch_from_conda kubectl etcd=3 "kubernetes-client=$KUBERNETES" "kubernetes-server=$KUBERNETES"
}

# The library that reads conda-forge, in a venv of its own.
fetch_rattler() {
    local venv=$BRIG_TEST_ASSETS/rattler
    open_assets
    [[ $(cat "$venv/pinned" 2>/dev/null) != "$RATTLER" ]] || return 0
    install_packages python3-venv ca-certificates
    /usr/bin/python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --only-binary :all: "$RATTLER"
    echo "$RATTLER" >"$venv/pinned"
}

# From PyPI, where it is one program as its own installer gives it.
# For Debian's Python, with all that they depend on.
fetch_wheels() {
    local top=$BRIG_TEST_ASSETS/wheels
    fetch_rattler
    [[ $(cat "$top/pinned" 2>/dev/null) != "$*" ]] || return 0
    rm -rf "$top"
    "$BRIG_TEST_ASSETS/rattler/bin/pip" download --quiet --only-binary :all: --dest "$top" "$@"
    echo "$*" >"$top/pinned"
}

fetch_uv() {
    fetch_rattler
    [[ ! -x $BRIG_TEST_ASSETS/uv/bin/uv ]] || return 0
    "$BRIG_TEST_ASSETS/rattler/bin/pip" install --quiet --only-binary :all: --target "$BRIG_TEST_ASSETS/uv" "$UV"
}

# The agents that run only against a company's providers, the AWS CLI, and private registries.
fetch_for_accounts() {
    fetch_from_conda node nodejs=22
    fetch_from_conda aws awscli=2
    PATH=$BRIG_TEST_ASSETS/node/bin:$PATH fetch_from_npm more-agents "${MORE_AGENTS[@]}"
    PATH=$BRIG_TEST_ASSETS/node/bin:$PATH fetch_from_npm verdaccio "$VERDACCIO"
    [[ ! -d $BRIG_TEST_ASSETS/pypiserver ]] || return 0
    fetch_rattler
    "$BRIG_TEST_ASSETS/rattler/bin/pip" install --quiet --only-binary :all: --target "$BRIG_TEST_ASSETS/pypiserver" "${PYPISERVER[@]}"
}

# A real Debian, as debian.tar and as the OCI layout debian:base.
make_debian_image() {
    local image="$BRIG_TEST_ASSETS/debian"
    open_assets
    [[ ! -d $image ]] || return 0
    say "Making a Debian image at $image"
    mmdebstrap --quiet --variant=apt --include=attr,ca-certificates,curl bookworm >"$image.tar"
    rm -rf "$image.draft"
    umoci init --layout "$image.draft"
    umoci new --image "$image.draft:base"
    umoci raw add-layer --image "$image.draft:base" "$image.tar"
    mv "$image.draft" "$image"
}

# Each test makes its own network namespace. An ordinary user needs a user namespace for that.
as_tests() {
    if ((EUID == 0)); then "$@"; else unshare --map-current-user --keep-caps "$@"; fi
}

# Runs parts of bench/main.py on a release build, in a network namespace with no route out.
measure_release() {
    local built=${CARGO_TARGET_DIR:-target}/release
    cargo build --release --locked
    fetch_kernel "$built/brig"
    PATH=$(realpath "$built"):$PATH unshare --map-current-user --keep-caps --net --uts \
        sh -c 'ip link set lo up && exec "$@"' sh python3 -B bench/main.py "$BRIG_TEST_ASSETS" "$@"
}
