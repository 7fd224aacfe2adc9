//! The layouts of toolchains, for `--host-tools`. docs/projects.md gives the format.

use std::collections::BTreeMap;

use brig_base::Context;
use serde::{Deserialize, Serialize};

use crate::document::{Document, DocumentDirectory, Invalid, Named, Problem, require};
use crate::place;

keys_in_any_case!(Layout);

/// How to recognise one toolchain's installation, and what of it to share. Paths are relative to the installation's
/// top, and `*` stands for part of one name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default)]
pub struct Layout {
    pub name: String,
    /// The places where the installation's top may be. If there are none, it may be anywhere.
    pub at: Vec<String>,
    /// The installation's directories that PATH would name. If there are none, it is found by `at` alone.
    pub bin: Vec<String>,
    /// A program that must be on PATH.
    pub program: Option<String>,
    /// The paths that must all exist for a directory to count as this installation.
    pub markers: Vec<String>,
    /// The files and directories that are shared whole.
    pub share: Vec<String>,
    /// Directories of which only the programs and links are shared.
    pub programs: Vec<String>,
    /// The paths within the shares that are hidden from the guest.
    pub hide: Vec<String>,
    /// Files whose content is hidden but which a tool must find, so the guest sees them as empty.
    pub blank: Vec<String>,
    /// Variables that are set to a path of the installation.
    pub env: BTreeMap<String, String>,
    /// The host's variables that choose a version, which the guest gets too.
    pub forward: Vec<String>,
}

impl Named for Layout {
    const NOUN: &str = "toolchain";

    fn load(document: &Document) -> Result<Layout, Problem> {
        let layout: Layout = document.parse()?;
        layout.check().map_err(|invalid| document.explain(invalid)).map(|()| layout)
    }

    fn name(&self) -> &str {
        &self.name
    }
}

impl Layout {
    /// The built-in layouts, less those that the user's own replace by name, and then the user's.
    pub fn all(context: &Context) -> Vec<Layout> {
        let own = DocumentDirectory::<Layout>::load(&context.dirs.config.join("toolchains"), "");
        own.problems.iter().for_each(|problem| context.warn(problem.clone()));
        let is_replaced =
            |name: &str| own.get(name).is_some() || own.check_loaded(&[name]).is_err();
        let mut layouts = built_in();
        layouts.retain(|layout| !is_replaced(&layout.name));
        layouts.extend(own.files.into_iter().map(|file| file.value));
        layouts
    }

    fn check(&self) -> Result<(), Invalid> {
        require(!self.name.is_empty(), "name", "name is required")?;
        let is_located = !self.at.is_empty()
            || !self.markers.is_empty()
            || self.bin.iter().all(|bin| bin.contains('/'));
        require(is_located, "bin", "this would match any directory on PATH; add at or markers")?;
        require(
            self.at.len() + self.bin.len() > 0,
            "name",
            "at or bin is required, to find it by",
        )?;
        require(
            self.share.len() + self.programs.len() > 0,
            "name",
            "share or programs is required",
        )?;
        self.at.iter().try_for_each(|at| place::check(at, "at"))?;
        let lists = [
            ("bin", &self.bin),
            ("markers", &self.markers),
            ("share", &self.share),
            ("programs", &self.programs),
            ("hide", &self.hide),
            ("blank", &self.blank),
        ];
        for (key, path) in
            lists.into_iter().flat_map(|(key, paths)| paths.iter().map(move |path| (key, path)))
        {
            let is_inside = !path.is_empty()
                && !path.starts_with(['/', '~'])
                && path.split('/').all(|part| part != "..");
            require(is_inside, key, format!("{path:?} must be a path inside the installation"))?;
        }
        Ok(())
    }
}

fn built_in() -> Vec<Layout> {
    Document::new(include_bytes!("../toolchains.yaml").into()).parse().expect("a test loads them")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_layout_is_valid_and_a_loose_one_is_not() {
        for layout in built_in() {
            assert_eq!(layout.check().err().map(|invalid| invalid.cause), None, "{}", layout.name);
        }
        let cause = |text: &str| Layout::load(&Document::new(text.into())).unwrap_err().to_string();
        assert!(
            cause("name: a\nbin: [bin]\nshare: [.]").starts_with("line 2: this would match any")
        );
        assert!(cause("name: a\nat: [~/a]\nshare: [../.ssh]").contains("inside the installation"));
    }
}
