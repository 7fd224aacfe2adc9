//! Parses a GraphQL request into its fields, with every fragment and variable put in its place. A request that a server
//! could read in another way is refused.

use std::collections::HashMap;

use apollo_parser::Parser;
use apollo_parser::cst::{self, CstNode, Definition, Selection};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const MAX_QUERY: usize = 64 << 10;
const MAX_DEPTH: usize = 40;
/// The most selections once the fragments are put in place, which could otherwise double them at each level.
const MAX_SELECTIONS: usize = 20_000;
const UNREADABLE: &str = "it is not GraphQL that can be judged";

type Parsed<T> = Result<T, &'static str>;

/// The body of a request. It is written anew from this, so the server reads what was judged.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    query: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    variables: Option<Map<String, Value>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    operation_name: Option<String>,
}

pub struct Operation {
    /// `query`, `mutation` or `subscription`.
    pub kind: String,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub name: String,
    /// The field's key in the reply: its alias, or else its name.
    pub key: String,
    pub arguments: Map<String, Value>,
    /// The fields that are selected of it. A plain value has none.
    pub fields: Vec<Field>,
}

struct Reader<'a> {
    fragments: &'a HashMap<String, Option<cst::SelectionSet>>,
    variables: Map<String, Value>,
    selections: &'a mut usize,
}

fn text(name: Option<cst::Name>) -> Parsed<String> {
    Ok(name.ok_or(UNREADABLE)?.text().to_string())
}

/// Collects named items, and refuses a name that stands twice, since parsers differ in which they take.
fn unique<T, M: FromIterator<(String, T)>>(
    items: impl Iterator<Item = Parsed<(String, T)>>,
) -> Parsed<M> {
    let mut names = std::collections::HashSet::new();
    let checked = |item: Parsed<(String, T)>| {
        item.and_then(|item| {
            if names.insert(item.0.clone()) { Ok(item) } else { Err("a name stands twice in it") }
        })
    };
    items.map(checked).collect()
}

impl Request {
    /// Every operation of the request, whichever of them `operationName` picks.
    pub fn operations(&self) -> Parsed<Vec<Operation>> {
        // Parsers differ on which characters end a comment, and on block strings.
        let is_plain = |c: char| {
            c == '\n' || c == '\t' || !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}')
        };
        if self.query.len() > MAX_QUERY {
            return Err("its query is over 64 KiB");
        } else if !self.query.replace("\r\n", "\n").chars().all(is_plain)
            || self.query.contains(r#"""""#)
        {
            return Err(
                "its query has a control character or a block string; pass such text as a variable",
            );
        }
        let tree = Parser::new(&self.query).recursion_limit(MAX_DEPTH).parse();
        if tree.errors().next().is_some() {
            return Err(UNREADABLE);
        }
        let (mut fragments, mut operations) = (Vec::new(), Vec::new());
        for definition in tree.document().definitions() {
            match definition {
                Definition::FragmentDefinition(own) => fragments.push(own),
                Definition::OperationDefinition(own) => operations.push(own),
                _ => return Err(UNREADABLE),
            }
        }
        let named = |own: &cst::FragmentDefinition| {
            Ok((text(own.fragment_name().and_then(|name| name.name()))?, own.selection_set()))
        };
        let fragments = &unique(fragments.iter().map(named))?;
        let selections = &mut 0;
        let read = |operation: &cst::OperationDefinition| {
            let mut reader = Reader { fragments, variables: Map::new(), selections };
            reader.variables = self.variables_of(operation, &reader)?;
            let keyword = operation.operation_type().and_then(|kind| kind.syntax().first_token());
            Ok(Operation {
                kind: keyword.map_or("query".into(), |keyword| keyword.text().into()),
                fields: reader.fields(operation.selection_set(), 0)?,
            })
        };
        operations.iter().map(read).collect()
    }

    /// Whether an object of this name is selected anywhere but in the schema's description of itself.
    #[cfg(fuzzing)]
    pub fn selects(&self, name: &str) -> bool {
        fn among(fields: &[Field], name: &str) -> bool {
            fields.iter().any(|field| {
                field.name == name && !field.fields.is_empty() || among(&field.fields, name)
            })
        }
        let fields = self.operations().into_iter().flatten().flat_map(|operation| operation.fields);
        among(
            &Vec::from_iter(
                fields.filter(|field| !super::fields::has(super::fields::PUBLIC, &field.name)),
            ),
            name,
        )
    }

