use brig_archive::{Kind, Member};

use crate::cli::verify::with_signed_image;
use crate::support::images::{entry, file};
use crate::support::{World, asset};

#[test]
fn layers_arrive_whole_in_the_guest() {
    let world = World::new().with_kernel();
    let long = format!("t/{}/é {}", "d".repeat(200), "f".repeat(250));
    let (member, content) = file("t/marked", "");
    // The capability's bytes and the note both hold a newline.
    let capability = [&[1, 0, 0, 2, 0x0a][..], &[0; 15]].concat();
    let xattrs = vec![
        ("security.capability".into(), capability),
        ("user.note".into(), b"a\n\n\0b".to_vec()),
    ];
    let marked = (
        Member { mode: 0o6750, uid: 3_000_000, gid: 7, modified: 86400, xattrs, ..member },
        content,
    );
    let private =
        (Member { mode: 0o1770, uid: 5, ..Member::new("t/late", Kind::Directory) }, Vec::new());
    world.layer(
        "one.tar",
        &[
            file("t/gone", ""),
            file("t/opaque/old", ""),
            file("t/late/child", ""),
            file("t/first", "linked "),
            entry("t/second", Kind::HardLink("t/first".into())),
            marked,
            file(&long, "long "),
            entry("t/link", Kind::Symlink(format!("/{long}").into())),
            entry("t/null", Kind::CharacterDevice(1, 3)),
            entry("t/fifo", Kind::Fifo),
            file("opt/tool/bin/tool", "#!/bin/sh\necho $GREETING"),
        ],
    );
    world.layer(
        "two.tar",
        &[
            file("t/.wh.gone", ""),
            file("t/opaque/new", ""),
            file("t/opaque/.wh..wh..opq", ""),
            private,
            file("t/first", "replaced "),
            entry("t/third", Kind::HardLink("t/second".into())),
            file("bin/through", "through"),
        ],
    );
    world.debian_image("one.tar two.tar");
    world.run("umoci config --image img:base --config.env 'GREETING=a b' --config.env PATH=/opt/tool/bin:/usr/bin").ok();
    world.brig("run ubuntu demo -d --image oci:img:base").ok();

    let script = "cd /t; echo $(ls | cut -c-7) / $(ls opaque late); cat first second link /usr/bin/through; echo
        stat -c '%n %a %u:%g %h' marked second late /usr/bin/passwd /etc/shadow; stat -c '%Y' marked; stat -c '%F %t,%T' null fifo
        [ second -ef third ]; getfattr -d -m - -e hex marked | grep =; tool; dpkg --verify bash";
    let expected = "ddddddd fifo first late link marked null opaque second third / late: child opaque: new
replaced linked long through
marked 6750 3000000:7 1\nsecond 755 0:0 2\nlate 1770 5:0 2\n/usr/bin/passwd 4755 0:0 1\n/etc/shadow 640 0:42 1
86400\ncharacter special file 1,3\nfifo 0,0
security.capability=0x010000020a000000000000000000000000000000\nuser.note=0x610a0a0062\na b\n";
    assert_eq!(world.inside("ubuntu", script).ok(), expected);
    assert_eq!(world.run("env -C demo brig -q exec ubuntu -- tool").ok(), "a b\n");
    assert_eq!(
        world.inside("ubuntu", "getent hosts host.brig.internal | wc -l; pwd").ok(),
        "1\n/work/demo\n"
    );
    world.inside("ubuntu", "echo x > /dev/vdb").fails(1, "");
}

#[test]
fn a_saved_root_boots_without_the_home_the_project_or_tmpfs() {
    let world = World::new().with_kernel();
    world.small_image("base");
    world.run("umoci config --image img:base --config.env KEPT=kept").ok();
    world.brig("run host demo -d --image oci:img:base").ok();
    world.guest("mkdir /opt; echo installed > /opt/a; ln /opt/a /opt/b; chown 7:8 /opt/a; chmod 4711 /opt/a; rm /tag; echo marked | tee ~/h p /tmp/t").ok();
    world.brig("stop host").ok();
    assert!(world.brig("image save host mine").ok().starts_with("saved local:mine ("));
    assert!(world.brig("ls").ok().contains("stopped"));
    world.brig("image save host mine").fails(1, "--force");
    world.shell("brig rm host; brig image prune; rm -r .cache img").ok();

    let seen = world.inside("host@copy --image local:mine", "stat -c '%a %u:%g %h' /opt/b; cat /opt/a; echo $KEPT; find /root /tmp -type f; ! ls /tag /work/demo/p");
    assert_eq!(seen.ok(), "4711 7:8 2\ninstalled\nkept\n");
    world.shell("unsquashfs -l .local/share/brig/images/*.squashfs | grep -v lib/modules > listed; grep opt/a listed; ! grep -E '/(h|p|t|hosts)$' listed").ok();
}

