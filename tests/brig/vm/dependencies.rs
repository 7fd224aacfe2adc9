//! Dependency directories in a project session: what tools see of them, and what the host does.

use crate::support::{World, eventually};

const PROJECT: &str = "git init -q; mkdir -p node_modules/a/lib web/node_modules target dist pkg/__pycache__
    echo 1 | tee node_modules/{a/lib/index.js,b} web/node_modules/c target/old pkg/__pycache__/m.pyc > /dev/null
    echo text | tee Cargo.toml web/app pkg/m.py > /dev/null; git add Cargo.toml web/app pkg/m.py
    git -c user.name=Me -c user.email=me@example.test commit -qm first";
const HOSTS: &str = "find node_modules web/node_modules target pkg/__pycache__ -printf '%p %m %T@ %C@ %s\\n' | sort";

impl World {
    /// Runs a script in the project session of `demo`.
    pub fn session(&self, script: &str) -> crate::support::Ran {
        self.write("script", script);
        self.in_demo("exec brig run host@. -ec \"$(cat ~/script)\"")
    }
}

fn project(flags: &str) -> World {
    let world = World::new().with_kernel();
    world.in_demo(&format!("{PROJECT}; brig run {flags} host@. -d")).ok();
    world
}

fn tools_cannot_tell(flags: &str) {
    let world = project(flags);
    let before = world.in_demo(HOSTS).ok();
    let script = r#"rename() { python3 -c 'import os, sys; os.rename(*sys.argv[1:])' "$@"; }
        cp Cargo.toml node_modules/; cat node_modules/a/lib/index.js; ls target | wc -l
        echo 2 > node_modules/b; echo built > target/new; echo page > dist/page; python3 -c 'import pkg.m' 2> /dev/null || true
        rmdir node_modules 2>&1 | grep -o 'not empty'
        rename node_modules old; rename old web/older; rename web/older node_modules; cat node_modules/b
        rename node_modules/a node_modules/moved; rename node_modules/moved target/a; rename target/a dist/a; cat dist/a/lib/index.js
        mkdir -p new/deep/node_modules fresh; echo 3 > fresh/file; rename fresh new/deep/node_modules; rename new newer; cat newer/deep/node_modules/file
        python3 -m venv --without-pip tools; python3 -m venv --clear --without-pip tools; tools/bin/python -c 'print(4)'
        stat -fc %T target tools newer/deep/node_modules | uniq
        mv web site; cat site/node_modules/c; mv site web; rm -r web; mkdir web; ls -A web | wc -l; (cd target; git log --format=%s)"#;
    assert_eq!(world.session(script).ok(), "1\n0\nnot empty\n2\n1\n3\n4\next2/ext3\n1\n0\nfirst\n");
    world.in_demo("brig stop .").ok();
    let script = "cat node_modules/b target/new newer/deep/node_modules/file; git clean -fdxq -e dist; ls | xargs";
    assert_eq!(world.session(script).ok(), "2\nbuilt\n3\nCargo.toml dist pkg web\n");
    if !flags.is_empty() {
        assert!(!world.in_demo("brig diff .").ok().contains("node_modules"));
        world.in_demo("brig apply . -y").ok();
    }
    assert_eq!(
        world.in_demo("ls . dist web | xargs").ok(),
        ".: Cargo.toml dist node_modules pkg target web dist: a page web: node_modules\n"
    );
    // A directory that the host's kernel has moved there and back has a new time of change.
    let without_it = |listing: String| {
        Vec::from_iter(
            listing.lines().filter(|line| !line.starts_with("web/node_modules ")).map(String::from),
        )
    };
    assert_eq!(without_it(world.in_demo(HOSTS).ok()), without_it(before));
}

