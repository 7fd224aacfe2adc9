use std::fs;

use crate::support::World;

#[test]
fn every_thread_is_confined_and_the_state_is_closed_to_other_users() {
    let world = World::new().with_kernel();
    world.shell("umask 0; brig run host demo -d --proxy-secrets --review --network shared").ok();
    for (part, filters) in [("__share", 1), ("__gateway", 1), ("__proxy", 1), ("qemu-system", 2)] {
        let count = |status: String| -> u32 {
            status
                .lines()
                .find_map(|line| line.strip_prefix("Seccomp_filters:\t"))
                .unwrap()
                .parse()
                .unwrap()
        };
        let inherited = count(fs::read_to_string("/proc/self/status").unwrap());
        for thread in fs::read_dir(format!("/proc/{}/task", world.processes(part)[0])).unwrap() {
            // QEMU's helper threads come and go.
            if let Ok(status) = fs::read_to_string(thread.unwrap().path().join("status")) {
                assert_eq!(count(status) - inherited, filters, "{part}");
            }
        }
    }
    // Below a closed directory, nothing else counts.
    assert_eq!(world.shell("find .brig ! -perm /077 -prune -o -print").ok(), "");
}
