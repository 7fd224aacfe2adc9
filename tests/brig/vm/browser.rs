//! Links that a guest opens. The browser is a script that notes each.

use std::net::{TcpListener, TcpStream};

use crate::support::{DISTANT_ADDRESS, NEIGHBOUR_ADDRESS, Pty, World, eventually};

fn with_browser() -> World {
    let mut world = World::new().with_kernel();
    world.hosts(&format!(
        "{DISTANT_ADDRESS} site.test other.test\n10.1.2.3 lan.test\n{NEIGHBOUR_ADDRESS} neighbour.test"
    ));
    let browser = world.script("../bin/browser", "#!/bin/sh\nprintf '%s\\n' \"$@\" >> ~/opened\n");
    world.write("opened", "");
    world.set("BROWSER", browser.to_str().unwrap());
    world
}

fn code(terminal: &mut Pty) -> String {
    terminal.expect("To open it, type ").read_until(" and Enter")
}

#[test]
fn a_link_opens_only_for_the_code_that_the_host_shows() {
    let world = with_browser();
    world.write("demo/page", "from the guest\n");
    let mut terminal = world.terminal("env -C demo brig sh host@.");
    terminal
        .send("python3 -um http.server -b 127.0.0.1 9000 2>&1 | cat &\n")
        .expect("Serving HTTP");
    let link = "https://site.test/a?to=http://localhost:9000/page&x=$(id)";

    // The guest has the terminal say the right code and Enter, as a title report might, and yes.
    terminal.send(&format!("(sleep 2; echo later$?) & xdg-open '{link}'; echo status$?\n"));
    let shown = terminal.read_until("To open it, type ");
    assert!(
        shown.contains("The site is site.test") && shown.contains("back to localhost:9000"),
        "{shown}"
    );
    let right = terminal.read_until(" and Enter");
    std::thread::sleep(std::time::Duration::from_secs(4));
    terminal.send(&format!("\x1b]l{right}\r\x1b\\\x1b[{right};1Ry\r"));
    let during = terminal.read_until("\x1b[?1049l");
    assert!(!during.contains("later"), "{during:?}");
    terminal.expect("the user did not agree").expect("status1");
    assert_eq!(world.read("opened"), "");
    assert!(TcpStream::connect("127.0.0.1:9000").is_err());

    terminal.send(&format!("$BROWSER '{link}'; echo status$?\n"));
    let right = code(&mut terminal);
    terminal.send(&format!("{right}\r")).expect("status0");
    assert_eq!(
        world.read("opened"),
        "https://site.test/a?to=http://localhost:9000/page&x=%24%28id%29\n"
    );
    assert_eq!(world.run("curl -sS http://localhost:9000/page").ok(), "from the guest\n");

    // A dev server's link leads to the port that is published for it.
    world.in_demo("brig network publish . 9100:3000").ok();
    terminal.send("xdg-open http://localhost:3000/app; echo status$?\n");
    let right = code(&mut terminal);
    terminal.send(&format!("{right}\r")).expect("status0");
    assert!(world.read("opened").ends_with("http://localhost:9100/app\n"));

    let report = world.in_demo("brig report .").ok();
    for line in
        ["refused https://site.test/a: the user did not agree", "opened https://site.test/a\n"]
    {
        assert!(report.contains(line), "{report}");
    }
    world.in_demo("brig sh --no-browser . true").ok();
    assert!(TcpStream::connect("127.0.0.1:9000").is_err());
    terminal.send("xdg-open https://site.test\n").expect("--browser lets it");
}

#[test]
fn only_an_allowed_web_link_is_offered() {
    let world = with_browser();
    let _neighbour = world.remote(|| TcpListener::bind("0.0.0.0:80").unwrap());
    let _service = TcpListener::bind("127.0.0.1:9000").unwrap();
    world.policy("some", "default: allow, deny: [{host: other.test}]");
    world.brig("policy attach some host").ok();
    let refused = [
        ("file:///etc/passwd", "not an http or https link"),
        ("https://other.test", "the policy refuses other.test"),
        ("http://lan.test", "on a local network"),
        ("http://neighbour.test", "on a local network"),
        ("http://192.0.2.1", "the host's own address"),
        ("http://localhost:9000", "has not published port 9000"),
        ("https://site.test/?to=http://localhost:9000", "port 9000 of the host, which is in use"),
        ("https://unknown.test", "cannot resolve"),
        ("https://site.test", "no terminal is attached"),
        ("https://site.test", "no terminal is attached"),
        ("https://site.test", "over the limit of 10 a minute"),
        ("https://site.test", "over the limit of 10 a minute"),
    ];
    let script =
        String::from_iter(refused.iter().map(|(link, _)| format!("xdg-open '{link}' 2>&1;")));
    let ran = world
        .brig(&format!("sh --browser host -c \"{script}\""))
        .fails(1, "was refused these links");
    assert_eq!(ran.stdout.lines().count(), refused.len(), "{}", ran.stdout);
    for ((link, why), said) in refused.iter().zip(ran.stdout.lines()) {
        assert!(said.contains(why), "{link}: {said}");
    }
    assert_eq!(world.read("opened"), "");
    let requests = &world.brig("report host --json").json()["data"]["requests"];
    assert_eq!(requests.as_array().unwrap().len(), refused.len() - 1);
}

#[test]
fn a_held_commands_link_is_asked_about_where_the_user_last_typed() {
    let world = with_browser();
    let script = r#"printf '\033[?1049hdrawn'; while read; do xdg-open https://site.test/$REPLY; echo done$?; done"#;
    world.write("demo/open.sh", script);
    world.brig("run --browser --background host demo bash open.sh").ok();
    let (mut first, mut second) =
        (world.terminal("brig attach host"), world.terminal("brig attach host"));
    for terminal in [&mut first, &mut second] {
        terminal.expect("drawn");
    }
    for (terminal, name) in [(&mut first, "one"), (&mut second, "two")] {
        let right = code(terminal.send(&format!("{name}\r")));
        // The command's screen is drawn again.
        terminal.send(&format!("{right}\r")).expect("drawn").expect("done0");
    }
    eventually("both links", || {
        (world.read("opened") == "https://site.test/one\nhttps://site.test/two\n").then_some(())
    });
}
