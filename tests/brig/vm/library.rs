//! The `sandbox` library, with no command line and no other crate of brig's.

use std::sync::Mutex;
use std::thread;

use brig_sandbox::agent::{Frontend, Launched};
use brig_sandbox::exec::{Command, Control, Event, Exit, Stream, WindowSize};
use brig_sandbox::inventory::Inventory;
use brig_sandbox::remove::Removal;
use brig_sandbox::settings::Layer;
use brig_sandbox::{
    Catalog, Context, Hint, Kind, Notice, Progress, Reason, Request, Sandbox, Silent,
};

use crate::support::{DEADLINE, World};

/// Keeps the stages, and cancels the work at the first that begins with `cancels_at`.
#[derive(Default)]
struct Stages {
    seen: Mutex<Vec<String>>,
    cancels_at: Option<&'static str>,
    /// How many looks at the cancellation pass before it takes effect, once that stage has begun.
    patience: Mutex<u32>,
}

impl Stages {
    fn has(&self, start: &str) -> bool {
        self.seen.lock().unwrap().iter().any(|stage| stage.starts_with(start))
    }
}

impl Progress for Stages {
    fn stage(&self, text: &str) {
        self.seen.lock().unwrap().push(text.into());
    }
    fn announce(&self, _: &str) {}
    fn remark(&self, _: Notice) {}
    fn detail(&self, _: &str) {}
    fn confirm(&self, _: &str) -> Option<bool> {
        None
    }
    fn is_cancelled(&self) -> bool {
        let mut patience = self.patience.lock().unwrap();
        self.cancels_at.is_some_and(|stage| self.has(stage))
            && patience.checked_sub(1).map(|left| *patience = left).is_none()
    }
}

/// A home that this process's user owns, since the library runs as that user.
struct Client {
    context: Context,
    world: World,
}

impl Client {
    fn new() -> Client {
        let mut world = World::new().with_kernel_alone();
        world.set("BRIG_COLD_BOOT", "1");
        world.home = world.top.join("own");
        std::fs::create_dir_all(world.path("demo")).unwrap();
        world.set("HOME", &world.home.display().to_string());
        brig_sandbox::set_helper_program(env!("CARGO_BIN_EXE_brig").as_ref());
        Client {
            context: brig_sandbox::context(world.variables(), world.path("demo"), drop).unwrap(),
            world,
        }
    }

    fn states(&self) -> Vec<String> {
        let entries =
            Inventory::take(&self.context, &Catalog::load(&self.context)).unwrap().entries;
        entries.into_iter().map(|entry| entry.state).collect()
    }
}

const PURGE: Removal<'_> =
    Removal { is_dry_run: false, purges: true, progress: &Silent, on_step: &|_| Ok(()) };

/// Ends the VM of a test that fails, which the world's own user may have no right to do.
impl Drop for Client {
    fn drop(&mut self) {
        if let Ok(inventory) = Inventory::take(&self.context, &Catalog::load(&self.context)) {
            inventory.remove_all(&self.context, &PURGE);
        }
    }
}

