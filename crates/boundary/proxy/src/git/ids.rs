//! The ids by which the API names a repository and what is in it, as far as its own replies have shown them.

use std::collections::{HashMap, VecDeque};

/// The most ids that are remembered. Past that the oldest is forgotten, and a request with it is asked about.
const MAX_IDS: usize = 20_000;
const MAX_LENGTH: usize = 256;

/// What an id stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    /// The repository that it is, or is in, as `host/owner/name`.
    pub repository: String,
    /// Whether it is a pull request that this sandbox has opened.
    pub is_own: bool,
}

#[derive(Default)]
pub struct Ids {
    known: HashMap<String, Object>,
    order: VecDeque<String>,
}

impl Ids {
    pub fn get(&self, id: &str) -> Option<&Object> {
        self.known.get(id)
    }

    pub fn insert(&mut self, id: &str, object: Object) {
        if id.len() > MAX_LENGTH || self.known.contains_key(id) {
            return;
        }
        if let Some(oldest) = self.order.pop_front_if(|_| self.known.len() >= MAX_IDS) {
            self.known.remove(&oldest);
        }
        self.order.push_back(id.into());
        self.known.insert(id.into(), object);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_the_oldest_id_is_unknown_again() {
        let mut ids = Ids::default();
        let object = Object { repository: "r".into(), is_own: false };
        (0..=MAX_IDS).for_each(|id| ids.insert(&id.to_string(), object.clone()));
        assert!(ids.get("0").is_none() && ids.get("1").is_some() && ids.known.len() == MAX_IDS);
    }
}
