use super::review::with_repository;
use crate::support::{Ran, World, finish};

/// Every name, mode, content and target.
const TREE: &str = "find . -printf '%p %M %l\\n' -type f -exec md5sum {} + | sort";

pub fn run(world: &World, script: &str) -> Ran {
    finish(world.command("env -C demo brig -q sh host@. -ec").arg(script), b"")
}

#[test]
fn all_that_a_run_has_destroyed_comes_back() {
    let world = with_repository(
        "echo .env >> .gitignore; mkdir -p dir/deep empty build; seq 9 | tee a dir/deep/b build/out > run; chmod 750 run; ln -s a link",
    );
    world.in_demo("git tag v1; git gc -q; echo secret > .env; chmod 600 .env; echo mine > untracked; truncate -s 1G hole; chmod 555 dir/deep").ok();
    let tree = || world.in_demo(&TREE.replace("-type f", "-type f -size -9M")).ok();
    let before = tree();
    run(&world, "mv dir moved; echo > moved/deep/b; chmod 0 run; find . -mindepth 1 -delete; echo > empty; mkdir -p a/made; chmod 555 a").ok();
    let after = tree();
    run(&world, "true").ok();
    assert!(world.in_demo("brig diff . --stat").ok().contains("deleted  .env"));
    world.in_demo("brig undo .").fails(1, "pass -y");
    world.in_demo("brig undo . -y").ok();
    assert_eq!(tree(), before);
    assert_eq!(world.in_demo("git fsck; brig diff .").ok(), "");
    assert_eq!(run(&world, "git status --short | xargs").ok(), "?? hole ?? untracked\n");

    world.in_demo("brig stop .; brig undo . -y").ok();
    let without_git = |tree: &str| {
        tree.lines().filter(|line| !line.contains("./.git")).collect::<Vec<_>>().join("\n")
    };
    assert_eq!(without_git(&tree()), without_git(&after));
    world.in_demo("brig undo . -y .env dir/deep; cat .env dir/deep/b; test -d a").ok();
    run(&world, "chmod 755 dir/deep; rm dir/deep/b; chmod 555 dir/deep").ok();
    assert_eq!(
        world.in_demo("brig undo . -y >&2; test -f dir/deep/b; stat -c %a dir/deep").ok(),
        "555\n"
    );
}

#[test]
fn the_users_own_edits_and_commits_stay() {
    let world =
        with_repository("seq 9 | tee both clash during > theirs; mkdir build; echo > build/out");
    let mut agent = world.start("env -C demo brig -q sh host@. -ec 'sed -i s/1/guest/ during; echo ready; read line; sed -i s/9/guest/ during'");
    assert_eq!(agent.first_line(), "ready");
    world.in_demo("sed -i s/5/user/ during").ok();
    run(&world, "sed -i s/1/guest/ both clash; echo guest | tee new > build/out; git add .; git commit -qm guest; git branch side; git tag mark").ok();
    std::io::Write::write_all(agent.0.stdin.as_mut().unwrap(), b"\n").unwrap();
    assert_eq!(agent.status(), 0);
    let commit = world.in_demo("git rev-parse HEAD").ok();
    world.in_demo("sed -i s/9/user/ both theirs; sed -i s/guest/user/ clash build/out; git branch -f side $(git commit-tree -p side -m user 'HEAD^{tree}'); touch new; git status").ok();

    let shown = world.in_demo("brig diff . both during theirs").ok();
    assert!(
        shown.contains("+guest") && !shown.contains("+user") && !shown.contains("theirs"),
        "{shown}"
    );
    world.in_demo("brig undo . -y").fails(1, "↳ clash\n");
    world.in_demo("brig undo . -y --force").succeeds_with("↳ .git/refs/heads/side");
    let look = format!(
        "grep -r '^[a-z]' both clash during theirs | xargs; git for-each-ref --format='%(refname:short) %(subject)' | xargs; git status --short | xargs; git cat-file -t {commit}"
    );
    assert_eq!(
        world.in_demo(&look).ok(),
        "both:user during:user theirs:user\nmain first side user\nM both M during M theirs\ncommit\n"
    );
    world.in_demo("brig undo . -y").ok();
    assert!(
        world.in_demo("git rev-parse HEAD").ok() == commit
            && world.read("demo/clash").starts_with("user")
    );

    let listed = world.in_demo("brig undo . --list --json").json();
    assert_eq!(
        [0, 1, 2].map(|at| listed["data"]["steps"][at]["kind"].clone()),
        ["undo", "undo", "run"]
    );
    world.in_demo("brig undo . --steps 4").fails(1, "keeps only 3 steps");
}

#[test]
fn on_a_full_disk_a_change_that_cannot_be_kept_fails() {
    let world = with_repository("seq 9 > small; seq 400000 > large");
    world.in_demo("brig run -d --history 1G host@.; brig stop .").ok();
    let history = world.shell("echo .brig/projects/*").ok();
    let history = history.trim();
    world.shell(&format!("cp -a {history} kept")).ok();
    world.small_disk(history, "1m");
    world.shell(&format!("cp -r kept/* {history}")).ok();
    run(&world, "echo new > small; mv large moved; rm moved")
        .fails(1, "the disk that holds brig's state is full");
    world.shell(&format!("cat /dev/zero > {history}/filler")).fails(1, "No space");
    run(&world, "rm small").fails(1, "No space");
    assert!(world.in_demo("brig diff . small").ok().contains("+new"));
    world.in_demo("brig undo . -y").fails(1, "No space");
    assert_eq!(run(&world, "cat small; ls | xargs").ok(), "new\nmoved small\n");
    world
        .in_demo(&format!("brig stop .; rm ~/{history}/filler; brig undo . -y; git diff --quiet"))
        .ok();
}
