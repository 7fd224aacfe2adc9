//! Stacks the layers' listings, in memory, into the one tree that the guest will see.

use std::collections::{BTreeMap, HashMap};

use brig_archive::Kind;

use crate::layer::Listing;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
const MAX_LINKS: usize = 40;
const MAX_NAME: usize = 255;
const MAX_PATH: usize = 4095;
/// The limit on all paths together. Implied directories and links make more than the layers list.
const MAX_PATH_BYTES: usize = 512 << 20;
/// The limit on path components followed. Links can make a short path very long to follow.
const MAX_STEPS: usize = 40_000_000;

/// A path relative to the image's root, with no `.`, `..` or symlink on the way.
pub type Path = Vec<u8>;
/// Where a member comes from: the index of its layer, and its index within that layer.
pub type Place = (usize, usize);

#[derive(Clone)]
struct Node {
    /// The member that the node comes from, or `None` for a directory that is only implied.
    place: Option<Place>,
    kind: Kind,
}

/// The files that remain once the layers so far are stacked, by path.
#[derive(Default)]
pub struct Tree {
    nodes: BTreeMap<Path, Node>,
    layers: usize,
    path_bytes: usize,
    steps: usize,
}

impl Tree {
    /// Stacks a layer on top. Whiteouts act on the layers below, wherever in the listing they
    /// stand, and follow no link.
    pub fn add_layer(&mut self, mut listing: Listing) -> Result<(), String> {
        for (path, _) in &mut listing {
            let parts = components(path)?;
            let Some(at) = parts.iter().position(|part| part.starts_with(WHITEOUT)) else {
                continue;
            };
            let parent = parts[..at].join(&b'/');
            match parts[at] {
                OPAQUE => self.clear(&parent),
                marker => self.remove(&joined(&parent, &marker[WHITEOUT.len()..])),
            }
            path.clear();
        }
        self.add_members(listing)
    }

    /// Adds an archive of a whole root, in which no name is a whiteout.
    pub fn add_members(&mut self, listing: Listing) -> Result<(), String> {
        for (index, (path, kind)) in listing.into_iter().enumerate() {
            let Some(path) = self.locate(&path)? else { continue };
            let node = match kind {
                Kind::HardLink(target) => {
                    let node = self.locate(&target)?.and_then(|target| self.nodes.get(&target));
                    let node = node.filter(|node| node.kind != Kind::Directory).cloned();
                    node.ok_or_else(|| refusal(&path, "is a hard link to no file"))?
                }
                Kind::Symlink(target)
                    if !(1..=MAX_PATH).contains(&target.len()) || target.contains(&0) =>
                {
                    return Err(refusal(&path, "is a link to an impossible path"));
                }
                kind => Node { place: Some((self.layers, index)), kind },
            };
            if node.kind != Kind::Directory {
                self.clear(&path);
            }
            self.insert(path, node)?;
        }
        self.layers += 1;
        Ok(())
    }

    /// Returns the paths of each member that remains in the tree. Those of the implied directories are under `None`.
    pub fn into_paths(self) -> HashMap<Option<Place>, Vec<Path>> {
        let mut paths = HashMap::<_, Vec<_>>::new();
        self.nodes
            .into_iter()
            .for_each(|(path, node)| paths.entry(node.place).or_default().push(path));
        paths
    }

    /// Follows the links on the way to `path`, within the root, and makes the missing directories. Returns the real
    /// path, or `None` for the root itself.
    fn locate(&mut self, path: &[u8]) -> Result<Option<Path>, String> {
        let mut pending: Vec<Vec<u8>> =
            components(path)?.into_iter().rev().map(Vec::from).collect();
        let mut at = Path::new();
        let mut links = 0;
        while let Some(part) = pending.pop() {
            self.steps += 1;
            if self.steps > MAX_STEPS {
                return Err("its paths are over the limit of 40,000,000 steps to follow".into());
            }
            match &part[..] {
                b"" | b"." => continue,
                b".." => {
                    at.truncate(at.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
                    continue;
                }
                _ => {}
            }
            let next = joined(&at, &part);
            if part.len() > MAX_NAME || next.len() > MAX_PATH {
                return Err(refusal(path, "is longer than Linux allows"));
            } else if pending.is_empty() {
                return Ok(Some(next));
            }
            match self.nodes.get(&next).map(|node| &node.kind) {
                Some(Kind::Directory) => at = next,
                Some(Kind::Symlink(_)) if links == MAX_LINKS => {
                    return Err(refusal(path, "is behind a loop of links"));
                }
                Some(Kind::Symlink(target)) => {
                    links += 1;
                    at.truncate(if target.starts_with(b"/") { 0 } else { at.len() });
                    pending.extend(target.rsplit(|byte| *byte == b'/').map(Vec::from));
                }
                _ => {
                    self.insert(next.clone(), Node { place: None, kind: Kind::Directory })?;
                    at = next;
                }
            }
        }
        Ok(None)
    }

    fn insert(&mut self, path: Path, node: Node) -> Result<(), String> {
        self.path_bytes += path.len() + size_of::<Node>();
        if self.path_bytes > MAX_PATH_BYTES {
            return Err("its paths are over the limit of 512 MiB".into());
        }
        self.nodes.insert(path, node);
        Ok(())
    }

    fn remove(&mut self, path: &[u8]) {
        if self.nodes.remove(path).is_some() {
            self.clear(path);
        }
    }

    fn clear(&mut self, directory: &[u8]) {
        if directory.is_empty() {
            return self.nodes.clear();
        }
        // `0` is the byte after `/`, so this range has exactly the paths below the directory.
        let below = [directory, b"/"].concat()..[directory, b"0"].concat();
        self.nodes.extract_if(below, |_, _| true).for_each(drop);
    }
}

fn components(path: &[u8]) -> Result<Vec<&[u8]>, String> {
    let parts: Vec<_> =
        path.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b".")).collect();
    if parts.contains(&&b".."[..]) || path.contains(&0) {
        return Err(refusal(path, "is not a path within the root"));
    }
    Ok(parts)
}

