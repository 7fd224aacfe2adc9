//! `--git-scope`, against the real `git http-backend` under GitHub's names.

use super::asking::choose;
use crate::support::{REMOTE_ADDRESS, Started, World, asset};

const TOKEN: &str = "real-token-0123456789";

/// The project `demo` is a clone of me/app. The token is good for me/other too.
fn with_github() -> (World, Started) {
    let mut world = World::new().with_kernel();
    world.certificates("DNS:github.com,DNS:api.github.com");
    world.hosts(&format!("{REMOTE_ADDRESS} github.com api.github.com"));
    world.write(".gitconfig", "[user]\nname = a\nemail = a@b.test\n");
    world
        .shell(
            "git init -q -b main demo; git -C demo commit -q --allow-empty -m first
        for name in app other; do git clone -q --bare demo remote/me/$name.git; done
        git -C demo remote add origin git@github.com:me/app.git",
        )
        .ok();
    for (name, value) in [("MOCK_ADDRESS", REMOTE_ADDRESS), ("GH_TOKEN", TOKEN)] {
        world.set(name, value);
    }
    world.set("SSL_CERT_FILE", world.path("ca.crt").to_str().unwrap());
    let login = format!("x-access-token:{TOKEN}");
    let (server, _) = world.remote(|| {
        world.stand_in("git_server.py", &["remote", "server.crt", "server.key", &login])
    });

    (world, server)
}

mod outside {
    use super::*;

    #[test]
    fn a_scoped_token_stays_within_its_scope() {
        let (world, _server) = with_github();
        world.brig("run --git-scope host demo -d").fails(1, "--git-remote github.com/me/app");
        world
            .brig("run --git-scope --no-proxy-secrets host demo -d")
            .fails(1, "needs --proxy-secrets");
        let mut asked = world.terminal("brig run --git-scope host demo -d");
        assert_eq!(asked.expect("at github.com/me/app. Go on?").send("y\n").process.status(), 0);
        assert_eq!(
            world.brig("plan host --json").json()["data"]["gitScope"][0],
            "github.com/me/app"
        );

        // The pack is over git's buffer, so it comes in chunks, after a probe.
        world.guest(
        "git fetch -q; head -c 1500000 /dev/urandom > large; git add large; git commit -qm second
        git push -q origin HEAD:refs/heads/mine HEAD:refs/heads/spare
        git remote add other https://github.com/me/other",
    ).ok();
        world.brig("stop host").ok();
        world.guest("git commit -q --amend -m amended; git push -qf origin HEAD:mine :spare").ok();
        world.shell("cd remote/me/app.git; git branch spare main; git config receive.advertisePushOptions true").ok();

        // A push that claims to create `main` is the server's to refuse, and makes it nobody's.
        let claim = r#"printf '0074%040d %s refs/heads/main\0 report-status0000' 0 $(git rev-parse HEAD) > /tmp/push
        git pack-objects -q --stdout < /dev/null >> /tmp/push
        curl -sS -u x-access-token:$GH_TOKEN -H 'Content-Type: application/x-git-receive-pack-request' \
            --data-binary @/tmp/push https://github.com/me/app.git/git-receive-pack"#;
        assert!(world.guest(claim).ok().contains("ng refs/heads/main"));
        for (words, status, why) in [
            ("push origin HEAD:main", 1, "did not create that branch"),
            ("push origin HEAD:spare HEAD:refs/heads/new", 1, "did not create that branch"),
            ("push origin :main", 1, "did not create that branch"),
            ("push origin HEAD:refs/tags/v1", 1, "only branches"),
            ("push -o merge origin HEAD:refs/heads/new", 1, "push options"),
            ("fetch other", 128, "brig network allow host github.com/me/other"),
        ] {
            world.guest(&format!("git {words}")).fails(status, why);
        }
        let refs = world
            .shell("git -C remote/me/app.git for-each-ref --format='%(refname:short) %(subject)'");
        assert_eq!(refs.ok(), "main first\nmine amended\nspare first\n");

        // A branch that an earlier release recorded is still the sandbox's.
        world.shell("brig stop host; git -C remote/me/app.git branch kept main").ok();
        world.write(
            ".brig/sandboxes/brig-host/vm/branches.json",
            include_str!("../../formats/branches.json"),
        );
        world.guest("git push -q origin HEAD:kept").ok();

        let api = r#"for call in 'GET repos/me/app/issues' 'POST repos/me/app/pulls' 'GET repos/me/other' \
            'PUT repos/me/app/pulls/1/merge' 'POST graphql' 'GET repos/me/app/../other'; do set -- $call
        curl -so /dev/null -w '%{http_code} ' --path-as-is -X $1 -H "Authorization: token $GH_TOKEN" https://api.github.com/$2
        done"#;
        assert_eq!(world.guest(api).ok(), "200 200 403 403 403 403 ");
        assert!(!world.read("../git_server.py.log").contains("token: GET /repos/me/other"));
        world.brig("apply host -y .git/config").ok();
        world
            .brig("run --git-scope host -d")
            .fails(1, "confirm github.com/me/app, github.com/me/other");
        assert_eq!(
            world.brig("plan host --json").json()["data"]["gitScope"].as_array().unwrap().len(),
            1
        );
    }

