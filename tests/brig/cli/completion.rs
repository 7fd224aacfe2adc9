use crate::support::World;

fn stocked() -> World {
    let world = World::new();
    world.profile("mine", "kind: shell\n");
    world.run("EDITOR=true brig policy create corp").ok();
    world.write(
        ".brig/sessions.json",
        r#"{"codex@review": {"home": "/h", "sandbox": "brig-codex-review"}}"#,
    );
    world.mkdir("project");
    world.write("prose.yaml", "");
    world
}

#[test]
fn each_position_offers_what_belongs_there() {
    let world = stocked();
    let lines = [
        "",
        "-",
        "-q r",
        "run c",
        "run -",
        "run --mem 1 claude --n",
        "run claude ",
        "run claude project ",
        "run claude -p -",
        "run claude -- ",
        "run --network ",
        "run --network=i",
        "run --home ",
        "run --image ",
        "sh claude ",
        "info m",
        "stop ",
        "rm --all ",
        "rm --a",
        "ls -",
        "logs -",
        "agent ",
        "agent ls -",
        "agent show m",
        "agent edit ",
        "agent rm ",
        "agent import ",
        "agent new x --from m",
        "policy attach ",
        "policy attach corp m",
        "policy attach corp mine -",
        "completion ",
        "help po",
        "exec ",
        "profile ",
        "profile show ",
        "nosuch ",
    ];
    let reply = |line: &str| {
        let words: Vec<_> = line.split(' ').map(|word| format!("'{word}'")).collect();
        let ran = world.run(&format!("BRIG_RUNTIME=unused brig __complete -- {}", words.join(" ")));
        format!("brig {line}⇥  {}\n", ran.ok().trim().replace('\n', " "))
    };
    crate::support::snapshot("completion", lines.map(reply).concat());
}

/// Each line is completed with Tab, and run. A wrapper records what the shell made of it.
fn press_tab(world: &World, shell: &str) {
    world.shell("mv ../bin/brig ../bin/real").ok();
    world.script(
        "../bin/brig",
        "#!/bin/sh\ncase $1 in __complete|completion) exec real \"$@\";; esac\necho \"ran[$*]\"\n",
    );
    let mut terminal = world.terminal(shell);
    for (typed, completed) in [
        ("sto\tcodex@r\t", "stop codex@review"),
        ("run --netw\tiso\tmin\t", "run --network isolated mine"),
        ("run mine pro\t", "run mine project"),
        ("agent import pros\t", "agent import prose.yaml"),
        ("policy att\t\t", "policy attach corp"),
    ] {
        terminal.expect("ready>").send(&format!("brig {typed}\r")).expect("ran[").expect(completed);
    }
}

#[test]
fn tab_works_in_bash() {
    let world = stocked();
    world.write("rc", "PS1='ready> '; source <(brig completion bash)");
    press_tab(&world, "bash --rcfile rc");
}

#[test]
fn tab_works_in_zsh() {
    let world = stocked();
    world.shell("mkdir functions; brig completion zsh > functions/_brig").ok();
    world.write(
        ".zshrc",
        "PS1='ready> '; fpath=(~/functions $fpath); autoload compinit; compinit -u",
    );
    press_tab(&world, "zsh -d");
}

#[test]
fn tab_works_in_fish() {
    let world = stocked();
    world.mkdir(".local/share/fish/generated_completions");
    world.write(".config/fish/config.fish", "function fish_prompt; echo 'ready> '; end");
    world.shell("mkdir .config/fish/completions; brig completion fish > .config/fish/completions/brig.fish").ok();
    press_tab(&world, "fish");
}
