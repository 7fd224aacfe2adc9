//! Images that the user pastes or drops. The guest cannot ask for one: it is given a copy, and the
//! agent is given that copy's path as pasted text, which Claude Code and Codex take for an attachment.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use brig_base::{Context, Failure, Result, ResultExt, files, tool};
use brig_runtime::requests::Listener;

const MAX_IMAGE: usize = 15 << 20;
const MAX_DROPPED: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(5);
const EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];

/// The programs that can read the clipboard. Each has the variable of its display, its name, its arguments to
/// list the types on offer, and its arguments to read one.
const READERS: [(&str, &str, &str, &str); 2] = [
    ("WAYLAND_DISPLAY", "wl-paste", "--list-types", "--no-newline --type"),
    (
        "DISPLAY",
        "xclip",
        "-selection clipboard -out -target TARGETS",
        "-selection clipboard -out -target",
    ),
];

/// Gives the guest the images that the user pastes or drops on its terminal.
pub struct Images {
    pub(super) context: Context,
    pub(super) listener: Arc<dyn Listener>,
}

/// The extension for an image, judged by its first bytes and not by its name. `None` if it is of no known type.
fn extension(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("png"),
        [0xff, 0xd8, 0xff, ..] => Some("jpg"),
        [b'G', b'I', b'F', b'8', ..] => Some("gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("webp"),
        _ => None,
    }
}

/// Returns the paths of the images that a pasted text names, if it holds nothing else. A terminal may quote a
/// dropped file's path as a shell would, leave it bare, or give its URL.
pub fn dropped_paths(text: &str) -> Option<Vec<PathBuf>> {
    let image = |word: &str| {
        let path = url::Url::parse(word)
            .ok()
            .and_then(|url| url.to_file_path().ok())
            .unwrap_or(word.into());
        let is_image = EXTENSIONS
            .iter()
            .any(|known| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(known)));
        (path.is_absolute() && is_image && !word.contains(char::is_control)).then_some(path)
    };
    let quoted = || {
        shlex::split(&text.replace('\r', "\n"))?
            .iter()
            .map(|word| image(word))
            .collect::<Option<Vec<_>>>()
    };
    quoted()
        .or_else(|| Some(vec![image(text.trim())?]))
        .filter(|paths| (1..=MAX_DROPPED).contains(&paths.len()))
}

impl Images {
    /// Whether the sandbox accepts images at present.
    pub fn are_accepted(&self) -> bool {
        self.listener.takes_images()
    }

    /// Gives the guest the clipboard's image, and returns its path there. Returns `None` if the clipboard has no image.
    pub fn give_clipboard(&self) -> Result<Option<String>> {
        let context = &self.context;
        let usable = READERS.iter().filter(|(display, ..)| context.raw(display).is_some());
        let Some((program, list, read)) = usable
            .clone()
            .find_map(|(_, name, list, read)| Some((context.which(name)?, list, read)))
        else {
            return usable.clone().next().map_or(Ok(None), |(_, name, ..)| {
                Err(Failure::general(format!("pasting an image needs {name} on this machine"))
                    .action("install it"))
            });
        };
        let run = |arguments: &str| {
            let mut command = Command::new(&program);
            command
                .args(arguments.split(' '))
                .current_dir("/")
                .env_clear()
                .envs(context.variables());
            tool::output_within(&mut command, b"", TIMEOUT)
                .map(|output| output.stdout)
                .or_cannot("read the clipboard")
        };
        let offered = String::from_utf8_lossy(&run(list)?).into_owned();
        let mut types = EXTENSIONS.iter().map(|kind| format!("image/{kind}"));
        let Some(kind) = types.find(|kind| offered.lines().any(|line| line == kind)) else {
            return Ok(None);
        };
        self.give("clipboard", run(&format!("{read} {kind}"))?).map(Some)
    }

    /// Gives the guest a copy of one file, and returns its path there.
    pub fn give_file(&self, path: &Path) -> Result<String> {
        let read = brig_archive::tree::open_file(path)
            .and_then(|file| files::read_limited(file, MAX_IMAGE));
        let bytes = read.or_cannot(format_args!("give the sandbox {}", path.display()))?;
        self.give(&path.file_stem().unwrap_or_default().to_string_lossy(), bytes)
    }

    fn give(&self, name: &str, bytes: Vec<u8>) -> Result<String> {
        let extension =
            extension(&bytes).filter(|_| bytes.len() <= MAX_IMAGE).ok_or_else(|| {
                Failure::general(format!(
                    "{name} is not a PNG, JPEG, GIF or WebP image of up to {} MiB",
                    MAX_IMAGE >> 20
                ))
            })?;
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        self.listener.paste(&format!("{plain:.80}.{extension}"), bytes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn text_that_only_mentions_an_image_names_none() {
        for text in [
            "",
            "a.png",
            "see /a.png",
            "/a.txt",
            "/a.png /b.txt",
            "https://a.test/a.png",
            "/a\n/b c.png",
        ] {
            assert_eq!(dropped_paths(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_terminals_spelling_of_a_path_is_read(path in "/[a-zé]{1,4}( [a-z(]{1,3})?\\.(png|JPG)") {
            let url = url::Url::from_file_path(&path).unwrap();
            for text in [path.clone(), format!("'{path}' "), path.replace(' ', "\\ "), format!("{url}\r\n")] {
                prop_assert_eq!(dropped_paths(&text), Some(vec![PathBuf::from(&path)]));
            }
        }
    }
}
