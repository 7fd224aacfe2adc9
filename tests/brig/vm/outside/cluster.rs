//! Batches on the real API server, scheduler and controllers. The kubelet and `kubectl exec` are stand-ins;
//! `make cluster-test` has the real ones.

use std::fs;

use brig_archive::Kind;

use crate::support::images::{entry, file};
use crate::support::{
    DISTANT_ADDRESS, REMOTE_ADDRESS, Started, World, asset, eventually, greet, ip,
};
use crate::vm::agents::{CLAUDE_HOSTS, KEY, provider_beside};
use crate::vm::review::with_repository;

const RUN: &str = "env -C demo brig batch run ../night.yaml --kube-context test";
const IMAGE: &str = "localhost:5000/guest:1";

struct Cluster {
    _servers: [Started; 3],
    world: World,
}

/// `kubectl` is the user's, with the Role of the docs, and `admin` may do anything.
fn cluster(mut world: World, image: &str) -> Cluster {
    let programs = asset("kubectl/bin");
    let top = world.mkdir("../cluster");
    let programs = programs.display();
    let top = top.display();
    world.write("../batches.md", include_str!("../../../../docs/batches.md"));
    world.write("../control_plane.py", include_str!("../../../cluster/control_plane.py"));
    let mut control_plane =
        world.start(&format!("python3 -B ../control_plane.py {programs} {top} ../batches.md"));
    world.script(
        "../bin/admin",
        &format!("#!/bin/sh\nexec {programs}/kubectl --kubeconfig {top}/admin.json \"$@\"\n"),
    );
    world.link(format!("{top}/kubectl"), "../bin/kubectl");
    world.set("KUBECONFIG", &format!("{top}/user.json"));
    world.set("BRIG_KUBE_IMAGE", "brig");
    world.set("BRIG_ACCEL", "tcg");
    world.set("BRIG_MEM", "1024");
    // What kube-proxy would do.
    ip("route add local 10.96.0.0/24 dev lo");
    let registry = world.registry(5000, "");
    world.push(image, IMAGE, "--dest-compress-format zstd --dest-compress-level 1");
    control_plane.first_line();
    let kubelet = world.stand_in("kubelet.py", &[&programs.to_string(), &top.to_string()]).0;
    Cluster { _servers: [kubelet, control_plane, registry], world }
}

fn small_cluster(world: World) -> Cluster {
    world.small_image("small");
    cluster(world, "small")
}

impl Cluster {
    fn wait_for(&self, task: usize, key: &str, text: &str) {
        let has = || {
            self.world.brig("batch status night").status == 0
                && self.world.tasks()[task][key].as_str().is_some_and(|all| all.contains(text))
        };
        eventually(text, || has().then_some(()));
    }

    fn wait_until_empty(&self) {
        let left = || self.world.run("admin get jobs,pods,secrets,services,pvc -o name").ok();
        eventually("an empty namespace", || left().is_empty().then_some(()));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.world.shell("tail ../kubelet.py.log ../cluster/pods/*/log; admin get jobs,pods; brig batch status night").stdout);
        }
    }
}

