//! `--sign`, with the real ssh-agent, gpg and git.

use crate::support::{World, eventually};

const COMMIT: &str = "git commit -q --allow-empty -m";

fn with_config(settings: &str) -> World {
    let world = World::new().with_kernel();
    world
        .write(".gitconfig", format!("[user]\nname = Me Jr.\nemail = me@example.test\n{settings}"));
    world.name_user();
    world.shell("git init -q -b main demo").ok();
    world
}

fn make_ssh_key(world: &World, passphrase: &str) {
    world.shell(&format!(
        "ssh-keygen -qt ed25519 -N '{passphrase}' -f key; echo \"me@example.test $(cat key.pub)\" > signers
        git config --global gpg.format ssh; git config --global gpg.ssh.allowedSignersFile ~/signers"
    )).ok();
}

fn verify(world: &World, commit: &str) {
    let settings = "-c gpg.ssh.program=ssh-keygen -c gpg.program=gpg";
    world.in_demo(&format!("git {settings} verify-commit {commit}")).succeeds_with("Good");
}

#[test]
fn a_config_that_a_guest_could_have_written_chooses_no_signer() {
    let world = with_config("[include]\npath = demo/dotfiles\n");
    world.write("demo/dotfiles", "[commit]\ngpgsign = true\n[gpg]\nprogram = /bin/sh\n");
    assert!(world.in_demo("brig plan host@. --json").json()["data"]["sign"].is_null());
    world.in_demo("brig sh --sign host@. true").fails(1, "a sandbox could have written");
}

mod outside {
    use super::*;

    #[test]
    fn a_guest_does_not_reach_the_key_of_another_include() {
        let world = with_config(
            "signingkey = ~/key\n[commit]\ngpgsign\n[includeIf \"onbranch:work\"]\npath = work\n",
        );
        make_ssh_key(&world, "");
        world.write("work", "[user]\nemail = work@example.test\n");
        let script =
            format!("git checkout -qb work; GIT_COMMITTER_EMAIL=work@example.test {COMMIT} taken");
        world.in_demo(&format!("brig sh host@. -c '{script}'")).fails(128, "");
        assert!(world.in_demo("brig report .").ok().contains("refused taken"));
        world.in_demo("brig sh . true").fails(1, "accept that with --sign");
        world.in_demo(&format!("brig sh --sign . {COMMIT} accepted")).ok();

        // Neither another shell's settings nor a guest's dotfiles turn it off, or keep the user out.
        world
            .in_demo(&format!(
                "BRIG_GIT_IDENTITY=0 brig sh . {COMMIT} still --author 'a <a@b.test>'"
            ))
            .ok();
        assert_eq!(
            world.in_demo("git log --format='%ce %G?'").ok(),
            "work@example.test G\n".repeat(2)
        );
        world.in_demo("brig sh . -c 'cd; mv .gitconfig dotfile; ln -s dotfile .gitconfig'; brig sh --no-host-config . true").ok();
    }

    #[test]
    fn a_key_gets_its_passphrase_on_the_host_where_the_guest_sees_none_of_it() {
        let world = with_config("signingkey = ~/key\n");
        make_ssh_key(&world, "open sesame");
        // Only the repository asks for signing, which counts for a new session.
        world.in_demo("git config commit.gpgsign true").ok();
        let mut terminal = world.terminal("env -C demo brig sh host@.");
        terminal.send(&format!("{COMMIT} ssh; read -t 1 rest; echo \"status$?[$rest]\"\n"));
        terminal
            .expect("is signing the commit \"ssh\"")
            .expect("passphrase")
            .send("open sesame\r")
            .expect("[]");
        verify(&world, "HEAD");

        let new_key = "gpg -q --batch --passphrase 'open sesame' --quick-gen-key 'Me Jr. <me@example.test>' ed25519";
        world.write(".gnupg/gpg-agent.conf", "pinentry-program /usr/bin/pinentry-curses\n");
        world
            .shell(&format!(
                "chmod 700 .gnupg; {new_key}; gpg-connect-agent reloadagent /bye
        git config --global --unset gpg.format; git config --global --unset user.signingkey"
            ))
            .ok();
        terminal.send(&format!("{COMMIT} gpg; echo status$?\n"));
        terminal.expect("Passphrase:").send("open sesame\r").expect("status0");
        verify(&world, "HEAD");
        world.shell("gpgconf --kill gpg-agent").ok();
    }

    #[test]
    fn the_host_signs_only_the_users_commits() {
        let mut world = with_config("signingkey = ~/key.pub\n[commit]\ngpgsign\n");
        make_ssh_key(&world, "");
        let socket = world.top.join("agent");
        let _agent = world.start(&format!("ssh-agent -D -a {}", socket.display()));
        eventually("the agent", || socket.exists().then_some(()));
        world.set("SSH_AUTH_SOCK", socket.to_str().unwrap());
        world.shell("ssh-add -q key; rm key").ok();
        assert!(world.brig("plan host demo --json").json()["data"]["sign"].is_null());

        // The repository chooses no program, key or identity.
        let planted = world.script("../bin/planted", "#!/bin/sh\ntouch ~/ran\n");
        let settings = format!(
        "git config gpg.ssh.program {0}; git config gpg.program {0}; git config user.signingkey other
        git config user.email other@example.test; git config tag.gpgsign true", planted.display());
        let guest = |script: &str| {
            world.write("demo/script", script);
            world.in_demo("brig sh host@. bash -e script")
        };
        guest(&format!(
            "{settings}; {COMMIT} one; git tag -a -m note v0; test -z \"$SSH_AUTH_SOCK\""
        ))
        .ok();
        guest(&format!("{COMMIT} two")).succeeds_with("committed and signed as me@example.test");
        ["HEAD", "HEAD~"].into_iter().for_each(|commit| verify(&world, commit));
        assert!(!world.path("ran").exists());

        guest("git tag -s -m release v1").fails(128, "");
        let tag = "git cat-file tag v0 | $(git config gpg.program) -bsau x";
        guest(tag).fails(1, "signs commits, and nothing else");
        guest(&format!("GIT_COMMITTER_EMAIL=boss@example.test {COMMIT} forged")).fails(128, "");
        let report = world.in_demo("brig report . --all").ok();
        for line in [
            "signed two",
            "refused forged: the host signs only what Me Jr. <me@example.test> commits",
        ] {
            assert!(report.contains(line), "{report}");
        }

        world.in_demo(&format!("brig sh --background . {COMMIT} held; brig wait .")).ok();
        verify(&world, "HEAD");
        let signer = guest("git config gpg.program").ok();
        world.in_demo("git config commit.gpgsign true").ok();
        world.in_demo(&format!("brig sh --no-sign . {COMMIT} plain")).succeeds_with("are unsigned");
        assert_eq!(world.in_demo("git log -1 --format=%s%G?").ok(), "plainN\n");
        guest(&format!("git cat-file commit HEAD | {} -bsau x", signer.trim()))
            .fails(1, "--sign lets it");
    }
}
