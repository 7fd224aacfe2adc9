//! Real package managers on private registries, with the user's own settings and no flag.

use std::net::TcpStream;
use std::process::Stdio;

use super::docker::with_engine;
use super::package_managers::{WHEELS, with_managers};
use crate::support::{NEIGHBOUR_ADDRESS, Started, World, asset, eventually};

const PASSWORD: &str = "genuine-password";

fn start(world: &World, line: &str, port: u16) -> Started {
    let server =
        Started(world.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    eventually("the registry", || TcpStream::connect(("127.0.0.1", port)).ok());
    server
}

#[test]
fn node_packages_come_from_verdaccio_with_a_token_that_only_reads() {
    let mut world = with_managers();
    let rules = "{access: $authenticated, publish: $authenticated, unpublish: $authenticated}";
    world.write(
        "verdaccio.yaml",
        format!(
            "storage: storage\nauth: {{htpasswd: {{file: users}}}}\npackages: {{'**': {rules}}}\n"
        ),
    );
    let _server = start(
        &world,
        &format!(
            "{} -c verdaccio.yaml -l 127.0.0.1:4873",
            asset("verdaccio/node_modules/.bin/verdaccio").display()
        ),
        4873,
    );
    let url = "http://localhost:4873/";
    let user = format!(r#"{{"name": "me", "password": "{PASSWORD}"}}"#);
    let token = world.shell(&format!("curl -fsSX PUT -H content-type:application/json -d '{user}' {url}-/user/org.couchdb.user:me")).json()["token"].as_str().unwrap().to_owned();
    world.set("CORP_TOKEN", &token);
    world.write(
        ".npmrc",
        format!("@corp:registry={url}\r\n//localhost:4873/:_authToken=${{CORP_TOKEN}}\r\n"),
    );
    world.write(".yarnrc.yml", format!("unsafeHttpWhitelist: [localhost]\nnpmScopes:\n  corp: {{npmRegistryServer: '{url}', npmAuthIdent: 'me:{PASSWORD}'}}\n"));
    world.write("demo/lib/index.js", "console.log('private')");
    world.write("demo/lib/package.json", r#"{"name": "@corp/lib", "version": "1.0.0"}"#);
    world.in_demo("git init -q; cd lib; npm publish 2>&1; npm version 1.0.1").ok();

    let installs = [
        "npm install --no-audit",
        "pnpm add",
        "bun add",
        "YARN_NODE_LINKER=node-modules yarn add --no-time-gate",
    ];
    for (number, install) in installs.iter().enumerate() {
        let script = format!(
            "mkdir {number}; cd {number}; echo {{}} > package.json; {install} @corp/lib@1.0.0 >&2; node -e 'require(\"@corp/lib\")'"
        );
        assert_eq!(world.session(&script).ok(), "private\n");
    }
    assert!(world.read("demo/0/package-lock.json").contains(&format!("{url}@corp/lib/-/")));

    world.session("cd lib; npm publish").fails(1, "403");
    for request in
        ["-X DELETE $url@corp%2flib/-rev/1", "-d {} $url-/npm/v1/tokens", "$url-/npm/v1/tokens"]
    {
        let script =
            format!("url={url}; curl -sS -H 'Authorization: Bearer brig-proxied-login' {request}");
        assert!(world.session(&script).ok().contains("only reads its packages"));
    }
    assert_eq!(world.shell("ls storage/@corp/lib").ok(), "lib-1.0.0.tgz\npackage.json\n");
    world.assert_nothing_genuine_entered();
    world.shell("grep -rqF -D skip --exclude=root.ext4 \"$CORP_TOKEN\" .brig").fails(1, "");
}

#[test]
fn python_packages_come_from_pypiserver_in_a_set_up_step_too() {
    let world = with_managers();
    world.mkdir("wheels");
    world.feed("python3 -", WHEELS).ok();
    world.shell(&format!("htpasswd -cb users me {PASSWORD} 2>&1")).ok();
    let line = format!(
        "PYTHONPATH={} python3 -m pypiserver run -p 8080 -a list,download,update -P users wheels",
        asset("pypiserver").display()
    );
    let _server = world.remote(|| start(&world, &line, 8080));
    world.hosts(&format!("{NEIGHBOUR_ADDRESS} python.corp.test"));
    let index = "http://python.corp.test:8080/simple/";
    world.write(".netrc", format!("machine python.corp.test login me password {PASSWORD}\n"));
    world.write(
        ".config/pip/pip.conf",
        format!("[global]\nindex-url = {index}\ntrusted-host = python.corp.test\n"),
    );
    world.write(".config/uv/uv.toml", format!("[[index]]\nurl = '{index}'\ndefault = true\n"));
    world.brigfile("demo", "setup: [{run: 'python3 -m pip install -q --target /opt/lib first'}]");

    let mut first = world.terminal("env -C demo brig run -d --target dev");
    first
        .expect("read your private packages with your registry logins, in set-up steps too")
        .expect("[y/N]")
        .send("y\n");
    assert_eq!(first.process.status(), 0);
    let script = "uv pip install -q --python /usr/bin/python3 --target /opt/lib second; PYTHONPATH=/opt/lib python3 -c 'import first, second'";
    world.in_demo(&format!("brig sh --target dev -ec \"{script}\"")).ok();
    let upload = format!(
        "brig sh --target dev curl -sS -F :action=remove_pkg -F name=first -F version=1.0 {}",
        index.replace("simple/", "")
    );
    assert!(world.in_demo(&upload).ok().contains("only reads its packages"));
    world.assert_nothing_genuine_entered();
}

/// Makes a crate, a Go module, a Maven parent and a Debian package below `www`.
const PUBLISH: &str = r#"
mkdir -p www/{cargo/co/rp,files,go/corp.test/lib/@v,maven/corp/parent/1,apt} corp-1.0.0/src corp.test/lib@v1.0.0 deb/DEBIAN
printf '[package]\nname = "corp"\nversion = "1.0.0"\n' > corp-1.0.0/Cargo.toml; touch corp-1.0.0/src/lib.rs
tar czf www/files/corp-1.0.0.crate corp-1.0.0
echo '{"dl": "https://repo.corp.test/files/{crate}-{version}.crate", "auth-required": true}' > www/cargo/config.json
echo "{\"name\": \"corp\", \"vers\": \"1.0.0\", \"deps\": [], \"features\": {}, \"cksum\": \"$(sha256sum < www/files/*.crate | cut -c-64)\"}" > www/cargo/co/rp/corp
cd www/go/corp.test/lib/@v; echo 'module corp.test/lib' | tee v1.0.0.mod > ~/corp.test/lib@v1.0.0/go.mod; echo '{"Version": "v1.0.0"}' > v1.0.0.info; cd
python3 -c 'import zipfile; zipfile.ZipFile("www/go/corp.test/lib/@v/v1.0.0.zip", "w").write("corp.test/lib@v1.0.0/go.mod")'
echo '<project><modelVersion>4.0.0</modelVersion><groupId>corp</groupId><artifactId>parent</artifactId><version>1</version><packaging>pom</packaging></project>' > www/maven/corp/parent/1/parent-1.pom
printf 'Package: corp\nVersion: 1:1\nArchitecture: all\nMaintainer: none\nDescription: none\n' > deb/DEBIAN/control
dpkg-deb -b deb www/apt/corp.deb > /dev/null
(cat deb/DEBIAN/control; echo Filename: corp.deb; echo Size: $(stat -c%s www/apt/corp.deb); echo SHA256: $(sha256sum < www/apt/corp.deb | cut -c-64)) > www/apt/Packages
"#;

#[test]
fn cargo_go_maven_and_apt_read_with_the_users_logins() {
    let mut world = with_managers();
    world.add_to_etc(&[(
        "apt/auth.conf.d/corp.conf",
        &format!("machine http://repo.corp.test/apt login me password {PASSWORD}\n"),
    )]);
    world.certificates("DNS:repo.corp.test");
    world.hosts(&format!("{NEIGHBOUR_ADDRESS} repo.corp.test"));
    world.set("MOCK_ADDRESS", NEIGHBOUR_ADDRESS);
    world.shell(PUBLISH).ok();
    let _server = world.remote(|| world.stand_in("private_files.py", &[]));
    let top = "https://repo.corp.test";
    world.write(
        ".cargo/config.toml",
        format!(
            "registries.corp.index = 'sparse+{top}/cargo/'\nhttp.cainfo = '{}'\n",
            world.path("ca.crt").display()
        ),
    );
    world.write(".cargo/credentials.toml", "registries.corp.token = 'genuine-cargo-token'\n");
    world.write(".config/go/env", format!("GOPROXY={top}/go\nGONOSUMDB=corp.test\n"));
    world.write(".netrc", format!("machine repo.corp.test login me password {PASSWORD}\n"));
    let server = format!(
        "<servers><server><id>corp</id><username>me</username><password>{PASSWORD}</password></server></servers>"
    );
    world.write(".m2/settings.xml", format!("<settings>{server}<mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>{top}/maven</url></mirror></mirrors></settings>"));

    world.write("demo/Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ncorp = {version = '1', registry = 'corp'}\n");
    world.write("demo/src/lib.rs", "");
    let parent = "<parent><groupId>corp</groupId><artifactId>parent</artifactId><version>1</version></parent>";
    world.write("demo/pom.xml", format!("<project><modelVersion>4.0.0</modelVersion>{parent}<artifactId>app</artifactId></project>"));
    world.write("demo/corp.list", "deb [trusted=yes] http://repo.corp.test/apt ./\n");
    let apt = "apt-get -qq -o Dir::Etc::SourceList=$PWD/corp.list -o Dir::Etc::SourceParts=- -o Dir::State::Lists=/tmp/lists -o Dir::State::Status=/dev/null -o APT::Sandbox::User=root";
    for script in [
        "cargo fetch",
        "go mod download corp.test/lib@v1.0.0",
        "mvn -q -B validate",
        &format!(
            "mkdir -p /tmp/lists/partial; {apt} update; {apt} download corp; test -f corp_*.deb"
        ),
    ] {
        world.session(script).ok();
    }
    let requests = world.read("../private_files.py.log");
    assert!(
        requests.contains("/files/corp-1.0.0.crate with a credential")
            && !requests.contains("with none"),
        "{requests}"
    );
    assert!(world.session(&format!("curl -sS {top}/elsewhere")).ok().contains("401"));
    world.assert_nothing_genuine_entered();
}

#[test]
fn docker_pulls_with_the_users_login_and_cannot_push() {
    let mut world = with_engine();
    let tls = world.certificates("DNS:registry.test");
    world.hosts(&format!("{NEIGHBOUR_ADDRESS} registry.test"));
    world.set("SSL_CERT_FILE", world.path("ca.crt").to_str().unwrap());
    world.small_image("box");
    world.shell(&format!("htpasswd -cbB users me {PASSWORD} 2>&1")).ok();
    let auth = "REGISTRY_AUTH=htpasswd REGISTRY_AUTH_HTPASSWD_REALM=corp REGISTRY_AUTH_HTPASSWD_PATH=users";
    let _registry = world.remote(|| world.registry(5000, &format!("{tls} {auth}")));
    world.push("box", "registry.test:5000/team/box", &format!("--dest-creds me:{PASSWORD}"));
    world.script(
        "../bin/docker-credential-corp",
        &format!("#!/bin/sh\necho '{{\"Username\": \"me\", \"Secret\": \"{PASSWORD}\"}}'\n"),
    );
    world.write(".docker/config.json", r#"{"credHelpers": {"registry.test:5000": "corp"}}"#);

    world.in_demo("brig run -d --docker host@.").ok();
    world.session("docker pull -q registry.test:5000/team/box; docker tag registry.test:5000/team/box registry.test:5000/team/box:2; echo brig-proxied- > /opt/mark").ok();
    world.session("docker push registry.test:5000/team/box:2").fails(1, "only reads its packages");
    world.assert_nothing_genuine_entered();
}
