//! The headers of a call.

use std::ops::Range;
use std::time::Duration;

use sprocket_access::TextSignature;
use sprocket_protocol::Language;

/// A longer value counts as missing.
const MAX_VALUE_LENGTH: usize = 1024;
const USUAL_LENGTH: usize = 384;

#[derive(Clone, Copy)]
enum Header {
    Path,
    ClientId,
    Language,
    Timeout,
    DateTime,
    Authorization,
}

/// Those of a call's headers that are of use.
pub(crate) struct Metadata {
    values: String,
    places: [Range<usize>; Header::Authorization as usize + 1],
}

impl Metadata {
    pub(super) fn new() -> Self {
        Self { values: String::with_capacity(USUAL_LENGTH), places: Default::default() }
    }

    pub(super) fn add(&mut self, name: &[u8], value: &[u8]) {
        let header = match name {
            b":path" => Header::Path,
            b"x-mq-client-id" => Header::ClientId,
            b"x-mq-language" => Header::Language,
            b"grpc-timeout" => Header::Timeout,
            b"x-mq-date-time" => Header::DateTime,
            b"authorization" => Header::Authorization,
            _ => return,
        };
        if let (None, ..=MAX_VALUE_LENGTH, Ok(value)) = (self.text(header), value.len(), str::from_utf8(value)) {
            self.places[header as usize] = self.values.len()..self.values.len() + value.len();
            self.values.push_str(value);
        }
    }

    pub(crate) fn path(&self) -> &str {
        self.text(Header::Path).unwrap_or_default()
    }

    pub(crate) fn client_id(&self) -> Option<&str> {
        self.text(Header::ClientId)
    }

    pub(crate) fn language(&self) -> Language {
        match self.text(Header::Language).unwrap_or_default() {
            "JAVA" => Language::Java,
            "PYTHON" => Language::Python,
            "HTTP" | "NODE_JS" => Language::NodeJs,
            "GO" => Language::Go,
            "DOTNET" => Language::Dotnet,
            "CPP" => Language::Cpp,
            "RUST" => Language::Rust,
            "PHP" => Language::Php,
            _ => Language::Other,
        }
    }

    /// How long the client waits for the call to end.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        let text = self.text(Header::Timeout)?;
        let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let unit = match unit {
            "H" => Duration::from_hours(1),
            "M" => Duration::from_mins(1),
            "S" => Duration::from_secs(1),
            "m" => Duration::from_millis(1),
            "u" => Duration::from_micros(1),
            "n" => Duration::from_nanos(1),
            _ => return None,
        };
        unit.checked_mul(number.parse().ok()?)
    }

    /// From `MQv2-HMAC-SHA1 Credential=key, SignedHeaders=x-mq-date-time, Signature=hex`. The digest goes in `room`.
    pub(crate) fn signature<'a>(&'a self, room: &'a mut [u8; 20]) -> Option<TextSignature<'a>> {
        let (_scheme, fields) = self.text(Header::Authorization)?.split_once(' ')?;
        let field = |name| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
        // Some clients add a region and a service.
        let access_key = field("Credential=")?.split('/').next()?;
        hex::decode_to_slice(field("Signature=")?, room).ok()?;
        // Clients' clocks and zones cannot be relied on. But any text would do for the signature of a remoting request.
        let is_time =
            |text: &&str| text.len() <= 40 && text.bytes().all(|it| it.is_ascii_digit() || b"TZ:.+- ".contains(&it));
        Some(TextSignature { access_key, text: self.text(Header::DateTime).filter(is_time)?.as_bytes(), digest: room })
    }

    fn text(&self, header: Header) -> Option<&str> {
        Some(&self.values[self.places[header as usize].clone()]).filter(|text| !text.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> Metadata {
        let mut metadata = Metadata::new();
        pairs.iter().for_each(|(name, value)| metadata.add(name.as_bytes(), value.as_bytes()));
        metadata
    }

    #[test]
    fn a_timeout_has_a_number_and_a_unit() {
        let timeout = |text| headers(&[("grpc-timeout", text)]).timeout().map(|it| it.as_millis());
        assert_eq!(
            ["2999m", "3S", "1M", "2995000u", "99999999H"].map(timeout),
            [2999, 3000, 60_000, 2995, 359_999_996_400_000].map(Some)
        );
        assert_eq!(["", "S", "3", "-3S", "3é", "99999999999S"].map(timeout), [None; 6]);
    }

    #[test]
    fn a_signature_is_read_as_each_client_writes_it() {
        for (credential, digit) in [("orders", "A"), ("orders//RocketMQ", "a"), ("orders/cn-hangzhou/MQ", "A")] {
            let text = format!(
                "MQv2-HMAC-SHA1 Credential={credential}, SignedHeaders=x-mq-date-time, Signature={}",
                digit.repeat(40)
            );
            let (headers, mut room) =
                (headers(&[("authorization", &text), ("x-mq-date-time", "20270102T030405Z")]), [0; 20]);
            let signature = headers.signature(&mut room).unwrap();
            assert_eq!(
                (signature.access_key, signature.text, signature.digest),
                ("orders", &b"20270102T030405Z"[..], &[0xAA; 20][..])
            );
        }
    }

    #[test]
    fn only_a_time_can_be_what_is_signed() {
        let authorization = format!("MQv2-HMAC-SHA1 Credential=orders, Signature={}", "A".repeat(40));
        let is_read = |time| {
            headers(&[("authorization", &authorization), ("x-mq-date-time", time)]).signature(&mut [0; 20]).is_some()
        };
        assert_eq!(["2027-01-02T03:04:05.123456789+08:00", "ordersTBW1024"].map(is_read), [true, false]);
    }
}
