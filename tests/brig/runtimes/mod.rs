//! hull, nerdctl and docker. But for one test of the real docker, these meet stand-ins.

mod assets;
mod container;
mod egress;
mod faults;
mod hull;
mod lifecycle;
mod outside;

use std::ops::Deref;
use std::path::Path;

use crate::support::{Started, World};

pub const IMAGE: &str = "registry.test/box:1";

/// A world with a stand-in on PATH, and the shell agent `box`.
pub struct Engine {
    pub world: World,
    /// Holds the namespaces that its guests are in. Ended after the world.
    pub namespace: Started,
}

impl Deref for Engine {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Engine {
    pub fn new(kind: &str) -> Engine {
        let mut world = World::new();
        let source = |name: &str| {
            std::fs::read_to_string(
                Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stand-ins").join(name),
            )
            .unwrap()
        };
        world.write("../bin/guests.py", source("guests.py"));
        world.script(
            format!("../bin/{kind}"),
            &source(if kind == "hull" { "hull.py" } else { "nerdctl.py" }),
        );
        let mut namespace =
            world.start("unshare -Urn sh -c 'ip link set lo up; echo; exec sleep infinity'");
        namespace.first_line();
        world.write("../engine/child_pid", namespace.0.id().to_string());
        world.set("ROOTLESSKIT_STATE_DIR", &format!("{}/engine", world.top.display()));
        world.set("BRIG_RUNTIME", kind);
        world.mkdir("demo");
        let engine = Engine { world, namespace };
        engine.agent("box", "kind: shell\nhypervisor: hvi\n");
        engine
    }

    pub fn agent(&self, name: &str, extra: &str) {
        self.write(
            format!(".config/brig/{name}.yaml"),
            format!("name: {name}\nimage: {IMAGE}\nguestHome: /root\nmem: 512\ncpus: 1\n{extra}"),
        );
    }

    /// The calls since the last time, that have `word`.
    pub fn calls(&self, word: &str) -> String {
        let all = self.read("../engine/calls").replace(self.home.to_str().unwrap(), "~");
        self.write("../engine/calls", "");
        all.lines().filter(|call| call.contains(word)).map(|call| format!("{call}\n")).collect()
    }

    pub fn fault(&self, fault: &str) {
        self.write("../engine/fault", fault);
    }
}

/// A thread each, since a world's namespaces are its thread's.
pub fn on_both(test: fn(&'static str)) {
    for kind in ["hull", "nerdctl"] {
        std::thread::spawn(move || test(kind)).join().unwrap();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.fault("");
    }
}
