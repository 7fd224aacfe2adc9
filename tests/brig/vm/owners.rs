//! Shared files, for a guest that has several users.

use std::os::unix::fs::MetadataExt;

use crate::support::World;

const AS_999: &str = "setpriv --reuid 999 --regid 999 --clear-groups";

fn owners_and_attributes_hold(flags: &str) -> World {
    let world = World::new().with_kernel();
    world.write("demo/old", "the host's");
    world.brig(&format!("run host demo -d {flags}")).ok();
    world
        .guest(&format!(
            "mkdir d; chown 999:999 d; chown 5:6 old; mkdir -m 555 sealed
            {AS_999} sh -c 'touch d/f; ln -s f d/l; chmod 4750 d/f; setfattr -n user.k -v v d/f'"
        ))
        .ok();
    world.guest(&format!("{AS_999} touch old")).fails(1, "Permission denied");
    world.brig("stop host").ok();
    if !flags.is_empty() {
        world.brig("apply host -y").ok();
    }
    assert_eq!(
        world.guest("stat -c '%n %u:%g %a' d d/f old sealed; getfattr -d -m - d/f").ok(),
        "d 999:999 755\nd/f 999:999 4750\nold 5:6 644\nsealed 0:0 555\n# file: d/f\nuser.k=\"v\"\n\n"
    );
    let on_host = world.path("demo/d/f").metadata().unwrap();
    assert_eq!((on_host.uid(), on_host.mode() & 0o6000), (world.uid, 0));
    world
}

/// `DIFFERENTIAL_SEED` tries other calls.
fn assert_like_the_disk(world: &World) {
    world.write("demo/differential.py", include_bytes!("../../guest/differential.py"));
    world.shell("cd demo; umask 0; mkdir -p top/a/b top/b; echo 1 > top/a/a; echo 2 > top/c; ln -s a top/d; chmod 444 top/c; chmod 1777 top/b").ok();
    let seed = std::env::var("DIFFERENTIAL_SEED").unwrap_or("1".into());
    let script =
        format!("cp -a top /tmp/top; /usr/bin/python3 differential.py {seed} 2500 /tmp/top top");
    assert!(
        world.guest(&script).ok().trim().parse::<u32>().unwrap() > 300,
        "too few calls succeeded"
    );
    assert_eq!(world.shell("chmod -R u+w demo; find demo/top -perm /6000").ok(), "");
}

#[test]
fn a_share_behaves_as_the_guests_own_disk() {
    let world = owners_and_attributes_hold("");
    assert_eq!(world.guest("stat -c %u d/l").ok(), "999\n");
    assert_like_the_disk(&world);
}

#[test]
fn a_file_system_with_no_attributes_shows_every_file_as_roots() {
    let world = World::new().with_kernel();
    rustix::mount::mount(
        "none",
        world.path("demo"),
        "ramfs",
        rustix::mount::MountFlags::empty(),
        c"mode=777",
    )
    .unwrap();
    let script = format!(
        "chown 999 $(mktemp -p .); {AS_999} touch made; stat -c %u * | uniq; setfattr -n user.k made"
    );
    let ran = world.brig(&format!("run host demo -c '{script}'")).fails(1, "not supported");
    assert_eq!(ran.stdout, "0\n");
}

mod outside {
    use super::*;

    #[test]
    fn postgresql_keeps_its_data_in_the_project() {
        let world = World::booted();
        let with_server = |first: &str, query: &str| {
            world.guest(&format!(
            "PATH=$PATH:$(echo /usr/lib/postgresql/*/bin); as='runuser -u postgres --'; {first}
            $as pg_ctl -s -t 300 -D data -l /tmp/log -o '-k /tmp' start; $as psql -h /tmp -Atqc \"{query}\""
        ))
        };
        let create = "install -d -o postgres -g postgres -m 700 data; $as initdb --no-sync -A trust data > /dev/null";
        with_server(create, "create table t as select 'kept'").ok();
        world.brig("stop host").ok();
        assert_eq!(with_server("", "select * from t").ok(), "kept\n");
        assert_eq!(world.path("demo/data/PG_VERSION").metadata().unwrap().uid(), world.uid);
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_share_under_review_behaves_as_the_guests_own_disk() {
        assert_like_the_disk(&owners_and_attributes_hold("--review"));
    }
}