#[test]
fn a_guest_that_unmounts_cannot_write_the_hosts_dependencies() {
    let world = project("");
    let before = world.in_demo(HOSTS).ok();
    // As this group, the guest is served what lies under the mount.
    let script = "ls node_modules target > /dev/null; umount node_modules target; echo guest > node_modules/b
        umount node_modules; setpriv --regid 4294967044 --clear-groups touch node_modules/x 2>&1 | grep -o Read-only
        rm Cargo.toml; git add -f web/node_modules/c; echo guest | tee target/old web/node_modules/c pkg/__pycache__/m.pyc";
    assert_eq!(world.session(script).ok(), "Read-only\nguest\n");
    world.in_demo("brig rm . --purge").ok();
    world.session("echo next | tee target/old web/node_modules/c").ok();
    assert_eq!(world.in_demo(HOSTS).ok(), before);
}

#[test]
fn the_guest_follows_the_host_until_it_has_changed_its_own() {
    let world = project("");
    let read = "cat node_modules/a/lib/index.js node_modules/b | xargs";
    let install = |version: u8| {
        world.in_demo(&format!("rm -r node_modules/a; mkdir -p node_modules/a/lib; echo {version} | tee node_modules/{{a/lib/index.js,b}}")).ok()
    };
    world.session("mkdir node_modules/.cache; echo x > node_modules/.cache/x").ok();
    install(2);
    assert_eq!(world.session(read).ok(), "2 2\n");

    // The host installs and builds in the midst of a command, which sees none of that.
    let script = format!(
        "cat node_modules/b; echo guest > target/out; touch began; until test -e done; do sleep 0.1; done; sync; echo 3 > /proc/sys/vm/drop_caches; {read}; cat target/*"
    );
    std::thread::scope(|scope| {
        let command = scope.spawn(|| world.session(&script).ok());
        eventually("the command's start", || world.path("demo/began").exists().then_some(()));
        install(3);
        world.in_demo("echo host | tee target/{out,other}; touch done").ok();
        assert_eq!(command.join().unwrap(), "2\n2 2\nguest\n");
    });

    world.session("echo own > node_modules/own").ok();
    world.in_demo("brig stop .").ok();
    install(4);
    let ran = world.session(read).succeeds_with("to give it yours: brig discard");
    assert_eq!(ran.stdout, "3 3\n");
    let again = world.session(read);
    assert_eq!((&*again.stdout, &*again.stderr), ("3 3\n", ""));
    assert!(
        world
            .in_demo("brig info .")
            .ok()
            .contains("its own node_modules, and yours has changed since")
    );
    world.in_demo("brig discard . node_modules/own").fails(1, "can only be dropped whole");
    assert_eq!(
        world.in_demo("brig discard . node_modules").ok(),
        "discarded the changes to node_modules\n"
    );
    assert_eq!(world.session(read).ok(), "4 4\n");
    world.in_demo("rm -r node_modules").ok();
    world.session("test ! -e node_modules").ok();
}

#[test]
fn a_line_that_is_typed_finds_what_the_host_has_installed() {
    let world = project("");
    let mut terminal = world.terminal("sh -c 'cd demo; brig sh .'");
    terminal.send("echo is $(cat node_modules/b)\r").expect("is 1");
    world.in_demo("echo 2 > node_modules/b; sleep 0.5").ok();
    terminal.send("echo is $(cat node_modules/b)\r").expect("is 2");
}

#[test]
fn every_process_of_the_guest_has_the_dependency_directories() {
    let world = project("");
    let script = r#"export inner='bwrap --unshare-user --ro-bind / / --dev /dev'
        $inner --bind . /mnt sh -ec 'cd /mnt; cat node_modules/b; rm -r node_modules; mkdir node_modules; echo 2 > node_modules/b'
        cat node_modules/b; $inner touch web/node_modules/x 2>&1 | grep -o Read-only
        chmod 777 . target; setpriv --reuid 7 --regid 7 --clear-groups python3 -c 'import os; open("target/x", "w"); os.rename("target/x", "x")'; stat -c %u x"#;
    assert_eq!(world.session(script).ok(), "1\n2\nRead-only\n7\n");
}

