//! The guest follows the host's files and clock, and gives back what it frees.

use std::io::{BufRead, BufReader};

use crate::support::{World, eventually};

#[test]
fn only_the_hosts_edits_are_sent_to_the_guests_watchers() {
    let world = World::booted();
    world.shell("cd demo; mkdir src old; echo 1 | tee src/a src/b old/kept").ok();
    let mut watcher = world.start("brig sh host -c 'inotifywait -m -e create,delete,modify,close_write,delete_self --format \"%e %w%f\" . src src/b 2>&1'");
    let mut lines = BufReader::new(watcher.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut until = |last: &str| lines.by_ref().take_while(|line| line != last).collect::<Vec<_>>();
    until("Watches established.");
    world.shell("echo 2 >> demo/src/a").ok();
    assert!(until("CLOSE_WRITE,CLOSE src/a").contains(&"MODIFY src/a".into()));
    // As editors save. A watch on the file itself is on the one that has gone.
    world.shell("echo 2 > saved; mv saved demo/src/b").ok();
    let seen = until("CLOSE_WRITE,CLOSE src/b");
    assert!(
        seen.contains(&"DELETE_SELF src/b".into()) && seen.contains(&"CREATE src/b".into()),
        "{seen:?}"
    );
    world.guest("ls old").ok();
    world.shell("cd demo; rm src/a; mv old src/new").ok();
    until("CREATE,ISDIR src/new");

    assert_eq!(
        world.guest("echo 3 > src/new/more; cat src/b src/new/*; ls . src; echo > own").ok(),
        "2\n1\n3\n.:\nsrc\n\nsrc:\nb\nnew\n"
    );
    world.guest("true").ok();
    world.shell("mkdir demo/last").ok();
    assert_eq!(
        until("CREATE,ISDIR ./last"),
        ["CREATE ./own", "MODIFY ./own", "CLOSE_WRITE,CLOSE ./own"]
    );
    assert_eq!(
        world.shell("find demo -type f | sort | xargs").ok(),
        "demo/own demo/src/b demo/src/new/kept demo/src/new/more\n"
    );
}

#[test]
fn a_command_that_is_running_sees_new_changed_and_removed_files() {
    let world = World::booted();
    world.shell("cd demo; echo > grows; echo > goes; mkdir dir; echo > dir/old; ln -s a link").ok();
    let script = "look() { stat -c %s grows; ls comes goes dir/* 2>&-; readlink link; }; look > /dev/null; echo
        until [ \"$(look | xargs)\" = \"5 comes dir/new b\" ]; do sleep 0.1; done; echo seen";
    let mut waiting = world.start(&format!("brig sh host -c '{script}'"));
    waiting.first_line();
    world.shell("cd demo; echo four > grows; rm goes; touch comes; mv dir ../dir; mkdir dir; touch dir/new; ln -sfn b link").ok();
    assert_eq!(waiting.first_line(), "seen");

    // More than are repeated one by one.
    world.guest("ls dir/{1..900} &> /dev/null || true").ok();
    world.shell("touch demo/dir/{1..900}").ok();
    assert_eq!(world.guest("ls dir/{1..900} | wc -l").ok(), "900\n");
}

mod slow {
    use super::*;

    #[test]
    fn a_long_running_guest_keeps_step_with_its_host() {
        let world = World::new().with_kernel();
        world.brig("run host demo -d").ok();
        let qemu = world.processes("qemu-system")[0];
        let megabytes = || {
            let script = format!(
                "du -m .brig/sandboxes/*/vm/root.ext4 | cut -f1; awk '/RssShmem/ {{ print int($2 / 1024) }}' /proc/{qemu}/status"
            );
            world
                .shell(&script)
                .ok()
                .lines()
                .map(|line| line.parse().unwrap())
                .collect::<Vec<u32>>()
        };
        world.guest("head -c 200M /dev/zero > /opt/large; sync").ok();
        let full = megabytes();
        world.guest("rm /opt/large; sync").ok();
        eventually("the disk and the memory", || {
            megabytes().iter().zip(&full).all(|(now, full)| now + 150 < *full).then_some(())
        });

        for offset in ["-1 hour", "+1 hour"] {
            world.guest(&format!("date -s '{offset}'")).ok();
            eventually("the clock", || {
                let guest: u64 = world.guest("date +%s").ok().trim().parse().unwrap();
                (guest.abs_diff(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()) < 60)
                    .then_some(())
            });
        }
        let limited = "cd /sys/fs/cgroup; echo +memory > cgroup.subtree_control; mkdir small; echo 20M > small/memory.max; echo $$ > small/cgroup.procs";
        world.guest(&format!("{limited}; tail /dev/zero")).fails(137, "--mem");
        assert_eq!(world.guest("false").fails(1, "").stderr, "");
    }
}
