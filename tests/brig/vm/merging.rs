//! Review with edits on both sides.

use std::io::Write;

use serde_json::json;

use super::review::{under_review, with_repository};

#[test]
fn a_review_is_safe_from_the_users_own_git_work() {
    let world = under_review("seq 9 | tee a b > e");
    world.guest("echo guest >> a; git commit -qam guest; cp e /tmp/e").ok();
    world.in_demo("sed -i s/5/fix/ b; git commit -qa --amend -m amended; git reflog expire --expire=now --all; git gc -q --prune=now; sed -i 1ihost e").ok();
    world.guest("git fsck 2>&1; git checkout -- .; echo guest >> /tmp/e; cat /tmp/e > e").ok();
    let shown = world.brig("diff host").succeeds_with("only took back your own edits: b");
    assert!(
        !shown.stdout.lines().any(|line| line.starts_with('-') && !line.starts_with("---")),
        "{}",
        shown.stdout
    );

    let applied = world.brig("apply host -y --json").json()["data"].take();
    assert_eq!(
        json!([applied["files"][1]["merged"], applied["refs"][0]["name"]]),
        json!([true, "brig/host/main"])
    );
    let check = "git fsck --no-dangling; grep -h '[a-z]' a b e | xargs; git log --format=%s brig/host/main | xargs";
    assert_eq!(world.in_demo(check).ok(), "guest fix host guest\nguest first\n");

    // Its branch is still the old one.
    world.guest("grep -q fix b; git checkout -- b").ok();
    world.brig("apply host -y").ok();
    assert!(world.read("demo/b").contains("fix"));
    world.guest("git checkout -- b; echo more >> b; printf '\\0guest' > e").ok();
    world.in_demo("echo mine >> e").ok();
    world.brig("apply host -y").fails(1, "pass --force to take the sandbox's");
    world.brig("apply host -y --force").ok();
    assert_eq!(world.in_demo("grep -ah '[a-z]' b e").ok(), "fix\nmore\n\0guest\n");
}

#[test]
fn a_snapshot_sees_nothing_new_until_it_syncs() {
    let world = with_repository("seq 9 | tee f open > gone; mkdir build; echo old > build/out");
    world.in_demo("git gc -q; echo dirty > untracked").ok();
    world.shell("for label in a b; do brig run --snapshot -d host@$label demo & done; wait").ok();
    let mut reader =
        world.start("brig sh host@b -c 'exec 3< open; echo ready; read line; head -n1 <&3'");
    assert_eq!(reader.first_line(), "ready");
    world.inside("host@a", "sed -i s/1/one/ f").ok();
    world.inside("host@b", "sed -i s/9/nine/ f; echo guest > untracked").ok();
    world.brig("apply host@a -y").ok();
    world.in_demo("echo later | tee open new build/out > untracked; git rm -q gone; git commit -qm later; git gc -q --prune=now").ok();
    reader.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    assert_eq!(reader.first_line(), "1");
    let look = "head -qn1 f open build/out | xargs; ls | xargs; git log --format=%s | xargs";
    assert_eq!(
        world.inside("host@b", look).ok(),
        "1 1 later\nbuild f gone open untracked\nfirst\n"
    );

    world.brig("apply host@b -y").fails(1, "↳ untracked");
    world.brig("sync host@b").fails(1, "nothing was synced");
    world.brig("sync host@b --markers").fails(1, "conflict markers in the sandbox");
    assert_eq!(
        world.inside("host@b", look).ok(),
        "one later later\nbuild f new open untracked\nlater first\n"
    );
    world.inside("host@b", "grep -q '<<<<<<< host' untracked; echo both > untracked").ok();
    world.brig("apply host@b -y").ok();
    assert_eq!(world.in_demo("grep -h '[a-z]' f untracked | xargs").ok(), "one nine both\n");

    world.brig("undo host@b -y").ok();
    assert_eq!(world.in_demo("grep -h '[a-z]' f untracked | xargs").ok(), "one later\n");
    assert_eq!(world.brig("discard host@b --json").json()["data"]["files"], 2);
    world.brig("undo host@b -y").ok();
    world.in_demo("sed -i s/9/mine/ f").ok();
    world.brig("apply host@b -y --markers").fails(1, "conflict markers in the project");
    assert!(world.read("demo/f").ends_with("<<<<<<< host\nmine\n=======\nnine\n>>>>>>> sandbox\n"));

    assert_eq!(world.brig("run --no-snapshot host@a -c 'cat new'").ok(), "later\n");
    world.brig("run --snapshot --no-review host@a").fails(2, "cannot both");
}

mod outside {
    use super::*;

    #[test]
    fn commits_and_their_lfs_objects_arrive_alone_so_that_git_can_merge_them() {
        let world = under_review("git lfs install --local; git lfs track '*.bin'; echo 1 > a");
        world.guest("seq 999 > large.bin; echo 2 > a; git add .; git commit -qm guest").ok();
        world.in_demo("echo > mine; git add mine; git commit -qm mine").ok();
        world.brig("apply host --commits -y").succeeds_with("git merge brig/host/main");
        let merge = "git status --short; git merge -q --no-edit brig/host/main; git lfs fsck > /dev/null; tail -qn1 a large.bin";
        assert_eq!(world.in_demo(merge).ok(), "2\n999\n");
        world.guest("echo 3 > a").ok();
        world.shell("brig apply host -y; grep 3 demo/a; brig rm host").ok();
    }
}