#[test]
fn a_program_drives_a_whole_life_cycle() {
    let client = Client::new();
    let world = &client.world;
    let sandbox = Sandbox::find(&client.context, "host").unwrap();
    let request = Request {
        project: Some(world.path("demo")),
        settings: Layer { review: Some(true), ..Layer::default() },
        ..Request::default()
    };
    assert!(sandbox.plan(&request).unwrap().settings.review && client.states().is_empty());
    let starting =
        thread::spawn(move || sandbox.start(&request, &Silent).map(|running| (sandbox, running)));
    let (sandbox, running) = starting.join().unwrap().unwrap();
    assert_eq!(client.states(), ["running"]);

    let script = "tee note; echo aside >&2; exit 3";
    let mut process = running.exec(Command::new(["sh", "-c", script])).unwrap();
    let other = thread::scope(|scope| scope.spawn(|| running.exec(Command::new(["pwd"]))).join())
        .unwrap()
        .unwrap();
    let mut directory = Vec::new();
    other.capture(&mut directory, DEADLINE).unwrap();
    assert_eq!(directory, b"/work/demo\n");

    process.input.write(b"typed").unwrap();
    process.input.control(Control::CloseStdin);
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let exit = loop {
        match process.events.next(DEADLINE).unwrap() {
            Event::Output(Stream::Stdout, bytes) => stdout.extend(bytes),
            Event::Output(_, bytes) => stderr.extend(bytes),
            Event::Ended(exit) => break exit,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!((exit, &stdout[..], &stderr[..]), (Exit::Status(3), &b"typed"[..], &b"aside\n"[..]));

    let sandbox = sandbox.reload().unwrap();
    let stages = Stages::default();
    sandbox.stop(&stages).unwrap();
    assert_eq!(client.states(), ["stopped"]);
    assert!(stages.has("stopping brig-host"));

    let refusal = sandbox.remove(&PURGE).unwrap_err();
    assert_eq!(refusal.reason, Some(Reason::PendingChanges), "{refusal}");
    assert!(
        matches!(&refusal.notice.hints[0], Hint::Action(text) if text.contains("brig apply host"))
    );
    let review = sandbox.review(&[""; 0]).unwrap();
    let prepared = review.prepare(brig_sandbox::review::Scope::Clean, &stages).unwrap();
    assert!(prepared.changes.files.len() == 1 && !world.path("demo/note").exists());
    prepared.apply(&stages).unwrap().files.unwrap();
    prepared.finish().unwrap();
    assert_eq!(world.read("demo/note"), "typed");

    sandbox.remove(&PURGE).unwrap();
    assert_eq!(sandbox.check_exists().unwrap_err().kind, Kind::NotFound);
    assert!(client.states().is_empty() && world.processes("").is_empty());
}

#[test]
fn a_start_that_is_cancelled_while_the_guest_boots_leaves_nothing() {
    let client = Client::new();
    let stages = Stages { cancels_at: Some("starting"), patience: 2.into(), ..Stages::default() };
    let failure = Sandbox::find(&client.context, "host")
        .unwrap()
        .start(&Request::default(), &stages)
        .err()
        .unwrap();
    assert_eq!(failure.reason, Some(Reason::Cancelled), "{failure}");
    assert!(client.states().is_empty() && client.world.processes("").is_empty());
    assert!(!client.world.path(".brig/homes/brig-host").exists());
}

#[test]
fn a_start_that_waits_for_another_command_can_be_cancelled() {
    let client = Client::new();
    std::fs::create_dir_all(client.world.path(".brig/locks")).unwrap();
    let other = std::fs::File::create(client.world.path(".brig/locks/brig-host")).unwrap();
    other.lock().unwrap();
    let stages = Stages { cancels_at: Some("waiting"), ..Stages::default() };
    let failure = Sandbox::find(&client.context, "host")
        .unwrap()
        .start(&Request::default(), &stages)
        .err()
        .unwrap();
    assert_eq!(failure.reason, Some(Reason::Cancelled), "{failure}");
}

#[test]
fn a_second_launch_returns_to_the_agent_that_is_held() {
    let client = Client::new();
    std::fs::create_dir_all(client.world.path(".config/brig")).unwrap();
    std::fs::write(
        client.world.path(".config/brig/mine.yaml"),
        "{name: mine, extends: host, kind: agent, binary: cat}",
    )
    .unwrap();
    let sandbox = Sandbox::find(&client.context, "mine@.").unwrap();
    let frontend = Frontend {
        progress: &Silent,
        terminal: Some(WindowSize { rows: 24, columns: 80 }),
        on_plan: &|_, _| (),
        run_login: &|_, _| panic!("this agent has no login"),
    };
    let launch = || match sandbox.launch_agent(&Request::default(), None, &frontend).unwrap() {
        Launched::Held { run, .. } => run.number,
        _ => panic!("the agent is not held"),
    };
    assert_eq!([launch(), launch()], [1, 1]);
    sandbox.stop(&Silent).unwrap();
}