fn joined(directory: &[u8], name: &[u8]) -> Path {
    if directory.is_empty() { name.into() } else { [directory, name].join(&b'/') }
}

fn refusal(path: &[u8], why: &str) -> String {
    format!("{:?} {why}", String::from_utf8_lossy(&path[..path.len().min(200)]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// `a/` is a directory, `a>b` a symlink, `a=b` a hard link, and anything else a file.
    fn stack(layers: &[impl AsRef<str>]) -> Result<Tree, String> {
        let member = |word: &str| match (word.split_once('>'), word.split_once('=')) {
            (Some((path, target)), _) => (path.into(), Kind::Symlink(target.into())),
            (_, Some((path, target))) => (path.into(), Kind::HardLink(target.into())),
            _ => (word.into(), if word.ends_with('/') { Kind::Directory } else { Kind::File(0) }),
        };
        let mut tree = Tree::default();
        layers.iter().try_for_each(|layer| {
            tree.add_layer(layer.as_ref().split(' ').map(member).collect())
        })?;
        Ok(tree)
    }

    /// Each path, with the layer that it comes from.
    fn shown(layers: &[&str]) -> String {
        let show = |(path, node): (Path, Node)| {
            String::from_utf8(path).unwrap()
                + &node.place.map_or("".into(), |place| place.0.to_string())
        };
        stack(layers).unwrap().nodes.into_iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn whiteouts_act_only_on_the_layers_below() {
        assert_eq!(shown(&["./ a/x a/y/z a-b", "a/new a/.wh..wh..opq"]), "a a-b0 a/new1");
        assert_eq!(shown(&["a/x b", "b .wh.b .wh.a .wh."]), "b1");
        assert_eq!(shown(&["b/x a>b", "a/ a/.wh..wh..opq"]), "a1 b b/x0");
        assert_eq!(shown(&["a/x", "a"]), "a1");
    }

    #[test]
    fn a_hard_link_keeps_the_content_that_it_was_made_to() {
        assert_eq!(shown(&["a b=a", "a", "c=/b .wh.x"]), "a1 b0 c0");
    }

    #[test]
    fn no_link_or_name_leads_out_of_the_root() {
        assert_eq!(shown(&["up>../../.. abs>/etc", "up/x abs/y"]), "abs0 etc etc/y1 up0 x1");
        for bad in ["../x", "a/../../x", "a=../x", "a=missing", "a>a a/x", "a>"] {
            assert!(stack(&[bad]).is_err(), "{bad}");
        }
    }

    #[test]
    fn following_links_has_a_limit() {
        let mut tree = Tree { steps: MAX_STEPS - 100, ..Tree::default() };
        let listing =
            vec![(b"a".into(), Kind::Symlink(b"./".repeat(100))), (b"a/x".into(), Kind::Fifo)];
        assert!(tree.add_layer(listing).unwrap_err().contains("steps to follow"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

        #[test]
        fn every_path_is_clean_and_stands_in_a_directory(
            layers in prop::collection::vec(r"((a|b|/|\.wh\.){1,4}(>(a|b|/|\.\.){1,3}|=a|) ){1,5}", 1..4),
        ) {
            let nodes = stack(&layers).unwrap_or_default().nodes;
            for path in nodes.keys() {
                prop_assert_eq!(&components(path).unwrap().join(&b'/'), path);
                let parent = path.iter().rposition(|byte| *byte == b'/').map(|at| &path[..at]);
                prop_assert!(parent.is_none_or(|parent| nodes[parent].kind == Kind::Directory));
            }
        }
    }
}