    #[test]
    fn a_project_sessions_token_does_daily_work_with_gh_and_asks_for_more() {
        let (world, _server) = with_github();
        world.shell(&format!("cp {} demo/gh; mkdir plain", asset("gh/bin/gh").display())).ok();
        world
            .shell("cd plain; brig --rm host -c 'test -z $GH_TOKEN'")
            .succeeds_with("had no remote");

        let mut terminal = world.terminal("env -C demo brig sh host@.");
        terminal
            .expect("only at github.com/me/app")
            .expect("api.github.com:443")
            .expect("[y/N]")
            .send("y\n");
        terminal.send("echo ready$?\n").expect("ready0");
        // A command with no terminal of its own asks on the one that is attached, so a question here would hang.
        let guest = |script: &str| {
            world.in_demo(&format!("brig sh . -ec {}", shlex::try_quote(script).unwrap()))
        };
        let daily = "PATH=$PWD:$PATH; git checkout -qb fix/new; git commit -qm second --allow-empty; git push -qu origin fix/new; gh auth status
            gh pr create --title t --body b; gh pr view 7; gh pr list; gh pr list --author me --search 'a OR b'; gh pr diff 7
            gh pr checks 7; gh pr comment 7 --body hi; gh pr status; gh issue view 8 --comments; gh issue list; gh run view 5
            gh api --paginate 'repos/{owner}/{repo}/labels'; gh api repos/me/app/branches/fix%2Fold; gh api repos/public/lib";
        let said = guest(daily).ok();
        for line in [
            "pull/9",
            "diff --git",
            "build\tpass",
            "issuecomment-1",
            "An issue",
            "page-2",
            "fix/old\"}",
        ] {
            assert!(said.contains(line), "{line}: {said}");
        }
        let log = || world.read("../git_server.py.log");
        assert!(log().contains("without the token: GET /repos/public/lib"), "{}", log());

        let mut run = |line: &str, subject: &str, option: &str, status: &str| {
            terminal.send(&format!("{line}; echo status$?\n"));
            choose(&mut terminal, subject, option).expect(status);
        };
        run(
            "./gh api -X DELETE repos/me/other",
            "DELETE:api.github.com/repos/me/other",
            "no, and",
            "status1",
        );
        run(
            "./gh api graphql -f query='{viewer{email}}'",
            "query/viewer.email",
            "no, and",
            "status1",
        );
        run(
            "git ls-remote https://github.com/me/other",
            "github.com/me/other",
            "allow for this project",
            "status0",
        );
        run(
            "git push -q origin HEAD:main",
            "PUSH:github.com/me/app/refs/heads/main",
            "allow once",
            "status0",
        );
        run(
            "git push -qf origin HEAD~:main",
            "PUSH:github.com/me/app/refs/heads/main",
            "no, and",
            "status1",
        );
        assert!(!["DELETE", "email"].iter().any(|word| log().contains(word)), "{}", log());
    }

    #[test]
    fn another_login_sends_nothing_to_the_tokens_hosts_unasked() {
        let (world, _server) = with_github();
        world.in_demo("brig run -d host@.; brig network allow . api.github.com").ok();
        let guest = |line: &str| world.in_demo(&format!("brig sh . {line}"));
        let said = guest("curl -sS -d secret -u a:b https://api.github.com/gists").ok();
        assert!(said.contains("POST:api.github.com/gists"), "{said}");
        guest(&format!("curl -sSk -d secret https://{REMOTE_ADDRESS}/gists")).fails(35, "");
        assert!(!world.read("../git_server.py.log").contains("gists"));
    }
}
