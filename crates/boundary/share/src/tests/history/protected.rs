//! Protected files and hard links, with the history on, as a sandbox has them by default.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_protect::settings::Settings;
use brig_review::branch_tips::BranchTips;
use brig_review::change::Changes;
use brig_review::{Review, apply};
use fuse_backend_rs::abi::fuse_abi::SetattrIn;
use fuse_backend_rs::api::filesystem::{FileSystem, SetattrValid};

use super::super::errno;
use super::{Guest, Project, SANDBOX, boot_with};

const REPOSITORY: &str = "git init -q; echo a > a; git add -A; git commit -qm first";
const CONFIG: &str = ".git/config";

impl Project {
    /// `script` makes the user's files.
    pub(super) fn protected(script: &str) -> Project {
        let mut project = Project::new(script);
        project.begin_run(Settings::default());
        project.restart();
        project
    }

    pub(super) fn review(&self) -> Review {
        let mut review = Review::new(self.state.join("review"), self.top.clone(), None);
        review.is_protected_only = true;
        review
    }

    pub(super) fn restart(&mut self) {
        self.guest = boot_with(&self.top, &self.state, None, Some(self.review().project_layer()));
    }

    /// Does what a command does before it starts.
    pub(super) fn begin_run(&self, settings: Settings) {
        self.instruct(super::Instruction::EndRun);
        let is_quiet =
            |since| self.history.has_guest_change_since(since).map(|has_changed| !has_changed);
        let tips = BranchTips::update(&self.context, &self.state, &self.top, is_quiet).unwrap();
        let top = self.top.clone();
        let project = [top.clone(), top.clone()];
        self.review()
            .write_settings(&Settings { host: top.clone(), guest: top, project, tips, ..settings })
            .unwrap();
        self.guest.0.tree().tidy_layers(&Vec::new());
    }

    fn changes(&self, named: &[&str]) -> Changes {
        self.review()
            .changes(&self.context, &Vec::from_iter(named.iter().map(PathBuf::from)))
            .unwrap()
    }

    pub(super) fn pending(&self) -> String {
        Vec::from_iter(self.changes(&[]).files.iter().map(|change| change.path.to_str().unwrap()))
            .join(" ")
    }

    pub(super) fn apply(&self) {
        let changes = self.changes(&[]);
        apply::refuse_conflicts(&changes).unwrap();
        apply::run(
            &self.context,
            &self.review(),
            (&self.history, SANDBOX),
            &changes,
            apply::Options::default(),
        )
        .unwrap();
        self.begin_run(Settings::default());
    }

    fn has(&self, path: &str) -> bool {
        self.top.join(path).symlink_metadata().is_ok()
    }
}

impl Guest {
    fn put_file(&self, path: &str, text: &str) {
        let mut above = Vec::from_iter(Path::new(path).ancestors().skip(1));
        above.retain(|above| self.node(above).is_err());
        above.iter().rev().for_each(|above| self.mkdir(above).unwrap());
        self.write(path, text).unwrap();
    }

    /// As `git config` does.
    fn add_to_config(&self, config: &str, text: &str) {
        let lock = format!("{config}.lock");
        self.write(&lock, self.read(config).unwrap_or_default() + text).unwrap();
        self.rename(lock, config).unwrap();
    }
}

