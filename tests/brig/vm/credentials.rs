use std::os::unix::fs::MetadataExt;

use crate::support::World;

const PROFILE: &str = "kind: shell
secrets: [by-variable, {name: by-file, required: false}]
env: [{name: STORED, ref: secrets.by-variable}, {name: FORWARDED, ref: env.FORWARDED}]
files: [{ref: secrets.by-file, path: .tool/sub/login, mode: '0400'}]
volumes: [{kind: tmpfs, path: .tool}]\n";

fn with_secrets(mut world: World, variable: &str, file: &str) -> World {
    world.set("BRIG_SECRET_STORE", "file");
    world.profile("mine", PROFILE);
    world.feed("brig secret create by-variable", variable).ok();
    world.feed("brig secret create by-file", file).ok();
    world
}

/// Every place that holds `mark` and must not: files under the home, the sandbox's disk among them,
/// and the command lines of all processes. Also the environments of the long-lived ones.
fn places_with(world: &World, mark: &str) -> Vec<String> {
    // `tar` reads only the written parts of the sparse disk.
    let search = format!(
        "find . -type f | while read -r f; do tar -cS \"$f\" 2>/dev/null | grep -qaFf {}/mark && echo \"$f\" || true; done",
        world.top.display()
    );
    world.write(world.top.join("mark"), mark);
    let mut places: Vec<_> = world.shell(&search).ok().lines().map(String::from).collect();
    places.extend(world.processes(mark).iter().map(|_| "a command line".into()));
    for pid in [world.processes("\0__"), world.processes("qemu-system")].concat() {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap();
        places.extend(
            String::from_utf8_lossy(&environment).contains(mark).then(|| "an environment".into()),
        );
    }
    places
}

#[test]
fn each_command_gets_the_current_credentials() {
    let world = with_secrets(World::new().with_kernel(), "one", "first");
    let show = || world.inside("mine", "echo $STORED $(cat ~/.tool/sub/login 2>/dev/null)");
    assert_eq!(show().ok(), "one first\n");
    world.feed("brig secret update by-variable", "two").ok();
    world.feed("brig secret update by-file", "second").ok();
    assert_eq!(show().ok(), "two second\n");
    world.brig("secret delete by-file -y").ok();
    assert_eq!(show().succeeds_with("○ by-file").ok(), "two\n");

    // A login that the agent made itself is not brig's to take back.
    world.inside("mine", "echo own > ~/.tool/sub/login").ok();
    assert_eq!(show().ok(), "two own\n");

    world.inside("mine", "rm -r ~/.tool/sub; ln -s /root ~/.tool/sub").ok();
    world.feed("brig secret create by-file", "third").fails(1, "not on tmpfs");
    show().fails(1, "not on tmpfs");
    assert_eq!(world.shell("find .brig/homes -type f").ok(), "");
    world.brig("stop mine").ok();
    world.inside("mine", "modprobe zram; echo 16M > /sys/block/zram0/disksize; mkswap -q /dev/zram0; swapon /dev/zram0").ok();
    show().fails(1, "the guest has swap");
}