#[test]
fn a_root_saved_from_the_host_image_holds_only_its_changes() {
    let world = World::booted();
    world.guest("echo one > /usr/local/one; echo mine >> /etc/passwd; rm /usr/bin/tac; rm -r /usr/share/base-files; mkdir /usr/share/base-files").ok();
    world.brig("image save host local:first").ok();
    world
        .inside(
            "host@a --image local:first",
            "echo two > /opt/two; touch /usr/share/base-files/new",
        )
        .ok();
    let size =
        world.brig("image save host@a second --json").json()["data"]["size"].as_u64().unwrap();
    assert!(size < 1 << 20);
    let seen = world.inside("host@b --image local:second", "cat /usr/local/one /opt/two; tail -1 /etc/passwd; hostname; ls /usr/share/base-files; ! type tac");
    assert_eq!(seen.ok(), "one\ntwo\nmine\nbrig-host-b\nnew\n");

    world.link(asset("agents/node_modules/.bin/claude"), world.top.join("bin/claude"));
    assert!(world.brig("plan claude --image local:second").ok().contains("/opt/brig/agent/claude"));
}

mod outside {
    use super::*;

    #[test]
    fn claude_runs_from_its_profiles_own_image() {
        let mut world = World::new().with_kernel();
        let _registry = world.registry(443, world.certificates("DNS:ghcr.io"));
        world.hosts("127.0.0.1 ghcr.io");
        let claude = asset("agents/node_modules/.bin/claude").canonicalize().unwrap();
        world
            .run(&format!(
                "tar -cPf claude.tar --transform s,.*,usr/local/bin/claude, {}",
                claude.display()
            ))
            .ok();
        world.debian_image("claude.tar");
        world.push("base", "ghcr.io/brig-sh/claude-code-stock:root", "");

        world.set("SSL_CERT_FILE", "ca.crt");
        let ran =
            world.brig("run claude demo -- --version").succeeds_with("cosign is not installed");
        assert!(ran.stdout.contains("(Claude Code)"), "{}", ran.stdout);
        assert!(world.inside("claude", "cat /etc/debian_version").ok().starts_with("12."));
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_sandbox_keeps_the_digest_that_was_verified() {
        let mut world = World::new().with_kernel();
        let registry = with_signed_image(&world);
        world.set("BRIG_VERIFY_KEY", "team.pub");
        world.set("BRIG_VERIFY", "require");
        // The tag moves while cosign runs.
        let retag = "skopeo copy -q --dest-tls-verify=false oci:img:unsigned docker://localhost:5000/signed";
        world.script("racing", &format!("#!/bin/sh\n{retag}; exec cosign \"$@\"\n"));
        let first = "BRIG_COSIGN_BIN=./racing brig sh host --image localhost:5000/signed -c 'echo kept > /root-file; cat /tag'";
        assert_eq!(world.run(first).ok(), "signed");

        // Another spelling is the same image. Another image is not taken without a yes, or if it fails.
        world.brig("sh host --image LOCALHOST:5000/signed:latest true").ok();
        world.brig("sh host --image localhost:5000/unsigned true").fails(1, "brig rm host");
        let mut asked = world.terminal("brig sh host --image localhost:5000/unsigned true");
        assert_eq!(asked.expect("resets its root").send("y\n").process.status(), 5);
        world.brig("image rm localhost:5000/signed").fails(1, "brig rm host");
        assert_eq!(world.brig("image prune").ok(), "no images to remove\n");

        // With the cache gone, that very digest is pulled again.
        world.shell("brig stop host; rm -r .cache").ok();
        let again = world.run("BRIG_VERIFY=off BRIG_PULL=always brig sh host cat /tag /root-file");
        assert_eq!(
            again.succeeds_with("keeps the image that it was made from").ok(),
            "signedkept\n"
        );
        world.shell("skopeo copy -q --dest-tls-verify=false oci:img:signed docker://localhost:5000/signed; brig image pull localhost:5000/signed; brig image prune").ok();

        drop(registry);
        assert_eq!(
            world
                .inside("host@second --image localhost:5000/signed", "cat /tag; ! ls /root-file")
                .ok(),
            "signed"
        );
        assert_eq!(world.shell("ls .cache/brig/images/*.squashfs | wc -l").ok(), "1\n");
        assert_eq!(
            world.brig("image ls --json").json()["data"][0]["usedBy"],
            serde_json::json!(["host", "host@second"])
        );
    }
}
