# Where package managers and builds put things. docs/dependencies.md gives the keys. The first rule that matches counts.

- name: node
  directories: [node_modules]
  ignored: [.cache, .vite, .vite-temp, .vitest, .tmp, .astro, .pnpm-workspace-state.json, .pnpm-workspace-state-v1.json]
  lockFiles:
    package-lock.json: npm install
    npm-shrinkwrap.json: npm install
    pnpm-lock.yaml: pnpm install
    yarn.lock: yarn install
    bun.lock: bun install
    bun.lockb: bun install
  home: [.npm, .bun/install/cache, .cache/pnpm, .cache/yarn, .cache/node, .cache/node-gyp, .cache/deno, .cache/ms-playwright]
- name: yarn
  directories: [.yarn/unplugged, .yarn/cache]
  files: [.pnp.cjs, .pnp.loader.mjs, .pnp.data.json, .pnp.js]
- name: yarn
  kind: cache
  files: [.yarn/install-state.gz, .yarn/build-state.yml]
- name: bundlers
  kind: build
  directories: [.next, .parcel-cache, .turbo/cache, .angular/cache]
# An install generates the types and settings in these, and tests need them.
- name: frameworks
  directories: [.nuxt, .svelte-kit]
- name: node-tools
  kind: cache
  directories: [.nyc_output]
  files: [.eslintcache, .stylelintcache]

- name: venv
  directories: [.venv, .tox, .nox]
  ignored: [__pycache__, .lock]
  lockFiles:
    uv.lock: uv sync
    poetry.lock: poetry install
    pdm.lock: pdm install
    Pipfile.lock: pipenv sync
    requirements.txt: pip install -r requirements.txt
  home: [.cache/pip, .cache/uv, .cache/pypoetry, .cache/pdm]
- name: venv
  inside: [pyvenv.cfg]
- name: python-caches
  kind: cache
  directories: [__pycache__, .pytest_cache, .ruff_cache, .hypothesis]
- name: mypy
  kind: build
  directories: [.mypy_cache]

- name: cargo
  kind: build
  directories: [target]
  beside: [Cargo.toml]
  lockFiles: {Cargo.lock: cargo fetch}
  home: [.cargo/registry, .cargo/git]
- name: cargo
  kind: build
  inside: [.rustc_info.json]
- name: maven
  kind: build
  directories: [target]
  beside: [pom.xml]
  home: [.m2/repository]
- name: gradle
  kind: build
  directories: [build, .gradle]
  beside: [build.gradle, build.gradle.kts, settings.gradle, settings.gradle.kts]
  home: [.gradle/caches, .gradle/wrapper]
- name: go
  lockFiles: {go.sum: go mod download}
  home: [go/pkg/mod, .cache/go-build]

- name: tagged
  inside: [CACHEDIR.TAG]
