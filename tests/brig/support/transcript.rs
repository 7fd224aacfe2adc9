//! Commands with both streams and the exit status, compared with a file in `snapshots/`.

use super::World;

pub struct Transcript<'a> {
    world: &'a World,
    text: String,
}

impl World {
    pub fn transcript(&self) -> Transcript<'_> {
        Transcript { world: self, text: String::new() }
    }
}

impl Transcript<'_> {
    /// One command to a line.
    pub fn run(&mut self, lines: &str) -> &mut Self {
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            self.feed(line, "");
        }
        self
    }

    pub fn feed(&mut self, line: &str, input: impl AsRef<[u8]>) -> &mut Self {
        let ran = self.world.feed(&format!("BRIG_ACCEL=tcg {line}"), input);
        self.text += &format!("$ {line}\n{}", ran.stdout);
        if !self.text.ends_with('\n') {
            self.text += "[no newline]\n";
        }
        self.text.extend(ran.stderr.lines().map(|line| format!("! {line}\n")));
        self.text +=
            &if ran.status == 0 { "\n".to_owned() } else { format!("[exit {}]\n\n", ran.status) };
        self
    }

    #[track_caller]
    pub fn check(&self, name: &str) {
        let text = self.text.replace(self.world.home.to_str().unwrap(), "~");
        let text = text.replace(self.world.top.to_str().unwrap(), "[top]");
        let text = text.replace(&format!("qemu-system-{}", std::env::consts::ARCH), "qemu-system");
        let text =
            [("sha256:", 64), ("brig-edit-", 6)].into_iter().fold(text, |text, (mark, length)| {
                let mut parts = text.split(mark);
                let first = parts.next().unwrap().to_owned();
                parts.fold(first, |text, part| {
                    format!("{text}{mark}…{}", part.get(length..).unwrap_or(part))
                })
            });
        snapshot(name, text);
    }
}

#[track_caller]
pub fn snapshot(name: &str, text: String) {
    insta::with_settings!({ snapshot_path => "../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        super::check(|| insta::assert_snapshot!(name, text));
    });
}
