use serde_json::json;

use super::review::with_repository;

const TOKEN: &str = "delivered-91ac";

#[test]
fn a_restore_takes_back_only_the_sandboxs_work() {
    let mut world = with_repository("seq 9 > f");
    world.set("BRIG_SECRET_STORE", "file");
    world.profile("kept", "kind: shell\nsecrets: [token]\nenv: [{name: TOKEN, ref: secrets.token}]\nvolumes: [{kind: tmpfs, path: .keys}]\nfiles: [{ref: secrets.token, path: .keys/token}]\n");
    world.feed("brig secret create token", TOKEN).ok();
    let mut agent = world.start("brig run kept demo -c 'echo saved | tee /opt/root ~/home > new; ln ~/home ~/twin; echo ready; read line; echo $line'");
    assert_eq!(agent.first_line(), "ready");
    world.brig("checkpoint create kept good").ok();
    std::io::Write::write_all(agent.0.stdin.as_mut().unwrap(), b"goes on\n").unwrap();
    assert_eq!(agent.first_line(), "goes on");
    let search = |text: &str| {
        world.shell(&format!("tar -Sc .brig/sandboxes/brig-kept/checkpoints | grep -caF {text}"))
    };
    assert_eq!([search("saved").status, search(TOKEN).status], [0, 1]);

    world.inside("kept", "echo later | tee /opt/root ~/home ~/more > new; sed -i s/1/guest/ f; git add .; git commit -qm later").ok();
    world.in_demo("sed -i s/9/user/ f").ok();
    world.brig("checkpoint create kept good").fails(1, "already");
    world.brig("checkpoint create kept ../x").fails(2, "is not a name");
    world.brig("checkpoint restore kept nosuch -y").fails(3, "has no checkpoint");
    world.brig("checkpoint restore kept good").fails(1, "pass -y");
    world.brig("checkpoint restore kept good -y").ok();
    assert!(world.brig("ls").ok().contains("running"));
    let look = "cat /opt/root ~/twin new | xargs; ls ~ | xargs; grep '[a-z]' f | xargs; git log -1 --format=%s; test -s ~/.keys/token";
    assert_eq!(world.inside("kept", look).ok(), "saved saved saved\nhome twin\nuser\nfirst\n");

    // As a restore that was killed leaves it.
    world.brig("stop kept").ok();
    world.write(".brig/sandboxes/brig-kept/restoring", "before-restore-1");
    world.brig("sh kept true").fails(1, "brig checkpoint restore kept before-restore-1");
    world.brig("checkpoint restore kept before-restore-1 -y").ok();
    assert_eq!(
        world.inside("kept", look).ok(),
        "later later later\nhome more twin\nguest user\nlater\n"
    );
    world.brig("checkpoint rm kept good").ok();
    let listed = world.brig("checkpoint ls kept --json").json()["data"]["checkpoints"].take();
    assert_eq!(json!([listed[0]["name"], listed[1]]), json!(["before-restore-1", null]));
}

#[test]
fn a_fork_is_an_independent_copy_with_every_restriction() {
    let world = with_repository("seq 9 > f; echo private > .env");
    world.policy("closed", "default: deny");
    world.policy("open", "default: allow");
    world.shell("brig policy attach closed host@base; brig policy attach open host@loose").ok();
    world.brig("run host@base demo --hide .env --publish 3999 -c 'echo set-up | tee /opt/tool ~/talk > made'").ok();
    assert_eq!(world.brig("fork host@base one").ok(), "host@one\n");
    world.brig("fork host@base one").fails(1, "exists already");
    world.brig("fork host@base loose").fails(1, "has a policy of its own");
    let plan = world.brig("plan host@one --json").json()["data"].take();
    assert_eq!(
        json!([plan["policies"], plan["hide"], plan["snapshot"], plan["ports"]]),
        json!([["closed"], [".env"], true, []])
    );

    world.inside("host@base", "echo later | tee /opt/tool > made").ok();
    world.brig("stop host@base").ok();
    let first =
        "cat /opt/tool ~/talk made | xargs; test ! -e .env; sed -i s/1/one/ f; echo one > ~/talk";
    assert_eq!(world.inside("host@one", first).ok(), "set-up set-up set-up\n");
    world.shell("brig checkpoint create host@one; brig fork host@one two").ok();
    assert_eq!(
        world.inside("host@two", "sed -i s/9/two/ f; cat ~/talk made | xargs").ok(),
        "one set-up\n"
    );
    world.inside("host@one", "rm f").ok();
    world.shell("brig stop host@one; brig checkpoint restore host@one 1 -y").ok();
    world.brig("undo host@one -y").fails(1, "brig checkpoint restore host@one before-restore-1");
    assert!(world.brig("diff host@one").ok().ends_with("-1\n+one\n 2\n 3\n 4\n"));

    world.shell("brig apply host@two -y; brig rm host@one").ok();
    assert_eq!(world.in_demo("grep -h '[a-z]' f made | xargs").ok(), "one two later\n");
    assert_eq!(world.inside("host@two", "cat made").ok(), "set-up\n");
}