#[test]
fn only_the_everyday_keys_of_a_config_reach_the_host_and_no_login_reaches_the_guest() {
    let project = Project::protected(&format!(
        "{REPOSITORY}; git remote add origin https://me:hunter2@a.test/app"
    ));
    let guest = &project.guest;
    assert!(guest.read(CONFIG).unwrap().contains("url = https://a.test/app"));
    guest.add_to_config(CONFIG, "[branch \"b\"]\n\tremote = origin\n\tmerge = refs/heads/b\n");
    assert_eq!(
        (project.pending(), project.host("git config branch.b.remote")),
        ("".into(), "origin".into())
    );

    let before = project.host("git config --local --list");
    for unusual in [
        "[core]\nfsmonitor = x",
        "[branch \"c\"]\nremote = https://b.test",
        "[remote \"b\"]\nurl = https://b.test",
        "[include]\npath = x",
    ] {
        guest.add_to_config(CONFIG, &format!("{unusual}\n"));
    }
    guest
        .write(
            CONFIG,
            guest.read(CONFIG).unwrap().replace("https://a.test", "https://c.test")
                + "[pull]\nff = only\n",
        )
        .unwrap();
    assert_eq!(project.host("git config --local --list"), before + "\npull.ff=only");

    project.host("git config user.name Later; cp .git/config .git/config.lock");
    assert!(guest.node(".git/config.lock").is_err());
    project.host("rm .git/config.lock");
    let seen = guest.read(CONFIG).unwrap();
    assert!(
        seen.contains("Later") && seen.contains("fsmonitor") && !seen.contains("hunter2"),
        "{seen}"
    );
    guest.write(CONFIG, seen.replace("https://c.test", "https://a.test")).unwrap();
    project.apply();
    assert_eq!(
        project.host("git config core.fsmonitor; git remote get-url origin"),
        "x\nhttps://me:hunter2@a.test/app"
    );
    assert!(project.pending().is_empty() && !guest.read(CONFIG).unwrap().contains("hunter2"));
}

#[test]
fn hooks_are_protected_wherever_a_config_or_a_link_puts_them() {
    let project = Project::protected(
        "git init -q; git config core.hooksPath tools/hooks; git config include.path ../shared.cfg
         git init -q a/nested; git -C a/nested config core.hooksPath ../../far; git init -q --bare bare
         mkdir scripts; touch scripts/lint scripts/env; ln -s ../../scripts/lint bare/hooks/update; ln -s scripts/env .envrc",
    );
    let guest = &project.guest;
    guest.symlink("scripts", "tools").unwrap();
    assert!(!project.has("tools"));
    guest.remove("tools").unwrap();
    let planted = [
        "a/nested/.git/hooks/post-checkout",
        "bare/hooks/pre-receive",
        "far/pre-commit",
        "scripts/env",
        "scripts/lint",
        "shared.cfg",
        "tools/hooks/pre-commit",
        "web/.VSCode/tasks.json",
    ];
    planted.iter().for_each(|path| guest.put_file(path, "planted"));
    guest.symlink("../../.bashrc", ".git/COMMIT_EDITMSG").unwrap();
    guest.put_file("scripts/other", "live");
    assert_eq!(project.pending(), format!(".git/COMMIT_EDITMSG {}", planted.join(" ")));
    assert_eq!(project.host("! grep -r planted .; cat scripts/other"), "live");
    assert!(!project.has("web/.VSCode") && !project.has(".git/COMMIT_EDITMSG"));

    guest.chmod(".git", 0).unwrap();
    assert_eq!(project.top.join(".git").metadata().unwrap().mode() & 0o700, 0o700);
}

#[test]
fn what_an_envrc_loads_is_protected() {
    let project = Project::protected(
        "mkdir api env; echo 'dotenv; source_env env/more; source_env api' > .envrc; echo A=1 > .env
         echo 'dotenv local; source_env more' > env/more; echo 'dotenv ../env' > api/.envrc",
    );
    let planted = [".env", "env/.env", "env/local", "env/more"];
    planted.iter().for_each(|path| project.guest.put_file(path, "PROMPT_COMMAND=planted"));
    project.guest.put_file("api/.env", "live");
    assert_eq!(project.pending(), planted.join(" "));
    assert_eq!(project.host("! grep -r planted .; cat api/.env"), "live");
}

#[test]
fn a_flood_of_directories_does_not_hide_where_a_link_leads() {
    let project = Project::protected(
        "mkdir -p a/b/c; ln -s ../../../env a/b/c/.envrc; seq 21000 | xargs mkdir",
    );
    project.guest.put_file("env", "planted");
    assert!(!project.has("env"));
}