mod slow {
    use super::*;

    #[test]
    fn a_tracked_or_live_directory_stays_the_hosts() {
        let world = project("");
        let script = "git config user.name Guest; git config user.email guest@example.test; git checkout -qb fixtures
        mkdir -p tests/node_modules/x tests/env; echo kept | tee tests/node_modules/x/file tests/env/pyvenv.cfg > /dev/null
        git add -f tests; git commit -qm fixtures; git checkout -q -; test ! -e tests; git checkout -q fixtures
        echo edited >> tests/node_modules/x/file; git status --short tests";
        assert_eq!(world.session(script).ok(), " M tests/node_modules/x/file\n");
        assert_eq!(
            world.in_demo("cat tests/node_modules/x/file; git status --short tests").ok(),
            "kept\nedited\n M tests/node_modules/x/file\n"
        );

        world.session("echo own > target/own").ok();
        world.in_demo("brig run --live-dir target host@. -c 'echo live > target/old; echo own > node_modules/b'").ok();
        assert_eq!(world.in_demo("cat target/* node_modules/b").ok(), "live\n1\n");
        assert_eq!(
            world.in_demo("brig run --live-dir none host@. -c 'cat target/*'").ok(),
            "own\n"
        );

        world.write(
            ".config/brig/dependencies/mine.yaml",
            "name: mine\r\nKind: Build\r\ndirectories: [out/]\r\nbeside: [Cargo.toml]\r\n",
        );
        world.session("mkdir out pkg/out; touch out/a pkg/out/a").ok();
        assert_eq!(world.in_demo("find . -path '*/out/a'").ok(), "./pkg/out/a\n");

        world.write(".config/brig/dependencies/mine.yaml", "name: mine\nkind: output\n");
        world.session("true").fails(1, "mine.yaml does not load: line 2: kind is");
        assert!(world.in_demo("brig plan .").ok().contains("REFUSED"));
        world.in_demo("brig info .; brig stop .; brig rm .").ok();
    }

    #[test]
    fn tools_cannot_tell_a_dependency_directory_from_another() {
        tools_cannot_tell("");
    }

    #[test]
    fn checkpoints_forks_undo_and_batches_carry_dependency_directories() {
        let world = project("");
        world.in_demo("head -c 2M /dev/urandom > node_modules/a/large").ok();
        let digest = world.in_demo("sha256sum node_modules/a/large").ok();
        let read = "cat node_modules/{b,own} target/out pkg/__pycache__/new | xargs; sha256sum node_modules/a/large";
        world.session("echo first | tee node_modules/own target/out pkg/__pycache__/new").ok();
        world.in_demo("brig checkpoint create . one; brig fork . other; rm -r node_modules; mkdir node_modules; echo 2 > node_modules/b").ok();
        world.session("rm -r node_modules target pkg/__pycache__").ok();
        world.in_demo("brig checkpoint restore host@. one -y").ok();
        let expected = format!("1 first first first\n{digest}");
        assert_eq!(world.session(read).ok(), expected);
        assert_eq!(world.inside("host@other", read).ok(), expected);

        world.session("rm -r web/node_modules; rm -r web").ok();
        world.in_demo("brig undo host@. -y").ok();
        assert_eq!(world.session("cat web/app web/node_modules/c").ok(), "text\n1\n");

        let task = "{name: one, args: [-c, 'cp node_modules/b made; echo task > node_modules/b']}";
        world.write("night.yaml", format!("apiVersion: brig.sh/v1alpha1\nname: night\nagent: host\ncheck: grep task node_modules/b\ntasks: [{task}]\n"));
        world.in_demo("brig batch run ../night.yaml; brig apply host@night-one -y").ok();
        assert_eq!(world.in_demo("cat made node_modules/b").ok(), "2\n2\n");
    }

    #[test]
    fn dependency_directories_are_no_part_of_a_review() {
        tools_cannot_tell("--review");
    }
}
