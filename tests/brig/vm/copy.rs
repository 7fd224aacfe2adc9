//! `brig cp`. The archive crate tests it against hostile streams.

use crate::support::World;

#[test]
fn files_and_trees_go_both_ways_as_with_cp() {
    let world = World::booted();
    let make = "mkdir -p tree/deep/empty; cd tree; head -c 3000000 /dev/urandom > deep/large; install /dev/null 'a b'; ln -s deep/large link";
    world.shell(make).ok();
    world.brig("cp tree host:/opt").ok();
    world.brig("cp tree/. host:~/renamed").ok();
    world.guest("diff -r --no-dereference /opt/tree ~/renamed && mkfifo /opt/tree/fifo && ln -s /etc /opt/tree/out").ok();
    world.guest("echo left > /tmp/left").ok();
    world.brig("stop host").ok();

    let warned = world.brig("cp host:/opt/tree back").succeeds_with("back/out -> /etc");
    assert!(warned.stderr.contains("1 special file") && !warned.stderr.contains("back/link"));
    world.shell("rm back/out && diff -r --no-dereference tree back && test -x 'back/a b'").ok();
    world.brig("cp host:/tmp/left left").ok();
    assert_eq!(world.read("left"), "left\n");
    world.brig("cp left host:/tmp").fails(1, "emptied when it starts");
    assert!(world.brig("ls").ok().contains("stopped"));

    world.guest("echo one > /opt/real; ln -s real /opt/alias").ok();
    world.brig("cp host:/opt/alias back").ok();
    assert_eq!(world.read("back/alias"), "one\n");
    // The project is one directory on both sides.
    world.brig("cp back/alias host:").ok();
    world.brig("cp demo host:inner").ok();
    assert_eq!(world.shell("find demo/inner").ok(), "demo/inner\ndemo/inner/alias\n");

    world.brig("cp host:/missing back").fails(1, "No such file");
    world.brig("cp host:/opt/real new/").fails(1, "is no directory");
    world.brig("cp host:/opt/tree back/alias").fails(1, "in the way");
    world.brig("cp tree host:/missing/below").fails(1, "No such file");
    world.brig("cp tree host:/opt/real").fails(1, "in the way");
    world.brig("cp tree back").fails(2, "<ref>:<path>");
    world.brig("cp host@none:/opt back").fails(3, "no sandbox");
}

#[test]
fn a_link_that_the_guest_left_leads_no_copy_to_the_hosts_files() {
    let world = World::booted();
    let private = world.write("private/key", "mine");
    let directory = private.parent().unwrap().display();
    let key = private.display();
    world.guest(&format!("echo theirs > /opt/key; ln -s {directory} out; ln -s {key} key; mkdir docs; ln -s {key} docs")).ok();
    for line in [
        "host:/opt/key demo/out",
        "host:/opt/key demo/out/key",
        "host:/opt/key demo/key",
        "demo/key host:/opt/stolen",
    ] {
        world.brig(&format!("cp {line}")).fails(1, "is a link");
    }
    world.brig("cp demo/docs host:/opt").ok();
    world.guest("test -L /opt/docs/key && ! cat /opt/docs/key").ok();
    world.brig("cp host:/opt/key demo/docs").ok();
    assert_eq!(
        (world.read("private/key"), world.read("demo/docs/key")),
        ("mine".into(), "theirs\n".into())
    );
}