#[test]
fn a_directory_gives_up_its_settings_before_it_becomes_a_repository() {
    let project = Project::protected("");
    let guest = &project.guest;
    guest.put_file("x/config", "[core]\n\tbare = false\n\tfsmonitor = planted\n");
    guest.put_file("x/hooks/post-index-change", "planted");
    guest.link("x/config", "second").unwrap();
    let held = guest.open("x/hooks/post-index-change", libc::O_RDWR).unwrap();
    guest.put_file("x/HEAD", "ref: refs/heads/main\n");
    ["x/refs", "x/objects"].iter().for_each(|path| guest.mkdir(path).unwrap());
    guest.put(held, None, b" again").unwrap();
    guest.write("second", "[core]\nfsmonitor = planted\n").unwrap();
    guest.remove("x/HEAD").unwrap();
    guest.put_file("x/hooks/pre-commit", "planted");
    assert_eq!(project.host("! grep -r planted x; cat x/config"), "[core]\n\tbare = false");
    assert_eq!(guest.read("x/hooks/post-index-change").unwrap(), "planted again");

    (0..=1000).for_each(|number| guest.put_file(&format!("y/hooks/{number}"), ""));
    ["y/refs", "y/objects"].iter().for_each(|path| guest.mkdir(path).unwrap());
    assert_eq!(errno(guest.write("y/HEAD", "")), libc::EPERM);
    assert_eq!(errno(guest.write("y/HEAD", "")), libc::EPERM);
}

#[test]
fn a_directory_that_only_has_a_repositorys_name_is_not_taken_for_the_users() {
    let mut project = Project::protected("git init -q --bare mine");
    let complete = |guest: &Guest, top: &str| {
        ["HEAD", "refs/a", "objects/a"]
            .iter()
            .for_each(|name| guest.put_file(&format!("{top}/{name}"), ""));
    };
    project.guest.put_file("modules/X/hooks/post-index-change", "planted");
    ["modules/x", "modules/X", "MINE"].iter().for_each(|top| complete(&project.guest, top));
    project.guest.remove("MINE").and_then(|()| project.guest.mkdir("MINE")).unwrap();
    project.guest.put_file("mine/hooks/update", "planted");

    project.guest.put_file("node_modules/sub/.git", "gitdir: ../../modules/x\n");
    project.guest.remove("modules/x").unwrap();
    project.restart();
    project.guest.put_file("modules/x/hooks/post-index-change", "planted");
    project.guest.put_file("node_modules/sub/file", "");
    complete(&project.guest, "modules/x");
    project.host("! grep -r planted .");
}

#[test]
fn what_a_commit_would_write_or_read_for_the_guest_stays_in_the_layer() {
    let project = Project::protected(&format!(
        "{REPOSITORY}; echo trees > .gitignore; git worktree add -q trees/a"
    ));
    for path in [
        ".git/MERGE_RR",
        ".git/MERGE_AUTOSTASH",
        "trees/a/.husky/x",
        "trees/package/.envrc",
        ".config/mise/config.toml",
    ] {
        project.guest.put_file(path, "planted");
    }
    project.guest.put_file("new/.git/config", "[core]\nworktree = ../../.git/hooks\n");
    project.host("! grep -r -e planted -e 'worktree =' .");
    assert_eq!(
        project.pending(),
        ".config/mise/config.toml .git/MERGE_AUTOSTASH new/.git/config trees/a/.husky/x"
    );
    for path in ["src/brigfile/mod.rs", "docs/brigfile.md", ".config/nextest.toml", "linux/.config"]
    {
        project.guest.put_file(path, "");
        assert!(project.has(path), "{path}");
    }
}