#[test]
fn claudes_home_gets_its_login_skills_and_trust() {
    let mut world = World::new().with_kernel();
    world.set("BRIG_SECRET_STORE", "file");
    world.write(".claude/.credentials.json", r#"{"claudeAiOauth": {"accessToken": "t"}}"#);
    world.script(".claude/skills/new/run", "host's");
    world.write(".claude/skills/edited/run", "host's");
    world.link("/nowhere", ".claude/skills/link");
    world.shell("mkfifo .claude/skills/fifo; brig secret import claude").ok();
    world.write("home/.claude/skills/edited/run", "guest's");
    world.write("home/.claude.json", r#"{"moved": 1}"#);
    world.write("home/.claude/.credentials.json", "stale");

    let script = "cd $CLAUDE_CONFIG_DIR; cat .credentials.json .claude.json skills/*/run; readlink skills/link; ls skills";
    let ran = world
        .inside("claude --image host --home home --skills --no-proxy-secrets", script)
        .succeeds_with("a credential rests on disk");
    assert_eq!(
        ran.ok(),
        "{\"claudeAiOauth\": {\"accessToken\": \"t\"}}{\"moved\":1,\"projects\":{\"/root\":{\"hasTrustDialogAccepted\":true}}}\n\
         guest'shost's/nowhere\nedited\nlink\nnew\n"
    );
    assert_eq!(world.path("home/.claude/skills/new/run").metadata().unwrap().mode() & 0o777, 0o755);
    assert_eq!(world.read("home/.claude/.credentials.json"), "stale");

    let state = "home/.claude/.claude.json";
    world.mkdir("home/repo/.git");
    world.mkdir("home/repo/sub");
    world.run("BRIG_TRUST_WORKSPACE=0 env -C home/repo/sub brig sh claude true").ok();
    assert!(!world.read(state).contains("repo"));
    world.run("env -C home/repo/sub brig sh claude true").ok();
    assert!(world.read(state).contains("\"/root/repo\":"));
    world.write(state, "{ not json");
    world.brig("sh claude true").succeeds_with("left as it is");
    assert_eq!(world.read(state), "{ not json");
}

mod outside {
    use super::*;

    #[test]
    fn git_works_as_the_user() {
        let mut world = World::new().with_kernel();
        world.write(".gitconfig", "[user]\nname = Global\nemail = global@example.test\n");
        world.write(".config/gh/hosts.yml", "host.brig.internal:\n  user: pusher\n");
        world
        .shell(
            "git init -q --bare remote/repo.git; git init -q -b main demo; git -C demo config user.name 'A \"B\" C'
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=host.brig.internal -keyout key -out demo/ca 2>&1",
        )
        .ok();
        let (_server, port) =
            world.stand_in("git_server.py", &["remote", "demo/ca", "key", "pusher:marked-token"]);
        world.set("BRIG_GIT_HOSTS", &format!("host.brig.internal host.brig.internal:{port}"));
        world.set("BRIG_PROXY_SECRETS", "0");
        world.write("home/.gitconfig", "[http]\nsslCAInfo = /work/demo/ca");
        world.brig(&format!("run host demo -d --home home --host-port {port}")).ok();
        let push = format!(
            "env -C demo brig sh host git push -q ssh://git@host.brig.internal:{port}/repo.git main"
        );

        world.run("env -C demo brig sh host git commit -q --allow-empty -m made").ok();
        world.run(&format!("BRIG_GIT_CONFIG=1 {push}")).fails(128, "terminal prompts disabled");
        world
            .run(&format!("BRIG_GIT_CONFIG=1 GH_TOKEN=wrong {push}"))
            .fails(128, "Authentication failed");
        world.guest("chmod -x ~/.brig-git-credential").ok();
        world.run(&format!("BRIG_GIT_CONFIG=1 GH_TOKEN=marked-token {push}")).ok();
        let log = world.shell("git -C remote/repo.git log --format='%an %ae %cn %s' main").ok();
        assert_eq!(log, "A \"B\" C global@example.test A \"B\" C made\n");
        assert_eq!(
            world.read("home/.gitconfig"),
            "[http]\nsslCAInfo = /work/demo/ca\n[include]\n\tpath = ~/.gitconfig.brig\n"
        );
        world.shell("! grep -r marked-token home").ok();

        let identity = "brig sh host -c 'echo ${GIT_AUTHOR_NAME-none} ${GIT_COMMITTER_EMAIL-none} ${BRIG_GIT_USER-none}'";
        assert_eq!(world.run(&format!("BRIG_GIT_IDENTITY=0 {identity}")).ok(), "none none none\n");
        let overridden = format!(
            "BRIG_GIT_IDENTITY=no BRIG_GIT_NAME=N BRIG_GIT_EMAIL=E BRIG_GIT_CONFIG=1 BRIG_GIT_HOSTS=other.test {identity}"
        );
        assert_eq!(
            world.run(&overridden).succeeds_with("no git user is known").ok(),
            "N E x-access-token\n"
        );

        let private = world.write("private", "mine");
        world.guest(&format!("ln -sf {} ~/.gitconfig.brig", private.display())).ok();
        world.run("BRIG_GIT_CONFIG=1 brig sh host true").fails(1, "it is a symlink");
        assert_eq!(world.read("private"), "mine");
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_delivered_value_is_nowhere_on_the_host() {
        const MARK: &str = "marked-3f9a1c";
        let mut world = with_secrets(
            World::new().with_kernel_alone(),
            &format!("{MARK}-variable"),
            &format!("{MARK}-file"),
        );
        world.set("FORWARDED", &format!("{MARK}-forwarded"));
        world.set("BRIG_LOG", "debug");
        let mut said = String::new();
        let mut record = |line: &str| {
            let ran = world.run(line);
            said += &(ran.stdout + &ran.stderr);
        };
        record("BRIG_ENV_ARGV=1 brig --verbose --json run mine demo -d");
        let seen = world.inside(
        "mine",
        "echo $STORED $FORWARDED $(cat ~/.tool/sub/login); stat -c '%a %F' ~/.tool/sub/login; sync",
    );
        assert_eq!(
            seen.ok(),
            format!("{MARK}-variable {MARK}-forwarded {MARK}-file\n400 regular file\n")
        );

        let mut attached = world.start("BRIG_ENV_ARGV=1 brig sh mine -c 'echo ready; read'");
        attached.first_line();
        for line in [
            "info mine",
            "info mine --json",
            "plan mine",
            "--json plan mine",
            "--json ls",
            "doctor mine",
            "secret ls --json",
            "logs mine --raw",
            "logs --gateway mine",
            "logs --supervisor mine",
            "--verbose --json exec mine -- nosuch",
            "--json run mine missing",
            "agent show mine",
        ] {
            record(&format!("brig {line}"));
        }
        assert!(said.contains("STORED") && !said.contains(MARK), "{said}");
        assert_eq!(world.processes("\0__").len(), 3);
        assert_eq!(places_with(&world, MARK), [""; 0]);
        drop(attached);
        world.brig("stop mine").ok();
        assert_eq!(places_with(&world, MARK), [""; 0]);

        // The search finds it where it is planted.
        world.inside("mine", "echo $STORED | tee /opt/planted ~/planted > /dev/console; sync").ok();
        let _planted = world.start(&format!("sh -c 'read a' {MARK}"));
        let mut found = places_with(&world, MARK);
        found.sort();
        let vm = "./.brig/sandboxes/brig-mine/vm";
        assert_eq!(
            found,
            [
                "./.brig/homes/brig-mine/planted",
                &format!("{vm}/console.log"),
                &format!("{vm}/root.ext4"),
                "a command line"
            ]
        );
    }
}
