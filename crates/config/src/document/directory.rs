//! A flat directory of named documents, as profiles and policies are kept.

use std::path::{Path, PathBuf};
use std::{fs, io};

use brig_base::files::optional;
use brig_base::{Failure, Notice};

use super::{Document, Problem};

pub const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A kind of document that declares its own name, such as a profile.
pub trait Named: Sized {
    /// "profile" or "policy", for messages.
    const NOUN: &str;

    fn load(document: &Document) -> Result<Self, Problem>;
    fn name(&self) -> &str;
}

/// A document that has loaded, with its path and its text.
#[derive(Clone, Debug)]
pub struct DocumentFile<T> {
    pub value: T,
    pub path: PathBuf,
    pub document: Document,
}

/// A file that did not load.
pub struct Broken {
    pub path: PathBuf,
    /// The name that the file seems to declare, or else its stem.
    pub name: String,
    problem: Problem,
}

/// The documents of one directory, and the files there that did not load.
pub struct DocumentDirectory<T> {
    /// The files that loaded, sorted by path. If two declare the same name, the later one wins.
    pub files: Vec<DocumentFile<T>>,
    pub broken: Vec<Broken>,
    /// The warnings to show about the directory and its files.
    pub problems: Vec<Notice>,
    /// Why the directory could not be listed.
    unlisted: Option<Notice>,
}

impl<T: Named> DocumentDirectory<T> {
    /// Loads a directory. `other_stem` is the name of a file that lives here and is not one of
    /// these documents.
    pub fn load(path: &Path, other_stem: &str) -> DocumentDirectory<T> {
        let (files, broken, problems) = Default::default();
        let mut directory = DocumentDirectory { files, broken, problems, unlisted: None };
        let list = || -> io::Result<Vec<PathBuf>> {
            let entries = optional(fs::read_dir(path))?.into_iter().flatten();
            entries.map(|entry| Ok(entry?.path())).collect()
        };
        let mut paths = list().unwrap_or_else(|error| {
            directory.unlisted =
                Some(Notice::new(format!("cannot read {}: {error}", path.display())));
            directory.problems.extend(directory.unlisted.clone());
            Vec::new()
        });
        paths.retain(|path| {
            let extension = path.extension().unwrap_or_default();
            EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
                && path.file_stem().is_some_and(|stem| stem != other_stem)
                && path.to_str().is_some()
                // A link that leads nowhere is a file that does not load, unless it is an editor's lock.
                && path.metadata().map_or_else(|_| !is_hidden(path), |found| found.is_file())
        });
        paths.sort();
        for path in paths {
            directory.add(path);
        }
        directory
    }

    fn add(&mut self, path: PathBuf) {
        let document = Document::read(&path).map_err(Problem::from);
        match document.clone().and_then(|document| Ok((T::load(&document)?, document))) {
            Ok((value, document)) => {
                if let Some(earlier) = self.get(value.name()) {
                    let one = earlier.path.display();
                    let two = path.display();
                    let text =
                        format!("{one} and {two} both declare the {} {}", T::NOUN, value.name());
                    self.problems.push(Notice::new(text).note(format!("{two} is used")));
                }
                self.files.push(DocumentFile { value, path, document });
            }
            Err(problem) => {
                let text = format!("skipping the {} {}: {problem}", T::NOUN, path.display());
                self.problems.push(Notice::new(text));
                let declared = document.ok().and_then(|document| document.declared_name());
                let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                let name = declared.unwrap_or_else(stem).to_lowercase();
                self.broken.push(Broken { name, path, problem });
            }
        }
    }

    /// Fails if the file that would win for one of `names` did not load, since what would be used in its place may
    /// restrict less.
    pub fn check_loaded(&self, names: &[&str]) -> brig_base::Result<()> {
        if let Some(notice) = &self.unlisted {
            let failure = Failure::general(&notice.text);
            return Err(failure.note(format!("a {} there may restrict this run", T::NOUN)));
        }
        let loaded = names.iter().filter_map(|name| self.get(name)).map(|file| &file.path).max();
        let counts = |file: &&Broken| names.contains(&&*file.name) && Some(&file.path) > loaded;
        self.broken.iter().rfind(counts).map_or(Ok(()), |Broken { path, problem, .. }| {
            let text = format!("the {} {} does not load: {problem}", T::NOUN, path.display());
            Err(Failure::general(text).action("mend that file, or remove it"))
        })
    }

    pub fn get(&self, name: &str) -> Option<&DocumentFile<T>> {
        self.files.iter().rfind(|file| file.value.name() == name)
    }

    /// Every file that declares `name`.
    pub fn paths(&self, name: &str) -> Vec<&Path> {
        let files = self.files.iter().filter(|file| file.value.name() == name);
        files.map(|file| file.path.as_path()).collect()
    }

    /// The path of the file that declares `name`, or else of a broken one that seems to.
    pub fn path_to_edit(&self, name: &str) -> Option<&Path> {
        let broken = self.broken.iter().rfind(|file| {
            file.name == name || file.path.file_stem().is_some_and(|stem| stem == name)
        });
        self.get(name).map(|file| &*file.path).or(broken.map(|file| &*file.path))
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