#[test]
fn a_protected_file_is_not_reached_through_a_handle_or_another_name() {
    let project = Project::protected("echo mine > .envrc; echo mine > .mcp.json");
    let guest = &project.guest;
    guest.link(".envrc", "other").unwrap();
    guest.write("other", "planted").unwrap();
    let reading = guest.open(".envrc", libc::O_RDONLY).unwrap();
    guest.remove(".envrc").unwrap();
    assert!(guest.reopen(reading.node, libc::O_WRONLY).is_err());
    assert!(
        guest
            .0
            .setattr(
                &super::super::guest(),
                reading.node,
                SetattrIn::default().into(),
                None,
                SetattrValid::MODE
            )
            .is_err()
    );
    let writing = guest.open("other", libc::O_RDWR).unwrap();
    guest.rename("other", ".mcp.json").unwrap();
    guest.put(writing, None, b" again").unwrap();
    guest.write(".brig-apply", "planted").unwrap();
    assert_eq!(
        project.host("cat .envrc .mcp.json; ls -A; stat -c %a .envrc"),
        "mine\nmine\n.envrc\n.mcp.json\n644"
    );
    assert_eq!(
        (guest.read(".mcp.json").unwrap(), project.pending()),
        ("planted again".into(), ".envrc .mcp.json".into())
    );
}

#[test]
fn what_a_branch_of_the_users_has_passes_and_what_a_guest_has_committed_never_does() {
    let project = Project::protected(&format!(
        "{REPOSITORY}; git switch -qc one; echo one > .envrc; git add -A; git commit -qm one
         git switch -qc two; echo two > .envrc; git commit -qam two; echo edited > .envrc"
    ));
    let check_out = |text: &str| {
        project.guest.remove(".envrc").and_then(|()| project.guest.write(".envrc", text)).unwrap();
        project.host("cat .envrc")
    };
    assert_eq!(
        ["one\n", "edited\n", "other\n", "two\n"].map(check_out),
        ["one", "edited", "edited", "two"]
    );
    project.guest.remove(".envrc").unwrap();
    project
        .guest
        .write(".git/index.lock", std::fs::read(project.top.join(".git/index")).unwrap())
        .unwrap();
    project.guest.rename(".git/index.lock", ".git/index").unwrap();
    assert!(!project.has(".envrc") && project.pending().is_empty());
    project.guest.write(".envrc", "two\n").unwrap();

    let commit = |text: &str| {
        format!(
            "git update-index --cacheinfo 100644,$(echo {text} | git hash-object -w --stdin),.envrc; git commit -qm {text}"
        )
    };
    project.turn(|guest| guest.write("a", project.host(&commit("planted"))).unwrap());
    project.begin_run(Settings::default());
    project.host(&format!(
        "git commit -q --allow-empty -m mine; git switch -qc three; {}",
        commit("three")
    ));
    project.begin_run(Settings::default());
    assert_eq!(["planted\n", "three\n"].map(check_out), ["two", "three"]);

    // The guest gives the tree of the user's first commit other content.
    project.host("object() { git rev-parse $1 | sed 's,..,.git/objects/&/,'; }; cp -f $(object two^^{tree}) $(object main^{tree})");
    project.begin_run(Settings::default());
    assert_eq!(check_out("planted\n"), "three");
}

