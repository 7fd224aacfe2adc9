//! The `host` image, on this machine's own packages.

use std::fs;
use std::path::Path;

use crate::support::images::{reply, serve_http};
use crate::support::{REMOTE_ADDRESS, World};

const MARK: &str = "marked7c1e";

#[test]
fn the_host_image_shows_nothing_private() {
    let world = World::new().with_kernel();
    world.write("local/etc/token", MARK);
    world.write("local/share/tool", "the host's");
    world.cover("/usr/local", "local");
    let person = format!("{MARK}:x:1001:1001:{MARK}:/home/{MARK}:/bin/sh\n");
    for (path, added) in [
        ("/etc/passwd", &*person),
        ("/etc/maven/settings.xml", MARK),
        ("/etc/ssl/openssl.cnf", MARK),
    ] {
        world.cover(path, world.write(&path[1..], fs::read_to_string(path).unwrap() + added));
    }
    world.write(format!("opt/{MARK}.ovpn"), MARK);
    world.cover("/etc/opt", "opt");
    world.brig("run host demo -d").ok();

    let search = format!(
        "grep -rl {MARK} /etc; find /etc -name '*{MARK}*'; find /home /srv /opt /tmp -type f; ls /usr/local; cut -d: -f2 /etc/shadow | uniq"
    );
    assert_eq!(world.guest(&format!("set +e; {search}")).ok(), "share\n*\n");
    let listed = world.brig("info host --host-files").ok();
    for line in [
        "omitted    /etc/maven/settings.xml",
        "replaced   /etc/ssl/openssl.cnf",
        "shipped    /etc/services",
        "generated  /etc/ld.so.cache",
    ] {
        assert!(listed.lines().any(|listed| listed == line), "{line}");
    }
    assert_eq!(
        world.guest("echo $LANG; awk 'BEGIN { print 1 }' > /dev/stdout").ok(),
        "C.UTF-8\n1\n"
    );
    world
        .guest("openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout /dev/null > /dev/null")
        .ok();

    assert_eq!(
        world.guest("echo mine > /usr/local/share/tool; cat /usr/local/share/tool").ok(),
        "mine\n"
    );
    // The guest has this share mounted read-write. It is the host that says no.
    world
        .guest("mount -o remount,rw /lib/modules/*; touch /lib/modules/$(uname -r)/new")
        .fails(1, "Read-only file system");
    assert_eq!(world.read("local/share/tool"), "the host's");
}

impl World {
    /// A project in `demo` that builds with what Debian has.
    pub fn maven_project(&self) {
        let plugin = |name: &str| {
            let versions =
                fs::read_dir(format!("/usr/share/maven-repo/org/apache/maven/plugins/{name}"));
            let version =
                versions.expect(name).flatten().map(|entry| entry.file_name()).max().unwrap();
            format!(
                "<plugin><artifactId>{name}</artifactId><version>{}</version></plugin>",
                version.display()
            )
        };
        let plugins = ["maven-resources-plugin", "maven-compiler-plugin"].map(plugin).concat();
        self.write("demo/pom.xml", format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>demo</artifactId><version>1</version>
        <properties><maven.compiler.release>17</maven.compiler.release></properties><build><plugins>{plugins}</plugins></build></project>"
    ));
        self.write(
            "demo/src/main/java/Main.java",
            "class Main { public static void main(String[] words) throws Exception {
            System.out.println(javax.net.ssl.SSLContext.getDefault().getProvider().getName()); } }",
        );
    }
}

mod outside {
    use super::*;

    #[test]
    fn maven_builds_offline() {
        let world = World::new().with_kernel();
        world.maven_project();
        // The first compiler alone is much the quicker under emulation.
        let script = "export JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1
        mvn -q -B -o -Dmaven.repo.local=/usr/share/maven-repo compile >&2; java -cp target/classes Main";
        world.brig("run host demo -d").ok();
        assert_eq!(world.guest(script).ok(), "SunJSSE\n");
    }

