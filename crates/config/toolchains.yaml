# Where installers put things. docs/projects.md gives the keys.

- name: nvm
  bin: [versions/node/*/bin]
  share: [versions/node, alias, nvm.sh, nvm-exec, bash_completion]
  hide: [versions/node/*/etc]
  env: {NVM_DIR: .}
- name: fnm
  bin: [node-versions/*/installation/bin]
  share: [node-versions, aliases]
  hide: [node-versions/*/installation/etc]
  env: {FNM_DIR: .}
- name: fnm
  bin: [.]
  markers: [fnm, node-versions]
  programs: [.]
- name: volta
  bin: [bin]
  markers: [tools/image]
  programs: [bin]
  share: [tools/image, tools/user, tools/shared, layout.v*]
  hide: [tools/image/*/*/etc]
  env: {VOLTA_HOME: .}
- name: node
  bin: [bin]
  markers: [lib/node_modules]
  programs: [bin]
  share: [lib/node_modules, lib/libnode.*, include/node]
- name: pnpm
  at: [$PNPM_HOME, $XDG_DATA_HOME/pnpm, ~/.local/share/pnpm]
  bin: [., bin]
  programs: [., bin]
  share: [global, nodejs, .tools, store/*/links]
  env: {PNPM_HOME: .}
- name: bun
  at: [$BUN_INSTALL, ~/.bun]
  bin: [bin]
  programs: [bin]
  share: [install/global/node_modules]
  env: {BUN_INSTALL: .}
- name: deno
  at: [$DENO_INSTALL, ~/.deno]
  bin: [bin]
  programs: [bin]

- name: pyenv
  at: [$PYENV_ROOT, ~/.pyenv]
  bin: [shims, bin, versions/*/bin]
  share: [bin, libexec, shims, versions, version, plugins, pyenv.d]
  blank: [versions/*/conda-meta/history, versions/*/envs/*/conda-meta/history]
  env: {PYENV_ROOT: .}
  forward: [PYENV_VERSION]
- name: uv
  at: [$UV_PYTHON_INSTALL_DIR, $XDG_DATA_HOME/uv/python, ~/.local/share/uv/python]
  share: [.]
  env: {UV_PYTHON_INSTALL_DIR: .}
- name: uv
  at: [$UV_TOOL_DIR, $XDG_DATA_HOME/uv/tools, ~/.local/share/uv/tools]
  program: uv
  share: [.]
  hide: ["*/uv-receipt.toml"]
- name: pipx
  bin: [venvs/*/bin]
  markers: [venvs/*/pipx_metadata.json]
  share: [venvs, shared]
  hide: [venvs/*/pipx_metadata.json]
- name: venv
  bin: [bin]
  markers: [pyvenv.cfg]
  programs: [bin]
  share: [lib, lib64, include, pyvenv.cfg]
- name: python
  bin: [bin]
  markers: [bin/python3*, lib/python3*/os.py]
  programs: [bin]
  share: [lib/python3*, lib/libpython3*, include/python3*]
- name: conda
  bin: [bin, condabin]
  markers: [conda-meta]
  share: [bin, sbin, condabin, lib, libexec, include, share, ssl, etc, go, conda-meta, "*-conda-*", compiler_compat]
  # It holds the commands that were typed, and conda takes a directory without it for no environment.
  blank: [conda-meta/history]
  forward: [CONDA_PREFIX, CONDA_DEFAULT_ENV]

- name: cargo
  at: [$CARGO_HOME, ~/.cargo]
  bin: [bin]
  programs: [bin]
  env: {CARGO_HOME: .}
- name: rustup
  at: [$RUSTUP_HOME, ~/.rustup]
  program: cargo
  share: [toolchains, update-hashes, settings.toml]
  env: {RUSTUP_HOME: .}
  forward: [RUSTUP_TOOLCHAIN]
- name: rust
  bin: [bin]
  markers: [lib/rustlib]
  programs: [bin]
  share: [lib/rustlib, lib/librustc_*, lib/libstd-*, lib/libLLVM*, libexec/rust-*]

- name: go
  bin: [bin]
  markers: [bin/go, pkg/tool]
  share: [api, bin, lib, misc, pkg/include, pkg/tool, src, go.env, VERSION]
  forward: [GOROOT]
- name: go
  at: [$GOPATH, ~/go]
  bin: [bin]
  programs: [bin]
  env: {GOBIN: bin}

- name: sdkman
  bin: [candidates/*/*/bin]
  share: [candidates, bin, contrib, libexec, src]
  hide: [candidates/gradle/*/init.d]
  env: {SDKMAN_DIR: .}
  forward: [JAVA_HOME]
- name: jdk
  bin: [bin]
  markers: [bin/java, release]
  share: [bin, conf, include, jmods, lib, release]
  forward: [JAVA_HOME]

- name: rbenv
  at: [$RBENV_ROOT, ~/.rbenv]
  bin: [shims, bin, versions/*/bin]
  share: [bin, libexec, shims, versions, version, plugins, rbenv.d]
  env: {RBENV_ROOT: .}
  forward: [RBENV_VERSION]
- name: mise
  at: [$MISE_DATA_DIR, $XDG_DATA_HOME/mise, ~/.local/share/mise]
  bin: [shims, installs/*/*, installs/*/*/*, installs/*/*/*/*]
  share: [installs, shims, plugins]
  hide: [installs/node/*/etc]
  blank: [installs/python/*/conda-meta/history]
  env: {MISE_DATA_DIR: .}
  forward: [JAVA_HOME, GOROOT]
- name: asdf
  at: [$ASDF_DATA_DIR, ~/.asdf]
  bin: [shims, bin]
  share: [installs, shims, plugins, bin, lib, asdf.sh]
  hide: [installs/nodejs/*/etc]
  blank: [installs/python/*/conda-meta/history]
  env: {ASDF_DATA_DIR: .}
- name: asdf
  at: ["~"]
  program: asdf
  share: [.tool-versions]

- name: homebrew
  bin: [bin, sbin, opt/*/bin, Cellar/*/*/bin]
  markers: [Cellar]
  share: [bin, sbin, lib, libexec, include, share, opt, Cellar, Homebrew, etc/ca-certificates, etc/openssl*]
  hide: [Homebrew/Library/Taps/*/*/.git, etc/openssl*/private]
  env: {HOMEBREW_PREFIX: .}
- name: local
  at: [~/.local]
  bin: [bin]
  programs: [bin]
  share: [lib/python3*, lib/node_modules]
  env: {PYTHONUSERBASE: .}
