//! Judges a GraphQL request under `--git-scope`, field by field, against the lists in [`fields`].
//!
//! A mutation names its object by an opaque id. So the ids in the replies about a repository are remembered, and only
//! those count as that repository's.

mod document;
mod fields;
mod search;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use brig_egress::repository_path;
use serde_json::Value;

use self::document::Field;
pub use self::document::Request;
use self::fields::has;
use super::ids::{Ids, Object};

/// What a request would do.
#[derive(Debug, Default, PartialEq)]
pub struct Reach {
    /// The repositories that it reads or adds to, each as `host/owner/name`.
    pub repositories: Vec<String>,
    /// The fields that are on no list, each as a path such as `mutation/mergePullRequest`.
    pub unlisted: Vec<String>,
    /// The keys that lead to each id in the reply, with what that is the id of.
    ids: Vec<(Vec<String>, Object)>,
}

struct Judge<'a> {
    /// The host of the repositories, which is not that of the API.
    site: &'a str,
    ids: &'a Ids,
    reach: Reach,
    /// The name of the field at each place of the reply.
    names: HashMap<Vec<String>, &'a str>,
    is_ambiguous: bool,
}

/// Where a field stands: the fields above it, and the repository that they lead to, unless they have left it.
#[derive(Clone)]
struct Place<'a> {
    kind: &'a str,
    above: Vec<&'a Field>,
    repository: Option<String>,
}

/// Works out what `request` would do at the API of `site`.
pub fn reach(request: &Request, site: &str, ids: &Ids) -> Result<Reach, &'static str> {
    let operations = request.operations()?;
    let mut judge =
        Judge { site, ids, reach: Reach::default(), names: HashMap::new(), is_ambiguous: false };
    for operation in &operations {
        operation.fields.iter().for_each(|field| judge.top(&operation.kind, field));
    }
    let mut reach = judge.reach;
    // An alias could pass a text of the guest's off as an id, as in `id: body`.
    if judge.is_ambiguous || !reach.unlisted.is_empty() {
        reach.ids.clear();
    }
    for list in [&mut reach.repositories, &mut reach.unlisted] {
        list.sort();
        list.dedup();
    }
    Ok(reach)
}

impl Reach {
    pub fn expects_ids(&self) -> bool {
        !self.ids.is_empty()
    }

    /// Remembers the ids in the reply to the request.
    pub fn learn(&self, reply: &[u8], ids: &mut Ids) {
        let reply: Value = serde_json::from_slice(reply).unwrap_or_default();
        for (keys, object) in &self.ids {
            each_text(&reply["data"], keys, &mut |id| ids.insert(id, object.clone()));
        }
    }
}

fn each_text(value: &Value, keys: &[String], visit: &mut dyn FnMut(&str)) {
    match (value, keys) {
        (Value::Array(items), _) => items.iter().for_each(|item| each_text(item, keys, visit)),
        (Value::Object(_), [key, rest @ ..]) => each_text(&value[key], rest, visit),
        (Value::String(text), []) => visit(text),
        _ => {}
    }
}

impl<'a> Judge<'a> {
    fn top(&mut self, kind: &'a str, field: &'a Field) {
        let argument = |name: &str| field.arguments.get(name).and_then(Value::as_str);
        let site = self.site;
        let named = |path: String| {
            Some(format!(
                "{site}/{}",
                repository_path(&path).filter(|own| *own == path.to_ascii_lowercase())?
            ))
        };
        let mut place = Place { kind, above: Vec::new(), repository: None };
        self.note(&place, field);
        let repository = match (kind, &*field.name) {
            ("query", name) if has(fields::PUBLIC, name) => return,
            ("query", "viewer" | "user") => return self.below(&place, field),
            ("query", "repository") => argument("owner")
                .zip(argument("name"))
                .and_then(|(owner, name)| named(format!("{owner}/{name}"))),
            ("query", "node") => {
                argument("id").and_then(|id| Some(self.ids.get(id)?.repository.clone()))
            }
            ("query", "search")
                if argument("type").is_some_and(|kind| kind.starts_with("ISSUE")) =>
            {
                argument("query").and_then(search::repository).and_then(named)
            }
            ("mutation", _) => self.changed_by(field),
            _ => None,
        };
        let Some(repository) = repository else { return self.refuse(&place, field) };
        self.reach.repositories.push(repository.clone());
        place.repository = Some(repository);
        self.below(&place, field);
    }

    /// The repository that a mutation adds to, if it is a listed one and its object is known.
    fn changed_by(&mut self, field: &Field) -> Option<String> {
        let input = field.arguments.get("input")?;
        let object = |list: &[(&str, &str)]| {
            let (_, key) = list.iter().find(|(name, _)| *name == field.name)?;
            self.ids.get(input[key].as_str()?)
        };
        let own = || object(&fields::OF_OWN_PULL_REQUEST).filter(|object| object.is_own);
        let repository = object(&fields::ADDITIONS).or_else(own)?.repository.clone();
        // A pull request shows the commits of the repository that it comes from.
        if !input["headRepositoryId"].is_null() {
            let head = self.ids.get(input["headRepositoryId"].as_str()?)?;
            self.reach.repositories.push(head.repository.clone());
        }
        Some(repository)
    }

    fn below(&mut self, place: &Place<'a>, parent: &'a Field) {
        let mut place = place.clone();
        place.above.push(parent);
        for field in &parent.fields {
            self.note(&place, field);
            let name = &*field.name;
            let takes_nothing = field.arguments.is_empty();
            match (&place.repository, field.fields.is_empty()) {
                (Some(repository), true) if name == "id" => {
                    let is_own =
                        matches!(&place.above[..], [top, _] if top.name == "createPullRequest");
                    let object = Object { repository: repository.clone(), is_own };
                    self.reach.ids.push((place.keys_of(field), object));
                }
                (Some(_), true) => {}
                (Some(_), false) if has(fields::INSIDE, name) => self.below(&place, field),
                (Some(_), false) if has(fields::EXITS, name) => {
                    self.below(&Place { repository: None, ..place.clone() }, field)
                }
                (None, true) if has(fields::NAMES, name) => {}
                (None, false)
                    if has(fields::OUTSIDE, name) && takes_nothing
                        || name == fields::PROJECT_FIELD =>
                {
                    self.below(&place, field)
                }
                _ => self.refuse(&place, field),
            }
        }
    }

    fn note(&mut self, place: &Place<'a>, field: &'a Field) {
        self.is_ambiguous |=
            *self.names.entry(place.keys_of(field)).or_insert(&field.name) != field.name;
    }

    fn refuse(&mut self, place: &Place<'a>, field: &Field) {
        let names =
            Vec::from_iter(place.above.iter().copied().chain([field]).map(|field| &*field.name));
        self.reach.unlisted.push(format!("{}/{}", place.kind, names.join(".")));
    }
}

impl Place<'_> {
    fn keys_of(&self, field: &Field) -> Vec<String> {
        self.above.iter().copied().chain([field]).map(|field| field.key.clone()).collect()
    }
}
