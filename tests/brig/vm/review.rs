use crate::support::World;

const FINGERPRINT: &str = "cd demo; find . -printf '%p %m %s %C@\n' | sort | md5sum";
const TREE: &str = "find . -name .git -prune -o -name build -prune -o ! -type d -printf '%p %y %M %l\\n' -type f -exec md5sum {} \\; | sort";

/// `demo` is a repository, with one commit of what `setup` makes.
pub fn with_repository(setup: &str) -> World {
    let world = World::new().with_kernel();
    world.write(".gitconfig", "[user]\nname = Me\nemail = me@example.test\n");
    world.shell(&format!("cd demo; git init -q -b main; echo build/ > .gitignore; {setup}; sleep 0.05; git add .; git commit -qm first")).ok();
    world
}

pub fn under_review(setup: &str) -> World {
    let world = with_repository(setup);
    world.brig("run host demo -d --review").ok();
    world
}

#[test]
fn every_kind_of_change_waits_for_apply() {
    let world = under_review(
        "mkdir -p old/deep gone was-dir; seq 9 | tee edited deleted script old/deep/a gone/b was-dir/c was-file > twin; ln twin twin2; ln -s edited link",
    );
    let before = world.shell(FINGERPRINT).ok();
    world.guest(r"sed -i s/5/five/ edited; rm deleted; chmod +x script; mv old new; rm -r gone was-dir was-file; echo > was-dir; mkdir was-file; printf x > was-file/d
        ln -sfn /etc/passwd link; printf 'a\0b' > binary; printf '\033[2Jhidden\n' > $'odd\nname'; echo 10 >> twin; touch twin2
        mkdir build; seq 999 > build/out; echo evil > .git/hooks/pre-commit; git config core.fsmonitor evil; exec 3<> temp; rm temp; chmod 600 /proc/self/fd/3").ok();
    assert_eq!(world.shell(FINGERPRINT).ok(), before);
    let seen = world.guest(TREE).ok();
    world
        .transcript()
        .run(
            "brig diff host --stat
        brig diff host nosuch
        brig diff host ./edited link script binary was-file/ gone
        brig diff host build/out --stat
        brig diff host ../elsewhere
        brig --json diff host deleted
        brig rm host
        brig rm --all --dry-run
        brig run host --no-review
        brig apply host
        brig stop host
        brig apply host -y
        brig diff host",
        )
        .check("review");
    assert_eq!(world.shell(&format!("cd demo; {TREE}")).ok(), seen);
    assert_eq!(
        world.shell("cd demo; ls -d */ | xargs; grep -rl evil .git || true").ok(),
        "new/ was-file/\n"
    );
    world.shell("echo later > demo/edited").ok();
    assert_eq!(world.guest("cat edited; ls build").ok(), "later\nout\n");
    world.brig("rm host").ok();
}

#[test]
fn an_apply_that_does_not_finish_loses_nothing() {
    let world = under_review("mkdir dir shut; echo 1 | tee a b c dir/x dir/y > shut/z");
    world.guest(r"echo guest | tee a b shut/z > new; rm -r dir; printf '\033[2J\n' > loud").ok();
    world.shell("cd demo; echo host | tee a c > dir/added").ok();
    assert_eq!(world.guest("cat a c").ok(), "guest\nhost\n");
    assert!(world.brig("diff host loud").ok().contains("+\\u{1b}[2J"));
    world.terminal("PAGER='sed s/^/paged:/' brig diff host new").expect("paged:\x1b[32m+guest");
    world.brig("apply host -y").fails(1, "↳ a\n");
    assert_eq!(world.read("demo/b"), "1\n");
    world.brig("discard host a dir/added dir/x loud").ok();
    assert_eq!(world.guest("cat a; ls dir").ok(), "host\nadded\nx\n");

    world.shell("chmod 555 demo/shut").ok();
    world.brig("apply host -y").fails(1, "apply again for the rest");
    world.shell("chmod 755 demo/shut").ok();
    let mut asked = world.terminal("brig apply host");
    assert_eq!(asked.expect("1 file changed").expect("[y/N]").send("y\n").process.status(), 0);
    assert_eq!(
        world.shell("cd demo; cat a b new shut/z; ls dir").ok(),
        "host\nguest\nguest\nguest\nadded\nx\n"
    );

    // What is applied is what was shown.
    world.guest("echo shown > b").ok();
    let mut asked = world.terminal("brig apply host");
    asked.expect("[y/N]");
    world.shell("echo other > .brig/sandboxes/brig-host/review/project/upper/b").ok();
    assert_eq!(asked.send("y\n").expect("has just changed b").process.status(), 1);
    world.brig("discard host").ok();
    world.brig("run host --no-review -c 'echo direct > b'").ok();
    assert_eq!(world.read("demo/b"), "direct\n");
}

#[test]
fn only_sound_commits_arrive_as_a_branch() {
    let world = under_review("echo 1 > a");
    world.guest("echo 2 > a; git commit -qam second; git checkout -qb side; git commit -q --allow-empty -m third; git gc -q").ok();
    world.brig("stop host").ok();
    world.brig("rm host").fails(1, "1 changed file and new commits");
    world.brig("apply host -y").succeeds_with("git reset brig/host/");
    assert_eq!(
        world
            .shell("cd demo; git fsck; git branch --format='%(refname:short) %(subject)'; cat a")
            .ok(),
        "brig/host/main second\nbrig/host/side third\nmain first\n2\n"
    );
    assert!(world.brig("ls").ok().contains("stopped"));

    world.guest("echo 3 > a; tree=$(printf '100644 blob %s\\t.git\\n' $(git hash-object -w a) | git mktree); git update-ref refs/heads/bad $(git commit-tree -m bad $tree)").ok();
    world.brig("apply host -y").fails(1, "not sound");
    assert_eq!(world.shell("cd demo; git branch --list '*bad*'; cat a").ok(), "2\n");
}

#[test]
fn neither_repository_loses_a_commit_to_the_other() {
    let world = under_review("echo 1 > a");
    world.shell("cd demo; git pack-refs --all; touch a").ok();
    let commit = |name: &str| format!("echo > {name}; git add {name}; git commit -qm {name}");
    let on_host = |script: &str| world.in_demo(script).ok();
    world.guest("git status; git add a").ok();
    on_host(&commit("second"));
    world.brig("apply host").ok();
    assert_eq!(world.guest("git log --format=%s; git add a").ok(), "second\nfirst\n");

    on_host(&commit("third"));
    world.guest(&format!("{}; git checkout -qb side; git tag mark", commit("own"))).ok();
    world.brig("apply host -y").ok();
    assert_eq!(on_host("git show --name-only --format= brig/host/side"), "own\n");
    assert_eq!(world.guest("git branch --show-current; git tag").ok(), "side\nmark\n");
    world.brig("discard host").ok();
    assert_eq!(world.guest("git log -1 --format=%s").ok(), "third\n");
}

#[test]
fn a_config_that_an_earlier_guest_planted_runs_nothing_in_a_review() {
    let world = under_review("true");
    world.script("demo/evil", "#!/bin/sh\ntouch ~/ran\n");
    world.shell(r#"cd demo; git init -q inner; cd inner; echo out > .gitignore; echo '* filter=evil' > .gitattributes
        mkdir sparse; echo absent > sparse/.gitignore
        git add .; git commit -qm first; touch .gitignore
        git update-index --skip-worktree sparse/.gitignore
        rm -f .git/objects/$(git hash-object sparse/.gitignore | sed 's,..,&/,') sparse/.gitignore
        for key in core.fsmonitor core.pager pager.check-ignore pager.ls-files filter.evil.clean remote.origin.uploadpack; do
            git config $key ~/demo/evil
        done
        git config remote.origin.url .; git config remote.origin.promisor true; cp ../evil .git/hooks/post-index-change"#).ok();
    // As before Git 2.39.4, which fetches an object that is missing.
    world.script(
        world.top.join("bin/git"),
        "#!/bin/sh\nunset GIT_NO_LAZY_FETCH\nexec /usr/bin/git \"$@\"\n",
    );
    world.guest("touch inner/out inner/sparse/source").ok();
    let said = world.brig("apply host -y").ok();
    assert!(said.contains("1 ignored file") && said.contains("applied 1 file"), "{said}");
    assert!(!world.path("ran").exists());
    world.shell("git -C demo/inner status; ls ran").ok();
}

#[test]
fn whatever_only_the_guests_repository_holds_arrives() {
    let world = under_review("echo 1 > a");
    let on_host = |script: &str| world.in_demo(script).ok();
    on_host(
        "git tag v1; git branch brig/host/taken; git remote add origin /nowhere; echo precious > a",
    );
    world.guest(
        "git stash -q; echo later > a; git stash -q
        commit() { git commit-tree -p main -m $1 'main^{tree}'; }
        git tag -fa v1 -m annotated $(commit tagged); git tag light; git notes add -m noted
        git branch taken/below $(commit below); git update-ref refs/remotes/origin/main $(commit fetched)
        git update-ref refs/other/tree $(git mktree < /dev/null); git checkout -q $(commit detached)
        git gc -q; git init -q inner; git -C inner commit -q --allow-empty -m inner
        git init -q build/dep; git -C build/dep commit -q --allow-empty -m ignored",
    ).ok();
    world.brig("apply host -y").succeeds_with("commits in the repository inner,");
    let refs = on_host(
        "git fsck --no-dangling; git for-each-ref --format='%(refname) %(subject)' | sed -E 's/[0-9a-f]{7,}/ID/g'",
    );
    assert_eq!(
        refs,
        "refs/brig/host/notes/commits Notes added by 'git notes add'
refs/brig/host/other/tree \n\
refs/brig/host/tags/light first
refs/brig/host/tags/v1 annotated
refs/heads/brig/host/detached detached
refs/heads/brig/host/stash WIP on main: ID first
refs/heads/brig/host/stash-ID WIP on main: ID first
refs/heads/brig/host/taken first
refs/heads/brig/host/taken-below-ID below
refs/heads/main first
refs/tags/v1 first
"
    );
    assert_eq!(
        on_host(
            "git show brig/host/stash:a; git diff $(git branch --list 'brig/host/stash-*') -- a; cat a"
        ),
        "later\nprecious\n"
    );
    world.brig("rm host").fails(1, "host has commits in the repository inner pending");
    world.guest("rm -r inner").ok();
    world.brig("rm host").ok();
}

#[test]
fn the_advice_after_apply_keeps_the_users_own_commits() {
    let world = under_review("echo 1 > a");
    let on_host = |script: &str| world.in_demo(script);
    let advice = || {
        let said = world.brig("apply host -y").stderr;
        said[said.find(": git ").unwrap() + 2..].lines().next().unwrap().to_owned()
    };
    let log = || on_host("git status --short; git log --no-merges --format=%s | sort | xargs").ok();
    world
        .guest(
            "git checkout -qb '$(false)'; echo 2 | tee a > new; git add .; git commit -qm second",
        )
        .ok();
    let fast_forward = advice();
    on_host(&fast_forward).ok();
    assert_eq!(log(), "first second\n");

    world.guest("echo 3 | tee a > newer; git add .; git commit -qm third").ok();
    on_host("echo > mine; git add mine; git commit -qm mine; echo > loose").ok();
    on_host(&fast_forward).fails(1, "");
    on_host(&advice()).ok();
    assert_eq!(log(), "A  loose\nfirst mine second third\n");
}

#[test]
fn a_review_takes_no_needless_room() {
    let world = World::new().with_kernel();
    world.small_disk("demo", "1m");
    world.shell("cd demo; echo small > grown; truncate -s 1T hosts").ok();
    world.brig("run host demo --review -c 'truncate -s 1T new grown dropped; echo end | tee -a new >> hosts'").ok();
    assert!(world.brig("diff host").ok().contains("Binary files /dev/null and b/new differ"));
    world.brig("rm host").fails(1, "4 changed files");
    world.brig("discard host dropped").ok();
    world.brig("apply host -y").ok();
    assert_eq!(
        world.shell("cd demo; stat -c %s *; tail -qc4 new hosts; head -c6 grown").ok(),
        "1099511627776\n1099511627780\n1099511627780\nend\nend\nsmall\n"
    );

    world.guest("seq 400000 > large").ok();
    world.brig("apply host -y").fails(1, "No space left");
    assert_eq!(
        world.shell("ls -A demo | xargs; find .brig -name staged").ok(),
        "grown hosts new\n"
    );
    // As a killed `apply` leaves it.
    world.shell("touch demo/.brig-apply; mkdir .brig/sandboxes/brig-host/review/staged").ok();
    world.brig("discard host").ok();
    assert_eq!(world.shell("ls -A demo | xargs").ok(), "grown hosts new\n");
    world.brig("rm host").ok();
}

mod slow {
    use super::*;

    #[test]
    fn submodules_and_ignored_files_cost_no_work() {
        let world = under_review(
            "git init -q ../lib; git -C ../lib commit -q --allow-empty -m one; git -c protocol.file.allow=always submodule -q add ~/lib; \
        printf 'zout/\\n*.pyc\\n' >> .gitignore; mkdir dir; echo notes | tee dir/a dir/a.pyc kept.pyc > run; chmod 744 run; echo mine > notes; git add -f kept.pyc",
        );
        world.guest("cd lib; echo > new; git add new; git commit -qm two; cd ..; mkdir zout; echo > zout/built; mv notes zout; rm -r dir; echo more | tee -a kept.pyc >> run").ok();
        assert!(
            world
                .brig("apply host -y")
                .ok()
                .contains("in .git/modules/lib: the sandbox's commits are on")
        );
        assert_eq!(
            world.shell("git -C demo/lib log -1 --format=%s brig/host/master").ok(),
            "two\n"
        );
        assert_eq!(
            world.shell("cd demo; echo dir/* lib/* zout/*; stat -c %a run; tail -n1 kept.pyc").ok(),
            "dir/a.pyc lib/new zout/notes\n744\nmore\n"
        );
        world.shell("cd demo; git checkout -q dir").ok();
        assert_eq!(world.guest("ls dir; git -C lib log -1 --format=%s").ok(), "a\ntwo\n");
        world
        .guest(
            "git -c protocol.file.allow=always submodule -q add file://$PWD/lib other; git rm -qf other",
        )
        .ok();
        world.brig("rm host").fails(1, "commits in the new submodule other");
    }
}