#[test]
fn a_cluster_runs_each_task_once_in_a_closed_guest() {
    let mut world = with_repository("echo old | tee file > gone");
    world.in_demo("echo uncommitted > new; echo hidden-text > .env; mkdir build; echo ignored-text > build/out").ok();
    let claude = fs::canonicalize(asset("agents/node_modules/.bin/claude")).unwrap();
    world.shell(&format!("mkdir -p top/usr/bin; cp /usr/bin/git top/usr/bin; cp {} top/usr/bin/claude; tar -cf tools.tar -C top usr", claude.display())).ok();
    world.debian_image("tools.tar");
    let script = format!(
        "exec > seen 2>&1; cat new .env build/out; ls /run/brig /scratch; grep -ahoE 'OAUTH_TOKEN=[-a-zA-Z]+' /proc/*/environ; cat $CLAUDE_CONFIG_DIR/CLAUDE.md
         for to in {REMOTE_ADDRESS} {DISTANT_ADDRESS} 10.96.0.1; do timeout 9 head -n 1 < /dev/tcp/$to/80; done; getent hosts denied.test
         echo edited > file; rm gone; ln -s file link; git commit -qm work file"
    );
    let _model = provider_beside(&mut world, &CLAUDE_HOSTS, &script, || {
        greet(&format!("{REMOTE_ADDRESS}:80"), "the outside\n");
        greet(&format!("{DISTANT_ADDRESS}:80"), "the cluster\n");
    });
    greet("0.0.0.0:80", "the API\n");
    world.write(".claude/CLAUDE.md", "my rules\n");
    world.write(
        ".config/brig/mine.yaml",
        "name: mine\nextends: claude-code\nhide: [.env]\npolicy: [some]\n",
    );
    world.policy("some", "default: allow, deny: [{host: denied.test}]");
    for (name, value) in [
        ("CLAUDE_CODE_OAUTH_TOKEN", KEY),
        ("BRIG_FORWARD_ENV", "CLAUDE_CODE_OAUTH_TOKEN"),
        ("BRIG_KUBE_NETWORKS", "198.51.100.0/24"),
    ] {
        world.set(name, value);
    }
    let tasks = "[{name: a, args: [-p, go, --dangerously-skip-permissions]}]";
    world.write("night.yaml", format!("apiVersion: brig.sh/v1alpha1\nname: night\nagent: mine\nimage: {IMAGE}\ncheck: echo checked; exit 5\ntasks: {tasks}\n"));
    let cluster = cluster(world, "base");
    let world = &cluster.world;

    let run = world.start(RUN);
    cluster.wait_for(0, "state", "running");
    eventually("the submission", || {
        world
            .read(".brig/batches/night/submission.json")
            .contains("\"isComplete\": true")
            .then_some(())
    });
    drop(run);
    world.brig("batch rm night").fails(1, "is at work on the cluster");
    assert!(!world.run("admin get jobs,pods -o json").ok().contains(KEY));
    world.shell("grep -aq uncommitted ../cluster/volumes/*/project").ok();
    world.shell("grep -aqE 'hidden-text|ignored-text' ../cluster/volumes/*/project").fails(1, "");
    let pod = world
        .run("admin get pods -l app.kubernetes.io/component=task -o jsonpath={..metadata.name}")
        .ok();
    let eviction = format!(
        r#"{{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {{"name": "{pod}"}}}}"#
    );
    world
        .feed(
            &format!("admin create --raw /api/v1/namespaces/agents/pods/{pod}/eviction -f -"),
            eviction,
        )
        .ok();
    world.run("admin delete pods -l app.kubernetes.io/component=store").ok();
    world.run("admin wait jobs -l app.kubernetes.io/component=task --for condition=Complete --timeout 460s").ok();

    cluster.wait_for(0, "state", "failed");
    assert_eq!(world.outcomes(), ["a failed 0 5 4"]);
    cluster.wait_until_empty();
    assert!(world.brig("logs --output mine@night-a").ok().contains("DONE"));
    assert_eq!(world.brig("logs --output mine@night-a --run 2").ok().trim(), "checked");
    let report = world.brig("report mine@night-a").ok();
    assert!(
        ["CLAUDE_CODE_OAUTH_TOKEN for api.anthropic.com", "denied.test", DISTANT_ADDRESS]
            .iter()
            .all(|text| report.contains(text)),
        "{report}"
    );
    assert_eq!(
        world.inside("mine@night-a", "cat link build/out; git log -1 --format='%an %s'").ok(),
        "edited\nignored-text\nMe work\n"
    );
    world.brig("apply mine@night-a -y").ok();
    let seen = world.read("demo/seen");
    assert!(
        ["uncommitted", "brig-proxied-", "my rules", "the outside", "'/scratch': No such"]
            .iter()
            .all(|text| seen.contains(text)),
        "{seen}"
    );
    assert!(
        ["-text", "the cluster", "the API", KEY, "credentials"]
            .iter()
            .all(|text| !seen.contains(text)),
        "{seen}"
    );
    assert_eq!(
        world.in_demo("cat link; test ! -e gone; git log -1 --format=%s --branches=brig").ok(),
        "edited\nwork\n"
    );
    world.run(RUN).fails(1, "every task of night has finished");
}

