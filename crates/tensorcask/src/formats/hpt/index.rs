//! Parses the JSON index under the limits. Each record becomes a tensor as soon as it ends, so it counts as one node.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::{
    error::{Error, Result, err},
    limits::Limits,
    tree::{Map, Value},
};

/// A record, its list of chunks, and a chunk.
const DEPTH_OF_A_RECORD: usize = 3;
const MAX_WARNINGS: usize = 100;

/// Returns the tensor that a map stands for, if it is a record.
type Recognise<'a> = dyn FnMut(&Map) -> Option<Value> + 'a;

struct Parser<'a, 'b> {
    limits: &'a Limits,
    recognise: &'a mut Recognise<'b>,
    depth: usize,
    nodes: u64,
    /// The limit that stopped the parse.
    exceeded: Option<Error>,
    warnings: Vec<String>,
}

/// A value, and how deep its lists and maps go.
type Parsed = (Value, usize);

/// The tree, and a warning for each entry that a later one of the same name replaces, as it does for hpt.
pub(super) fn parse(json: &[u8], limits: &Limits, recognise: &mut Recognise<'_>) -> Result<(Value, Vec<String>)> {
    let mut parser = Parser { limits, recognise, depth: 0, nodes: 0, exceeded: None, warnings: Vec::new() };
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    deserializer.disable_recursion_limit();
    let parsed = parser.deserialize(&mut deserializer).and_then(|parsed| deserializer.end().map(|()| parsed));
    let (root, height) = parsed.map_err(|error| match parser.exceeded.take() {
        Some(exceeded) => exceeded,
        None if error.is_eof() => err!(Truncated, "truncated: the JSON index ends early"),
        None => err!(Corrupt, "the index is not valid JSON: {error}"),
    })?;
    limits.check_nesting(height)?;
    Ok((root, parser.warnings))
}

impl<'de> DeserializeSeed<'de> for &mut Parser<'_, '_> {
    type Value = Parsed;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Parsed, D::Error> {
        self.nodes += 1;
        let depth = self.depth.saturating_sub(DEPTH_OF_A_RECORD);
        if let Err(error) = self.limits.check_nodes(self.nodes).and(self.limits.check_nesting(depth)) {
            return Err(de::Error::custom(self.exceeded.insert(error)));
        }
        self.depth += 1;
        let parsed = deserializer.deserialize_any(&mut *self);
        self.depth -= 1;
        parsed
    }
}

macro_rules! visit_scalars {
    ($($method:ident: $scalar:ty),*) => {$(
        fn $method<E>(self, scalar: $scalar) -> Result<Parsed, E> {
            Ok((scalar.into(), 0))
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Parser<'_, '_> {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok((Value::Null, 0))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut json: A) -> Result<Parsed, A::Error> {
        let (mut items, mut highest) = (Vec::new(), 0);
        while let Some((item, height)) = json.next_element_seed(&mut *self)? {
            items.push(item);
            highest = highest.max(height);
        }
        Ok((items.into(), highest + 1))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut json: A) -> Result<Parsed, A::Error> {
        let (mut map, mut highest, nodes) = (Map::new(), 0, self.nodes);
        while let Some(key) = json.next_key::<String>()? {
            let (value, height) = json.next_value_seed(&mut *self)?;
            if map.insert(&*key, value).is_some() && self.warnings.len() < MAX_WARNINGS {
                self.warnings.push(format!("{key:?} is stored more than once; skipped all but the last"));
            }
            highest = highest.max(height);
        }
        let Some(tensor) = (self.recognise)(&map) else { return Ok((map.into(), highest + 1)) };
        self.nodes = nodes;
        Ok((tensor, 0))
    }
}
