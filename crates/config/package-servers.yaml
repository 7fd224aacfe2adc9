# How to learn which package servers the user's tools use. It names no server.
#
#   variables  The tool's variables that hold URLs, in lower case.
#   files      Its settings, the one that wins first. The last part of a path may have a `*`.
#   keys       The keys there whose values are servers.
#   defaults   Commands that print the server which it uses with no settings. They run in /, and $EMPTY is an empty
#              directory. Only the first URL after the text `after` counts.
#   protocol   How to ask a server where its downloads are.
#   main       The keys and variables that name a server in the place of its default one.

- name: npm
  variables: [npm_config_registry, "npm_config_@*:registry", pnpm_config_registry]
  files: [$NPM_CONFIG_USERCONFIG, ~/.npmrc, $XDG_CONFIG_HOME/pnpm/rc, ~/.config/pnpm/rc, ~/.config/pnpm/auth.ini,
          ~/.config/pnpm/config.yaml, /usr/local/etc/npmrc, /usr/etc/npmrc, /etc/npmrc]
  keys: [registry, "@*:registry"]
  defaults:
    - run: [npm, config, get, registry]
      env: {npm_config_userconfig: $EMPTY/npmrc, npm_config_cache: $EMPTY, npm_config_update_notifier: "false"}
    - run: [pnpm, config, get, registry]
      env: {npm_config_userconfig: $EMPTY/npmrc, npm_config_cache: $EMPTY, COREPACK_ENABLE_NETWORK: "0"}
  protocol: npm
  main: [registry, npm_config_registry]

- name: Yarn
  variables: [yarn_registry, yarn_npm_registry_server]
  files: [~/.yarnrc, ~/.yarnrc.yml]
  keys: [registry, "@*:registry", npmregistryserver]
  defaults:
    - run: [yarn, config, get, registry]
      env: &yarn {YARN_IGNORE_PATH: "1", YARN_RC_FILENAME: none, YARN_ENABLE_TELEMETRY: "0", COREPACK_ENABLE_NETWORK: "0"}
    - {run: [yarn, config, get, npmRegistryServer], env: *yarn}
  protocol: npm

- name: pip
  variables: [pip_index_url, pip_extra_index_url, pip_find_links]
  files: [$PIP_CONFIG_FILE, $XDG_CONFIG_HOME/pip/pip.conf, ~/.config/pip/pip.conf, ~/.pip/pip.conf, /etc/pip.conf, /etc/xdg/pip/pip.conf]
  keys: [index-url, index_url, extra-index-url, extra_index_url, find-links]
  defaults:
    # Without -S, a package that is installed as editable would have Python run a project's files.
    - run: [python3, -I, -S, -c, "import runpy, site, sys; sys.path += site.getsitepackages(); runpy.run_module('pip', run_name='__main__')", download, --help]
      env: {PIP_CONFIG_FILE: /dev/null, COLUMNS: "400"}
      after: --index-url <url>
  protocol: python
  main: [index-url, index_url, pip_index_url]

- name: uv
  variables: [uv_default_index, uv_index_url, uv_index, uv_extra_index_url, uv_find_links]
  files: [$UV_CONFIG_FILE, $XDG_CONFIG_HOME/uv/uv.toml, ~/.config/uv/uv.toml, /etc/uv/uv.toml]
  keys: [url, index-url, extra-index-url, find-links]
  defaults: [{run: [uv, pip, install, --help], after: --index-url <INDEX_URL>}]
  protocol: python
  main: [index-url, uv_default_index, uv_index_url]

- name: Cargo
  variables: [cargo_registries_*_index]
  files: [$CARGO_HOME/config.toml, ~/.cargo/config.toml, ~/.cargo/config]
  keys: [index, registry]
  defaults:
    # No proxy has this scheme, so Cargo sends nothing, and names the URL that it could not fetch.
    - run: [cargo, search, none]
      env: {CARGO_HOME: $EMPTY, CARGO_HTTP_PROXY: "none://none", CARGO_NET_RETRY: "0", RUSTUP_AUTO_INSTALL: "0"}
      after: failed to download from
      without: config.json
  protocol: cargo

- name: Go
  variables: [goproxy]
  files: [$GOENV, $XDG_CONFIG_HOME/go/env, ~/.config/go/env]
  keys: [goproxy]
  defaults:
    - {run: [go, env, GOPROXY], env: &go {GOENV: "off", GOTOOLCHAIN: local}}
    - {run: [go, env, GOSUMDB], env: *go}

- name: Maven
  files: [~/.m2/settings.xml, $MAVEN_HOME/conf/settings.xml, /etc/maven/settings.xml]
  keys: [url]
  defaults:
    - run: [mvn, --offline, --batch-mode, "none:none:1:none"]
      env: {MAVEN_SKIP_RC: "1", MAVEN_OPTS: -Duser.home=$EMPTY -XX:TieredStopAtLevel=1}
      after: Cannot access

- name: apt
  files: [/etc/apt/sources.list, /etc/apt/sources.list.d/*.list, /etc/apt/sources.list.d/*.sources, /etc/apt/mirrors/*]
  keys: ["*"]

- name: Docker
  files: [/etc/docker/daemon.json, ~/.config/docker/daemon.json]
  keys: [registry-mirrors]
  protocol: docker
