//! A flat directory of named documents, as profiles and policies are kept.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Document, Problem};
use crate::Notice;
use crate::files::optional;

pub const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub trait Named: Sized {
    /// "profile" or "policy", for messages.
    const NOUN: &str;

    fn load(document: &Document) -> Result<Self, Problem>;
    fn name(&self) -> &str;
}

#[derive(Clone, Debug)]
pub struct Filed<T> {
    pub value: T,
    pub path: PathBuf,
    pub document: Document,
}

pub struct Shelf<T> {
    /// In the order of their file names. Of two with one name, the later counts.
    pub files: Vec<Filed<T>>,
    pub broken: Vec<PathBuf>,
    pub problems: Vec<Notice>,
}

impl<T: Named> Shelf<T> {
    /// `other_stem` is the name of a file that lives here and is not one of these documents.
    pub fn load(directory: &Path, other_stem: &str) -> Shelf<T> {
        let mut shelf = Shelf { files: Vec::new(), broken: Vec::new(), problems: Vec::new() };
        let entries = optional(fs::read_dir(directory)).unwrap_or_else(|error| {
            shelf
                .problems
                .push(Notice::new(format!("cannot read {}: {error}", directory.display())));
            None
        });
        let mut paths: Vec<_> = entries.into_iter().flatten().flatten().map(|e| e.path()).collect();
        paths.retain(|path| {
            let extension = path.extension().unwrap_or_default();
            EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
                && path.file_stem().is_some_and(|stem| stem != other_stem)
                && path.to_str().is_some()
                && path.is_file()
        });
        paths.sort();
        for path in paths {
            shelf.add(path);
        }
        shelf
    }

    fn add(&mut self, path: PathBuf) {
        let document = Document::read(&path).map_err(Problem::from);
        match document.and_then(|document| Ok((T::load(&document)?, document))) {
            Ok((value, document)) => {
                if let Some(earlier) = self.get(value.name()) {
                    let (one, two) = (earlier.path.display(), path.display());
                    let text =
                        format!("{one} and {two} both declare the {} {}", T::NOUN, value.name());
                    self.problems.push(Notice::new(text).note(format!("{two} is used")));
                }
                self.files.push(Filed { value, path, document });
            }
            Err(problem) => {
                let text = format!("skipping the {} {}: {problem}", T::NOUN, path.display());
                self.problems.push(Notice::new(text));
                self.broken.push(path);
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<&Filed<T>> {
        self.files.iter().rfind(|file| file.value.name() == name)
    }

    /// Every file that declares `name`.
    pub fn paths(&self, name: &str) -> Vec<&Path> {
        let files = self.files.iter().filter(|file| file.value.name() == name);
        files.map(|file| file.path.as_path()).collect()
    }

    /// The file that declares `name`, else a broken one that is named after it.
    pub fn path_to_edit(&self, name: &str) -> Option<&Path> {
        let broken =
            self.broken.iter().find(|path| path.file_stem().is_some_and(|stem| stem == name));
        self.get(name).map(|file| &file.path).or(broken).map(PathBuf::as_path)
    }
}