    fn variables_of(
        &self,
        operation: &cst::OperationDefinition,
        reader: &Reader<'_>,
    ) -> Parsed<Map<String, Value>> {
        let declared = operation.variable_definitions();
        unique(declared.iter().flat_map(|all| all.variable_definitions()).map(|own| {
            let name = text(own.variable().and_then(|variable| variable.name()))?;
            let value = match (
                self.variables.as_ref().and_then(|given| given.get(&name)),
                own.default_value(),
            ) {
                // Some servers take a null for a missing value, and use the default.
                (None | Some(Value::Null), Some(default)) => reader.value(default.value())?,
                // An object is cut down to what is judged, so that many uses of a large one cost no more than one.
                (given, _) => given.map(shallow).unwrap_or_default(),
            };
            Ok((name, value))
        }))
    }
}

/// The most bytes of a variable's text that are looked at. No name, id or search is longer.
const MAX_TEXT: usize = 1024;
const MAX_KEYS: usize = 32;
/// Stands for a value that is too large to judge. It is neither null nor text, so no check takes it.
const TOO_LARGE: Value = Value::Bool(false);

fn shallow(value: &Value) -> Value {
    let short = |value: &Value| match value {
        Value::String(text) if text.len() <= MAX_TEXT => value.clone(),
        Value::Null => Value::Null,
        _ => TOO_LARGE,
    };
    match value {
        Value::Object(fields)
            if fields.len() <= MAX_KEYS && fields.keys().all(|key| key.len() <= MAX_KEYS) =>
        {
            let is_id = |(key, _): &(&String, &Value)| key.ends_with("Id");
            fields.iter().filter(is_id).map(|(key, value)| (key.clone(), short(value))).collect()
        }
        other => short(other),
    }
}

impl Reader<'_> {
    fn fields(&mut self, set: Option<cst::SelectionSet>, depth: usize) -> Parsed<Vec<Field>> {
        let mut fields = Vec::new();
        for selection in set.iter().flat_map(cst::SelectionSet::selections) {
            *self.selections += 1;
            if depth > MAX_DEPTH || *self.selections > MAX_SELECTIONS {
                return Err("it is too deep or too large");
            }
            match selection {
                Selection::Field(field) => fields.push(self.field(&field, depth)?),
                Selection::InlineFragment(own) => {
                    fields.extend(self.fields(own.selection_set(), depth + 1)?)
                }
                Selection::FragmentSpread(own) => {
                    let name = text(own.fragment_name().and_then(|name| name.name()))?;
                    let set = self.fragments.get(&name).ok_or(UNREADABLE)?;
                    fields.extend(self.fields(set.clone(), depth + 1)?);
                }
            }
        }
        Ok(fields)
    }

    fn field(&mut self, field: &cst::Field, depth: usize) -> Parsed<Field> {
        let name = text(field.name())?;
        let key = field.alias().map_or(Ok(name.clone()), |alias| text(alias.name()))?;
        let given = field.arguments();
        let given = given.iter().flat_map(cst::Arguments::arguments);
        // An argument counts by its length, since a fragment repeats it as it does a selection.
        *self.selections += key.len() / 16
            + field.arguments().map_or(0, |all| usize::from(all.syntax().text_range().len()) / 4);
        let arguments = unique(given.map(|own| Ok((text(own.name())?, self.value(own.value())?))))?;
        Ok(Field { name, key, arguments, fields: self.fields(field.selection_set(), depth + 1)? })
    }

    /// The value as JSON. One that no check reads, such as a number or a list, becomes `true`.
    fn value(&self, value: Option<cst::Value>) -> Parsed<Value> {
        Ok(match value.ok_or(UNREADABLE)? {
            cst::Value::Variable(own) => {
                self.variables.get(&text(own.name())?).ok_or(UNREADABLE)?.clone()
            }
            cst::Value::StringValue(own) => {
                let token = own.syntax().first_token().ok_or(UNREADABLE)?;
                serde_json::from_str(token.text()).or(Err(UNREADABLE))?
            }
            cst::Value::EnumValue(own) => text(own.name())?.into(),
            cst::Value::ObjectValue(own) => Value::Object(unique(
                own.object_fields().map(|own| Ok((text(own.name())?, self.value(own.value())?))),
            )?),
            cst::Value::NullValue(_) => Value::Null,
            _ => true.into(),
        })
    }
}
