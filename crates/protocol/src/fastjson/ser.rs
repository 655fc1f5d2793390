use serde::ser::{self, Impossible, Serialize};

use super::Error;

/// Writes a value as fastjson does: no white space, which Go's client depends on, and no `null` fields.
///
/// # Panics
/// If the value holds a tuple, raw bytes or an enum with data. No RocketMQ body does.
pub fn to_vec<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut writer = Writer(Vec::new());
    value.serialize(&mut writer).expect("bodies are made of structs, maps, lists and scalars");
    writer.0
}

pub(crate) fn write_string(text: &str, out: &mut Vec<u8>) {
    if crate::search::needs_escaping(text.as_bytes()) {
        serde_json::to_writer(out, text).expect("writing to memory cannot fail");
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

struct Writer(Vec<u8>);

impl Writer {
    fn open(&mut self, bracket: u8) -> Result<&mut Self, Error> {
        self.0.push(bracket);
        Ok(self)
    }

    fn member<T: Serialize + ?Sized>(&mut self, value: &T, separator: u8) -> Result<(), Error> {
        value.serialize(&mut *self)?;
        self.0.push(separator);
        Ok(())
    }

    fn close(&mut self, bracket: u8) -> Result<(), Error> {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
        Ok(())
    }
}

macro_rules! as_in_json {
    ($($method:ident($type:ty))*) => {$(
        fn $method(self, value: $type) -> Result<(), Error> {
            serde_json::to_writer(&mut self.0, &value).map_err(ser::Error::custom)
        }
    )*};
}

macro_rules! unsupported {
    ($($method:ident($($type:ty),*) -> $output:ty;)*) => {$(
        fn $method(self, $(_: $type),*) -> Result<$output, Error> {
            Err(Error(stringify!($method).into()))
        }
    )*};
}

type Never = Impossible<(), Error>;

impl ser::Serializer for &mut Writer {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeStructVariant = Never;

    as_in_json! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_f32(f32) serialize_f64(f64)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
    }

    unsupported! {
        serialize_bytes(&[u8]) -> ();
        serialize_unit_struct(&str) -> ();
        serialize_tuple(usize) -> Never;
        serialize_tuple_struct(&str, usize) -> Never;
        serialize_tuple_variant(&str, u32, &str, usize) -> Never;
        serialize_struct_variant(&str, u32, &str, usize) -> Never;
    }

    fn serialize_newtype_variant<T: ?Sized>(self, name: &str, _: u32, _: &str, _: &T) -> Result<(), Error> {
        Err(Error(format!("{name} is an enum with data")))
    }

    fn serialize_unit(self) -> Result<(), Error> {
        self.0.extend_from_slice(b"null");
        Ok(())
    }

    fn serialize_none(self) -> Result<(), Error> {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<(), Error> {
        self.serialize_str(variant)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Error> {
        self.open(b'[')
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Error> {
        self.open(b'{')
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, Error> {
        self.open(b'{')
    }
}

impl ser::SerializeSeq for &mut Writer {
    type Ok = ();
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.member(value, b',')
    }

    fn end(self) -> Result<(), Error> {
        self.close(b']')
    }
}

impl ser::SerializeMap for &mut Writer {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.member(key, b':')
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.member(value, b',')
    }

    fn end(self) -> Result<(), Error> {
        self.close(b'}')
    }
}

impl ser::SerializeStruct for &mut Writer {
    type Ok = ();
    type Error = Error;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Error> {
        let start = self.0.len();
        self.member(name, b':')?;
        self.member(value, b',')?;
        if self.0.ends_with(b":null,") {
            self.0.truncate(start);
        }
        Ok(())
    }

    fn end(self) -> Result<(), Error> {
        self.close(b'}')
    }
}