#[test]
fn a_worktree_in_the_project_is_live_and_the_users_others_are_not_touched() {
    let project = Project::protected(&format!(
        "{REPOSITORY}; git config core.hooksPath hooks; git worktree add -q ../other"
    ));
    let guest = &project.guest;
    let top = project.top.display();
    guest.remove(".git/worktrees").unwrap();
    project.host("git -C ../other status");
    project.begin_run(Settings::default());
    assert!(guest.node(".git/worktrees/other/HEAD").is_ok());

    guest.put_file(".claude/worktrees/w/hooks/pre-commit", "planted");
    guest.put_file(".git/worktrees/w/gitdir", &format!("{top}/.claude/worktrees/w/.git\n"));
    guest.put_file(".claude/worktrees/w/.git", &format!("gitdir: {top}/.git/worktrees/w\n"));
    guest.put_file(".git/worktrees/w/HEAD", "ref: refs/heads/main\n");
    guest.put_file(".git/worktrees/w/commondir", "../..\n");
    guest.put_file(".claude/settings.local.json", r#"{"permissions": {"allow": ["Bash"]}}"#);
    guest.put_file("node_modules/p/.vscode/tasks.json", "{}");
    guest.put_file("away/.git", "gitdir: ../../other/.git\n");
    assert_eq!(
        project.host("git -C .claude/worktrees/w log --format=%s; ! grep -r planted .; ls .claude"),
        "first\nworktrees"
    );
    assert_eq!(project.pending(), ".claude/worktrees/w/hooks/pre-commit away/.git");
    assert_eq!(project.changes(&[".claude"]).files.len(), 2);
    [".claude/worktrees/w", ".git/worktrees/w", "away"]
        .iter()
        .for_each(|path| guest.remove(path).unwrap());
    assert!(
        !project.has(".claude/worktrees/w")
            && !project.has(".git/worktrees/w")
            && project.pending().is_empty()
    );
}

#[test]
fn the_users_lines_add_to_the_list_and_take_from_it_and_edits_on_both_sides_merge() {
    let project = Project::protected("printf '1\\n2\\n3\\n4\\n' > deploy.sh");
    project.begin_run(Settings {
        patterns: vec!["deploy.*".into(), "!.vscode".into()],
        ..Settings::default()
    });
    project.guest.put_file(".vscode/tasks.json", "live");
    project.guest.write_at("deploy.sh", None, "guest\n").unwrap();
    project.host("sed -i s/1/host/ deploy.sh");
    assert_eq!((project.pending(), project.has(".vscode/tasks.json")), ("deploy.sh".into(), true));
    project.apply();
    assert_eq!(project.guest.read("deploy.sh").unwrap(), "host\n2\n3\n4\nguest\n");
}

#[test]
fn a_file_is_parted_from_the_links_that_the_guest_did_not_make() {
    let mut project = Project::protected(
        "mkdir ../cache; for n in a b c d e f g; do echo mine > ../cache/$n; ln ../cache/$n $n; done; ln a twin",
    );
    let describe = "cd ../cache; cat *; stat -c '%a %Y' *";
    let before = project.host(describe);
    let guest = &project.guest;
    let twin = guest.node("twin").unwrap();
    assert_ne!(guest.node("a").unwrap(), twin);
    guest.write_at("a", None, "more").unwrap();
    guest
        .chmod("b", 0o777)
        .and_then(|()| guest.set_time("c", (1, 0)))
        .and_then(|()| guest.truncate("d", 0))
        .unwrap();
    let inode = guest.entry("e".as_ref()).unwrap().attr.st_ino;
    guest.link("e", "third").unwrap();
    assert_eq!(guest.entry("third".as_ref()).unwrap().attr.st_ino, inode);
    guest.write("third", "third").and_then(|()| guest.write("e", "")).unwrap();
    guest.link("e", "own").and_then(|()| guest.write("own", "both")).unwrap();
    let reading = guest.open("f", libc::O_RDONLY).unwrap();
    guest.remove("f").unwrap();
    assert!(guest.reopen(reading.node, libc::O_WRONLY).is_err());
    guest.0.setxattr(&super::super::guest(), guest.node("g").unwrap(), c"user.k", b"v", 0).unwrap();
    assert_eq!(rustix::fs::listxattr(project.top.join("../cache/g"), &mut [0; 99]), Ok(0));
    assert_eq!(
        (project.host(describe), project.host("cat a twin e")),
        (before, "mine\nmoremine\nboth".into())
    );

    project.restart();
    let open = project.guest.open("own", libc::O_WRONLY).unwrap();
    project.guest.put(open, None, b" still").unwrap();
    project.host("ln own ../cache/later");
    project.guest.put(open, None, b" alone").unwrap();
    assert_eq!(project.host("cat e ../cache/later own"), "both stillboth stillboth still alone");
}
