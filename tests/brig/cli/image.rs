//! The `image` verbs, and images in files.

use brig_archive::{Kind, Member};

use crate::support::World;
use crate::support::images::{entry, file};

#[test]
fn mistakes_are_named() {
    let world = World::new();
    world.image("a", "");
    world.image("b", "");
    world.shell("echo text > text; mkfifo fifo; tar -cf layout.tar -C img .").ok();
    world
        .transcript()
        .run(
            "brig image
            brig image ls
            brig image ls --json
            brig image prune
            brig image pull Ubuntu
            brig image pull host
            brig image pull oci:nosuch
            brig image pull oci:img
            brig image pull oci:img:c
            brig image pull oci:layout.tar
            brig image pull docker-archive:layout.tar
            brig image pull oci-archive:text
            brig image pull oci-archive:fifo
            brig image rm claude
            brig image save host Bad
            brig image save host good
            brig run host --image local:nosuch
            brig plan host --image a//b
            BRIG_PULL=never brig run ubuntu
            ls .brig/sandboxes .brig/homes",
        )
        .check("image-mistakes");
}

#[test]
fn a_name_moves_to_the_new_image_and_prune_takes_the_old() {
    let world = World::new();
    world.small_image("one");
    world.small_image("two");
    for (tag, name) in [("one", "moving"), ("one", "kept"), ("two", "moving"), ("two", "second")] {
        world.run(&format!("umoci tag --image img:{tag} {name}")).ok();
        world.brig(&format!("image pull oci:img:{name}")).ok();
    }
    let listed = || world.brig("image ls").ok().replace(world.home.to_str().unwrap(), "");
    let names = || {
        listed()
            .lines()
            .map(|line| line.split(' ').next().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(names(), "IMAGE oci:/img:kept oci:/img:moving oci:/img:second");
    assert!(listed().contains(" MiB  -"));
    assert!(world.brig("image rm oci:img:moving").ok().starts_with("removed oci:"));
    world.shell("umoci tag --image img:two kept; brig image pull oci:img:kept").ok();
    assert_eq!(names(), "IMAGE oci:/img:kept oci:/img:second -");
    assert_eq!(world.brig("image prune --dry-run").ok().matches("would remove").count(), 3);
    let id =
        world.brig("--json image ls").json()["data"][0]["id"].as_str().unwrap()[7..19].to_owned();
    assert_eq!(
        world.brig(&format!("image rm {id} --json")).json()["data"].as_array().unwrap().len(),
        2
    );
    world.brig("image prune").ok();
    assert_eq!(world.shell("find .cache -type f -size +0").ok(), "");
}

#[test]
fn a_hostile_layer_does_the_host_no_harm() {
    let world = World::new();
    let outside = world.mkdir("outside").display().to_string();
    let pull = |members: &[_], times: usize| {
        world.layer("layer.tar", members);
        world.image("bad", &"layer.tar ".repeat(times));
        world.brig("image pull oci:img:bad")
    };
    pull(
        &[
            entry("link", Kind::Symlink(outside.clone().into())),
            file("link/a", "x"),
            file(&format!("{outside}/b"), "x"),
        ],
        1,
    )
    .ok();
    pull(&[file("../outside/c", "x")], 1).fails(1, "not a path within the root");
    pull(&[entry("d", Kind::HardLink(world.write("private", "").display().to_string().into()))], 1)
        .fails(1, "hard link to no file");
    assert_eq!(world.shell("ls outside").ok(), "");

    let (member, content) = file("marked", "");
    let xattrs = (0..10).map(|n| (format!("user.{n}"), vec![0; 60_000])).collect();
    pull(&vec![(Member { xattrs, ..member }, content); 120], 1)
        .fails(1, "64 MiB of extended attributes");
    pull(&[], 257).fails(1, "257 layers, over the limit of 256");
    world.shell("truncate -s 65G huge; tar -S --format=gnu -cf sparse.tar huge; rm huge").ok();
    world.image("huge", "sparse.tar");
    world.brig("image pull oci:img:huge").fails(1, "over the limit of 64 GiB");

    // A layer under another's name: the config, which names the disk, does not vouch for it.
    world.small_image("one");
    world.shell("skopeo copy -q oci:img:one docker-archive:d.tar; mkdir d; tar -xf d.tar -C d; chmod -R u+w d
        cp sparse.tar $(ls -S d/*.tar | tail -1); tar -cf d.tar -C d .").ok();
    world.brig("image pull docker-archive:d.tar").fails(1, "does not match that digest");
}