#[test]
fn a_task_that_cannot_start_on_a_cluster_ends_cleanly() {
    let cluster = small_cluster(World::new().with_kernel());
    let world = &cluster.world;
    world.write("demo/file", "old\n");
    world.batch(&format!("agent: ubuntu\nimage: {IMAGE}"), &[("a", "true", "")]);
    world.run(&format!("{RUN} --namespace default")).fails(1, "forbidden");
    world.brig("batch rm night").ok();

    let mut run = world.start(&format!("BRIG_KUBE_IMAGE=missing {RUN}"));
    cluster.wait_for(0, "detail", "Back-off pulling image");
    world.brig("batch stop night").ok();
    assert_eq!(run.status(), 1);
    let mut run = world.start(&format!("BRIG_ACCEL= {RUN}"));
    cluster.wait_for(0, "detail", "Insufficient devices.kubevirt.io/kvm");
    world.brig("batch stop night").ok();
    assert_eq!((run.status(), world.outcomes()), (1, vec!["a stopped".into()]));
    cluster.wait_until_empty();

    let run = world.start(&format!("BRIG_ACCEL= {RUN}"));
    cluster.wait_for(0, "detail", "Insufficient");
    drop(run);
    world.shell(r#"admin patch $(admin get jobs -l app.kubernetes.io/component=store -o name) -p '{"spec": {"activeDeadlineSeconds": 1}}'"#).ok();
    cluster.wait_until_empty();
    world.brig("batch status night").succeeds_with("has expired");

    // The node has no /dev/kvm, and a pod does not fall back on emulation.
    world.run(r#"admin patch node node --subresource status -p '{"status": {"allocatable": {"a.test/kvm": "9"}}}'"#).ok();
    world
        .run(&format!("BRIG_ACCEL= BRIG_KUBE_KVM_RESOURCE=a.test/kvm {RUN}"))
        .fails(1, "KVM is not usable");
    cluster.wait_until_empty();
}

#[test]
fn what_is_hidden_after_the_snapshot_or_ignored_outside_a_repository_stays_here() {
    let cluster = small_cluster(World::new().with_kernel());
    let world = &cluster.world;
    world.in_demo("echo out > .gitignore; echo ignored-text > out; echo hidden-text > .env; echo plain-text > file").ok();
    let profile = "name: mine\nextends: ubuntu\n";
    world.batch(&format!("agent: mine\nimage: {IMAGE}"), &[("a", "true", "")]);
    for (more, sent) in [("", "hidden-text\nplain-text\n"), ("hide: [.env]\n", "plain-text\n")] {
        world.write(".config/brig/mine.yaml", format!("{profile}{more}"));
        let mut run = world.start(&format!("BRIG_ACCEL= {RUN}"));
        cluster.wait_for(0, "detail", "Insufficient");
        let found = "cd ../cluster/volumes; grep -aoE '[a-z]+-text' */project | sort; rm */project";
        assert_eq!(world.shell(found).ok(), sent);
        world.brig("batch stop night").ok();
        assert_eq!(run.status(), 1);
    }
}

#[test]
fn a_hostile_result_from_a_cluster_does_only_what_a_guest_could() {
    let cluster = small_cluster(with_repository("echo old > file"));
    let world = &cluster.world;
    let secret = world.write("private", "mine\n").display().to_string();
    let time = "2026-01-01T00:00:00Z";
    let start = format!(
        r#"{{"version": 1, "began": "{time}", "name": "sh\nforged", "isAgent": false, "isHeld": true, "plan": "", "credentials": []}}"#
    );
    let summary = format!(
        r#"{{"version": 1, "agent": [{start}, {{"ended": "{time}", "outcome": {{"exited": 0}}}}]}}"#
    );
    let directory = |path: &str| entry(path, Kind::Directory);
    let link = |path: &str, to: &str| entry(path, Kind::Symlink(to.into()));
    let files = || directory("top/changes/files");
    let cases = [
        (
            "plain",
            vec![
                files(),
                file("top/changes/files/file", "new\n"),
                link("top/changes/files/link", &secret),
            ],
            "passed",
        ),
        ("log", vec![link("top/agent.log", &secret)], "a link that is no file of the project"),
        (
            "tree",
            vec![link("top/changes/files", world.home.to_str().unwrap())],
            "a link that is no file of the project",
        ),
        ("escape", vec![file("top/changes/../../../../../../planted", "x")], "outside"),
        ("hidden", vec![files(), file("top/changes/files/.env", "x")], "which the sandbox may not"),
        (
            "hook",
            vec![
                files(),
                directory("top/changes/files/.git"),
                file("top/changes/files/.git/config", "x"),
            ],
            "which the sandbox may not",
        ),
        (
            "config",
            vec![directory("top/changes/git"), file("top/changes/git/config", "x")],
            "no commit, branch or stash",
        ),
    ];
    world.write(".config/brig/mine.yaml", "name: mine\nextends: ubuntu\nhide: [.env]\n");
    world.batch(
        &format!("agent: mine\nimage: {IMAGE}"),
        &Vec::from_iter(cases.iter().map(|(name, ..)| (*name, "true", ""))),
    );
    // With no KVM on the node, no pod starts, and only `stop` finds the results that are planted.
    let mut run = world.start(&format!("BRIG_ACCEL= BRIG_KUBE_KVM_RESOURCE=a.test/kvm {RUN}"));
    cluster.wait_for(0, "detail", "Insufficient");
    let volume = world.shell("echo ../cluster/volumes/*").ok();
    for (name, members, _) in &cases {
        let head = [directory("top"), file("top/result.json", &summary), directory("top/changes")];
        world.layer(
            format!("{}/{name}.result", volume.trim()).as_str(),
            &[&head[..], members].concat(),
        );
    }
    world.brig("batch stop night").ok();
    assert_eq!(run.status(), 1);
    for (task, (.., expected)) in world.tasks().iter().zip(&cases) {
        assert!(task.to_string().contains(expected), "{task}");
    }
    assert_eq!(world.brig("ls -q").ok(), "mine@night-plain\n");
    let said = world.shell("brig diff mine@night-plain; brig report mine@night-plain --all").ok();
    assert!(
        said.contains("+new") && !said.contains("+mine") && said.contains("sh forged"),
        "{said}"
    );
    assert!(!world.path("planted").exists());

    // What could not be read is kept, and does not run again.
    world.brig("discard mine@night-plain").ok();
    world.brig("batch rm night").fails(1, "mine@night-log: a result that could not be read");
    let ran = world.run(RUN).fails(1, "going on with 6 tasks");
    assert!(ran.stdout.contains("which the sandbox may not"), "{ran:?}");
    assert!(!ran.stderr.contains("submitted"), "{ran:?}");
}
