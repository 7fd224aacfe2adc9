use rustix::process::Signal;

use crate::support::{World, signal};

const PROMPT: &str = "/work/demo# ";

#[test]
fn a_shell_gets_sizes_interrupts_and_job_control() {
    let world = World::new().with_kernel();
    let before = world.terminal("true").modes();
    let mut terminal = world.terminal("BRIG_ACCEL=tcg env --block-signal=WINCH brig run host demo");
    terminal
        .expect("runs under emulation")
        .expect("starting brig-host with emulation")
        .expect(PROMPT);
    assert_ne!(terminal.modes(), before);

    // In one line, since bash writes the size back as it prompts, which can undo a resize.
    terminal
        .send(
            "a=$(stty size); echo $a; while [ \"$(stty size)\" = \"$a\" ]; do :; done; stty size\r",
        )
        .expect("30 100")
        .resize(41, 121)
        .expect("41 121");
    terminal
        .send("sh -c 'echo on$0; exec sleep 999' ward\r")
        .expect("onward")
        .send("\x03")
        .expect(PROMPT);
    terminal.send("echo status $?\r").expect("status 130");
    terminal
        .send("sh -c 'echo on$0; read a; echo got $a' ward\r")
        .expect("onward")
        .send("\x1a")
        .expect("Stopped")
        .expect(PROMPT);
    terminal
        .send("fg\r")
        .expect("read a")
        .send("more\r")
        .expect("got more")
        .expect(PROMPT)
        .send("exit 3\r");
    assert_eq!(terminal.process.status(), 3);
    assert_eq!(terminal.modes(), before);
}

#[test]
fn brig_is_a_job_of_the_users_own_shell() {
    let world = World::booted();
    let mut terminal = world.terminal("PS1=host> bash --norc");
    terminal.send("brig sh host -c 'echo on$0; read a; echo got $a' ward\r").expect("onward");
    terminal.send("\x1a").expect("Stopped").expect("host>");
    terminal.send("fg\r").expect("read a").send("more\r").expect("got more").expect("host>");

    // With a terminal on stdin, redirected streams are still exact and apart.
    terminal
        .send("brig sh host -c 'test -t 0 && echo out; echo err >&2' >out 2>err; echo status $?\r")
        .expect("status 0");
    assert_eq!((world.read("out"), world.read("err")), ("out\n".into(), "err\n".into()));
    terminal
        .send("brig sh host -c 'cat; echo in$0' ' the background' & wait\r")
        .expect("in the background");
}

#[test]
fn the_terminal_is_restored_however_brig_ends() {
    let world = World::booted();
    let before = world.terminal("true").modes();

    let mut ended = world.terminal("brig sh host");
    ended.expect(PROMPT);
    signal(ended.process.0.id(), Signal::TERM);
    assert_eq!((ended.process.status(), ended.modes()), (143, before.clone()));

    let mut cut_off = world.terminal("brig sh host");
    cut_off.expect(PROMPT);
    signal(world.processes("qemu-system")[0], Signal::KILL);
    cut_off.expect("stopped while the command was running");
    assert_eq!((cut_off.process.status(), cut_off.modes()), (1, before));
}

#[test]
fn control_sequences_are_filtered_only_for_a_terminal() {
    let world = World::booted();
    world.name_user();
    let drawn = "\x1b[1m\x1b]0;title\x07\x1b[>1u";
    let write = "\x1b]52;c;QQ==\x07";
    let hostile = format!("<\x1b]52;c;?\x07\x1b[21t{write}{drawn}\x1bP$qid\x1b\\>");
    world.write("demo/hostile", &hostile);
    world.write("demo/write", write);
    assert_eq!(world.guest("cat hostile").ok(), hostile);

    world.brig("ssh-config --install -y").ok();
    let script = "cd /work/demo; cat hostile; read key; cat write write; echo END";
    for line in [
        format!("brig sh host -c '{script}'"),
        format!(
            "sh -c \"brig sh --background host -c 'until [ -e go ]; do sleep .1; done; {script}'; brig attach host\""
        ),
        format!("ssh -t brig-host.brig '{script}'"),
    ] {
        let mut terminal = world.terminal(&line);
        if line.contains("attach") {
            terminal.expect("\x1b[?2004l");
            world.write("demo/go", "");
        }
        terminal.expect(&format!("<{drawn}>")).send("\r");
        assert_eq!(terminal.read_until("END"), format!("\r\n{write}"), "{line}");
    }
}
