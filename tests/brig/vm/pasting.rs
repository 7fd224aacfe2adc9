//! Pasted and dropped images, with a real X server.

use super::held::DETACH;
use super::login::with_service;
use crate::support::{Pty, Started, World, eventually};

/// In base64, as an agent sends one.
pub const PNG_START: &str = "iVBORw0KGgo";
/// One red pixel.
const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC";
/// What ends a question, over a command that is on the main screen.
const CLOSED: &str = "\x1b[?1049l";

/// The server is reached by an abstract socket, which is the test's own network's. A reset, when
/// its last client leaves, would refuse the next one.
fn display(world: &mut World) -> Started {
    let mut server = world.start("Xvfb -noreset -displayfd 1 -nolisten unix -screen 0 8x8x8");
    world.set("DISPLAY", &format!(":{}", server.first_line()));
    world.feed("sh -c 'base64 -d > shot.png'", PNG).ok();
    server
}

fn copy(world: &World, kind: &str, file: &str) -> Started {
    let owner = world.start(&format!(
        "sh -c 'exec xclip -quiet -selection clipboard -target {kind} {file} 2> /dev/null'"
    ));
    let offered = || world.run("xclip -selection clipboard -out -target TARGETS").stdout;
    eventually("the clipboard", || offered().contains(kind).then_some(()));
    owner
}

/// Drops a file on the terminal, and answers the question.
fn drop_file(world: &World, terminal: &mut Pty, name: &str, agrees: bool) {
    terminal.send(&format!("\x1b[200~'{}' \x1b[201~", world.path(name).display()));
    let code = terminal.expect("a copy, type ").read_until(" and Enter");
    terminal.send(if agrees { &code } else { "0" }).send("\r");
}

fn the_model_gets_a_pasted_picture(agent: &str, words: &str, prompt: &str) {
    let (mut world, _service) = with_service();
    world.set("BRIG_SECRET_STORE", "file");
    world.brig(&format!("login {agent}")).ok();
    let _display = display(&mut world);
    let _owner = copy(&world, "image/png", "shot.png");
    let mut terminal = world.terminal(&format!("env -C demo brig {agent} {words}"));
    terminal.expect("Ctrl-\\ d detaches").expect(prompt).send("\x16").expect("#1]");
    drop_file(&world, &mut terminal, "shot.png", true);
    // The unsent draft outlives its terminal.
    terminal.expect("#2]").send(DETACH).expect(&format!("{agent} goes on"));
    let mut terminal = world.terminal(&format!("env -C demo brig {agent}"));
    terminal.expect("#2]").send("\r");
    eventually("the picture", || {
        world.read("../token_server.py.log").contains(PNG_START).then_some(())
    });
}

#[test]
fn the_guest_gets_only_the_image_that_the_user_pastes_or_drops() {
    let mut world = World::new().with_kernel();
    let _display = display(&mut world);
    world.profile("tool", "binary: bash\n");
    // It shows each line that it gets, and the size of a pasted file.
    world.write(
        "demo/agent.sh",
        r#"stty -icanon -iexten -echo; printf '\033[?2004hready'
        while IFS= read -r line; do
            printf 'got %q ' "$line"; cat /tmp/pasted-*/* 2> /dev/null | wc -c
        done"#,
    );
    let size = world.path("shot.png").metadata().unwrap().len();
    let owner = copy(&world, "image/png", "shot.png");
    let mut terminal = world.terminal("env -C demo brig tool agent.sh");
    terminal.expect("ready");
    let poll = "xclip -selection clipboard -out -target image/png || xclip -display :0 -out || ls /tmp/pasted-*";
    assert_eq!(world.in_demo(&format!("brig sh . -c '{poll}'")).fails(2, "").stdout, "");
    terminal.send("\x16\r").expect("/clipboard.png").expect(&format!(" {size}\r"));

    // Text stays on the host, whatever it is called, and so does what a link leads to.
    drop(owner);
    world.write("secret.png", "a password");
    world.link("../shot.png", "demo/link.png");
    let owner = copy(&world, "UTF8_STRING", "secret.png");
    terminal.send("\x16\r").expect(&format!("got $'\\026' {size}\r"));
    for (name, copies) in [("secret.png", 1), ("demo/link.png", 1), ("shot.png", 2)] {
        drop_file(&world, &mut terminal, name, true);
        terminal.expect(CLOSED).send("\r").expect("got ").expect(&format!(" {}\r", copies * size));
    }
    // A guest may have put the path on the clipboard.
    drop_file(&world, &mut terminal, "shot.png", false);
    terminal.expect(CLOSED).send("\r").expect("home/shot.png").expect(&format!(" {}\r", 2 * size));

    drop(owner);
    let _owner = copy(&world, "image/png", "shot.png");
    world.in_demo("brig sh --no-clipboard . true").ok();
    terminal.send("\x16\r").expect("got $'\\026'");
    assert!(world.in_demo("brig report .").ok().contains("given shot.png"));
    terminal.send("\x1cd").expect("secret is not a PNG");
}

mod outside {
    use super::*;

    #[test]
    fn claude_code_sends_a_pasted_screenshot_to_the_model() {
        the_model_gets_a_pasted_picture("claude", "", "shift+tab");
    }

    #[test]
    fn codex_sends_a_pasted_screenshot_to_the_model() {
        // Codex gives its background server a few seconds to start, which a busy emulated guest can miss.
        the_model_gets_a_pasted_picture(
            "codex",
            "--no-daemon --dangerously-bypass-approvals-and-sandbox",
            "To get started",
        );
    }
}
