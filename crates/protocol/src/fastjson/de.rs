use std::borrow::Cow;
use std::str::FromStr;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::Error;
use super::scan::Scanner;

pub fn from_slice<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let text = String::from_utf8_lossy(bytes);
    let mut reader = Reader(Scanner::new(text.trim_start_matches('\u{feff}')));
    let value = T::deserialize(&mut reader)?;
    reader.0.finish()?;
    Ok(value)
}

struct Reader<'de>(Scanner<'de>);

impl<'de> Reader<'de> {
    fn text(&mut self) -> Result<Cow<'de, str>, Error> {
        let mut decoded = String::new();
        Ok(match self.0.decode_scalar(&mut decoded)? {
            Some(span) => Cow::Borrowed(&self.0.text[span]),
            None => Cow::Owned(decoded),
        })
    }

    fn parse<T: FromStr>(&mut self, what: &str) -> Result<T, Error> {
        self.text()?.parse().map_err(|_| self.0.expected(what))
    }
}

macro_rules! numbers {
    ($($method:ident)* => $visit:ident) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.parse("a number in range")?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.peek() {
            Some(b'{') => self.deserialize_map(visitor),
            Some(b'[') => self.deserialize_seq(visitor),
            Some(b'"' | b'\'') => self.deserialize_str(visitor),
            _ => match &*self.text()? {
                "null" => visitor.visit_unit(),
                "true" => visitor.visit_bool(true),
                "false" => visitor.visit_bool(false),
                word => match (word.parse(), word.parse(), word.parse()) {
                    (Ok(integer), ..) => visitor.visit_i64(integer),
                    (_, Ok(large), _) => visitor.visit_u64(large),
                    (.., Ok(real)) => visitor.visit_f64(real),
                    _ => visitor.visit_str(word),
                },
            },
        }
    }

    numbers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 => visit_i64);
    numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => visit_u64);
    numbers!(deserialize_f32 deserialize_f64 => visit_f64);

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &*self.text()? {
            word if word == "1" || word.eq_ignore_ascii_case("true") => visitor.visit_bool(true),
            word if word == "0" || word.eq_ignore_ascii_case("false") => visitor.visit_bool(false),
            _ => Err(self.0.expected("true or false")),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(&self.text()?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.take_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.0.open(b'[')?;
        visitor.visit_seq(self)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.0.open(b'{')?;
        visitor.visit_map(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.0.open(b'{')?;
        visitor.visit_map(StructFields(self))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, names: &[&str], visitor: V) -> Result<V::Value, Error> {
        let word = self.text()?;
        let name = names.iter().copied().find(|name| name.eq_ignore_ascii_case(&word)).unwrap_or(&word);
        match name.parse::<u32>() {
            Ok(ordinal) => visitor.visit_enum(ordinal.into_deserializer()),
            Err(_) => visitor.visit_enum(name.into_deserializer()),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.0.skip_value()?;
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! { char bytes byte_buf unit unit_struct tuple tuple_struct }
}

impl<'de> de::SeqAccess<'de> for &mut Reader<'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        self.0.has_member(b']').then(|| seed.deserialize(&mut **self)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for &mut Reader<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.0.has_member(b'}').then(|| seed.deserialize(&mut **self)).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        self.0.colon()?;
        seed.deserialize(&mut **self)
    }
}

/// A struct's fields, without those that are `null`: Go writes that for every empty list.
struct StructFields<'a, 'de>(&'a mut Reader<'de>);

impl<'de> de::MapAccess<'de> for StructFields<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        let reader = &mut *self.0;
        while reader.0.has_member(b'}') {
            let name = reader.text()?;
            reader.0.colon()?;
            if !reader.0.take_null() {
                return seed.deserialize(name.into_deserializer()).map(Some);
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(&mut *self.0)
    }
}
