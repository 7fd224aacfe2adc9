use super::Engine;

#[test]
fn a_runtime_that_hangs_crashes_or_babbles_costs_no_home() {
    super::on_both(|kind| {
        let engine = Engine::new(kind);
        engine.inside("box", "echo mine > ~/work").ok();
        for (fault, saying) in [("ps crash", "SIGKILL"), ("ps babble", "does not understand")] {
            engine.fault(fault);
            for line in ["sh box true", "stop box", "rm box", "rm --all -y", "ls"] {
                let ran =
                    engine.brig(line).fails(1, saying).fails(1, "↳ panic: something unforeseen");
                assert!(line != "ls" || ran.stdout.contains("unknown"), "{ran:?}");
            }
        }
        engine.fault("stop babble");
        engine.brig("rm box").fails(1, "still runs");
        engine.fault("run crash");
        engine.brig("run box demo").fails(1, &format!("`{kind} run` failed"));
        engine.brig("ls").ok();
        engine.fault("exec crash");
        engine
            .run("BRIG_READY_TIMEOUT=1 brig run box")
            .fails(1, "has not answered in 1 s")
            .fails(1, "booted");
        engine.fault("");
        assert_eq!(engine.inside("box", "cat ~/work").ok(), "mine\n");
    });
    let engine = Engine::new("docker");
    engine.fault("ps hang");
    engine.run("BRIG_READY_TIMEOUT=1 brig ls").fails(1, "no answer in 5 s");
}

#[test]
fn only_a_sandbox_that_is_sure_to_be_gone_is_forgotten() {
    let engine = Engine::new("docker");
    engine.inside("box", "touch ~/work").ok();
    assert_eq!(engine.run("DOCKER_CONTEXT=other brig ls -q").ok(), "");
    assert_eq!(engine.inside("box", "ls ~").ok(), "work\n");
    engine.shell("docker stop brig-box; docker rm brig-box; brig ls").ok();
    assert_eq!(
        engine.shell("ls .brig/sandboxes .brig/homes/brig-box | xargs").ok(),
        ".brig/homes/brig-box: work .brig/sandboxes:\n"
    );
    assert_eq!(engine.inside("box", "ls ~").ok(), "");
}

#[test]
fn a_secret_file_goes_nowhere_but_tmpfs() {
    let mut engine = Engine::new("hull");
    engine.world.set("BRIG_SECRET_STORE", "file");
    engine.agent("box", "kind: shell\nsecrets: [login]\nfiles: [{ref: secrets.login, path: .tool/login}]\nvolumes: [{kind: tmpfs, path: .tool}]\n");
    engine.feed("brig secret create login", "hush").ok();
    engine.inside("box", "umount ~/.tool").ok();
    engine.inside("box", "true").fails(1, "not on tmpfs");
    assert_eq!(engine.shell("ls -A .brig/homes/brig-box/.tool").ok(), "");
}