    #[test]
    fn apt_installs_a_service_in_the_sandbox_alone() {
        let world = World::new().with_kernel();
        world.write("tool/DEBIAN/control", "Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: none\nDepends: adduser\nDescription: none\n");
        world.script(
            "tool/DEBIAN/postinst",
            "#!/bin/sh -e\nadduser --quiet --system --group --home /var/lib/tool tool\n",
        );
        world.script(
            "tool/usr/bin/toold",
            "#!/bin/sh\nid -un > /var/lib/tool/user\nexec sleep 999\n",
        );
        world.script("tool/etc/init.d/tool", "#!/bin/sh\nexec start-stop-daemon --start --background --chuid tool --exec /usr/bin/toold\n");
        let index = world.shell("dpkg-deb --root-owner-group -Znone -b tool tool.deb >&2; cat tool/DEBIAN/control
        echo Filename: tool.deb; echo Size: $(stat -c %s tool.deb); echo SHA256: $(sha256sum < tool.deb | cut -c-64)").ok();
        let package = world.read("tool.deb");
        let requests = world.remote(|| {
            serve_http("0.0.0.0:80", move |request| {
                match request.split(' ').nth(1).and_then(|path| path.rsplit('/').next()) {
                    Some("Packages") => reply("200 OK", &index),
                    Some("tool.deb") => reply("200 OK", &package),
                    _ => reply("404 Not Found", ""),
                }
            })
        });
        world.write(
            "apt/sources.list",
            format!("deb [trusted=yes] http://me:{MARK}@{REMOTE_ADDRESS}/ ./\n"),
        );
        world.cover("/etc/apt", "apt");
        world.cover("/var/lib/apt/lists", world.mkdir("lists"));

        let script = "apt-get -qq update; apt-get -qq install tool >&2; service tool start
        until [ -s /var/lib/tool/user ]; do sleep 0.2; done; cat /var/lib/tool/user";
        assert_eq!(world.guest(script).ok(), "tool\n");
        assert!(
            !requests.lock().unwrap().concat().contains("Authorization")
                && !Path::new("/usr/bin/toold").exists()
        );

        // The host gains a package, and with it an account.
        let status =
            fs::read_to_string("/var/lib/dpkg/status").unwrap() + "Package: later\nVersion: 1\n";
        world.cover("/var/lib/dpkg/status", world.write("status", status));
        let users = fs::read_to_string("/etc/passwd").unwrap()
            + "later:x:998998:1::/:/bin/false\nadded:x:777:1::/:/bin/false\n";
        world.cover("/etc/passwd", world.write("passwd", users));
        world.guest("true").succeeds_with("packages have changed since brig-host started");
        world.brig("stop host").ok();
        let after = world
            .guest("id -un tool added; dpkg-query -W tool")
            .succeeds_with("packages have changed since brig-host last ran");
        assert_eq!(after.stdout, "tool\nadded\ntool\t1\n");
        assert_eq!(world.guest("true").stderr, "");
    }
}

mod slow {
    use super::*;

    #[test]
    fn what_works_from_usr_on_the_host_works_in_the_guest() {
        let world = World::booted();
        let same = "export LANG=C.UTF-8; getent services https; /sbin/ldconfig -p | md5sum; fc-match monospace; locale -a
        man -w man; getent passwd man | cut -d: -f3,4; stat -c %U /var/lib/postgresql";
        assert_eq!(world.guest(same).ok(), world.shell(same).ok());
        let users = "su nobody -s /bin/sh -c 'id -u'; runuser -u daemon -- id -un; sudo -u man id -un
        useradd -m dev; echo 'dev ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/dev; su - dev -c 'sudo id -u'";
        assert_eq!(world.guest(users).ok(), "65534\ndaemon\nman\n0\n");
        assert_eq!(world.run("TZ=Asia/Tokyo brig sh host date +%z").ok(), "+0900\n");
    }
}
