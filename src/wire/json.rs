//! A request's JSON, read once, with all that a check of its shape needs and no more.
//!
//! It takes only what RFC 8259 allows, in UTF-8, with nothing after the value. Escapes are decoded, and a
//! repeated key stays visible.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

/// With the bound on a body's size, this bounds the memory that reading it takes.
pub const MAX_VALUES: usize = 1_000_000;

/// It has no `Debug`, since bodies stay out of logs.
pub enum Json<'a> {
    Null,
    Bool(bool),
    Number,
    Text(Cow<'a, str>),
    List(Vec<Json<'a>>),
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

#[derive(Debug, PartialEq)]
pub struct Malformed;

#[derive(Clone, Copy)]
struct Reading<'c> {
    values_left: &'c Cell<usize>,
    most_text: usize,
}

impl<'a> Json<'a> {
    /// A text with escapes is cut after `most_text` bytes, which spares a prompt from being copied.
    pub fn parse(bytes: &'a [u8], most_text: usize) -> Result<Self, Malformed> {
        let mut json = serde_json::Deserializer::from_str(str::from_utf8(bytes).or(Err(Malformed))?);
        let value = Reading { values_left: &Cell::new(MAX_VALUES), most_text }.deserialize(&mut json);
        value.and_then(|value| json.end().map(|()| value)).or(Err(Malformed))
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Whether it asks for nothing: null, false, or empty.
    pub fn is_off(&self) -> bool {
        match self {
            Self::Null | Self::Bool(false) => true,
            Self::List(items) => items.is_empty(),
            _ => false,
        }
    }
}

impl<'a> DeserializeSeed<'a> for Reading<'_> {
    type Value = Json<'a>;

    fn deserialize<D: de::Deserializer<'a>>(self, json: D) -> Result<Json<'a>, D::Error> {
        self.values_left
            .set(self.values_left.get().checked_sub(1).ok_or_else(|| de::Error::custom("too many values"))?);
        json.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Reading<'_> {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json<'a>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json<'a>, E> {
        Ok(Json::Bool(value))
    }

    fn visit_u64<E>(self, _: u64) -> Result<Json<'a>, E> {
        Ok(Json::Number)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Json<'a>, E> {
        Ok(Json::Number)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Json<'a>, E> {
        Ok(Json::Number)
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Json<'a>, E> {
        Ok(Json::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json<'a>, E> {
        Ok(Json::Text(text[..text.ceil_char_boundary(self.most_text)].to_owned().into()))
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut list: S) -> Result<Json<'a>, S::Error> {
        std::iter::from_fn(|| list.next_element_seed(self).transpose())
            .collect::<Result<_, _>>()
            .map(Json::List)
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Json<'a>, M::Error> {
        let mut fields = Vec::new();
        while let Some((Json::Text(key), value)) =
            map.next_entry_seed(Self { most_text: usize::MAX, ..self }, self)?
        {
            fields.push((key, value));
        }
        Ok(Json::Object(fields))
    }
}
