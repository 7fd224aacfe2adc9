use crate::support::World;

/// `scripts/keep-formats` makes such an archive. One that is released is never made again.
#[test]
fn what_the_first_release_stored_opens_whole() {
    let mut world = World::new().with_kernel();
    world.set("BRIG_SECRET_STORE", "file");
    world.write("kept.tar.gz", include_bytes!("../../formats/first.tar.gz"));
    world.shell("tar -xf kept.tar.gz; find .brig .local -name '*.json' -exec sed -i \"s|/home/user|$HOME|g\" {} +").ok();
    world
        .transcript()
        .run(
            "brig secret read token
        brig policy check kept
        brig network ls kept@one
        brig network log kept@one
        brig diff kept@one
        brig -q sh kept@one -c 'cat /opt/root ~/home; echo $TOKEN; ls -A . /work/extra'
        brig apply kept@one -y
        brig -q run host --image local:saved -c 'cat /opt/root'",
        )
        .check("formats");
}
