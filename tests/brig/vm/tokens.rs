//! No token slips in with what brig copies or shares unasked.

use serde_json::json;

use crate::support::{Ran, World, finish};

const TOKEN: &str = "ghp_8Zq3LmN0pR5tV7xY9bD2fH4jK6sW1cE0uA3g";

fn guest(world: &World, flags: &str, script: &str) -> Ran {
    finish(world.command(&format!("env -C demo brig {flags} claude -c")).arg(script), b"")
}

#[test]
fn what_holds_a_token_stays_out_until_it_is_let_in() {
    let mut world = World::new().with_kernel();
    world.script("../bin/claude", "#!/bin/sh\nshift 3\nexec sh -c \"$1\"\n");
    let call = format!("curl -H 'Authorization: Bearer {TOKEN}' a.test");
    let hook = |command: &str| json!({"hooks": [{"type": "command", "command": command}]});
    let settings = json!({
        "permissions": {"allow": [format!("Bash({call})"), "Bash(make)"], "deny": [format!("Bash({call})")]},
        "statusLine": {"type": "command", "command": call},
        "hooks": {"Stop": [hook(&call), hook("make lint")]},
    });
    world.write(".claude/settings.json", settings.to_string());
    world.write("dotfiles/skills/ship/SKILL.md", "ship it\n");
    world.write("dotfiles/skills/ship/run.sh", &call);
    world.write("dotfiles/skills/ship/token.json", "marked\n");
    world.write("dotfiles/skills/ship/notes", "-----BEGIN OPENSSH PRIVATE KEY-----\nmarked\n");
    world.write("dotfiles/shared.md", "shared\n");
    world.write("diary", "marked\n");
    world.link("../dotfiles/skills", ".claude/skills");
    world.link("../../shared.md", "dotfiles/skills/ship/shared.md");
    world.link("../../../diary", "dotfiles/skills/ship/diary.md");
    world.write(".claude/plugins/one/start.sh", &call);
    world.write(".claude/plugins/one/token.json", "marked\n");
    world.write(".gitconfig", format!("[alias]\nst = status\nup = !deploy {TOKEN}\n"));
    let comments = "# a long script\n".repeat(70_000);
    world.script(".local/bin/notify", &format!("#!/bin/sh\n{comments}{call}\n"));
    world.script(".local/bin/plain", "#!/bin/sh\necho plain\n");
    for (installed, private) in [
        (".pyenv/versions/miniconda3", "conda-meta/state"),
        (".asdf/installs/maven/3", "conf/settings.xml"),
    ] {
        world.write(format!("{installed}/{private}"), "marked\n");
        world.write(format!("{installed}/release"), "installed\n");
    }
    world.shell("mkdir .pyenv/shims .asdf/{shims,plugins}").ok();
    world.script("local/bin/backup", &format!("#!/bin/sh\n{call}\n"));
    world.write("local/share/closed", "marked\n");
    world.shell("chmod 600 local/share/closed; git init -q demo").ok();
    world.cover("/usr/local", "local");
    world.in_demo(&format!("git remote add origin https://{TOKEN}@a.test/app")).ok();
    let path = [".local/bin", ".pyenv/shims", ".asdf/shims", "../bin"]
        .map(|own| world.path(own).display().to_string())
        .join(":");
    world.set("PATH", &format!("{path}:/usr/bin:/bin"));

    let search = format!(
        "grep -Rls -e {TOKEN} -e marked ~ $CLAUDE_CONFIG_DIR .. /usr/local | sed 's|.*/||' | sort -u | xargs"
    );
    let shown = "plain; cat ../.pyenv/*/*/release ../.asdf/*/*/*/release; git remote get-url origin; git config alias.st; cd $CLAUDE_CONFIG_DIR; cat skills/ship/*; grep -o -e 'make[ a-z]*' -e 'Bearer [*]' settings.json | sort";
    let first = guest(&world, "", &format!("{search}; {shown}"));
    for named in [
        "permissions.allow.0 (a token)",
        "hooks.Stop.0",
        "statusLine",
        "run.sh: it holds a token",
        "notes: it holds a private key",
        "token.json",
        "diary.md: it is a link that leads out",
        "alias.up",
        "notify: it holds a token",
        "backup: it holds a token",
        ".git/config: its logins",
        "allowTokens",
    ] {
        assert!(first.stderr.contains(named), "{named}: {}", first.stderr);
    }
    assert!(!first.stderr.contains(TOKEN));
    assert_eq!(
        first.ok(),
        "\nplain\ninstalled\ninstalled\nhttps://a.test/app\nstatus\nship it\nshared\nBearer *\nmake\nmake lint\n"
    );

    world.write(
        ".config/brig/claude-code.yaml",
        "name: claude-code\nextends: claude-code\nallowTokens: [~/.claude/skills/ship/run.sh, ~/.local/bin/notify, .git/config]\n",
    );
    world.in_demo("brig stop .").ok();
    assert_eq!(
        guest(&world, "--skills", &search).succeeds_with("start.sh: it holds a token").ok(),
        "config notify run.sh\n"
    );
}

#[test]
fn a_first_run_offers_to_hide_ignored_env_files() {
    let world = World::new().with_kernel();
    world.mkdir("demo");
    world
        .in_demo("git init -q; mkdir web; echo '.env*' > .gitignore; touch .env .env.example web/.env.local")
        .ok();
    let list = "-c 'echo seen: $(ls -d .env* web/.env* 2> /dev/null) end'";
    world
        .terminal(&format!("env -C demo brig host {list}"))
        .expect("could read .env, web/.env.local, which git ignores. Hide them? [y/N]")
        .send("y\n")
        .expect("seen: .env.example end");
    let again = world.in_demo(&format!("brig host {list}"));
    assert!(!again.stderr.contains("could read"), "{again:?}");
    assert_eq!(again.ok(), "seen: .env.example end\n");
    world.brig("run host demo true").succeeds_with("brig run -d --hide /.env host");
}

mod slow {
    use super::*;

    #[test]
    fn an_ordinary_ref_gets_a_placeholder_for_a_credential_with_a_rule() {
        let mut world = World::new().with_kernel();
        world.certificates_beside_all_roots("DNS:host.brig.internal");
        world.shell("git init -q --bare remote/repo.git; git init -q -b main demo; git -C demo -c user.name=a -c user.email=a@b.test commit -q --allow-empty -m made").ok();
        let (_server, port) = world.stand_in(
            "git_server.py",
            &["remote", "server.crt", "server.key", &format!("me:{TOKEN}")],
        );
        for (name, value) in [
            ("GH_TOKEN", TOKEN),
            ("OTHER", "as-it-is"),
            ("BRIG_FORWARD_ENV", "GH_TOKEN OTHER"),
            ("BRIG_GIT_HOSTS", "host.brig.internal"),
            ("SSL_CERT_FILE", "ca.crt"),
        ] {
            world.set(name, value);
        }
        let script = format!(
            "echo $GH_TOKEN $OTHER; git push -q https://me:$GH_TOKEN@host.brig.internal:{port}/repo.git main"
        );
        assert_eq!(
            world.brig(&format!("run host demo --host-port {port} -c '{script}'")).ok(),
            "brig-proxied-GH_TOKEN as-it-is\n"
        );
        assert_eq!(world.shell("git -C remote/repo.git log --format=%s main").ok(), "made\n");
        assert_eq!(
            world.brig("run --no-proxy-secrets host -c 'echo $GH_TOKEN'").ok(),
            format!("{TOKEN}\n")
        );
    }
}
