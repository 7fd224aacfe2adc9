//! The `sandbox` library, with no command line.

use std::cell::RefCell;

use brig_base::failure::Kind;
use brig_base::progress::Progress;
use brig_base::{Context, Notice};
use brig_config::profile::Catalog;
use brig_plan::request::Request;
use brig_plan::session::Session;
use brig_runtime::exec::{Command, Control, Event, Exit, Stream};
use brig_sandbox::inventory::Inventory;
use brig_sandbox::remove::Removal;
use brig_sandbox::{Resolved, Sandbox};

use crate::support::{DEADLINE, World};

#[derive(Default)]
struct Stages(RefCell<Vec<String>>);

impl Progress for Stages {
    fn stage(&self, text: &str) {
        self.0.borrow_mut().push(text.into());
    }
    fn announce(&self, _: &str) {}
    fn remark(&self, _: Notice) {}
    fn detail(&self, _: &str) {}
    fn confirm(&self, _: &str) -> Option<bool> {
        None
    }
}

#[test]
fn a_program_drives_a_whole_life_cycle() {
    let mut world = World::new().with_kernel_alone();
    world.set("BRIG_COLD_BOOT", "1");
    // The library runs as this process's user, who must own the home.
    world.home = world.top.join("own");
    std::fs::create_dir_all(world.path("demo")).unwrap();
    world.set("HOME", &world.home.display().to_string());
    brig_unix::process::set_helper_program(env!("CARGO_BIN_EXE_brig").as_ref());

    let (cwd, exposures) = (world.home.clone(), brig_state::exposure::load);
    let context = &Context::new(world.variables(), cwd, Box::new(drop), exposures).unwrap();
    let (catalog, stages) = (Catalog::load(context), Stages::default());
    let session = Session::find(context, &catalog, "host", None).unwrap();
    let request = Request {
        project: Some(world.path("demo")),
        settings: brig_config::settings::Layer { review: Some(true), ..Default::default() },
        ..Request::default()
    };
    let states = || -> Vec<String> {
        let entries = Inventory::take(context, &catalog).unwrap().entries;
        entries.into_iter().map(|entry| entry.state).collect()
    };

    assert!(!Resolved::new(context, &session, &request).unwrap().is_running && states().is_empty());
    let running = brig_sandbox::start(context, &session, &request, &stages, &|_, _| {}).unwrap();
    let _cleanup = RemoveAll(context, &catalog);
    assert_eq!(states(), ["running"]);

    let script = "tee note; echo aside >&2; exit 3";
    let mut process = running.exec(Command::new(["sh", "-c", script])).unwrap();
    let other = running.exec(Command::new(["pwd"])).unwrap();
    let mut directory = Vec::new();
    other.capture(&mut directory, DEADLINE).unwrap();
    assert_eq!(directory, b"/work/demo\n");

    process.input.write(b"typed").unwrap();
    process.input.control(Control::CloseStdin);
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let exit = loop {
        match process.events.next(DEADLINE).unwrap() {
            Event::Output(Stream::Stdout, bytes) => stdout.extend(bytes),
            Event::Output(_, bytes) => stderr.extend(bytes),
            Event::Ended(exit) => break exit,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!((exit, &stdout[..], &stderr[..]), (Exit::Status(3), &b"typed"[..], &b"aside\n"[..]));

    let sandbox = Sandbox::open(context, session, &Request::default()).unwrap();
    sandbox.stop(&stages).unwrap();
    assert_eq!(states(), ["stopped"]);
    assert!(stages.0.borrow().contains(&"stopping brig-host".into()));

    let removal =
        Removal { is_dry_run: false, purges: true, progress: &stages, on_step: &|_| Ok(()) };
    assert!(sandbox.remove(&removal).unwrap_err().to_string().contains("pending"));
    let review = sandbox.review(&[""; 0]).unwrap();
    let prepared = review.prepare(brig_sandbox::review::Scope::Clean, &stages).unwrap();
    assert!(prepared.changes.files.len() == 1 && !world.path("demo/note").exists());
    prepared.apply(&stages).unwrap().files.unwrap();
    prepared.finish().unwrap();
    assert_eq!(world.read("demo/note"), "typed");

    sandbox.remove(&removal).unwrap();
    assert_eq!(sandbox.check_exists().unwrap_err().kind, Kind::NotFound);
    assert!(states().is_empty() && world.processes("").is_empty());
}

/// Ends the VM of a test that fails, which the world's own user may have no right to do.
struct RemoveAll<'a>(&'a Context, &'a Catalog);

impl Drop for RemoveAll<'_> {
    fn drop(&mut self) {
        let removal = Removal {
            is_dry_run: false,
            purges: true,
            progress: &Stages::default(),
            on_step: &|_| Ok(()),
        };
        if let Ok(inventory) = Inventory::take(self.0, self.1) {
            inventory.remove_all(self.0, &removal);
        }
    }
}
